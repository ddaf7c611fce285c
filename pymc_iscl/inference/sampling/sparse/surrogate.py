"""A normal stand-in for a sparse posterior, on which a Gibbs update costs one row of a matrix."""

import numpy as np
from numba import njit
from scipy.special import logit
from scipy.stats import iqr

from pymc_iscl.inference.sampling.sparse.density import SparseDensity
from pymc_iscl.numerics.optimise import whiten

# The draws that give a slab's rough centre and width.
_SLAB_DRAWS = 64
# The least curvature of a slab's stand-in, as a share of that width's.
_LEAST_CURVATURE = 0.05
# Log odds that are certain, and yet finite.
_CERTAIN = 1e6


# The rows of a table of priors. An entry's log prior over its spike's is taken to be
# constant + linear x - curvature x^2 / 2, between two bounds.
CONSTANT, LINEAR, CURVATURE, LOWER, UPPER = range(5)


@njit(cache=True, inline="always")
def _log_odds(constant: float, linear: float, curvature: float) -> float:
    return constant + (np.log(2 * np.pi / curvature) + linear**2 / curvature) / 2


@njit(cache=True, nogil=True)
def gibbs(
    precision: np.ndarray,
    priors: np.ndarray,
    values: np.ndarray,
    included: np.ndarray,
    slopes: np.ndarray,
    sites: np.ndarray,
    logistic: np.ndarray,
    normal: np.ndarray,
) -> np.ndarray:
    """Redraw each site's indicator and value together, in place, with the noise that is given.

    ``slopes`` is the gradient of the stand-in's likelihood. The record of each update holds its
    conditional's linear term, what it drew, and what the way back must draw: (sites, 5).
    """
    record = np.empty((len(sites), 5))
    for k, i in enumerate(sites):
        old, total = values[i], precision[i, i] + priors[CURVATURE, i]
        linear = slopes[i] + precision[i, i] * old + priors[LINEAR, i]
        is_in = logistic[k] < _log_odds(priors[CONSTANT, i], linear, total)
        new = linear / total + normal[k] / np.sqrt(total) if is_in else 0.0
        record[k] = linear, new, 1.0 * is_in, new, 1.0 * is_in
        lower, upper = priors[LOWER, i], priors[UPPER, i]
        if (is_in and not lower < new < upper) or (included[i] and not lower < old < upper):
            continue
        record[k, 3], record[k, 4] = old, included[i]
        values[i], included[i] = new, is_in
        if new != old:
            for j in range(len(slopes)):
                slopes[j] -= precision[i, j] * (new - old)
    return record


@njit(cache=True, nogil=True)
def log_return_odds(
    precision: np.ndarray,
    priors: np.ndarray,
    sites: np.ndarray,
    record: np.ndarray,
    surprise: np.ndarray,
) -> float:
    """log of the chance of the way back, over that of the way there.

    The way back starts from the true slopes, which exceed those that `gibbs` left by ``surprise``.
    """
    odds = 0.0
    for k, i in enumerate(sites):
        constant, total = priors[CONSTANT, i], precision[i, i] + priors[CURVATURE, i]
        for back in range(2):
            linear = record[k, 0] + back * surprise[i]
            value, is_in = record[k, 1 + 2 * back], record[k, 2 + 2 * back]
            chance = is_in * (constant + (linear - total * value / 2) * value)
            odds += (2 * back - 1) * (chance - np.logaddexp(0, _log_odds(constant, linear, total)))
    return odds


class Surrogate:
    """The likelihood's curvature in the entries, as measured at a point.

    The other variables follow the entries by ``shear`` (others, entries), their regression on
    them, as thresholds must follow couplings. What is left of them has the root ``root``.
    """

    def __init__(self, density: SparseDensity, point: np.ndarray, rng: np.random.Generator) -> None:
        self.density, entries, others = density, density.entries, density.others
        draws = np.array([density.draw(point, rng) for _ in range(_SLAB_DRAWS)])
        # A normal slab of the same width lends a scale to entries of which the data say nothing.
        centre, self.ridge = np.median(draws, axis=0), iqr(draws, axis=0, scale="normal") ** -2.0
        self.reference, bare = point[entries], density.with_entries(point, point[entries], 0)

        def with_ridge(at: np.ndarray) -> tuple[float, np.ndarray]:
            gradient = density(at)[1]
            gradient[entries] -= self.ridge * (at[entries] - centre)
            return 0.0, gradient

        axes = np.eye(len(point))
        root = whiten(with_ridge, bare, axes[:, density.variables.continuous])
        covariance = root @ root[entries].T
        # A product of roots, with a little more on the diagonal, is positive despite rounding.
        inverse = np.linalg.inv(np.linalg.qr(root[entries].T, mode="r"))
        self.metric = inverse @ inverse.T * (1 + 1e-10 * np.eye(len(entries)))
        self.shear = covariance[others] @ self.metric
        self.precision = self.metric - np.diag(self.ridge)
        np.fill_diagonal(self.precision, self.precision.diagonal().clip(0))
        self.means = self.reference + with_ridge(bare)[1] @ covariance
        self.sds = np.sqrt(covariance[entries].diagonal())
        self.root = whiten(density, point, axes[:, others])[others]
        self._fixed: np.ndarray | None = None
        if not density.is_hierarchical:
            self._fixed = self.priors(point)

    def moved(self, point: np.ndarray, values: np.ndarray, included: np.ndarray) -> np.ndarray:
        """The point with other entries, which the other variables have followed."""
        density = self.density
        new = density.with_entries(point, values, included)
        new[density.others] += self.shear @ (values - point[density.entries])
        return new

    @np.errstate(all="ignore")
    def priors(self, point: np.ndarray) -> np.ndarray:
        """Their table (5, entries). It is the same wherever `moved` leads from the point."""
        if self._fixed is not None:
            return self._fixed
        density, anchor = self.density, self.moved(point, self.reference, 0 * self.reference)
        chance, *ends = density.limits(anchor)
        lower, upper = np.sort(ends, axis=0)
        # A parabola through the log slab, where the entry would lie if it were included.
        gap = np.minimum(self.sds, (upper - lower) / 4)
        middle = np.clip(self.means, lower + 1.5 * gap, upper - 1.5 * gap)
        left, height, right = (density.log_slab(anchor, middle + k * gap) for k in (-1, 0, 1))
        is_known = np.isfinite(left + height + right)
        height = np.where(is_known, height, np.log(self.ridge / (2 * np.pi)) / 2)
        slope = np.where(is_known, (right - left) / (2 * gap), 0)
        curvature = np.where(is_known, (2 * height - left - right) / gap**2, self.ridge)
        curvature = np.maximum(curvature, _LEAST_CURVATURE * self.ridge)
        constant = height - (slope + curvature * middle / 2) * middle
        constant += logit(chance).clip(-_CERTAIN, _CERTAIN)
        return np.array([constant, slope + curvature * middle, curvature, lower, upper])

    def slopes(self, point: np.ndarray, gradient: np.ndarray, priors: np.ndarray) -> np.ndarray:
        """The likelihood's slope in each entry as the others follow, from the whole gradient."""
        entries, others = self.density.entries, self.density.others
        of_priors = priors[LINEAR] - priors[CURVATURE] * point[entries]
        of_priors *= point[self.density.indicators]
        return gradient[entries] + gradient[others] @ self.shear - of_priors
