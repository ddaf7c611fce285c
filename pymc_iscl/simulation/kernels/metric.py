"""Learn the shape of a density from the positions and gradients of some chains."""

import numpy as np

from pymc_iscl.simulation.kernels.bases import times


def _normalised(traces: np.ndarray) -> np.ndarray:
    """Traces (B, n, d) as rows, with the location and the size of each chain taken out."""
    centred = traces - traces.mean(1, keepdims=True)
    sizes = np.sqrt((centred**2).mean((1, 2), keepdims=True))
    return np.nan_to_num(centred / sizes, posinf=0, neginf=0).reshape(-1, traces.shape[2])


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, 1e-14 * values[-1]) ** exponent @ vectors.T


def _whiten(factor: np.ndarray, positions: np.ndarray) -> np.ndarray:
    centred = positions - positions[:, :1]
    return times(centred, np.linalg.inv(factor) if factor.ndim == 2 else 1 / factor)


def improve_factor(
    factor: np.ndarray, positions: np.ndarray, gradients: np.ndarray
) -> tuple[np.ndarray, float]:
    """A factor under which ``position = z @ factor`` makes z nearer a standard normal.

    Also returns by how much the steps can grow. The covariance S that solves
    S cov(gradient) S = cov(position) is exact for a Gaussian, however short the traces (B, n, d).
    """
    z, g = _normalised(_whiten(factor, positions)), _normalised(times(gradients, factor.T))
    n, d = z.shape
    if not z.any():
        return factor, 1.0
    spread, stiffness = (z**2).mean(0) + 1e-30, (g**2).mean(0)
    # Between walls there is no gradient, and the spread alone gives the scale.
    sds = (spread / np.where(stiffness > 0, stiffness, 1 / spread)) ** 0.25
    sds /= np.exp(np.log(sds).mean())
    if factor.ndim == 1:
        return factor * sds, float(np.mean(sds**-4) ** 0.25)
    covariances = []
    for rows in z / sds, g * sds:
        covariance = rows.T @ rows
        ridge = (0.01 + d / n) * np.trace(covariance) / d
        covariances.append(covariance + (ridge or 1.0) * np.eye(d))
    root, inverse_root = _power(covariances[1], 0.5), _power(covariances[1], -0.5)
    change = _power(inverse_root @ _power(root @ covariances[0] @ root, 0.5) @ inverse_root, 0.5)
    change *= sds / np.exp(np.linalg.slogdet(change)[1] / d)
    return change @ factor, float(np.mean(np.linalg.svdvals(change) ** -4) ** 0.25)


def widest_sds(factor: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The sd (B,) of each chain's z along the direction in which they are widest."""
    z = _whiten(factor, positions)
    rows = _normalised(z)
    n, d = rows.shape
    direction = np.ones(d)
    for _ in range(8):
        direction = rows.T @ (rows @ direction)
        direction /= np.linalg.norm(direction) + 1e-300
    # The largest eigenvalue of noise is not 1 but (1 + sqrt(d / n))^2.
    excess = max(0, np.mean((rows @ direction) ** 2) - (1 + np.sqrt(d / n)) ** 2)
    return np.sqrt(z.var(1, ddof=1).mean(1) * (1 + excess))
