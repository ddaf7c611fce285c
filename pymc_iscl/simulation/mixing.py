"""Measure how chains mix, from pairs of chains that share their parameters.

The difference within a pair has mean zero whatever the parameters, so pairs can be pooled.
Each function takes summaries (C, n, D) of C chains, in which neighbours form the pairs.
"""

import numpy as np
from scipy import linalg

_MANY_PAIRS, _OUTLYING = 16, 20


def _whitened_pairs(summaries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Differences and sums of the pairs, in units where a difference has unit covariance."""
    first, second = summaries[0::2], summaries[1::2]
    finite = np.isfinite(first + second).all((1, 2))
    differences, sums = (first - second)[finite], (first + second)[finite]
    sizes = np.sqrt((differences**2).mean(1))
    if not sizes.any():
        return differences[:0], sums[:0]
    scale = np.where(sizes.any(0), sizes.mean(0), np.inf)
    sizes = np.linalg.norm(sizes / scale, axis=1)
    # A few pairs that sit in different phases say nothing about the mixing within one.
    kept = (sizes > 0) & (sizes <= 4 * np.median(sizes[sizes > 0]))
    differences, sums = (
        each[kept] / scale / sizes[kept, None, None] for each in (differences, sums)
    )
    flat = differences.reshape(-1, differences.shape[2])
    values, vectors = np.linalg.eigh(flat.T @ flat / len(flat))
    useful = values > 1e-9 * values[-1]
    whitener = vectors[:, useful] / np.sqrt(values[useful])
    return differences @ whitener, sums @ whitener


def _slowest_direction(differences: np.ndarray) -> np.ndarray:
    lags = {1, 2, max(1, differences.shape[1] // 8)}
    moves = np.vstack([np.vstack(differences[:, lag:] - differences[:, :-lag]) for lag in lags])
    flat = differences.reshape(-1, differences.shape[2])
    # Relative to the variance, or a rare count that these pairs never saw would seem the slowest.
    speeds = moves.T @ moves / len(moves) + 0.02 * np.eye(flat.shape[1])
    direction = linalg.eigh(flat.T @ flat / len(flat), speeds)[1][:, -1]
    return direction / np.linalg.norm(direction)


def correlation_time(summaries: np.ndarray) -> float:
    """The integrated autocorrelation time in the slowest direction, in records; NaN if frozen."""
    differences = _whitened_pairs(summaries)[0]
    if len(differences) < 2:
        return np.nan
    # Each half is measured along the other's direction, or the choice would favour noise.
    halves = differences[0::2], differences[1::2]
    series = np.vstack([halves[i] @ _slowest_direction(halves[1 - i]) for i in (0, 1)])
    if len(series) >= _MANY_PAIRS:
        # One pair in two phases would otherwise set the pace for all.
        squares = (series**2).mean(1)
        series = series[squares <= _OUTLYING * np.median(squares)]
    lags = np.arange(1, max(2, series.shape[1] // 2))
    steps = np.array([((series[:, lag:] - series[:, :-lag]) ** 2).mean() for lag in lags])
    correlations = 1 - steps / max(2 * (series**2).mean(), 1e-300)
    head = correlations[: np.argmax(np.r_[correlations, 0] < 0.1)]
    last = min(head[-1], 0.99) ** (1 / len(head)) if len(head) else 0.0
    # The area under the correlations, with a geometric tail.
    area = 1 + 2 * head.sum() + (2 * head[-1] * last / (1 - last) if len(head) else 0.0)
    decay = max((area - 1) / (area + 1), 0.03)
    return float(-2 / np.log(decay))


def is_drifting(summaries: np.ndarray) -> bool:
    """Whether the chains of each pair still move together, as they do before equilibrium."""
    differences, sums = _whitened_pairs(summaries)
    if len(differences) < 2:
        return False
    half = summaries.shape[1] // 2
    shared, apart = (
        ((each[:, half:].mean(1) - each[:, :half].mean(1)) ** 2).mean(0).max()
        for each in (sums, differences)
    )
    return bool(shared > (2 + 16 / len(sums)) * apart)


def have_split(statistics: np.ndarray) -> bool:
    """Whether chains at the same parameters have parted, by far more than any count fluctuates."""
    ends = statistics[:, -1]
    spreads = np.median(statistics.std(1), axis=0) + 1
    return bool(np.any(np.ptp(ends, axis=0) > 30 * spreads))
