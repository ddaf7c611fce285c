"""Recognise the data and covariates that a pool was fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

import numpy as np
from pymc.logprob.rewriting import cleanup_ir
from pymc.pytensorf import rvs_in_graph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import FunctionGraph, Variable
from pytensor.graph.traversal import explicit_graph_inputs

from pymc_iscl.graphs import ArrayFunction, evaluate, is_data


def digest(array: np.ndarray) -> str:
    values = np.ascontiguousarray(array, dtype=float)
    return sha256(repr(values.shape).encode() + values.tobytes()).hexdigest()


@dataclass(frozen=True, eq=False)
class Stamp:
    """The fingerprint of a term in a prepared model.

    Comparing the parameters' values at one ``point`` sees through copies of the model, frozen
    data and removed transforms, yet catches any change of covariates or of an intervention.
    The rest of the model's data is invisible from a term, so the original model's is ``watched``.
    """

    point: dict[str, np.ndarray]
    params: list[np.ndarray]
    data: str | None
    owners: list[Variable]
    watched: list[tuple[SharedVariable, str]]

    def matches(self, value: Variable, params: Sequence[Variable]) -> bool:
        if (digest(evaluate(value)) if is_data(value) else None) != self.data:
            return False
        params = cleanup_ir(FunctionGraph(outputs=list(params), copy_inputs=False).outputs)
        inputs = list(explicit_graph_inputs(params))
        if rvs_in_graph(params) or any(var.name not in self.point for var in inputs):
            return False
        if any(var in self.owners for var in inputs) and any(
            digest(shared.get_value(borrow=True)) != known for shared, known in self.watched
        ):
            return False
        function = ArrayFunction(inputs, params, simplify=False)
        try:
            values = function(*(self.point[var.name] for var in inputs))
        except (ValueError, IndexError, AssertionError):
            return False  # New covariates of another shape.
        return all(
            now.shape == then.shape and np.allclose(now, then, rtol=1e-9, atol=0, equal_nan=True)
            for now, then in zip(values, self.params, strict=True)
        )
