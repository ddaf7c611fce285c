"""The normaliser whose pool follows a rule, lists every state, or is given."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.across_rows import FEW_COLUMNS, MANY_ROWS
from pymc_iscl.normalisers.base import Coreset, Logp, Normaliser, PoolSummary
from pymc_iscl.normalisers.bound import BoundTerm
from pymc_iscl.normalisers.error import Probe, ZError, worst
from pymc_iscl.normalisers.pool_graph import PoolGraph
from pymc_iscl.normalisers.quadrature.budget import QuadratureBudget
from pymc_iscl.normalisers.quadrature.coreset import smallest_coreset
from pymc_iscl.normalisers.quadrature.error import missed_mass, replicate_error
from pymc_iscl.pools.base import Grid, Plan, Targets
from pymc_iscl.pools.log_z.evaluators import GeneralEvaluator, StatisticsEvaluator, Tables
from pymc_iscl.pools.log_z.many_rows import ManyRowsEvaluator
from pymc_iscl.pools.quadrature.choose import max_size

_PROBES, _MAX_ROUNDS = 32, 24


class QuadratureNormaliser(Normaliser):
    """Its pool is one draw, the ``grid``, from a ``plan`` at some ``level``."""

    plan: Plan
    level: int
    grid: Grid
    budget = QuadratureBudget()
    is_ready = False

    def __init__(self, bound: BoundTerm) -> None:
        super().__init__(bound)
        self.graph, self._interpolates = PoolGraph(bound), True

    @property
    def max_size(self) -> int:
        return max_size(self.rows.n_rows)

    def load(self, plan: Plan, level: int, targets: Targets, rng: np.random.Generator) -> None:
        """Draw a pool from a plan, and use it from now on."""
        self.plan, self.level, self.grid = plan, level, plan.draw(level, rng)
        tuned = self.bound.statistics
        holds = tuned is not None and self._agrees(tuned, targets, rng)
        evaluator = tuned if tuned and holds else self._general_evaluator(targets, rng)
        self.graph.use(evaluator, evaluator.tables(self.grid, plan.centres), plan.frame_of_row)
        self.shared, self.is_ready = self.graph.shared, True
        self.is_refinable, self.is_exact = plan.refinable, plan.route == "enumeration"

    def refit(
        self, targets: Targets, rng: np.random.Generator, margin: float | None = None
    ) -> None:
        if self.is_ready and not self.is_refinable:
            return self.load(self.plan, 0, targets, rng)
        with self.named():
            plan = self.term.plan(targets, rng, margin)
        # A finer pool lets a search go further before it must be refitted.
        level = 2 if self.rows.n_rows == 1 and plan.centres[0].size == 1 else 0
        self.load(plan, level, targets, rng)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Let other pools be loaded for a while, and then return to the present one."""
        own, of_graph = vars(self).copy(), vars(self.graph).copy()
        try:
            yield
        finally:
            vars(self).update(own)
            vars(self.graph).update(of_graph)
            self.graph.fill(self.graph.tables)

    def _general_evaluator(self, targets: Targets, rng: np.random.Generator) -> GeneralEvaluator:
        params, frames, _ = self._probes(targets, rng)
        evaluator = GeneralEvaluator.suited_to(
            self.grid, targets.energy, params, frames, targets.shape[1]
        )
        is_costly = targets.shape[1] >= MANY_ROWS or evaluator.chunk_rows is not None
        if not is_costly or sum(param[0].size for param in params) > FEW_COLUMNS:
            return evaluator
        cores = [param.shape[1:] for param in params]
        evaluator = ManyRowsEvaluator(
            evaluator.energy, evaluator.careful, cores, self._interpolates
        )
        evaluator.interpolates = self._interpolation_holds(evaluator, targets)
        return evaluator

    def _interpolation_holds(self, evaluator: ManyRowsEvaluator, targets: Targets) -> bool:
        """Test interpolation at the last anchor. Once it has failed, it stays off."""
        tables = evaluator.tables(self.grid, self.plan.centres)
        holds = evaluator.agrees(tables, targets.at(-1, slice(None)), self.plan.frame_of_row)
        self._interpolates &= holds
        return holds and evaluator.interpolates

    def _probes(
        self, targets: Targets, rng: np.random.Generator
    ) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """Parameters, frames and an event for some pairs of an anchor and a row."""
        if len(self.bound.data):
            chosen = rng.integers(len(self.bound.data), size=_PROBES)
            x, rows = self.bound.data[chosen], self.bound.data_rows[chosen]
        else:
            rows = rng.integers(self.rows.n_rows, size=_PROBES)
            x = self.grid.points[self.plan.frame_of_row[rows], self.grid.size // 3]
        return (
            targets.at(np.arange(_PROBES) % targets.shape[0], rows),
            self.plan.frame_of_row[rows],
            x,
        )

    def _agrees(
        self, evaluator: StatisticsEvaluator, targets: Targets, rng: np.random.Generator
    ) -> bool:
        probes = self._probes(targets, rng)
        return evaluator.fits(self.grid) and evaluator.agrees(self.grid, self.plan.centres, *probes)

    def _evaluator_holds(self, targets: Targets, rng: np.random.Generator) -> bool:
        """Whether the split or the interpolation in use gives the plain sum's numbers."""
        if (
            isinstance(self.graph.evaluator, ManyRowsEvaluator)
            and self.graph.evaluator.interpolates
        ):
            return self._interpolation_holds(self.graph.evaluator, targets)
        return not isinstance(self.graph.evaluator, StatisticsEvaluator) or self._agrees(
            self.graph.evaluator, targets, rng
        )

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
        graph, plan = self.graph, self.plan
        grids = plan.replicates(self.grid, self.level, rng)
        replicates = [graph.evaluator.tables(grid, plan.centres) for grid in grids]

        def at(targets: Targets) -> np.ndarray:
            log_z = np.array([graph.log_z(targets, tables)[0] for tables in replicates])
            return np.sqrt((plan.errors(log_z) ** 2).mean(0)) if replicates else 0 * self.counts

        return at

    def error(self, probe: Probe, rng: np.random.Generator) -> ZError:
        grids = self.plan.replicates(self.grid, self.level, rng)
        return replicate_error(self.graph, self.plan, grids, probe)

    def audit(self, probe: Probe, error: ZError, rng: np.random.Generator) -> float:
        level = self.level if self.is_refinable else 2
        missed = 0.0 if self.is_exact else missed_mass(self.graph, level, probe, error, rng)
        return missed if self._evaluator_holds(probe.targets, rng) else np.inf

    def refine(
        self, probe: Probe, goal: float, tolerance: float, strict: bool, rng: np.random.Generator
    ) -> ZError:
        plan, error = self.plan, self.error(probe, rng)
        for _ in range(_MAX_ROUNDS):
            levels = self.budget.levels(error, goal, plan, self.grid.size)
            if levels <= 0 or plan.is_finest(self.level):
                break
            if plan.route == "Sobol" and self.budget.is_hopeless(
                error, tolerance, plan, self.grid.size
            ):
                break
            self.load(plan, self.level + levels, probe.targets, rng)
            error = self.error(probe, rng)
        return error

    def remedy(self, error: ZError, missed: float, tolerance: float) -> str:
        excess, size = max(worst([error]), missed) / tolerance, self.grid.size
        if error.cut.max() >= max(error.random.max(), missed):
            return (
                "Too much of the mass of phi lies beyond the reach of floating point, at a pole on "
                "a bound or in a very heavy tail. Model a transform of the data (its log or logit) "
                "on Real(), bound the support, or use priors that exclude such extreme shapes."
            )
        if missed > worst([error]):
            return "The pool misses part of the mass of phi. " + (
                "Tighten the priors, or rescale the data."
                if self.is_refinable
                else "Use a wider proposal, or leave out pool= to have one fitted."
            )
        if not self.is_refinable:
            return (
                f"A pool from this proposal needs a size of about {size * (1.2 * excess) ** 2:,.0f}"
                ". Use that, a proposal closer to the model, or leave out pool= to have one fitted."
            )
        return (
            f"It would take {size * excess ** (1 / min(self.plan.best_rate, 1)):.1e} points or "
            f"more, and the budget is {self.max_size:,}. The error grows with the square root of "
            f"the {self.counts.sum():,.0f} observations: use fewer of them, split the event into "
            "independent parts, smooth any jumps in log_phi, or accept a larger tolerance=."
        )

    def summary(self) -> PoolSummary:
        plan, evaluator = self.plan, self.graph.evaluator.name
        return PoolSummary(plan.route, evaluator, self.grid, plan.frame_of_row, self.grid.size)

    def _coreset_sizes(self, n_free: int) -> list[int]:
        centres, _, log_weights, *_ = self.graph.tables
        if len(centres) > 1 or self.plan.route not in ("lattice", "Sobol", "enumeration"):
            return []
        return self.budget.coreset_sizes(log_weights.shape[1], self.rows.n_rows, n_free)

    def is_large(self, n_free: int) -> bool:
        return bool(self._coreset_sizes(n_free))

    def coreset(
        self, probe: Probe, goal: float, n_free: int, rng: np.random.Generator
    ) -> Coreset | None:
        return smallest_coreset(self.graph, probe, self._coreset_sizes(n_free), goal, n_free, rng)

    def using(self, tables: Tables) -> AbstractContextManager[None]:
        return self.graph.using(tables)
