"""A family's statistics, computed outside PyTensor, as a step in a graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Variable

from pymc_iscl.backend.ops import InPython
from pymc_iscl.supports import Support


class StatisticsOf(InPython):
    """Maps values (..., *shape) to statistics (..., size), by a function of (n, *shape).

    In a graph, the statistics of a value outside the support are NaN.
    """

    def __init__(
        self, function: Callable[[np.ndarray], np.ndarray], support: Support, size: int
    ) -> None:
        self.function, self.support, self.shape, self.size = function, support, support.shape, size
        # NUTS asks at every step, and a latent value changes only between its trajectories.
        self._last = np.empty(0), np.empty(0)

    def make_node(self, values: Variable) -> Apply:
        batch = values.type.shape[: values.ndim - len(self.shape)]
        return Apply(self, [values], [pt.tensor(dtype="float64", shape=(*batch, self.size))])

    def evaluate(self, values: np.ndarray) -> np.ndarray:
        batch = values.shape[: values.ndim - len(self.shape)]
        statistics = self.function(values.reshape(-1, *self.shape))
        return np.asarray(statistics, dtype=float).reshape(*batch, self.size)

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        [values], (last, statistics) = inputs, self._last
        if not np.array_equal(values, last):
            inside = self.support.contains(values)
            statistics = np.full((*inside.shape, self.size), np.nan)
            if inside.any():
                statistics[inside] = self.evaluate(values[inside])
            self._last = values.copy(), statistics
        outputs[0][0] = statistics.copy()

    def infer_shape(self, node: Apply, shapes: list[tuple]) -> list[tuple]:
        return [(*shapes[0][: len(shapes[0]) - len(self.shape)], self.size)]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        return [disconnected_type()]
