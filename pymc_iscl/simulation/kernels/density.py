"""log phi for many chains at once, each at its own parameters."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Variable, clone_replace
from pytensor.graph.traversal import ancestors, truncated_graph_inputs
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.evaluate import ArrayFunction

type Bound = Callable[[np.ndarray], list[np.ndarray]]


def gradient_of(values: TensorVariable, positions: TensorVariable) -> TensorVariable | None:
    """The gradient of each chain's value, if the graph has one."""
    try:
        gradient = pt.grad(
            values.sum(), positions, disconnected_inputs="ignore", return_disconnected="none"
        )
    except (NullTypeGradError, NotImplementedError):
        return None
    # Only the proposals use it, so any finite value is valid.
    return None if gradient is None else pt.switch(abs(gradient) < np.inf, gradient, 0.0)


class Density:
    """Graphs of positions (B, d) and parameters (B, *core).

    The steps that the parameters alone decide, such as building a matrix, run once in `bind`.
    """

    def __init__(
        self, positions: Variable, params: Sequence[Variable], outputs: Sequence[Variable]
    ) -> None:
        fixed = [
            var
            for var in truncated_graph_inputs(outputs, [positions])
            if var.owner is not None
            and getattr(var, "dtype", "").startswith("float")
            and not set(params).isdisjoint(ancestors([var]))
        ]
        holders = [var.type() for var in fixed]
        self._inputs = [positions, *params, *holders]
        self._outputs = clone_replace(list(outputs), dict(zip(fixed, holders, strict=True)))
        self._fixed = ArrayFunction(params, [*params, *fixed])
        self._in_numpy = ArrayFunction(self._inputs, self._outputs)
        # The entries of the largest array that one chain handles: a nominal measure of cost.
        self.size = max(
            prod(length or 1 for length in getattr(var.type, "shape", ()))
            for var in ancestors(self._outputs)
        )

    @cached_property
    def _compiled(self) -> Callable[..., list[np.ndarray]]:
        return pm.compile(self._inputs, self._outputs, on_unused_input="ignore", trust_input=True)

    def bind(self, params: Sequence[np.ndarray], often: bool = True) -> Bound:
        """The outputs as a function of the positions; compiled, if it is to be called often."""
        # One memory layout, or Numba would compile the function again for each.
        fixed = [np.array(each, order="C") for each in self._fixed(*params)] if params else []
        function = self._compiled if often else self._in_numpy
        return lambda positions: function(positions, *fixed)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}
