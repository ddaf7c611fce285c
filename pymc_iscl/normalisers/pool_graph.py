"""A term's log-likelihood on the tables of a pool, which can be refilled under its graphs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.across_rows import MANY_ROWS
from pymc_iscl.normalisers.bound import BoundTerm
from pymc_iscl.pools.base import Targets
from pymc_iscl.pools.log_z.evaluators import GeneralEvaluator, StatisticsEvaluator, Tables

_LARGEST_CONSTANT = 10**6


def frozen(shared: SharedVariable) -> TensorVariable:
    # nutpie spends half a second on each shared variable, but Numba cannot cache large constants.
    value = shared.get_value(borrow=True)
    if value.nbytes <= _LARGEST_CONSTANT:
        return pt.constant(value)
    return pytensor.shared(value, borrow=True, shape=value.shape)


class PoolGraph:
    """Empty until `use` is called."""

    evaluator: GeneralEvaluator
    tables: Tables
    frame_of_row: np.ndarray

    def __init__(self, bound: BoundTerm) -> None:
        self.bound = bound
        self.shared: list[SharedVariable] = []
        self._variant: tuple = ()

    def use(self, evaluator: GeneralEvaluator, tables: Tables, frame_of_row: np.ndarray) -> None:
        """Take other tables, in the same variables if the same graph serves them."""
        bound, centres = self.bound, tables[0][frame_of_row]
        has_statistics = isinstance(evaluator, StatisticsEvaluator)
        one_frame = len(tables[0]) == 1 and not has_statistics
        is_new = (variant := (*evaluator.variant, one_frame)) != self._variant
        if is_new or (has_statistics and not np.array_equal(self._centres, centres)):
            self._centres: np.ndarray = centres
            self._data_tables = evaluator.data_tables(bound.data, bound.data_rows, centres)
        self.evaluator, self.tables, self.frame_of_row = evaluator, tables, frame_of_row
        if is_new:
            # A length is left open where a new pool changes it.
            arrays, event = self._arrays(tables), bound.term.support.shape
            frames = 1 if one_frame else None
            shapes = [arrays[0].shape, arrays[1].shape, (frames, *event)]
            shapes += [] if has_statistics else [(frames, None, *event), (frames, None)]
            shapes += [(None,) * array.ndim for array in arrays[len(shapes) :]]
            self.shared = [pytensor.shared(a, shape=s) for a, s in zip(arrays, shapes, strict=True)]
            self._variant = variant
        self.fill(tables)

    def _arrays(self, tables: Tables) -> Tables:
        return [self.frame_of_row, self.bound.counts, *tables, *self._data_tables]

    def fill(self, tables: Tables) -> None:
        for shared, array in zip(self.shared, self._arrays(tables), strict=True):
            shared.set_value(array, borrow=True)

    @contextmanager
    def using(self, tables: Tables) -> Iterator[None]:
        self.fill(tables)
        try:
            yield
        finally:
            self.fill(self.tables)

    def log_z(
        self, targets: Targets, tables: Tables | None = None, frames: np.ndarray | None = None
    ) -> np.ndarray:
        """log Zhat (A, R) from the pool in use, or from another's tables and frames of rows."""
        tables, frames = tables or self.tables, self.frame_of_row if frames is None else frames
        if targets.shape[1] >= MANY_ROWS:
            # Within one anchor, the rows differ in few parameters.
            by_anchor = (targets.at(anchor, slice(None)) for anchor in range(targets.shape[0]))
            return np.array([self.evaluator.log_z(tables, params, frames) for params in by_anchor])
        frames = np.tile(frames, targets.shape[0])
        return self.evaluator.log_z(tables, targets.flat, frames).reshape(targets.shape)

    def logp(
        self, value: TensorVariable, params: Sequence[TensorVariable], nudge: TensorVariable | None
    ) -> tuple[TensorVariable, TensorVariable]:
        bound, term, rows = self.bound, self.bound.term, self.bound.rows
        frames, counts, *tables = map(frozen, self.shared) if nudge is None else self.shared
        log_z, total = self.evaluator.graphs(tables, rows.select(params), frames, counts)
        if nudge is not None:
            log_z += nudge
            total = None if total is None else total - (counts * nudge).sum()
        if not bound.is_all_data:
            return bound.logp(value, params, log_z)
        log_phi = term.energy(term.reduce(value), params)
        if total is None:
            total = log_phi.sum() * (bound.counts.sum() / log_phi.size) - (counts * log_z).sum()
        return log_phi - rows.spread(log_z), total
