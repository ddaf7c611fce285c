"""Unit vectors."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy  # Its stats module, which is slow to import, loads on first use.
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

from pymc_iscl.arguments import whole_number
from pymc_iscl.supports.base import ContinuousSupport
from pymc_iscl.supports.interval import Interval


class _Direction(Transform):
    """Sample a vector with a log-normal length, and keep its direction."""

    name = "direction"
    ndim_supp = 1

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.as_tensor(value).copy()

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return value / pt.sqrt((value**2).sum(-1, keepdims=True))

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        log_length = pt.log((value**2).sum(-1)) / 2
        log_normal = -((log_length / 0.2) ** 2) / 2 - np.log(0.2 * np.sqrt(2 * np.pi))
        return log_normal - value.shape[-1] * log_length


class Sphere(ContinuousSupport):
    """Vectors of ``dim`` entries and length 1 (within 1e-6), under surface measure."""

    def __init__(self, dim: int) -> None:
        self.shape = (whole_number("dim", dim, 2),)
        self.dimension = dim - 1
        self._angles = Interval(0, [np.pi] * (dim - 2) + [2 * np.pi])
        # A generic frame keeps the chart's poles and seam off the axes, where users put modes.
        self._frame = scipy.stats.special_ortho_group.rvs(dim, random_state=1)

    def __repr__(self) -> str:
        return f"Sphere({self.shape[0]}): vectors of length 1"

    def contains(self, x: Any) -> Any:
        return abs((x**2).sum(-1) - 1) <= 2e-6

    @np.errstate(all="ignore")
    def from_chart(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        angles, log_jacobian = self._angles.from_chart(u)
        sines = np.sin(angles)
        x = np.ones(u.shape[:-1] + self.shape)
        x[..., :-1] = np.cos(angles)
        x[..., 1:] *= np.cumprod(sines, axis=-1)
        powers = np.arange(self.dimension - 1, 0, -1)
        return x @ self._frame, log_jacobian + (np.log(sines[..., :-1]) * powers).sum(-1)

    def to_chart(self, x: np.ndarray) -> np.ndarray:
        x = x @ self._frame.T
        remainder = np.sqrt(np.cumsum(x[..., :0:-1] ** 2, axis=-1))[..., ::-1]
        remainder[..., -1] = x[..., -1]
        return self._angles.to_chart(np.arctan2(remainder, x[..., :-1]) % (2 * np.pi))

    def transform(self) -> Transform:
        return _Direction()
