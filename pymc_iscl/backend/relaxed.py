"""Generic values of a graph, which span at least what its true values span.

Probing a graph as it stands could miss a branch, or a value of a discrete variable. So only its
sums, products and rearrangements are evaluated, and every other step gives random numbers. What is
left is a polynomial, whose span a few random points reveal with probability one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Apply, Constant, FunctionGraph, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.sparse import math as sparse_math
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import Repeat
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import BaseSubtensor

from pymc_iscl.backend.evaluate import flatten
from pymc_iscl.backend.numpy_ops import node_function
from pymc_iscl.numerics.arrays import distinct_rows

_POLYNOMIAL = (ps.Add, ps.Sub, ps.Mul, ps.Neg, ps.Sqr, ps.Identity, ps.Cast, ps.Second)
_PRODUCTS = (Dot, sparse_math.Dot, sparse_math.StructuredDot)
_LINEAR = (
    *(BaseSubtensor, DimShuffle, Reshape, JoinDims, SplitDims, SpecifyShape, ViewOp),
    *(Alloc, Join, MakeVector, Repeat, Sum),
)


class RelaxedGraph:
    """``outputs`` as a function of ``inputs``, whose ``values`` fix every shape."""

    @np.errstate(all="ignore")
    def __init__(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], values: Sequence[np.ndarray]
    ) -> None:
        shared = [var for var in graph_inputs(outputs) if isinstance(var, SharedVariable)]
        fgraph = FunctionGraph([*inputs, *shared], list(outputs), clone=True)
        flatten(fgraph)
        self._inputs, self._outputs = fgraph.inputs[: len(inputs)], fgraph.outputs
        given = [np.asarray(value, var.dtype) for value, var in zip(values, inputs, strict=True)]
        given += [var.get_value(borrow=True) for var in shared]
        known: dict[Variable, Any] = dict(zip(fgraph.inputs, given, strict=True))
        known |= {var: var.data for var in fgraph.variables if isinstance(var, Constant)}
        self._known, self._free, self._steps = known, set(self._inputs), {}
        for node in fgraph.toposort():
            function = node_function(node.op, node)
            result = function(*(known[var] for var in node.inputs))
            known.update(zip(node.outputs, result if node.nout > 1 else [result], strict=True))
            if not (self._free.isdisjoint(node.inputs) or isinstance(node.op, Shape | Shape_i)):
                self._free.update(node.outputs)
                self._steps[node] = function

    def _is_polynomial(self, node: Apply) -> bool:
        op, is_real = getattr(node.op, "core_op", node.op), node.outputs[0].type.dtype == "float64"
        if isinstance(op, Elemwise):
            # A fixed denominator or condition only weighs the other inputs.
            place = {ps.TrueDiv: 1, ps.Switch: 0}.get(type(op.scalar_op))
            is_weight = place is not None and node.inputs[place] not in self._free
            return is_real and (is_weight or isinstance(op.scalar_op, _POLYNOMIAL))
        if isinstance(op, _PRODUCTS):
            return is_real
        has_free_index = any(v in self._free and v.type.dtype != "float64" for v in node.inputs[1:])
        is_real |= isinstance(node.op, DimShuffle)
        return is_real and isinstance(op, _LINEAR) and not has_free_index

    def __call__(
        self, values: Sequence[np.ndarray | None], rng: np.random.Generator, zeros: float = 0.0
    ) -> list[np.ndarray]:
        """The outputs, with random inputs where ``values`` has None.

        A share of all the random numbers are ``zeros``, which bares the terms that are small.
        """

        def noise(shape: Any) -> np.ndarray:
            return np.asarray(rng.standard_normal(shape) * (rng.random(shape) >= zeros))

        def function_of(*args: np.ndarray) -> np.ndarray:
            """A random function, of which it is only known that equal arguments give equals."""
            table = np.stack(np.broadcast_arrays(*args), axis=-1)
            leaders, labels = distinct_rows(table.reshape(-1, len(args)))
            return noise(len(leaders))[labels].reshape(table.shape[:-1])

        known = dict(self._known)
        for var, value in zip(self._inputs, values, strict=True):
            known[var] = noise(known[var].shape) if value is None else value
        for node, function in self._steps.items():
            args, scalar_op = [known[v] for v in node.inputs], getattr(node.op, "scalar_op", None)
            if node.nout == 1 and self._is_polynomial(node):
                results = [function(*args)]
            elif not isinstance(node.op, Elemwise):
                results = [noise(np.shape(known[var])) for var in node.outputs]
            elif isinstance(scalar_op, ps.TrueDiv):
                results = [args[0] * function_of(args[1])]
            elif isinstance(scalar_op, ps.Switch):
                results = [function_of(args[0]) * args[1] + function_of(args[0]) * args[2]]
            else:
                results = [function_of(*args) for _ in node.outputs]
            known.update(zip(node.outputs, results, strict=True))
        return [known[var] for var in self._outputs]
