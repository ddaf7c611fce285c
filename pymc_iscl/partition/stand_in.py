"""A small pool that gives a large one's log Zhat wherever the posterior lies.

It is a subsample whose weights are raked to match the large pool at many parameter values. The
weights stay positive, so log Zhat stays convex in an exponential family's natural parameters.
"""

import numpy as np

from pymc_iscl.energy.trace import Params
from pymc_iscl.graphs import chunks
from pymc_iscl.partition.records import Recorder

_POINTS_PER_CONSTRAINT = 8
_MAX_STEPS = 30


def _subsample(importance: np.ndarray, size: int, rng: np.random.Generator) -> tuple:
    """About ``size`` points, and the chance that each had of being chosen."""
    chances = np.minimum(size * importance / importance.sum(), 1)
    order = rng.permutation(len(chances))
    ticks = np.floor(np.r_[0, np.cumsum(chances[order])] + rng.random())
    chosen = np.sort(order[np.diff(ticks) > 0])
    return chosen, chances[chosen]


def _rake(shares: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Small changes (m,) in log weights after which each row of ``shares`` (S, m) sums to one.

    ``masses`` (m,) is the scale of each point's shares.
    """
    features = shares / masses
    values, vectors = np.linalg.eigh((features * masses) @ features.T)
    rank = min((values > 1e-13 * values[-1]).sum(), len(masses) // _POINTS_PER_CONSTRAINT)
    whitener = (vectors[:, -rank:] / np.sqrt(values[-rank:])).T
    features, wanted = whitener @ features, whitener.sum(1)
    # The ridge keeps a constraint that the subsample can hardly meet from distorting it.
    ridge, tilt = 1e-4, np.zeros(rank)

    def loss(tilt: np.ndarray) -> float:
        return masses @ np.exp(tilt @ features) - tilt @ wanted + ridge * tilt @ tilt / 2

    for _ in range(_MAX_STEPS):
        weighted = features * (masses * np.exp(tilt @ features))
        slope = weighted.sum(1) - wanted + ridge * tilt
        step = np.linalg.solve(weighted @ features.T + ridge * np.eye(rank), slope)
        with np.errstate(over="ignore"):
            shares_of_step = (s for s in 0.5 ** np.arange(20) if loss(tilt - s * step) < loss(tilt))
            share = next(shares_of_step, 0.0)
        tilt = tilt - share * step
        if share * (step @ slope) < 1e-12:
            break
    return tilt @ features


class Compressor:
    """Makes stand-ins for a pool, right at S values of the parameters."""

    def __init__(
        self, recorder: Recorder, points: np.ndarray, log_weights: np.ndarray, params: Params
    ) -> None:
        self.recorder, self.points, self.log_weights = recorder, points, log_weights
        self.params, self.log_z = params, recorder.log_z(points, log_weights, params)
        few = slice(None, None, max(1, len(self.log_z) * len(points) // 2**24))
        blocks = chunks(len(points), max(len(self.log_z[few]), points[0].size))
        squares = [(self._shares(block, few) ** 2).mean(0) for block in blocks]
        self.importance = np.sqrt(np.concatenate(squares))

    def _shares(self, chosen: np.ndarray | slice, values: slice = slice(None)) -> np.ndarray:
        log_phi = self.recorder.log_phi(self.points[chosen], [p[values] for p in self.params])
        log_shares = log_phi + self.log_weights[chosen] - self.log_z[values, None]
        return np.exp(np.maximum(log_shares, -100))

    def stand_in(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """About ``size`` points and their log weights; the pool itself if it is not much larger."""
        if 1.5 * size > len(self.points):
            return self.points, self.log_weights
        # A floor keeps some of the points that only matter beyond the values matched.
        chosen, chances = _subsample(self.importance + self.importance.mean() / 4, size, rng)
        shares = self._shares(chosen) / chances
        masses = np.sqrt((shares**2).mean(0)) + 0.1 / len(chosen)
        return self.points[chosen], self.log_weights[chosen] - np.log(chances) + _rake(
            shares, masses
        )
