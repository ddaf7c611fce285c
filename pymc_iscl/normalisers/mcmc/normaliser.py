"""The normaliser of a term whose pool comes from Markov chains."""

from collections.abc import Sequence
from math import ceil, prod
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_iscl.normalisers.mcmc.cumulants import CumulantNormaliser
from pymc_iscl.normalisers.quadrature.normaliser import Normaliser
from pymc_iscl.normalisers.rows import RowIndex, flatten_data
from pymc_iscl.pools.base import Grid, NoPlan, Plan, Targets
from pymc_iscl.pools.log_z.evaluators import GeneralEvaluator, StatisticsEvaluator
from pymc_iscl.pools.mcmc.offsets import OffsetOfRows, Offsets
from pymc_iscl.pools.mcmc.pool import ChainPool
from pymc_iscl.pools.mcmc.records import Recorder, StatisticsRecorder
from pymc_iscl.term import Term

_STARTS = 64


class MCMCNormaliser(Normaliser):
    """Stands on a `CumulantNormaliser` while the mode is sought, and on a `ChainPool` once `use` is called.

    With ``absolute``, the posterior depends on the value of log Z, as in a mixture, and not only
    on its changes.
    """

    def __init__(
        self,
        name: str,
        term: Term,
        rows: RowIndex,
        value: np.ndarray,
        observed: bool,
        example: list[np.ndarray],
        absolute: bool,
    ) -> None:
        reduced = term.reduce(value)
        super().__init__(name, term, rows, reduced, observed, example)
        self._take(value)
        self.plan = NoPlan("MCMC", term.typical, rows.n_rows)
        self.level, self.grid, self.variant, self.shared = 0, self.plan.grid, (), []

        tuned = self._tuned
        if tuned and term.family is None:
            params = [np.broadcast_to(p, (2, *p.shape)) for p in example]
            is_smaller = tuned.split.size <= prod(term.support.shape)
            tuned = tuned if is_smaller and self._holds(tuned, self.values[:8], params) else None
        self.recorder = (
            StatisticsRecorder(tuned, term.typical)
            if tuned
            else Recorder(term.energy, term.typical)
        )
        self.path, self._tuned = self.recorder.path, tuned
        self.pool = ChainPool(self.recorder, term.simulator_at(example), self.starts, absolute)
        self.survey = CumulantNormaliser(
            self.pool, *flatten_data(reduced, term.support.shape, rows.row_of)
        )
        self.offsets: Offsets | None = None
        # The size of the last coreset, and the larger pool against which it is checked.
        self.coreset_size = 0
        self.reference: tuple[np.ndarray, np.ndarray]

    def _take(self, value: np.ndarray) -> None:
        shape = self.term.value_support.shape
        self.values, self._value_rows = flatten_data(value, shape, self.rows.row_of)
        self._events: dict[int, list[Any]] = {}

    def start_from(self, value: np.ndarray) -> None:
        """Let a new value of a hidden variable stand where observations would."""
        self._take(value)
        self.survey.observe(self.term.reduce(self.values), self._value_rows)

    def starts(self, row: int, count: int) -> list[Any]:
        """Events at which chains for a row can start: its observations, each one twice."""
        if row not in self._events:
            mine = np.flatnonzero(self._value_rows == row)
            self._events[row] = self.term.events(self.values[mine[:: ceil(len(mine) / _STARTS)]])
        events = self._events[row]
        return [events[i // 2 % len(events)] for i in range(count)]

    def _holds(self, path: StatisticsEvaluator, events: Any, params: list[np.ndarray]) -> bool:
        x = np.array(events).astype(self.term.energy.x.dtype)
        frames, grid = np.zeros(len(params[0]), dtype=int), Grid(x[None], np.zeros((1, len(x))))
        centres = self.term.typical[None].astype(x.dtype)
        return path.agrees(grid, centres, params, frames, x[np.arange(len(frames)) % len(x)])

    def split_holds(self, targets: Targets, rng: np.random.Generator) -> bool:
        if self._tuned is None or self.term.family is not None:
            return True
        states = next(iter(self.pool.main.states.values()))
        params = [param[:32, 0] for param in targets.params]
        return self._holds(self._tuned, self.pool.driver.simulator.events(states[:32]), params)

    def load(self, plan: Plan, level: int, targets: Targets, rng: np.random.Generator) -> None:
        """Nothing: such a pool is extended, never drawn again."""

    def use(
        self,
        points: np.ndarray,
        log_weights: np.ndarray,
        targets: Targets,
        rng: np.random.Generator,
    ) -> None:
        """From now on evaluate log Zhat on these points, which stand for the pool."""
        self.grid, n_rows = Grid(points[None], log_weights[None]), self.rows.n_rows
        self.tables = self.recorder.tables(points, log_weights)
        if self._tuned is None:
            params, frames = targets.at(0, slice(8)), self.plan.frame_of_row[:8]
            self.path = GeneralEvaluator.suited_to(
                self.grid, targets.energy, params, frames, n_rows
            )
        if self._data_tables is None:
            centres = self.tables[0][self.plan.frame_of_row]
            self._data_tables = centres, self.path.data_tables(self.data, self.data_rows, centres)
        self._share(self.tables, (*self.path.variant, self._tuned is None))
        centre = targets.at(0, slice(None))
        self.offsets = Offsets(self.name, self.pool, centre, self.counts.sum(), rng)

    def total_offset(self) -> TensorVariable | float:
        if self.offsets is None or self.pool.absolute:
            return 0.0
        return OffsetOfRows(self.offsets, folds=True)() @ self.counts

    def logp(
        self,
        value: TensorVariable,
        params: Sequence[TensorVariable],
        nudge: TensorVariable | None = None,
    ) -> tuple[TensorVariable, TensorVariable]:
        """The sum is right up to a constant. The pointwise values bridge to it when evaluated."""
        value = self.term.reduce(value)
        if self.offsets is None:
            log_z = self.survey.graph(self.rows.select(params)) + nudge
            pointwise = self.term.log_phi(value, params) - self.rows.spread(log_z)
            return pointwise, pointwise.sum()
        pointwise, total = super().logp(value, params, nudge)
        if nudge is None and not self.pool.absolute:
            pointwise -= self.rows.spread(OffsetOfRows(self.offsets)())
        return pointwise, total
