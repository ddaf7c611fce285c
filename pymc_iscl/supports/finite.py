"""Finite spaces of arrays."""

from math import factorial, prod
from typing import Any

import numpy as np

from pymc_iscl.arguments import as_shape, whole_number
from pymc_iscl.supports.base import FiniteSupport


class Discrete(FiniteSupport):
    """Integer arrays of shape ``shape``, with entries from 0 to ``n_values - 1``."""

    def __init__(self, shape: int | tuple[int, ...], n_values: int) -> None:
        self.shape = as_shape(shape)
        self.n_values = whole_number("n_values", n_values, 2)
        self.n_states = self.n_values ** prod(self.shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.shape}): whole numbers from 0 to {self.n_values - 1}"

    @property
    def interior_point(self) -> np.ndarray:
        return np.zeros(self.shape, dtype=self.dtype)

    def contains(self, x: Any) -> Any:
        return ((x >= 0) & (x < self.n_values) & (x % 1 <= 0)).all(self.event_axes)

    def states(self) -> np.ndarray:
        places = self.n_values ** np.arange(prod(self.shape))[::-1]
        digits = np.arange(self.n_states)[:, None] // places % self.n_values
        return digits.reshape(self.n_states, *self.shape)


class Binary(Discrete):
    """Arrays of shape ``shape``, with entries 0 and 1."""

    def __init__(self, shape: int | tuple[int, ...]) -> None:
        super().__init__(shape, 2)


class Permutations(FiniteSupport):
    """The orderings of 0, ..., ``n`` - 1, as vectors of length ``n``."""

    def __init__(self, n: int) -> None:
        self.shape = (whole_number("n", n, 2),)
        self.n_states = factorial(n)

    def __repr__(self) -> str:
        return f"Permutations({self.shape[0]}): each of 0 to {self.shape[0] - 1} once"

    @property
    def interior_point(self) -> np.ndarray:
        return np.arange(self.shape[0])

    def contains(self, x: Any) -> Any:
        return (abs(x[..., None] - self.interior_point) <= 0).any(-2).all(-1)

    def complete(self, x: np.ndarray) -> np.ndarray:
        events = x.reshape(-1, *self.shape).copy()
        for event, gaps in zip(events, np.isnan(events), strict=True):
            event[gaps] = np.setdiff1d(self.interior_point, event)[: gaps.sum()]
        return events.reshape(x.shape)

    def states(self) -> np.ndarray:
        states = np.zeros((1, 0), dtype="int8")
        for n in range(self.shape[0]):
            states = np.vstack([np.insert(states, place, n, axis=1) for place in range(n + 1)])
        return states.astype(self.dtype)
