"""NumPy versions of graph nodes, including those that PyTensor runs one element at a time.

Each version of our own is compared with the node's ``perform`` as it runs, and gives way to it
if they differ.
"""

import warnings
from collections.abc import Callable
from functools import cache, partial, reduce
from itertools import count
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.scalar.math import Log1mexp, Softplus, TriGamma
from pytensor.tensor.basic import Alloc, AllocDiag, ARange, Join, Split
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
_PLAIN = (ps.Identity, ps.Cast, ps.Second, ps.Add, ps.Mul, ps.Switch)
_PROBES = 5

_ELEMENTWISE: dict[type, Callable[..., Any]] = {
    ps.Clip: lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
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
    elif op.assume_a in ("sym", "her", "pos"):
        matrix = np.where(np.tri(len(identity), dtype=bool) == op.lower, matrix, matrix.mT)
    elif op.assume_a == "tridiagonal":
        matrix = np.triu(np.tril(matrix, 1), -1)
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


def _common_length(lengths: np.ndarray) -> int:
    if np.ptp(lengths):
        raise ValueError(
            "The length of an array differs from row to row. Give it a fixed length, and mask "
            "the entries that a row does not use with pt.switch."
        )
    return int(lengths.flat[0])


def _arange(start: np.ndarray, stop: np.ndarray, step: np.ndarray) -> np.ndarray:
    start, stop, step = np.broadcast_arrays(start, stop, step)
    length = _common_length(np.maximum(np.ceil((stop.astype(float) - start) / step), 0))
    return start[..., None] + step[..., None] * np.arange(length)


def _alloc(value: np.ndarray, *lengths: np.ndarray) -> np.ndarray:
    batch_ndim, core = lengths[0].ndim, tuple(map(_common_length, lengths))
    batch = np.broadcast_shapes(value.shape[:batch_ndim], *(length.shape for length in lengths))
    padding = range(batch_ndim, 2 * batch_ndim + len(core) - value.ndim)
    return np.broadcast_to(np.expand_dims(value, tuple(padding)), batch + core)


def _alloc_diag(offset: int, diagonal: np.ndarray) -> np.ndarray:
    size, steps = diagonal.shape[-1] + abs(offset), np.arange(diagonal.shape[-1])
    matrix = np.zeros((*diagonal.shape[:-1], size, size), diagonal.dtype)
    matrix[..., steps + max(0, -offset), steps + max(0, offset)] = diagonal
    return matrix


def _join(batch_ndim: int, axis: int, *pieces: np.ndarray) -> np.ndarray:
    batch = np.broadcast_shapes(*(piece.shape[:batch_ndim] for piece in pieces))
    wholes = [np.broadcast_to(piece, batch + piece.shape[batch_ndim:]) for piece in pieces]
    return np.concatenate(wholes, axis + batch_ndim * (axis >= 0))


def _split(node: Apply, whole: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    axis, batch_ndim = node.op.core_op.axis, node.op.batch_ndim(node)
    batch = np.broadcast_shapes(whole.shape[:batch_ndim], lengths.shape[:-1])
    ends = np.cumsum([_common_length(each) for each in lengths.T])
    whole = np.broadcast_to(whole, batch + whole.shape[batch_ndim:])
    return np.split(whole, ends[:-1], axis + batch_ndim * (axis >= 0))


def _update(node: Apply, table: np.ndarray, values: np.ndarray, *indices: np.ndarray) -> np.ndarray:
    if any(np.ptp(index) for index in indices):
        return _performer(node)(table, values, *indices)
    op, batch_ndim = node.op.core_op, node.op.batch_ndim(node)
    batch = np.broadcast_shapes(*(each.shape[:batch_ndim] for each in (table, values, *indices)))
    result = np.broadcast_to(table, batch + table.shape[batch_ndim:]).copy()
    place = indices_from_subtensor([index.flat[0] for index in indices], op.idx_list)
    part = result[(*[slice(None)] * batch_ndim, *place, ...)]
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
    elif isinstance(op.core_op, Join):
        return partial(_join, op.batch_ndim(node), op.core_op.axis)
    elif isinstance(op.core_op, Split) and len(node.outputs) > 1:
        return partial(_split, node)
    elif isinstance(op.core_op, IncSubtensor):
        return partial(_update, node)
    else:
        spec = op.gufunc_spec or getattr(op.core_op, "gufunc_spec", None)
    return import_func_from_string(spec[0]) if spec and len(node.outputs) == 1 else None


def node_function(op: Op, node: Apply, **_: Any) -> Callable[..., Any]:
    """A function from a node's input arrays to its outputs."""
    if not (isinstance(op, Elemwise | Blockwise) and (function := vectorised(node))):
        return _performer(node)
    if len(node.outputs) > 1:
        return function
    dtype = np.dtype(node.outputs[0].dtype)
    # NumPy would compute on small integers in half precision.
    widens = dtype.kind == "f" and not any(arg.dtype.startswith("float") for arg in node.inputs)
    widens &= isinstance(op, Elemwise)

    def in_numpy(*args: Any) -> np.ndarray:
        return np.asarray(
            function(*(np.asarray(a, dtype) for a in args)) if widens else function(*args), dtype
        )

    # PyTensor calls the same ufunc itself; and a cast, a copy or a plain sum leaves no doubt.
    is_plain = isinstance(function, np.ufunc) or isinstance(getattr(op, "scalar_op", None), _PLAIN)
    return in_numpy if is_plain else _checked(node, in_numpy)


def is_due(call: int) -> bool:
    """Whether to check a shortcut at its nth call: often at first, at a cost that vanishes."""
    return call & (call - 1) == 0


def probes(shape: tuple[int, ...], call: int) -> list[tuple[int, ...]]:
    """A few places in an array, the first and last among them; others at each call."""
    size = int(np.prod(shape))
    places = (
        {0, size - 1, *np.random.default_rng(call).integers(size, size=_PROBES)} if size else ()
    )
    return [np.unravel_index(place, shape) for place in places]


def _is_ill_conditioned(matrix: np.ndarray) -> bool:
    """Whether two right solvers may differ in their leading digits."""
    return not np.isfinite(matrix).all() or not np.linalg.cond(matrix).item() < 1e8


def _checked(node: Apply, shortcut: Callable[..., np.ndarray]) -> Callable[..., Any]:
    """The shortcut, for as long as it gives PyTensor's own values at some entries of the batch."""
    op, calls, function = node.op, count(1), shortcut
    ndim = op.batch_ndim(node) if isinstance(op, Blockwise) else node.outputs[0].ndim

    @cache
    def at_one_entry() -> Callable[..., Any]:
        inputs = [
            pt.tensor(dtype=v.dtype, shape=(1,) * ndim + v.type.shape[ndim:]) for v in node.inputs
        ]
        return _performer(op.make_node(*inputs))

    def agrees(args: tuple, ours: np.ndarray, place: tuple[int, ...]) -> bool:
        def entry(array: Any) -> np.ndarray:
            places = (i % n for i, n in zip(place, array.shape, strict=False))
            return array[(*(slice(i, i + 1) for i in places), ...)]

        inputs = [entry(np.asarray(arg)) for arg in args]
        if isinstance(getattr(op, "core_op", None), SOLVERS) and _is_ill_conditioned(inputs[0]):
            return True
        with warnings.catch_warnings(action="ignore"):
            theirs = at_one_entry()(*inputs)
        # Backends differ in what they make of a singular matrix or a NaN.
        known = np.isfinite(theirs)
        if not known.any():
            return True
        ours, scale = entry(ours), np.abs(theirs[known]).max()
        return ours.shape == theirs.shape and np.allclose(
            ours[known], theirs[known], 0, 1e-5 * scale + 1e-12
        )

    def checked(*args: Any) -> np.ndarray:
        nonlocal function
        result, call = function(*args), next(calls)
        if is_due(call) and function is shortcut:
            places = probes(result.shape[:ndim], call)
            if not all(agrees(args, result, place) for place in places):
                function = _performer(node)
                return function(*args)
        return result

    return checked


def _performer(node: Apply) -> Callable[..., Any]:
    node.op.prepare_node(node, None, None, "py")

    def perform(*args: Any) -> Any:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        node.op.perform(node, args, storage)
        return storage[0][0] if len(storage) == 1 else [cell[0] for cell in storage]

    return perform
