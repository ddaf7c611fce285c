"""Evaluate PyTensor graphs with NumPy, so that adaptation costs no compilation."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pymc.pytensorf import rvs_in_graph
from pytensor.compile import optdb
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Apply, FunctionGraph, RewriteDatabaseQuery, Variable, node_rewriter
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import explicit_graph_inputs, graph_inputs
from pytensor.link.utils import fgraph_to_python
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from pymc_iscl.numpy_ops import node_function, vectorised

# Elements of one temporary array, wherever work is cut into chunks.
CHUNK_ELEMENTS = 2**21

_STABLE = RewriteDatabaseQuery(
    include=["merge", "ShapeOpt", "canonicalize", "stabilize", "local_useless_unbatched_blockwise"]
)


@node_rewriter([OpFromGraph])
def _inline(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    return node.op.fgraph.bind(node.inputs)


_INLINE = in2out(_inline, ignore_newtrees=False)
_CHECKS_TO_SWITCHES = in2out(local_check_parameter_to_ninf_switch)


def flatten(fgraph: FunctionGraph) -> None:
    """Inline inner graphs, and let PyMC's parameter checks give -inf, as its samplers do."""
    _INLINE.rewrite(fgraph)
    _CHECKS_TO_SWITCHES.rewrite(fgraph)


def _loops_in_python(node: Apply, first_input: Sequence[Variable]) -> bool:
    if isinstance(node.op, Elemwise | Blockwise) and vectorised(node) is None:
        batch_ndim = node.op.batch_ndim(node) if isinstance(node.op, Blockwise) else None
        batch_shape = node.outputs[0].type.shape[:batch_ndim]
        is_long = None in batch_shape or np.prod(batch_shape) > 64
        return is_long and not set(first_input).isdisjoint(graph_inputs(node.inputs))
    return isinstance(node.op, HasInnerGraph)


class ArrayFunction:
    """A graph as a function of arrays, built on first use. It returns a list of arrays.

    A graph that NumPy could only run with a Python loop over its first input goes to
    PyTensor's compiler instead.
    ``simplify=False`` skips the rewrites, for a graph that is run once.
    """

    def __init__(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], simplify: bool = True
    ) -> None:
        self.inputs, self.outputs, self.simplify = list(inputs), list(outputs), simplify

    @cached_property
    def _run(self) -> Callable[..., Sequence[np.ndarray]]:
        shared = [var for var in graph_inputs(self.outputs) if isinstance(var, SharedVariable)]
        fgraph = FunctionGraph([*self.inputs, *shared], self.outputs, clone=True)
        flatten(fgraph)
        if self.simplify:
            optdb.query(_STABLE).rewrite(fgraph)
            _INLINE.rewrite(fgraph)
        first_input = fgraph.inputs[:1]
        if self.simplify and any(_loops_in_python(n, first_input) for n in fgraph.apply_nodes):
            return pm.compile(self.inputs, self.outputs, on_unused_input="ignore")
        function = fgraph_to_python(fgraph, node_function, fgraph_name="array_function")
        return lambda *args: function(*args, *(var.get_value(borrow=True) for var in shared))

    def __call__(self, *args: Any) -> list[np.ndarray]:
        if not self.outputs:
            return []
        arrays = [np.asarray(arg, var.dtype) for arg, var in zip(args, self.inputs, strict=True)]
        with np.errstate(all="ignore"):
            return [np.asarray(output) for output in self._run(*arrays)]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_run"}


def is_data(*variables: Variable) -> bool:
    """Whether the variables depend on constants and ``pm.Data`` alone."""
    return not any(True for _ in explicit_graph_inputs(variables)) and not rvs_in_graph(variables)


def evaluate(variable: Variable) -> np.ndarray:
    """The value of a variable for which `is_data` holds."""
    return ArrayFunction([], [variable], simplify=False)()[0]


def chunks(n_rows: int, elements_per_row: int) -> Iterable[slice]:
    """Slices of ``range(n_rows)`` that each cover about `CHUNK_ELEMENTS` elements."""
    step = max(1, CHUNK_ELEMENTS // max(1, elements_per_row))
    return (slice(start, start + step) for start in range(0, n_rows, step))
