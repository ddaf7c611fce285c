"""Vectors of proportions."""

from typing import Any

import numpy as np
from pymc.distributions import transforms
from pymc.logprob.transforms import Transform
from scipy.special import log_expit

from pymc_iscl.arguments import whole_number
from pymc_iscl.supports.base import ContinuousSupport
from pymc_iscl.supports.interval import headroom_from_bound


class Simplex(ContinuousSupport):
    """Vectors of ``dim`` non-negative entries that sum to 1 (within 1e-6).

    The base measure is Lebesgue measure on the first ``dim - 1`` entries, as in `pm.Dirichlet`.
    """

    def __init__(self, dim: int) -> None:
        self.shape = (whole_number("dim", dim, 2),)
        self.dimension = dim - 1

    def __repr__(self) -> str:
        return f"Simplex({self.shape[0]}): non-negative vectors that sum to 1"

    def contains(self, x: Any) -> Any:
        return (x >= 0).all(-1) & (abs(x.sum(-1) - 1) <= 1e-6)

    def from_chart(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Stick breaking, under which Dirichlet-like densities factorise by axis.
        log_x = np.zeros(u.shape[:-1] + self.shape)
        log_x[..., :-1] = log_expit(u)
        log_x[..., 1:] += np.cumsum(log_expit(-u), axis=-1)
        return np.exp(log_x), log_x.sum(-1)

    @np.errstate(all="ignore")
    def to_chart(self, x: np.ndarray) -> np.ndarray:
        remainder = np.cumsum(x[..., :0:-1], axis=-1)[..., ::-1]
        return np.log(x[..., :-1]) - np.log(remainder)

    @np.errstate(all="ignore")
    def headroom(self, x: np.ndarray) -> np.ndarray:
        return headroom_from_bound(x.min(-1), 0.0)

    def transform(self) -> Transform:
        return transforms.simplex
