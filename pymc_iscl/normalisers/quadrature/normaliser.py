"""A term's pool, tied to the rows and the data that it was fitted to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.across_rows import FEW_COLUMNS, MANY_ROWS
from pymc_iscl.energy import find_split
from pymc_iscl.normalisers.rows import RowIndex, flatten_data
from pymc_iscl.pools.base import Grid, Plan, Targets
from pymc_iscl.pools.log_z.evaluators import GeneralEvaluator, StatisticsEvaluator, Tables
from pymc_iscl.pools.log_z.many_rows import ManyRowsEvaluator
from pymc_iscl.pools.quadrature.choose import max_size
from pymc_iscl.term import Term

_PROBES = 32
_LARGEST_CONSTANT = 10**6


def _frozen(shared: SharedVariable) -> TensorVariable:
    # nutpie spends half a second on each shared variable, but Numba cannot cache large constants.
    value = shared.get_value(borrow=True)
    if value.nbytes <= _LARGEST_CONSTANT:
        return pt.constant(value)
    return pytensor.shared(value, borrow=True, shape=value.shape)


class Normaliser:
    """Builds a term's log-likelihood on shared tables, which `load` refills in place.

    Parameters
    ----------
    name : str
    term : Term
    rows : RowIndex
    value : ndarray
        The observations, or a starting value if ``observed`` is false.
    observed : bool
    example : list of ndarray
        One value of each parameter.
    """

    plan: Plan
    level: int
    grid: Grid
    path: GeneralEvaluator

    def __init__(
        self,
        name: str,
        term: Term,
        rows: RowIndex,
        value: np.ndarray,
        observed: bool,
        example: list[np.ndarray],
    ) -> None:
        self.name, self.term, self.rows = name, term, rows
        data, data_rows = flatten_data(value, term.support.shape, rows.row_of)
        self.counts = np.bincount(data_rows, minlength=rows.n_rows).astype(float)
        # A component of a mixture sees data that may lie outside its own support.
        usable = term.support.contains(data) & observed
        self._sums_data = bool(usable.all())
        self.data = data[usable].astype(term.support.argument_dtype, copy=False)
        self.data_rows = data_rows[usable]
        split = find_split(
            term.energy, example, self.data if len(self.data) else term.typical[None]
        )
        self._tuned = None if split is None else StatisticsEvaluator(term.energy, split)
        self.variant: tuple | None = None
        self._interpolates = True
        self._data_tables: tuple[np.ndarray, Tables] | None = None

    def targets(self, params: Sequence[np.ndarray], n_anchors: int) -> Targets:
        """The densities of the rows, given parameters (A, R, *core)."""
        term, shape = self.term, (n_anchors, self.rows.n_rows)
        n_observations = int(self.counts.sum())
        return Targets(
            term.energy,
            term.support,
            tuple(params),
            shape,
            self.data,
            self.data_rows,
            n_observations,
        )

    @property
    def is_loaded(self) -> bool:
        return self.variant is not None

    @property
    def max_size(self) -> int:
        return max_size(self.rows.n_rows)

    def load(self, plan: Plan, level: int, targets: Targets, rng: np.random.Generator) -> None:
        """Draw a pool from a plan, and use it from now on."""
        self.plan, self.level, self.grid = plan, level, plan.draw(level, rng)
        if self._tuned and self._agrees(self._tuned, targets, rng):
            self.path = self._tuned
        else:
            self.path = self._general_path(targets, rng)
        variant = (*self.path.variant, len(plan.centres) == 1 and self.path is not self._tuned)
        centres = plan.centres[plan.frame_of_row]
        known = self._data_tables if variant == self.variant else None
        if known is None or (self.path is self._tuned and not np.array_equal(known[0], centres)):
            known = centres, self.path.data_tables(self.data, self.data_rows, centres)
        self._data_tables, self.tables = known, self.path.tables(self.grid, plan.centres)
        self._share(self.tables, variant)

    def _share(self, tables: Tables, variant: tuple) -> None:
        """Hand tables to the graphs. A variant ends by saying whether it has just one frame."""
        assert self._data_tables is not None
        arrays = [self.plan.frame_of_row, self.counts, *tables, *self._data_tables[1]]
        if variant != self.variant:
            self.variant, self.shared = variant, self._new_shared(arrays, one_frame=variant[-1])
        for shared, array in zip(self.shared, arrays, strict=True):
            shared.set_value(array, borrow=True)

    @property
    def n_terms(self) -> int:
        """The terms in one value of Zhat, of which equal ones may have been merged."""
        return self.tables[2].shape[1] if self.grid.size else 0

    @contextmanager
    def using(self, tables: Tables) -> Iterator[None]:
        """Let graphs that are built meanwhile take a part of the pool for the whole."""
        assert self.variant is not None
        self._share(tables, self.variant)
        try:
            yield
        finally:
            self._share(self.tables, self.variant)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Let other pools be loaded for a while, and then return to the present one."""
        before = vars(self).copy()
        try:
            yield
        finally:
            if self.grid is not before["grid"]:
                vars(self).update(before)
                self._share(self.tables, before["variant"])

    def _general_path(self, targets: Targets, rng: np.random.Generator) -> GeneralEvaluator:
        params, frames, _ = self._probes(targets, rng)
        path = GeneralEvaluator.suited_to(
            self.grid, targets.energy, params, frames, targets.shape[1]
        )
        is_costly = targets.shape[1] >= MANY_ROWS or path.chunk_rows is not None
        if not is_costly or sum(param[0].size for param in params) > FEW_COLUMNS:
            return path
        cores = [param.shape[1:] for param in params]
        path = ManyRowsEvaluator(path.energy, path.careful, cores, self._interpolates)
        path.interpolates = self._interpolation_holds(path, targets)
        return path

    def _interpolation_holds(self, path: ManyRowsEvaluator, targets: Targets) -> bool:
        """Test interpolation at the last anchor. Once it has failed, it stays off."""
        tables = path.tables(self.grid, self.plan.centres)
        holds = path.agrees(tables, targets.at(-1, slice(None)), self.plan.frame_of_row)
        self._interpolates &= holds
        return holds and path.interpolates

    def _new_shared(self, arrays: Tables, one_frame: bool) -> list[SharedVariable]:
        """Variables for the tables, whose lengths are left open where a new pool changes them."""
        event, frames = self.term.support.shape, 1 if one_frame else None
        shapes = [arrays[0].shape, arrays[1].shape, (frames, *event)]
        if self.path is not self._tuned:
            shapes += [(frames, None, *event), (frames, None)]
        shapes += [(None,) * array.ndim for array in arrays[len(shapes) :]]
        return [pytensor.shared(a, shape=shape) for a, shape in zip(arrays, shapes, strict=True)]

    def _probes(
        self, targets: Targets, rng: np.random.Generator
    ) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """Parameters, frames and an event for some pairs of an anchor and a row."""
        if len(self.data):
            chosen = rng.integers(len(self.data), size=_PROBES)
            x, rows = self.data[chosen], self.data_rows[chosen]
        else:
            rows = rng.integers(self.rows.n_rows, size=_PROBES)
            x = self.grid.points[self.plan.frame_of_row[rows], self.grid.size // 3]
        return (
            targets.at(np.arange(_PROBES) % targets.shape[0], rows),
            self.plan.frame_of_row[rows],
            x,
        )

    def _agrees(
        self, path: StatisticsEvaluator, targets: Targets, rng: np.random.Generator
    ) -> bool:
        probes = self._probes(targets, rng)
        return path.fits(self.grid) and path.agrees(self.grid, self.plan.centres, *probes)

    def split_holds(self, targets: Targets, rng: np.random.Generator) -> bool:
        """Whether the split or the interpolation in use gives the plain sum's numbers."""
        if isinstance(self.path, ManyRowsEvaluator) and self.path.interpolates:
            return self._interpolation_holds(self.path, targets)
        return not isinstance(self.path, StatisticsEvaluator) or self._agrees(
            self.path, targets, rng
        )

    def log_z(
        self, targets: Targets, tables: Tables | None = None, plan: Plan | None = None
    ) -> np.ndarray:
        """log Zhat (A, R) from the pool in use, or from the tables of another and its plan."""
        tables, plan = tables or self.tables, plan or self.plan
        if targets.shape[1] >= MANY_ROWS:
            # Within one anchor, the rows differ in few parameters.
            by_anchor = (targets.at(anchor, slice(None)) for anchor in range(targets.shape[0]))
            return np.array([self.path.log_z(tables, p, plan.frame_of_row) for p in by_anchor])
        frames = np.tile(plan.frame_of_row, targets.shape[0])
        return self.path.log_z(tables, targets.flat, frames).reshape(targets.shape)

    def total_offset(self) -> TensorVariable | float:
        """The constant by which the sum from `logp` is too high."""
        return 0.0

    def logp(
        self,
        value: TensorVariable,
        params: Sequence[TensorVariable],
        nudge: TensorVariable | None = None,
    ) -> tuple[TensorVariable, TensorVariable]:
        """The pointwise log-likelihood and its sum.

        With a ``nudge`` (R,), which is added to log Zhat, the graphs follow later calls of `load`.
        Otherwise they keep the tables as they are now.
        """
        frames, counts, *tables = map(_frozen, self.shared) if nudge is None else self.shared
        log_z, total = self.path.graphs(tables, self.rows.select(params), frames, counts)
        if nudge is not None:
            log_z += nudge
            total = None if total is None else total - (counts * nudge).sum()
        if not self._sums_data:
            pointwise = self.term.log_phi(value, params) - self.rows.spread(log_z)
            return pointwise, pointwise.sum()
        log_phi = self.term.energy(value, params)
        if total is None:
            repeats = self.counts.sum() / log_phi.size
            total = log_phi.sum() * repeats - (counts * log_z).sum()
        return log_phi - self.rows.spread(log_z), total
