"""The normaliser of a term whose pool comes from Markov chains."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, Self

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_iscl.errors import PrecisionError
from pymc_iscl.normalisers.base import Logp, Normaliser, PoolSummary
from pymc_iscl.normalisers.bound import BoundTerm
from pymc_iscl.normalisers.coreset import first_to_fit
from pymc_iscl.normalisers.error import Probe, ZError, worst
from pymc_iscl.normalisers.mcmc.budget import ASTRAY, MCMCBudget, next_effort, wanted_effort
from pymc_iscl.normalisers.mcmc.coreset import Weighted, coresets_of
from pymc_iscl.normalisers.mcmc.error import pool_error
from pymc_iscl.normalisers.pool_graph import PoolGraph
from pymc_iscl.normalisers.wall import Wall, find_wall
from pymc_iscl.pools.base import Grid, Targets
from pymc_iscl.pools.log_z.evaluators import GeneralEvaluator, StatisticsEvaluator, Tables
from pymc_iscl.pools.mcmc.offsets import Offsets
from pymc_iscl.pools.mcmc.pool import SHORT_RUN, ChainPool
from pymc_iscl.pools.mcmc.records import Recorder, StatisticsRecorder
from pymc_iscl.pools.mcmc.snapshot import PoolSnapshot, SnapshotStore, snapshot_of, warm_start
from pymc_iscl.simulation.driver import MAX_SECONDS
from pymc_iscl.simulation.workers import outlook


class MCMCNormaliser(Normaliser):
    """A `ChainPool`, which gradients read through a coreset, the ``grid``.

    With ``absolute``, the posterior depends on the value of log Z, as in a mixture, and not only
    on its changes.
    """

    grid: Grid
    # The larger coreset against which the grid is checked.
    reference: Weighted
    budget = MCMCBudget()
    simulates, is_ready = True, False
    # Chain pools reach less far than lattices, so they may follow a posterior for longer.
    max_runs = 8

    def __init__(self, bound: BoundTerm, absolute: bool) -> None:
        super().__init__(bound)
        term, tuned = self.term, bound.statistics
        if tuned and term.family is None:
            params = [np.broadcast_to(p, (2, *p.shape)) for p in bound.example]
            is_smaller = tuned.split.size <= prod(term.support.shape)
            tuned = tuned if is_smaller and self._holds(tuned, bound.values[:8], params) else None
        self.recorder = (
            StatisticsRecorder(tuned, term.typical)
            if tuned
            else Recorder(term.energy, term.typical)
        )
        self.pool = ChainPool(
            self.recorder, term.simulator_at(bound.example), bound.starts, absolute
        )
        self.graph, self.may_have_wall = PoolGraph(bound), tuned is not None
        self._frames = np.zeros(self.rows.n_rows, dtype=int)
        self._snapshots, self._has_looked_back = term.snapshots, False

    def _holds(self, evaluator: StatisticsEvaluator, events: Any, params: list[np.ndarray]) -> bool:
        x = np.array(events).astype(self.term.energy.x.dtype)
        frames, grid = np.zeros(len(params[0]), dtype=int), Grid(x[None], np.zeros((1, len(x))))
        centres = self.term.typical[None].astype(x.dtype)
        return evaluator.agrees(grid, centres, params, frames, x[np.arange(len(frames)) % len(x)])

    def _split_holds(self, targets: Targets) -> bool:
        if not isinstance(self.recorder, StatisticsRecorder) or self.term.family is not None:
            return True
        states = next(iter(self.pool.main.states.values()))
        events = self.pool.driver.simulator.events(states[:32])
        return self._holds(self.recorder.evaluator, events, [p[:32, 0] for p in targets.params])

    def _remember(self) -> None:
        if self._snapshots.offered is None or self._has_looked_back:
            self._snapshots.latest = snapshot_of(self.pool)

    def _add_chains(
        self,
        probe: Probe,
        effort: float,
        rng: np.random.Generator,
        scout: bool = False,
        draws: np.ndarray | None = None,
    ) -> None:
        """Spend an effort at anchors from the sample, or at some ``draws`` of it."""
        targets, sample, budget = probe.targets, probe.sample, self.budget
        n_rows, n_free = targets.shape[1], sample.parameters.shape[1]
        if draws is None:
            n_pairs = int(np.clip(effort / (8 * SHORT_RUN), 32, 64))
            n_pairs = min(max(n_pairs, 8 * n_rows, 4 * n_free), 128)
            draws = sample.spread_evenly(1 + sample.remoteness, n_pairs, rng)
            if self.counts.min() >= max(20, n_free):
                # The posterior is then far narrower than the reach of one anchor.
                draws[:] = 0
        rows = np.resize(rng.permutation(n_rows), len(draws))
        n_times, centre = max(SHORT_RUN, effort / (2 * len(draws))), targets.at(0, slice(1))
        with self.named():
            is_cheap = self.pool.driver.cost(budget.scouting) < budget.free_seconds / 3
            scouted = targets.flat if scout or is_cheap else None
            self.pool.extend(targets.at(draws, rows), rows, n_times, centre, rng, scouted)
        self._remember()

    def _log_z_of(self, weighted: Weighted, targets: Targets) -> np.ndarray:
        return self.recorder.log_z(*weighted, targets.flat).reshape(targets.shape)

    def _gaps(self, weighted: Weighted, targets: Targets) -> np.ndarray:
        """log Zhat (A, R) from the grid, less that from other points."""
        return self.log_z(targets) - self._log_z_of(weighted, targets)

    def _compress(self, probe: Probe, goal: float, rng: np.random.Generator) -> None:
        """Put the pool to use, through a small coreset that moves the posterior under a goal."""
        at, n_free = probe.targets, probe.sample.parameters.shape[1]
        coreset, least = coresets_of(self.pool, probe, self.budget, rng), max(512, 32 * n_free)
        self.reference = whole = coreset(max(self.budget.reference_size, 128 * n_free))
        sizes = [least << step for step in range(int(len(whole[0]) / least / 1.5).bit_length())]
        log_z = partial(self._log_z_of, targets=at)
        points, log_weights = first_to_fit(map(coreset, sizes), log_z, whole, probe, goal)
        self.grid, evaluator = Grid(points[None], log_weights[None]), self.recorder.evaluator
        if not isinstance(self.recorder, StatisticsRecorder):
            probes = at.at(0, slice(8)), self._frames[:8], self.rows.n_rows
            evaluator = GeneralEvaluator.suited_to(self.grid, at.energy, *probes)
        self.graph.use(evaluator, self.recorder.tables(points, log_weights), self._frames)
        self.shared, self.is_ready = self.graph.shared, True
        if not self.pool.absolute:
            centre = at.at(0, slice(None))
            self.offsets = Offsets(self.name, self.pool, centre, self.counts.sum(), rng)

    def spread(self, probe: Probe, rng: np.random.Generator, scout: bool = False) -> None:
        """Add short chains over a sample, for a rough log Zhat there."""
        self._add_chains(probe, 0.0, rng, scout)
        self._compress(probe, 0.1 * self.counts.mean() ** 0.5, rng)

    def logp(
        self,
        value: TensorVariable,
        params: Sequence[TensorVariable],
        nudge: TensorVariable | None = None,
    ) -> Logp:
        return self.graph.logp(value, params, nudge)

    def log_z(self, targets: Targets) -> np.ndarray:
        return self.graph.log_z(targets)

    def standard_error(self, rng: np.random.Generator) -> Callable[[Targets], np.ndarray]:
        return lambda at: np.linalg.norm(np.vstack(self.pool.errors(at.at(0, slice(None)))), axis=0)

    def error(self, probe: Probe, rng: np.random.Generator) -> ZError:
        error, is_smaller = pool_error(self.pool, probe)[0], self.grid.size < len(self.reference[0])
        gaps = self._gaps(self.reference if is_smaller else self.pool.merged(), probe.targets)
        misfit = probe.sample.misfit(gaps, probe.sensitivity)[0]
        return replace(error, cut=np.hypot(error.cut, misfit))

    def audit(self, probe: Probe, error: ZError, rng: np.random.Generator) -> float:
        """Runs chains at the remotest draws: the pairs see no region where none has been."""
        targets, sample = probe.targets, probe.sample
        draws = np.argsort(-sample.remoteness * rng.uniform(0.5, 1, targets.shape[0]))
        self._add_chains(probe, 0.0, rng, scout=True, draws=draws[: self.budget.fresh_pairs])
        shift = sample.shift(probe.effect(self._gaps(self.pool.merged(), targets)))
        missed = float(np.max(shift, where=shift > 2 * error.total, initial=0.0))
        return missed if self._split_holds(targets) else np.inf

    @property
    def _limit(self) -> float:
        """The effort at which the pool runs out of memory or time."""
        return min(self.pool.max_effort, MAX_SECONDS / self.pool.driver.cost(1.1))

    def _is_stale(self, probe: Probe) -> bool:
        """Whether new chains have moved the posterior from its sample, as another phase does."""
        if probe.sample.spreads is False:
            return False
        changes = probe.effect(self._gaps(self.pool.merged(), probe.targets))
        return bool(probe.sample.shift(changes).max() > ASTRAY)

    def refine(
        self, probe: Probe, goal: float, tolerance: float, strict: bool, rng: np.random.Generator
    ) -> ZError:
        # Each step of precision costs chains far more than it costs a lattice.
        pool, budget, goal, expected, can_sharpen = self.pool, self.budget, 1.2 * goal, np.inf, True
        outlook.get()(0.0)
        if isinstance(self._snapshots.offered, PoolSnapshot) and not self._has_looked_back:
            self._has_looked_back = True
            with self.named():
                warm_start(self._snapshots.offered, pool, probe.targets, rng)
            self._remember()
            # Earlier chains are there to spare simulation, so none is added for a margin alone.
            budget = replace(budget, free_effort=0, cheap_seconds=0)
        for step in range(budget.max_steps):
            error, from_bridges = pool_error(pool, probe)
            shift, effort = error.total.max(), pool.effort
            is_surprise = shift > 2 * expected
            if is_surprise and self._is_stale(probe):
                break
            if from_bridges > 0.8 * goal and can_sharpen:
                with self.named():
                    can_sharpen = pool.sharpen_offsets(min(4, 1.8 * from_bridges / goal), rng)
                continue
            if strict and effort * (shift / tolerance) ** 2 > self._limit * (4 if step < 2 else 1):
                raise PrecisionError(
                    f"{self.name}: the error of Zhat cannot be brought below the tolerance of "
                    f"{tolerance:g} sds. {self.remedy(error, 0.0, tolerance)}"
                )
            is_keen, cost = probe.sample.spreads is not False and not step, pool.driver.cost(1)
            wanted = wanted_effort(shift / goal, effort, cost, self._limit, is_keen, budget)
            if wanted is None:
                break
            outlook.get()(cost * (wanted - effort))
            more = next_effort(wanted, effort, is_surprise, budget)
            expected = shift * np.sqrt(effort / (effort + more))
            self._add_chains(probe, more, rng, scout=is_surprise)
            outlook.get()(0.0)
        self._compress(probe, goal / 4, rng)
        return self.error(probe, rng)

    def remedy(self, error: ZError, missed: float, tolerance: float) -> str:
        needed = self.pool.effort * (worst([error]) / tolerance) ** 2
        if needed < self._limit:
            return (
                "The posterior keeps moving to where the chains have not been, as it does when the "
                "data say little or the model is near a phase transition. Use tighter priors."
            )
        return (
            f"It would take about {needed:.1e} independent draws and "
            f"{self.pool.driver.cost(needed) / 3600:,.1f} CPU hours, and memory and time allow "
            f"{self._limit:.1e} draws. The error grows with the square root of the "
            f"{self.counts.sum():,.0f} observations: use fewer, or accept a larger tolerance=."
        )

    def summary(self) -> PoolSummary:
        evaluator = self.graph.evaluator.name
        return PoolSummary("MCMC", evaluator, self.grid, self._frames, len(self.pool.points))

    def copy(self) -> Self:
        twin = copy(self)
        twin.pool, twin._snapshots = self.pool.copy(), SnapshotStore()
        return twin

    def wall(self, targets: Targets) -> Wall | None:
        if not isinstance(self.recorder, StatisticsRecorder):
            return None
        grid = self.grid
        return find_wall(self.recorder, grid.points[0], grid.log_weights[0], targets, self.pool)

    def using(self, tables: Tables) -> AbstractContextManager[None]:
        return self.graph.using(tables)
