"""Point sets in standard coordinates v, where a density has centre 0 and scale 1."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
import scipy  # Its stats module, which is slow to import, loads on first use.
from scipy.optimize import minimize
from scipy.special import gammaln, ndtri

# stretch(Z_MAX) is about 1e100, the end of every support.
Z_MAX = 6.13
# Scales per unit of z at the centre: a Gaussian then lies where the stretch is mild.
_WIDTH = 3.0
MAX_LATTICE_DIMENSION = 3
_FAR_SHARE = 1 / 64
WIDEN = 0.4


def stretch(z: np.ndarray) -> np.ndarray:
    """A map under which even power-law tails decay so fast that a lattice sum is accurate."""
    return _WIDTH * np.sinh(np.sinh(z))


def unstretch(v: np.ndarray) -> np.ndarray:
    return np.arcsinh(np.arcsinh(v / _WIDTH))


def log_stretch_slope(v: np.ndarray) -> np.ndarray:
    """The log derivative of `stretch`, at the z that gives v."""
    return np.log(np.hypot(_WIDTH, v) * np.hypot(1.0, np.arcsinh(v / _WIDTH)))


def sobol(size: int, dimension: int, rng: np.random.Generator) -> np.ndarray:
    """Scrambled Sobol points in the open unit cube; ``size`` is a power of two."""
    return scipy.stats.qmc.Sobol(dimension, rng=rng).random(size) + 2.0**-31


def far_points(size: int, dimension: int, rng: np.random.Generator) -> np.ndarray:
    """A few points at every order of magnitude, in random directions."""
    z = (np.arange(size) + rng.random()) / size
    if dimension == 1:
        return stretch(Z_MAX * (2 * z - 1))[:, None]
    directions = rng.standard_normal((size, dimension))
    return directions * (stretch(Z_MAX * z) / np.linalg.norm(directions, axis=1))[:, None]


def length(v: np.ndarray) -> np.ndarray:
    return np.hypot.reduce(v, axis=-1, initial=0.0)


def log_far_density(v: np.ndarray) -> np.ndarray:
    dimension, radius = v.shape[-1], np.maximum(length(v), 1e-300)
    log_area = np.log(2) + dimension / 2 * np.log(np.pi) - gammaln(dimension / 2)
    return -np.log(Z_MAX) - log_stretch_slope(radius) - log_area - (dimension - 1) * np.log(radius)


@dataclass(frozen=True, eq=False)
class Johnson:
    """Johnson's S_U on each axis: v = shift + scale * sinh(skew + tail * z), z standard normal.

    ``shape`` is (4, d) or (4, 1): shift, log scale, skew and log tail. The default has tails a
    little heavier than a standard normal's.
    """

    shape: np.ndarray = field(default_factory=lambda: np.c_[[0.0, np.log(3.4), 0.0, np.log(0.35)]])

    def points(self, size: int, dimension: int, rng: np.random.Generator) -> np.ndarray:
        shift, log_scale, skew, log_tail = self.shape
        z = ndtri(sobol(size, dimension, rng))
        return shift + np.exp(log_scale) * np.sinh(skew + np.exp(log_tail) * z)

    def log_density(self, v: np.ndarray) -> np.ndarray:
        shift, log_scale, skew, log_tail = self.shape
        ratio = (v - shift) / np.exp(log_scale)
        z = (np.arcsinh(ratio) - skew) / np.exp(log_tail)
        log_slope = log_scale + log_tail + np.log(np.hypot(1.0, ratio))
        return (-(z**2 + np.log(2 * np.pi)) / 2 - log_slope).sum(-1)

    def fitted(self, v: np.ndarray, weights: np.ndarray) -> "Johnson":
        """The best fit to weighted points (n, d), widened so that weights fade in the tails."""

        def misfit(shape: np.ndarray, column: np.ndarray) -> float:
            pull = ((shape - Johnson().shape[:, 0]) ** 2).sum() * (weights**2).sum()
            return pull - weights @ Johnson(shape[:, None]).log_density(column[:, None])

        starts, bounds = np.broadcast_to(self.shape.T, (v.shape[1], 4)), [(-6, 6)] * 3 + [(-2, 1)]
        pairs = zip(starts, v.T, strict=True)
        fits = [
            minimize(misfit, start, (column,), bounds=bounds, tol=1e-5).x for start, column in pairs
        ]
        return Johnson(np.transpose(fits) + np.c_[[0, 0, 0, np.log1p(WIDEN / np.sqrt(v.shape[1]))]])

    def guarded_points(self, size: int, dimension: int, rng: np.random.Generator) -> np.ndarray:
        """``size`` points, and far ones that keep every weight bounded."""
        far = far_points(int(size * _FAR_SHARE), dimension, rng)
        return np.concatenate([self.points(size, dimension, rng), far])

    def log_guarded_density(self, v: np.ndarray) -> np.ndarray:
        """The density of `guarded_points`, per point of ``size``."""
        return np.logaddexp(self.log_density(v), np.log(_FAR_SHARE) + log_far_density(v))


@cache
def _rotation(dimension: int) -> np.ndarray:
    return (
        scipy.stats.special_ortho_group.rvs(dimension, random_state=8)
        if dimension > 1
        else np.eye(1)
    )


def lattice(box: np.ndarray, spacing: float, rng: np.random.Generator) -> np.ndarray:
    """The points of a randomly shifted cubic lattice that lie in a box, (2, dimension).

    The lattice is tilted, so that a kink or step along an axis never meets a whole plane of it.
    """
    dimension = box.shape[1]
    rotation = _rotation(dimension)
    half = (box[1] - box[0]) / 2
    reach = np.ceil(np.abs(rotation) @ half / spacing) + 1
    axes = [np.arange(-steps, steps) + rng.random() for steps in reach]
    offsets = np.stack(np.meshgrid(*axes), -1).reshape(-1, dimension) @ (spacing * rotation)
    return box.mean(0) + offsets[(np.abs(offsets) <= half).all(1)]
