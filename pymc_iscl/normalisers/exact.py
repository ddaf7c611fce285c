"""The normaliser of a term whose log Z needs no pool."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.normalisers.base import Logp, Normaliser, PoolSummary
from pymc_iscl.normalisers.bound import BoundTerm
from pymc_iscl.normalisers.error import Probe, ZError
from pymc_iscl.normalisers.wall import Wall, find_wall
from pymc_iscl.pools.base import Grid, Targets
from pymc_iscl.pools.log_z.evaluators import StatisticsEvaluator, Tables
from pymc_iscl.pools.mcmc.records import StatisticsRecorder


class ExactNormaliser(Normaliser):
    is_exact = True
    _tables: Tables | None = None

    def __init__(self, bound: BoundTerm) -> None:
        super().__init__(bound)
        self.may_have_wall = self.term.census is not None
        self._frames = np.zeros(self.rows.n_rows, dtype=int)

    def logp(
        self,
        value: TensorVariable,
        params: Sequence[TensorVariable],
        nudge: TensorVariable | None = None,
    ) -> Logp:
        term, rows = self.term, self.rows.select(params)
        log_z = pt.add(term.exact_log_z(rows), 0 if nudge is None else nudge)
        if self._tables is not None and (evaluator := self.bound.statistics):
            tables = [pt.constant(t) for t in (*self._tables, 0 * self.bound.means, np.zeros(1))]
            log_z = evaluator.graphs(tables, rows, *map(pt.constant, (self._frames, self.counts)))[
                0
            ]
        return self.bound.logp(value, params, log_z)

    def log_z(self, targets: Targets) -> np.ndarray:
        # One anchor at a time: an exact sum takes much memory for each.
        anchors = (targets.at(anchor, slice(None)) for anchor in range(targets.shape[0]))
        return np.array([self.term.exact_function(*params)[0] for params in anchors])

    def standard_error(self, rng: np.random.Generator) -> Callable[[Targets], np.ndarray]:
        return lambda targets: 0 * self.counts

    def error(self, probe: Probe, rng: np.random.Generator) -> ZError:
        return ZError.none(probe.sample)

    def audit(self, probe: Probe, error: ZError, rng: np.random.Generator) -> float:
        return 0.0

    def refine(
        self, probe: Probe, goal: float, tolerance: float, strict: bool, rng: np.random.Generator
    ) -> ZError:
        return self.error(probe, rng)

    def remedy(self, error: ZError, missed: float, tolerance: float) -> str:
        return "This term is exact."

    def summary(self) -> PoolSummary:
        empty = Grid(self.term.typical[None, None][:, :0], np.zeros((1, 0)))
        return PoolSummary("enumeration", StatisticsEvaluator.name, empty, self._frames, 0)

    def wall(self, targets: Targets) -> Wall | None:
        if (census := self.term.census) is None or not (evaluator := self.bound.statistics):
            return None
        recorder = StatisticsRecorder(evaluator, self.term.typical)
        return find_wall(recorder, recorder.keep(census[0].T[None])[0], census[1], targets)

    @contextmanager
    def using(self, tables: Tables) -> Iterator[None]:
        self._tables = tables
        try:
            yield
        finally:
            self._tables = None
