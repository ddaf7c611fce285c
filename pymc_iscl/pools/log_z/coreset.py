"""A small pool that gives a large one's log Zhat wherever the posterior lies.

It is a subsample whose weights are raked to match the large pool at many parameter values. The
weights stay positive, so log Zhat stays convex in an exponential family's natural parameters.
"""

from collections.abc import Callable

import numpy as np

from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.numerics.newton import newton
from pymc_iscl.pools.base import Targets

_POINTS_PER_CONSTRAINT = 8
_CLOSE, _MAX_SLOPES = 0.05, 1000


def values_to_match(
    targets: Targets, weights: np.ndarray, n_free: int, n_far: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Parameters (S, *core): ``n_far`` of the targets', drawn by the anchors' weights, and more.

    The others lie close around the mean, and pin the slope there. With many parameters, values
    that are far apart would leave an error in the slope, which is what moves a posterior.
    """
    n_rows = targets.shape[1]
    order = np.argsort(rng.exponential(size=len(weights) * n_rows) / np.repeat(weights, n_rows))
    near, far = order[::-1][: min(n_free, _MAX_SLOPES) * 5 // 4 + 4], order[:n_far]
    values = []
    for param, flat in zip(targets.params, targets.flat, strict=True):
        close = flat[near]
        if param.dtype.kind == "f":
            mean = param.mean(0)[near % n_rows]
            close = mean + _CLOSE * (close - mean)
        values.append(np.concatenate([close, flat[far]]))
    return values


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
    ridge = 1e-4

    def assess(tilt: np.ndarray) -> tuple[float, np.ndarray]:
        raked = masses * np.exp(tilt @ features)
        return raked.sum() - tilt @ wanted + ridge * tilt @ tilt / 2, raked

    def direction(tilt: np.ndarray, raked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slope = features @ raked - wanted + ridge * tilt
        return slope, np.linalg.solve((features * raked) @ features.T + ridge * np.eye(rank), slope)

    return newton(assess, direction, np.zeros(rank), 1e-12)[0] @ features


class CoresetBuilder:
    """Makes coresets for a pool of M points, right at S values of the parameters.

    ``log_terms(points, values)`` gives the logs (s, m) of some terms of Zhat at some of the
    values, and ``log_z`` (S,) is the log of their sum.
    """

    def __init__(
        self,
        log_terms: Callable[[np.ndarray | slice, slice], np.ndarray],
        log_z: np.ndarray,
        n_points: int,
    ) -> None:
        self.log_terms, self.log_z = log_terms, log_z
        few = slice(None, None, max(1, len(log_z) * n_points // 2**24))
        blocks = chunks(n_points, max(len(log_z[few]), 256))
        squares = [(self._shares(block, few) ** 2).mean(0) for block in blocks]
        self.importance = np.sqrt(np.concatenate(squares))

    def _shares(self, chosen: np.ndarray | slice, values: slice = slice(None)) -> np.ndarray:
        return np.exp(np.maximum(self.log_terms(chosen, values) - self.log_z[values, None], -100))

    def coreset(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """About ``size`` points, and what to add to their log weights; all if they are few."""
        if 1.5 * size > len(self.importance):
            return np.arange(len(self.importance)), np.zeros(len(self.importance))
        # A floor keeps some of the points that only matter beyond the values matched.
        chosen, chances = _subsample(self.importance + self.importance.mean() / 4, size, rng)
        shares = self._shares(chosen) / chances
        masses = np.sqrt((shares**2).mean(0)) + 0.1 / len(chosen)
        return chosen, _rake(shares, masses) - np.log(chances)
