"""Find the rows of a batch of parameters that are equal at every value of the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph import Op, Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.reshape import JoinDims
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_iscl.backend.evaluate import evaluate, is_data
from pymc_iscl.numerics.arrays import as_table, distinct_rows


class EntrywiseOp(Op):
    """An operation of our own that, like an Elemwise, gives each entry from the same entries."""


def _acts_by_row(variable: Variable) -> Sequence[int]:
    """Which inputs of a variable's node give row i of it from their own row i alone."""
    node = variable.owner
    op = node.op.core_op if isinstance(node.op, Blockwise) else node.op
    is_batched = isinstance(node.op, Blockwise) and node.op.batch_ndim(node)
    if isinstance(op, Elemwise | EntrywiseOp) or is_batched or (isinstance(op, Join) and op.axis):
        return range(len(node.inputs))
    is_slicing = isinstance(op, Subtensor)
    if isinstance(op, AdvancedSubtensor):
        # Arrays of indices with a slice between them move their axis to the front.
        places = [axis for axis, entry in enumerate(op.idx_list) if not isinstance(entry, slice)]
        is_slicing = bool(np.all(np.diff(places) == 1))
    keeps_first_axis = (
        isinstance(op, Dot | ViewOp)
        or (isinstance(op, DimShuffle) and op.new_order[0] == 0)
        or (isinstance(op, CAReduce) and op.axis is not None and 0 not in op.axis)
        or (isinstance(op, JoinDims) and op.start_axis > 0)
        or (is_slicing and op.idx_list[0] == slice(None))
    )
    return [0] if keeps_first_axis else []


def _take(variable: Variable, index: np.ndarray, keys: list[np.ndarray]) -> TensorVariable:
    """``variable[index]``, with the indexing pushed down to the data.

    Appends to ``keys`` arrays whose rows, where all agree, prove two rows of the result equal.
    """
    if variable.type.broadcastable[0]:
        return variable
    if is_data(variable):
        keys.append(evaluate(variable)[index])
        return pt.constant(keys[-1])
    if (node := variable.owner) is not None:
        if isinstance(node.op, SpecifyShape):
            taken = _take(node.inputs[0], index, keys)
            return pt.specify_shape(taken, (None, *variable.type.shape[1:]))
        if isinstance(node.op, Alloc):
            value, _, *lengths = node.inputs
            taken = _take(pt.atleast_Nd(value, n=variable.ndim), index, keys)
            return pt.alloc(taken, len(index), *lengths)
        if positions := _acts_by_row(variable):
            inputs = [
                _take(v, index, keys) if i in positions else v for i, v in enumerate(node.inputs)
            ]
            return node.op.make_node(*inputs).outputs[variable.index]
        if isinstance(node.op, AdvancedSubtensor):
            table, *lookups = node.inputs
            whole_axes = (slice(None),) * (len(node.op.idx_list) - len(lookups))
            leads = node.op.idx_list == (*range(len(lookups)), *whole_axes)
            if leads and max(lookup.ndim for lookup in lookups) == 1 and is_data(*lookups):
                values = [
                    np.flatnonzero(v) if v.dtype == bool else v for v in map(evaluate, lookups)
                ]
                values = [v[index] for v in np.broadcast_arrays(*values)]
                if len(values) == 1 and not table.type.broadcastable[0]:
                    return _take(table, values[0], keys)
                keys.extend(values)
                return table[tuple(values)]
    keys.append(index)
    return variable[index]


@dataclass(frozen=True, eq=False)
class RowIndex:
    """Maps a batch of parameters to its R distinct rows.

    ``shapes`` are the parameters' batch shapes, ``row_of`` has their broadcast shape, and
    ``leaders`` are the positions along its first axis that stand for the others.
    """

    shapes: tuple[tuple[int, ...], ...]
    leaders: np.ndarray
    row_of: np.ndarray

    @classmethod
    def find(
        cls, params: Sequence[TensorVariable], shapes: Sequence[tuple[int, ...]]
    ) -> "RowIndex":
        batch = np.broadcast_shapes(*shapes)
        batch = batch[next((axis for axis, n in enumerate(batch) if n != 1), len(batch)) :]
        if not batch:
            return cls(tuple(shapes), np.zeros(1, dtype=int), np.zeros((), dtype=int))
        keys: list[np.ndarray] = []
        for param, shape in zip(params, shapes, strict=True):
            _take(_aligned(param, shape, len(batch)), np.arange(batch[0]), keys)
        leaders, of_first_axis = distinct_rows(as_table(keys))
        inner = np.arange(prod(batch[1:]))
        row_of = (of_first_axis[:, None] * len(inner) + inner).reshape(batch)
        return cls(tuple(shapes), leaders, row_of)

    @property
    def n_rows(self) -> int:
        return len(self.leaders) * prod(self.row_of.shape[1:])

    @property
    def _all_distinct(self) -> bool:
        return self.n_rows == self.row_of.size

    def select(self, params: Sequence[TensorVariable]) -> list[TensorVariable]:
        """Each parameter as (R, *core), or as (1, *core) if all rows share it."""
        rows, batch = [], (len(self.leaders), *self.row_of.shape[1:])
        for param, shape in zip(params, self.shapes, strict=True):
            param = _aligned(param, shape, len(batch))
            core = tuple(param.shape)[len(batch) :]
            if prod(shape) == 1:
                rows.append(param.squeeze(tuple(range(1, len(batch)))))
                continue
            if not self._all_distinct:
                param = _take(param, self.leaders, [])
            if len(batch) > 1:
                param = pt.broadcast_to(param, batch + core).reshape((self.n_rows, *core))
            rows.append(pt.specify_shape(param, (self.n_rows, *[None] * len(core))))
        return rows

    def spread(self, values: TensorVariable) -> TensorVariable:
        """A value per row, (R,), as a value per entry of the batch."""
        if self.n_rows == 1:
            return values[0]
        return values.reshape(self.row_of.shape) if self._all_distinct else values[self.row_of]


def _aligned(param: TensorVariable, shape: tuple[int, ...], batch_ndim: int) -> TensorVariable:
    """The parameter with ``batch_ndim`` batch axes, and those of length one marked as such."""
    ones = [axis for axis, n in enumerate(shape) if n == 1 and not param.type.broadcastable[axis]]
    param = pt.specify_broadcastable(param, *ones) if ones else param
    padding = len(shape) - batch_ndim
    return (
        param.squeeze(tuple(range(padding))) if padding >= 0 else pt.shape_padleft(param, -padding)
    )


def flatten_data(
    value: np.ndarray, event_shape: tuple[int, ...], row_of: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Observations (n, *event) and their rows (n,), after broadcasting one against the other."""
    batch = np.broadcast_shapes(value.shape[: value.ndim - len(event_shape)], row_of.shape)
    data = np.broadcast_to(value, batch + event_shape).reshape(-1, *event_shape)
    return data, np.broadcast_to(row_of, batch).ravel()
