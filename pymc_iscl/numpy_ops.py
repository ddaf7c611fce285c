"""NumPy versions of graph nodes, including those that PyTensor runs one element at a time."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph import Apply, Op
from pytensor.scalar.math import Log1mexp, Softplus, TriGamma
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.linalg.solvers.general import Solve
from pytensor.tensor.linalg.solvers.psd import CholeskySolve
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from pytensor.tensor.utils import import_func_from_string
from scipy.special import polygamma

SOLVERS = (Solve, SolveTriangular, CholeskySolve)

_ELEMENTWISE: dict[type, Callable[..., Any]] = {
    ps.Clip: np.clip,
    ps.Identity: np.asarray,
    ps.Cast: np.asarray,
    ps.Second: lambda like, value: np.broadcast_arrays(like, value)[1],
    ps.Add: lambda *terms: reduce(np.add, terms),
    ps.Mul: lambda *factors: reduce(np.multiply, factors),
    Softplus: lambda x: np.logaddexp(0.0, x),
    Log1mexp: lambda x: np.where(x < -0.693, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    TriGamma: lambda x: polygamma(1, x),
}


def _solve(op: Op, matrix: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    identity = np.eye(matrix.shape[-1])
    if not isinstance(op, Solve):
        matrix = np.tril(matrix) if op.lower else np.triu(matrix)
    if isinstance(op, CholeskySolve):
        matrix = matrix @ matrix.mT if op.lower else matrix.mT @ matrix
    if isinstance(op, SolveTriangular) and op.unit_diagonal:
        matrix = np.where(identity, 1.0, matrix)
    regular = np.isfinite(np.linalg.slogdet(matrix)[1])[..., None, None]
    inverse = np.where(regular, np.linalg.inv(np.where(regular, matrix, identity)), np.nan)
    return np.einsum("...ij,...j->...i", inverse, rhs) if op.b_ndim == 1 else inverse @ rhs


def _gather(batch_ndim: int, table: np.ndarray, *indices: np.ndarray) -> np.ndarray:
    ndim = max(index.ndim for index in indices)
    batch = np.indices(table.shape[:batch_ndim] + (1,) * (ndim - batch_ndim), sparse=True)
    aligned = [
        np.expand_dims(i, tuple(range(batch_ndim, batch_ndim + ndim - i.ndim))) for i in indices
    ]
    return table[(*batch[:batch_ndim], *aligned)]


def vectorised(node: Apply) -> Callable[..., Any] | None:
    """The array function of an Elemwise or Blockwise node, if there is one."""
    op = node.op
    if isinstance(op, Elemwise):
        if type(op.scalar_op) in _ELEMENTWISE:
            return _ELEMENTWISE[type(op.scalar_op)]
        spec = getattr(op.scalar_op, "nfunc_spec", None)
    elif isinstance(op.core_op, SOLVERS):
        return partial(_solve, op.core_op)
    elif isinstance(op.core_op, Subtensor | AdvancedSubtensor):
        by_integers = op.core_op.idx_list == tuple(range(len(node.inputs) - 1))
        return partial(_gather, op.batch_ndim(node)) if by_integers else None
    else:
        spec = op.gufunc_spec or getattr(op.core_op, "gufunc_spec", None)
    return import_func_from_string(spec[0]) if spec and len(node.outputs) == 1 else None


def node_function(op: Op, node: Apply, **_: Any) -> Callable[..., Any]:
    """A function from a node's input arrays to its outputs."""
    if isinstance(op, Elemwise | Blockwise) and (function := vectorised(node)):
        dtype = np.dtype(node.outputs[0].dtype)
        if dtype.kind == "f" and not any(arg.dtype.startswith("float") for arg in node.inputs):
            # NumPy would compute on small integers in half precision.
            return lambda *args: np.asarray(function(*(np.asarray(a, dtype) for a in args)), dtype)
        return lambda *args: np.asarray(function(*args), dtype)

    op.prepare_node(node, None, None, "py")

    def perform(*args: Any) -> Any:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        op.perform(node, args, storage)
        return storage[0][0] if len(storage) == 1 else [cell[0] for cell in storage]

    return perform
