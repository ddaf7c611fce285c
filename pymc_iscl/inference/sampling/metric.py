"""A dense metric for NUTS, as a linear change of variables."""

from collections.abc import Callable

import numpy as np
from numba import njit
from scipy import linalg

type Density = Callable[[np.ndarray], tuple[float, np.ndarray]]

# The rounding error of a point, in sds, up to which single precision serves.
_ROUNDING = 0.01
# The points that test a root, and the share of a step by which its Newton step must come back.
_PROBES, _SLACK = 15, 0.1


# BLAS's trmv does the same, but SciPy holds the GIL over it, and chains run on threads.
@njit(cache=True, nogil=True, fastmath=True)
def _times(lower: np.ndarray, z: np.ndarray) -> np.ndarray:
    out = np.empty_like(z)
    for i in range(len(z)):
        total = z.dtype.type(0)
        for j in range(i + 1):
            total += lower[i, j] * z[j]
        out[i] = total
    return out


@njit(cache=True, nogil=True, fastmath=True)
def _transpose_times(lower: np.ndarray, slope: np.ndarray) -> np.ndarray:
    out = np.zeros_like(slope)
    for i in range(len(slope)):
        factor = slope[i]
        for j in range(i + 1):
            out[j] += lower[i, j] * factor
    return out


def _square(root: np.ndarray) -> np.ndarray:
    """A root (P, P), with a unit scale for each variable that ``root`` (P, n) does not move."""
    if root.shape[0] == root.shape[1]:
        return root
    return np.hstack([root, np.eye(len(root))[:, ~root.any(1)]])


class Whitening:
    """point = centre + root @ z, with a triangular root of the same covariance."""

    def __init__(self, centre: np.ndarray, root: np.ndarray) -> None:
        self.centre, root = centre, _square(root)
        below, above = linalg.bandwidth(root)
        if below and above:
            root = linalg.qr(root.T, mode="r")[0][: len(root)].T
        # An upper triangle, read backwards, is a lower one.
        self._order = slice(None, None, -1 if above and not below else 1)
        root = root[self._order, self._order]
        # The products are bound by memory. A rounded map is still one map, so NUTS stays exact.
        with np.errstate(all="ignore"):
            single = np.ascontiguousarray(root, np.float32)
            z = np.sin(np.arange(len(root), dtype=np.float32) ** 2 + 1)
            error = (_times(single, z) - np.einsum("ij,j", root, z)).astype(np.float32)
            is_exact = (
                single.diagonal().all()
                and np.linalg.norm(
                    linalg.solve_triangular(single, error, lower=True, check_finite=False)
                )
                < _ROUNDING
            )
        self._lower = single if is_exact else np.ascontiguousarray(root)

    def points(self, z: np.ndarray) -> np.ndarray:
        """The points (..., P) of many z at once."""
        steps = z.astype(self._lower.dtype).reshape(-1, z.shape[-1]) @ self._lower.T
        return self.centre + steps.reshape(z.shape)[..., self._order]

    @np.errstate(all="ignore")
    def is_from_kink(self, density: Density) -> bool:
        """Whether the root claims, for some variable, a curvature that is gone one sd away."""
        z = np.random.default_rng(0).standard_normal((_PROBES, len(self.centre)))
        whitened = self.pulled_back(density)
        pulls = np.array([whitened(-each)[1] - whitened(each)[1] for each in z]) / 2
        steps, returns = self.points(np.array([z, pulls])) - self.centre
        return bool((np.median(abs(returns / steps), axis=0) < _SLACK).any())

    def pulled_back(self, density: Density) -> Density:
        """A log density and its gradient as a function of z."""
        centre, lower, order, dtype = self.centre, self._lower, self._order, self._lower.dtype

        @np.errstate(over="ignore")
        def whitened(z: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = density(centre + _times(lower, z.astype(dtype))[order])
            return value, _transpose_times(lower, gradient[order].astype(dtype)).astype(float)

        return whitened
