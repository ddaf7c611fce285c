"""Evaluate PyTensor graphs with NumPy, so that adaptation costs no compilation."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pymc.pytensorf import rvs_in_graph
from pytensor.compile import optdb
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.conditional.op import IfElse
from pytensor.graph import (
    Apply,
    Constant,
    FunctionGraph,
    RewriteDatabaseQuery,
    Variable,
    graph_replace,
    node_rewriter,
)
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import explicit_graph_inputs, graph_inputs, toposort
from pytensor.link.utils import fgraph_to_python
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.linalg.solvers.general import Solve, solve
from pytensor.tensor.type import discrete_dtypes

from pymc_iscl.backend.numpy_ops import node_function, vectorised

_STABLE = RewriteDatabaseQuery(
    include=["merge", "ShapeOpt", "canonicalize", "stabilize", "local_useless_unbatched_blockwise"]
)


@node_rewriter([OpFromGraph])
def _inline(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    return node.op.fgraph.bind(node.inputs)


@node_rewriter([Blockwise])
def _from_lower_triangle(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """PyTensor rewrites a positive definite solve to read the lower triangle, whatever it says."""
    op = node.op.core_op
    if not isinstance(op, Solve) or op.assume_a != "pos" or op.lower:
        return None
    matrix, rhs = node.inputs
    return [solve(matrix.mT, rhs, assume_a="pos", lower=True, b_ndim=op.b_ndim)]


_FROM_LOWER_TRIANGLE = in2out(_from_lower_triangle)
_INLINE = in2out(_inline, ignore_newtrees=False)
_CHECKS_TO_SWITCHES = in2out(local_check_parameter_to_ninf_switch)


_ARITHMETIC = (ps.Add, ps.Sub, ps.Mul, ps.Neg, ps.Sqr)
_BITWISE = (ps.AND, ps.OR, ps.XOR, ps.Invert)


class ForCompiler(ViewOp):
    """Marks a value, so that `ArrayFunction` leaves any graph of it to PyTensor's compiler."""


def _widen_arithmetic(fgraph: FunctionGraph) -> None:
    """Spell out the types of arithmetic on booleans and integers, to give it one meaning.

    PyTensor's rewrites turn ``0 + a + b`` into ``a + b``, in the narrow type of a and b. Python
    takes that for OR, or lets it overflow; Numba counts, until the result leaves its elementwise
    loop. This does as Numba does, whatever the backend and however the graph is batched.
    """
    exact: dict[Variable, Variable] = {}
    for node in fgraph.toposort():
        if not isinstance(node.op, Elemwise) or isinstance(node.op.scalar_op, _BITWISE):
            continue
        op, old = node.op.scalar_op, node.outputs[0]
        inputs = [exact.get(var, var) for var in node.inputs]
        if isinstance(op, _ARITHMETIC):
            dtype = "int64" if old.dtype in discrete_dtypes else old.dtype
            narrow = set(discrete_dtypes) - {"bool" if isinstance(op, ps.Mul) else None}
            inputs = [
                var.astype(dtype) if var.dtype in narrow and not isinstance(var, Constant) else var
                for var in inputs
            ]
        if inputs != node.inputs and len(node.outputs) == 1:
            wide = node.op(*inputs)
            new = wide.astype(old.dtype)
            if old.dtype in discrete_dtypes:
                exact[new] = wide
            fgraph.replace(old, new)


def has_dims(variable: Variable) -> bool:
    """Whether a variable is from ``pymc.dims``."""
    return hasattr(variable.type, "dims")


def without_dims(variable: Variable) -> Variable:
    return variable.values if has_dims(variable) else variable


def like(tensor: Variable, variable: Variable) -> Variable:
    """A tensor with the type of a variable, which may be from ``pymc.dims``."""
    return variable.type.filter_variable(tensor.astype(variable.dtype))


def _disambiguate(fgraph: FunctionGraph) -> None:
    if any(map(has_dims, fgraph.variables)):
        optdb.query(RewriteDatabaseQuery(include=["lower_xtensor"])).rewrite(fgraph)
    _widen_arithmetic(fgraph)
    _FROM_LOWER_TRIANGLE.rewrite(fgraph)


def flatten(fgraph: FunctionGraph) -> None:
    """As `unambiguous`, with inner graphs inlined, and -inf from PyMC's parameter checks."""
    _INLINE.rewrite(fgraph)
    _CHECKS_TO_SWITCHES.rewrite(fgraph)
    _disambiguate(fgraph)
    if any(map(has_dims, fgraph.inputs)):
        _INLINE.rewrite(fgraph)


def unambiguous(outputs: Sequence[Variable]) -> list[Variable]:
    """The graphs in plain tensor operations that mean the same to every backend."""
    fgraph = FunctionGraph(outputs=list(outputs), clone=True, copy_inputs=False)
    _disambiguate(fgraph)
    return fgraph.outputs


def with_booleans_counted(variable: Variable) -> Variable:
    """`unambiguous` for a graph of a model's variables, if it adds booleans.

    The data in a parameter are evaluated both apart from it and within it, and must agree.
    """
    rvs = list(rvs_in_graph([variable]))
    if not any(
        isinstance(getattr(node.op, "scalar_op", None), ps.Add)
        and any(var.dtype == "bool" for var in node.inputs)
        for node in toposort([variable], blockers=rvs)
    ):
        return variable
    holders = {rv: rv.type() for rv in rvs}
    [counted] = unambiguous([graph_replace(variable, holders, strict=False)])
    return graph_replace(counted, {holder: rv for rv, holder in holders.items()}, strict=False)


def _loops_in_python(node: Apply, first_input: Sequence[Variable]) -> bool:
    if isinstance(node.op, Elemwise | Blockwise) and vectorised(node) is None:
        batch_ndim = node.op.batch_ndim(node) if isinstance(node.op, Blockwise) else None
        batch_shape = node.outputs[0].type.shape[:batch_ndim]
        is_long = None in batch_shape or np.prod(batch_shape) > 64
        return is_long and not set(first_input).isdisjoint(graph_inputs(node.inputs))
    return isinstance(node.op, HasInnerGraph)


class ArrayFunction:
    """A graph as a function of arrays, built on first use. It returns a list of arrays.

    PyTensor's compiler takes over if ``compiled``, and from any graph that NumPy could only run
    with a Python loop over its first input, or that has a lazy branch.
    ``simplify=False`` skips the rewrites, for a graph that is run once.
    """

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        simplify: bool = True,
        compiled: bool = False,
    ) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.simplify, self.compiled = simplify, compiled

    def _in_numpy(self) -> Callable[..., Sequence[np.ndarray]] | None:
        shared = [var for var in graph_inputs(self.outputs) if isinstance(var, SharedVariable)]
        fgraph = FunctionGraph([*self.inputs, *shared], self.outputs, clone=True)
        flatten(fgraph)
        if any(isinstance(node.op, ForCompiler | IfElse) for node in fgraph.apply_nodes):
            return None
        if self.simplify:
            optdb.query(_STABLE).rewrite(fgraph)
            _INLINE.rewrite(fgraph)
            if any(_loops_in_python(node, fgraph.inputs[:1]) for node in fgraph.apply_nodes):
                return None
        function = fgraph_to_python(fgraph, node_function, fgraph_name="array_function")
        return lambda *args: function(*args, *(var.get_value(borrow=True) for var in shared))

    @cached_property
    def _run(self) -> Callable[..., Sequence[np.ndarray]]:
        function = None if self.compiled else self._in_numpy()
        return function or pm.compile(
            self.inputs, unambiguous(self.outputs), on_unused_input="ignore"
        )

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
