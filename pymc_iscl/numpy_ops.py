"""NumPy versions of graph nodes, including those that PyTensor runs one element at a time."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph import Apply, Op
from pytensor.scalar.math import Log1mexp, Softplus, TriGamma
from pytensor.tensor.basic import Alloc, AllocDiag, ARange
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.linalg.solvers.general import Solve
from pytensor.tensor.linalg.solvers.psd import CholeskySolve
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.subtensor import (
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    indices_from_subtensor,
)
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
    Softplus: lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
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


def _arange(start: np.ndarray, stop: np.ndarray, step: np.ndarray) -> np.ndarray:
    # Every range of a batch has the same length.
    start, stop, step = np.broadcast_arrays(start, stop, step)
    length = len(np.arange(start.flat[0], stop.flat[0], step.flat[0]))
    return start[..., None] + step[..., None] * np.arange(length)


def _alloc(value: np.ndarray, *lengths: np.ndarray) -> np.ndarray:
    batch_ndim, core = lengths[0].ndim, tuple(length.flat[0] for length in lengths)
    batch = np.broadcast_shapes(value.shape[:batch_ndim], *(length.shape for length in lengths))
    padding = range(batch_ndim, 2 * batch_ndim + len(core) - value.ndim)
    return np.broadcast_to(np.expand_dims(value, tuple(padding)), batch + core)


def _alloc_diag(offset: int, diagonal: np.ndarray) -> np.ndarray:
    size, steps = diagonal.shape[-1] + abs(offset), np.arange(diagonal.shape[-1])
    matrix = np.zeros((*diagonal.shape[:-1], size, size), diagonal.dtype)
    matrix[..., steps + max(0, -offset), steps + max(0, offset)] = diagonal
    return matrix


def _update(node: Apply, table: np.ndarray, values: np.ndarray, *indices: np.ndarray) -> np.ndarray:
    if any(np.ptp(index) for index in indices):
        return _performer(node)(table, values, *indices)
    op, batch_ndim = node.op.core_op, node.op.batch_ndim(node)
    batch = np.broadcast_shapes(*(each.shape[:batch_ndim] for each in (table, values, *indices)))
    result = np.broadcast_to(table, batch + table.shape[batch_ndim:]).copy()
    place = indices_from_subtensor([index.flat[0] for index in indices], op.idx_list)
    part = result[(*[slice(None)] * batch_ndim, *place)]
    values = np.expand_dims(values, tuple(range(batch_ndim, batch_ndim + part.ndim - values.ndim)))
    part[...] = values if op.set_instead_of_inc else part + values
    return result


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
    elif isinstance(op.core_op, ARange | Alloc):
        return _arange if isinstance(op.core_op, ARange) else _alloc
    elif isinstance(op.core_op, AllocDiag) and node.inputs[0].ndim == op.batch_ndim(node) + 1:
        return partial(_alloc_diag, op.core_op.offset) if op.core_op.axis1 == 0 else None
    elif isinstance(op.core_op, IncSubtensor):
        return partial(_update, node)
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
    return _performer(node)


def _performer(node: Apply) -> Callable[..., Any]:
    node.op.prepare_node(node, None, None, "py")

    def perform(*args: Any) -> Any:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        node.op.perform(node, args, storage)
        return storage[0][0] if len(storage) == 1 else [cell[0] for cell in storage]

    return perform
