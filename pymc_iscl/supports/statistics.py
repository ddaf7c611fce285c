"""The space of a family's sufficient statistics."""

from typing import Any

import numpy as np

from pymc_iscl.supports.base import Support


class Statistics(Support):
    """Vectors of ``size`` statistics, under a measure that only a simulator knows."""

    dtype = "float64"

    def __init__(self, size: int) -> None:
        self.shape = (size,)

    def __repr__(self) -> str:
        return f"Statistics({self.shape[0]})"

    @property
    def interior_point(self) -> np.ndarray:
        return np.zeros(self.shape)

    def contains(self, x: Any) -> Any:
        return (abs(x) < np.inf).all(-1)
