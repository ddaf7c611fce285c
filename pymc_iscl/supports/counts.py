"""Ranges of whole numbers."""

from typing import Any

import numpy as np

from pymc_iscl.supports.base import Support, refuse_symbolic

# Past this, differences of gammaln, which power-law kernels use, lose all their digits.
_LARGEST = 1e13
_SHELL = np.log(100.0)


class Counts(Support):
    """The whole numbers from ``lower`` to ``upper`` inclusive, under counting measure.

    ``log_phi`` receives a float, so that powers of large counts cannot overflow; on a range
    within 1,000 of zero it receives an integer, which can serve as an index.

    Parameters
    ----------
    lower : int
    upper : int or None
        None for no upper bound.
    """

    shape = ()

    def __init__(self, lower: int = 0, upper: int | None = None) -> None:
        refuse_symbolic(lower, upper)
        self.lower, self.upper = float(lower), np.inf if upper is None else float(upper)
        self.last = min(self.upper, _LARGEST)
        if not (self.lower.is_integer() and self.last.is_integer() and self.lower < self.last):
            raise ValueError(f"Counts needs whole numbers lower < upper, got {lower} and {upper}.")

    def __repr__(self) -> str:
        return f"Counts({self.lower:.0f}, {self.upper:.0f}): whole numbers"

    @property
    def argument_dtype(self) -> str:
        return "int64" if max(-self.lower, self.upper) <= 1000 else "float64"

    @property
    def interior_point(self) -> np.ndarray:
        return np.array(self.lower + 1, dtype=self.dtype)

    def contains(self, x: Any) -> Any:
        return (x >= self.lower) & (x <= self.upper) & (x % 1 <= 0)

    def headroom(self, x: np.ndarray) -> np.ndarray:
        if self.upper <= _LARGEST:
            return super().headroom(x)
        return np.log((_LARGEST + 1) / np.maximum(x, 1)) / _SHELL
