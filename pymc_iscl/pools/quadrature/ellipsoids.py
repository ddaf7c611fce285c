"""Find the centre and scale of many densities at once, from any start, without gradients."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.pools.quadrature import rules

# (points (B, n, d), which of the densities (B,)) -> log density (B, n)
type LogDensity = Callable[[np.ndarray, np.ndarray], np.ndarray]

# Enough to grow from a scale of 1 to the end of the space.
_MAX_STEPS = 500
_ROBUSTNESS = 4.0


@dataclass(frozen=True, eq=False)
class Ellipsoids:
    """B ellipsoids, u = centre + root @ v: ``centres`` (B, d), lower triangular ``roots``."""

    centres: np.ndarray
    roots: np.ndarray

    @classmethod
    def upright(cls, centres: np.ndarray, scales: np.ndarray) -> "Ellipsoids":
        roots = np.broadcast_to(scales, centres.shape)[..., None] * np.eye(centres.shape[1])
        return cls(centres.copy(), roots)

    def __len__(self) -> int:
        return len(self.centres)

    def __getitem__(self, index: np.ndarray | slice | list[int]) -> "Ellipsoids":
        return Ellipsoids(self.centres[index], self.roots[index])

    def __add__(self, other: "Ellipsoids") -> "Ellipsoids":
        return Ellipsoids(
            np.vstack([self.centres, other.centres]), np.vstack([self.roots, other.roots])
        )

    @property
    def scales(self) -> np.ndarray:
        return rules.length(self.roots)

    @property
    def log_volumes(self) -> np.ndarray:
        return np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(1)

    def place(self, v: np.ndarray) -> np.ndarray:
        """Standard points (n, d) in each ellipsoid: (B, n, d)."""
        return self.centres[:, None] + v @ self.roots.mT

    def standardise(self, u: np.ndarray) -> np.ndarray:
        """Points (n, d) in the standard coordinates of each ellipsoid: (B, n, d)."""
        return (u - self.centres[:, None]) @ np.linalg.inv(self.roots).mT


def scout_count(dimension: int) -> int:
    return 64 if dimension == 1 else int(2 ** np.ceil(np.log2(96 * dimension)))


def _step(v: np.ndarray, log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shift (B, d) and root (B, d, d) of a Student-t fitted to weighted points."""
    n_points, dimension = v.shape
    elite = n_points // 8
    finite = np.where(np.isfinite(log_weights), log_weights, -np.finfo(float).max)
    ceiling = np.partition(finite, -elite, axis=1)[:, -elite, None]
    # Capping the weights turns a hopeless importance sample into a step uphill.
    weights = np.exp(np.minimum(finite, ceiling) - ceiling) * np.isfinite(log_weights)
    lost = weights.sum(1) == 0
    weights[lost] = 1.0
    weights /= _ROBUSTNESS + (v**2).sum(1)
    weights /= weights.sum(1, keepdims=True)
    shift = weights @ v
    scatter = (weights @ (v[:, :, None] * v[:, None, :]).reshape(n_points, -1)).reshape(
        -1, dimension, dimension
    ) - shift[:, :, None] * shift[:, None, :]
    # Growing along the step keeps the ellipsoid from collapsing on a slope.
    scatter += shift[:, :, None] * shift[:, None, :] * ((shift**2).sum(1) > 0.25)[:, None, None]
    scatter[lost], shift[lost] = 9 * np.eye(dimension), 0.0
    scatter *= 1 + 0.4 / np.sqrt(dimension)
    ridge = 1e-3 + 1e-9 * np.trace(scatter, axis1=1, axis2=2)[:, None, None]
    return shift, np.linalg.cholesky(scatter + ridge * np.eye(dimension))


@np.errstate(all="ignore")
def locate(
    log_density: LogDensity,
    start: Ellipsoids,
    rng: np.random.Generator,
    max_steps: int = _MAX_STEPS,
) -> Ellipsoids:
    """Move each ellipsoid onto the nearby mass of its density, by adaptive importance sampling."""
    dimension = start.centres.shape[1]
    v = rules.Johnson().points(scout_count(dimension), dimension, rng)
    log_proposal = rules.Johnson().log_density(v)
    ellipsoids = Ellipsoids(start.centres.copy(), start.roots.copy())
    for block in chunks(len(start), v.size):
        active = np.arange(len(start))[block]
        for _ in range(max_steps):
            shift, root = _step(v, log_density(ellipsoids[active].place(v), active) - log_proposal)
            ellipsoids.centres[active] += (ellipsoids.roots[active] @ shift[..., None])[..., 0]
            ellipsoids.roots[active] = ellipsoids.roots[active] @ root
            change = np.abs(root - np.eye(dimension)).max((1, 2)) + np.abs(shift).max(1) / 2
            scales = ellipsoids[active].scales
            resolved = (scales > 1e-14 * np.abs(ellipsoids.centres[active]) + 1e-100).all(1)
            active = active[(change > 0.06) & resolved & (scales.max(1) < 1e100)]
            if not active.size:
                break
    return ellipsoids
