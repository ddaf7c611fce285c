"""A normaliser from the simulated means and covariance of an exponential family's statistics."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Self

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.errors import PrecisionError, ReachError
from pymc_iscl.normalisers.base import Logp, Normaliser, PoolSummary
from pymc_iscl.normalisers.error import Probe, ZError
from pymc_iscl.normalisers.moments.budget import MomentBudget
from pymc_iscl.normalisers.moments.error import is_stale, joined, surrogate_error
from pymc_iscl.normalisers.moments.form import FamilyForm
from pymc_iscl.normalisers.moments.offsets import RowOffsets
from pymc_iscl.normalisers.moments.row import Row
from pymc_iscl.pools.base import Grid, Targets
from pymc_iscl.pools.log_z.evaluators import StatisticsEvaluator
from pymc_iscl.pools.moments.moments import MomentSnapshot
from pymc_iscl.pools.moments.quadratic import HalfSquare
from pymc_iscl.pools.moments.surrogate import (
    ANCHORS_PER_STATISTIC,
    MAX_REGRESSED,
    UNKNOWNS,
    Surrogate,
)
from pymc_iscl.simulation.driver import BURN_IN, MAX_SECONDS
from pymc_iscl.simulation.workers import outlook

# From this many statistics a gradient is the time to read the curvature, so that is halved.
_SINGLE_PRECISION = 1000


class MomentNormaliser(Normaliser):
    """A `Surrogate` for each row, which is right on average over the posterior."""

    budget = MomentBudget()
    simulates, is_ready, max_runs = True, False, 6

    def __init__(self, form: FamilyForm) -> None:
        super().__init__(form.bound)
        self.form, simulator = form, self.term.simulator_at(form.bound.example)
        self.parts = [Row(form, index, simulator) for index in range(self.rows.n_rows)]
        n_rows, size = len(self.parts), form.size
        shapes = [(size,), (size,), (None, None), (None,), (None,), (None, size)]
        dtypes = ["float64"] * len(shapes)
        dtypes[2] = "float64" if size < _SINGLE_PRECISION else "float32"
        self.shared = [
            pytensor.shared(np.zeros([n_rows, *(n or 0 for n in s)], dtype), shape=(n_rows, *s))
            for s, dtype in zip(shapes, dtypes, strict=True)
        ]
        self._is_refining = False

    def use(self, surrogates: Sequence[Surrogate]) -> None:
        """Let the graphs stand on these, which need not be the rows' own."""
        n_ridges = max(len(each.jumps) for each in surrogates)

        def tables(each: Surrogate) -> tuple[np.ndarray, ...]:
            padding = (0, n_ridges - len(each.jumps))
            logs = np.pad([each.log_rates, each.log_caps], [(0, 0), padding], constant_values=-1e3)
            jumps = np.pad(each.jumps, [padding, (0, 0)])
            return each.centre, each.slope, each.curvature, *logs, jumps

        for shared, *arrays in zip(self.shared, *map(tables, surrogates), strict=True):
            shared.set_value(np.array(arrays, dtype=shared.dtype), borrow=True)

    def logp(
        self,
        value: TensorVariable,
        params: Sequence[TensorVariable],
        nudge: TensorVariable | None = None,
    ) -> Logp:
        tables = self.shared
        if nudge is None:
            # Not constants: a new number of ridges would then need a new compilation.
            tables = [
                pytensor.shared(each.get_value(borrow=True), borrow=True, shape=each.type.shape)
                for each in tables
            ]
        centre, slope, curvature, log_rates, log_caps, jumps = tables
        steps = self.form.natural_graph(self.rows.select(params)) - centre
        excess = log_rates - log_caps + (jumps * steps[:, None]).sum(2)
        ridges = pt.switch(excess < 0, pt.exp(pt.minimum(excess, 0)), 1 + excess) * pt.exp(log_caps)
        log_z = (slope * steps).sum(1) + HalfSquare()(steps, curvature)[0] + ridges.sum(1)
        return self.form.logp(value, params, log_z if nudge is None else log_z + nudge)

    def log_z(self, targets: Targets) -> np.ndarray:
        return np.transpose([row.log_z(targets.at(slice(None), row.index)) for row in self.parts])

    def natural(self, targets: Targets) -> list[np.ndarray]:
        """Each row's natural parameters, (A, K)."""
        return [self.form.natural(targets.at(slice(None), row.index))[0] for row in self.parts]

    def standard_error(self, rng: np.random.Generator) -> Callable[[Targets], np.ndarray]:
        def of_row(row: Row, natural: np.ndarray) -> float:
            step = natural[0] - row.surrogate.centre
            distance = np.sqrt(max(step @ row.moments.covariance @ step, 0))
            # The cubic term, of a skewness near one, is what the surrogate lacks.
            return float(np.hypot(distance / np.sqrt(row.moments.draws.sum()), distance**3 / 6))

        return lambda targets: np.array(list(map(of_row, self.parts, self.natural(targets))))

    def error(self, probe: Probe, rng: np.random.Generator) -> ZError:
        pairs = zip(self.parts, self.natural(probe.targets), strict=True)
        return joined(
            [surrogate_error(r.surrogate, r.moments, r.count, at, probe.sample) for r, at in pairs]
        )

    def stale_rows(self, probe: Probe) -> list[Row]:
        pairs = zip(self.parts, self.natural(probe.targets), strict=True)
        return [row for row, at in pairs if is_stale(row.moments, row.count, at, probe.sample)]

    def refuse_rivals(self, targets: Targets, rng: np.random.Generator) -> None:
        for row in self.parts:
            if label := row.rival(targets.at(slice(self.budget.anchors), row.index), rng):
                raise ReachError(
                    f"{self.name}: a phase near {label} cuts the posterior off, and with "
                    f"{self.form.size:,} statistics its weight cannot be followed. Use terms that "
                    "saturate (in a network, gwesp for triangle and gwdegree for kstar), fewer "
                    "terms, or priors that weaken the interactions."
                )

    def audit(self, probe: Probe, error: ZError, rng: np.random.Generator) -> float:
        """The surrogate is right only over the posterior that its anchors came from."""
        return float(bool(self.stale_rows(probe)))

    def simulate(
        self,
        row: Row,
        probe: Probe,
        data_sets: float,
        records: int,
        keep: bool,
        rng: np.random.Generator,
        n_anchors: int | None = None,
    ) -> None:
        """Run a batch at anchors from the sample. With ``keep``, it joins the earlier ones."""
        budget, size = self.budget, self.form.size
        anchors = probe.sample.spread_evenly(1, n_anchors or budget.anchors, rng)
        # A run that is shorter than its burn-in would save nothing.
        draws = max(data_sets * row.count, 2 * BURN_IN * len(anchors))
        params = probe.targets.at(anchors, row.index)
        n_records = max(records * size, min(draws, budget.free_products / size**2))
        with self.named():
            is_settled = row.settle(params, 12, rng)
            moments = row.run(params, draws, n_records, rng) if is_settled else None
        if moments is None:
            raise ReachError(
                f"{self.name}: at some plausible parameter values the chains leave the data or do "
                f"not mix (they need over {row.driver.time:,.0f} sweeps), so the model is close to "
                "a phase transition. Use terms that saturate (in a network, gwesp for triangle and "
                "gwdegree for kstar), or priors that weaken the interactions."
            )
        row.adopt(
            params, row.moments + moments if keep else moments, probe.sample.spreads is not False
        )

    def spread(self, probe: Probe, rng: np.random.Generator) -> bool:
        """Simulate a rough batch for each row whose anchors are stale. Whether anything changed."""
        has_moved = self._look_back(probe)
        budget, size, stale = self.budget, self.form.size, self.stale_rows(probe)
        # With few statistics, enough for least squares costs no more than the burn-in.
        data_sets = max(budget.rough, 16 * size * (8 * size <= budget.anchors))
        for row in stale:
            self.simulate(
                row, probe, data_sets, budget.rough_records, False, rng, budget.anchors // 2
            )
        self.publish(rng)
        return has_moved or bool(stale)

    def publish(self, rng: np.random.Generator) -> None:
        """Put the rows' own surrogates to use."""
        rows = [row.copy() for row in self.parts]
        self.use([row.surrogate for row in rows])
        self.offsets = RowOffsets(self.name, self.counts, lambda i, rng: rows[i].offset(rng), rng)
        self.is_ready, first = True, rows[0]
        events = first.driver.simulator.events(first.states[:4])
        snapshot = MomentSnapshot(
            [r.moments for r in rows], list(first.anchors), self.form.centre, events
        )
        # Rough moments do not displace saved ones.
        if self._is_refining or self.term.snapshots.offered is None:
            self.term.snapshots.latest = snapshot

    def _look_back(self, probe: Probe) -> bool:
        """Take any saved moments that outweigh ours and suit this posterior. Whether there were."""
        offered = self.term.snapshots.offered
        if not isinstance(offered, MomentSnapshot) or np.any(offered.centre != self.form.centre):
            return False
        before = [row.moments for row in self.parts]
        for row, at in zip(self.parts, self.natural(probe.targets), strict=True):
            for moments in offered.moments:
                suits = moments.natural.shape[1] == self.form.size
                suits = suits and moments.draws.sum() > row.moments.draws.sum()
                if suits and not is_stale(moments, row.count, at, probe.sample):
                    row.adopt(row.anchors, moments, probe.sample.spreads is not False)
        return before != [row.moments for row in self.parts]

    def refine(
        self, probe: Probe, goal: float, tolerance: float, strict: bool, rng: np.random.Generator
    ) -> ZError:
        # Each step of precision costs chains far more than it costs a lattice.
        budget, size, goal = self.budget, self.form.size, 1.2 * goal
        self._look_back(probe)
        self._is_refining = True
        stale, wanted = self.stale_rows(probe), 0.0
        for row in self.parts:
            if row in stale or row.moments.n_records < budget.records * size:
                self.simulate(row, probe, 0.5 / goal**2, budget.records, row not in stale, rng)
        if stale:
            self.refuse_rivals(probe.targets, rng)
        for _ in range(budget.max_steps):
            error = self.error(probe, rng)
            have = min(row.moments.draws.sum() / row.count for row in self.parts)
            wanted = have * (error.random.max(initial=0.0) / goal) ** 2
            misfit, n_anchors = error.cut.max(initial=0.0), budget.anchors
            if misfit > tolerance:
                wanted = 0.0  # More of the same would not help.
            if misfit > goal and size <= MAX_REGRESSED:
                wanted = max(wanted, UNKNOWNS * size / budget.regression_noise)
                n_anchors = max(n_anchors, ANCHORS_PER_STATISTIC * size)
            if wanted < 1.2 * have:
                break
            seconds = sum(row.driver.cost((wanted - have) * row.count) for row in self.parts)
            if strict and seconds > MAX_SECONDS:
                raise PrecisionError(
                    f"{self.name}: the error of Zhat cannot be brought below the tolerance of "
                    f"{tolerance:g} sds. {self._forecast(seconds)}"
                )
            outlook.get()(seconds)
            for row in self.parts:
                # In steps, since what the anchors add to the error falls only with their number.
                self.simulate(row, probe, min(wanted - have, 8 * have), 1, True, rng, n_anchors)
            outlook.get()(0.0)
        else:
            error = self.error(probe, rng)
        self.publish(rng)
        return error

    def _forecast(self, seconds: float) -> str:
        return (
            f"It would take about {seconds / 3600:,.1f} CPU hours more. The error grows with the "
            f"square root of the {self.counts.sum():,.0f} observations: use fewer, or accept a "
            "larger tolerance=."
        )

    def remedy(self, error: ZError, missed: float, tolerance: float) -> str:
        if missed:
            return "The posterior keeps moving from where it was simulated. Use tighter priors."
        if error.cut.max() < error.random.max():
            draws = sum(row.driver.cost(row.moments.draws.sum()) for row in self.parts)
            return self._forecast(draws * (error.total.max() / tolerance) ** 2)
        return (
            f"The model is beyond the reach of a normaliser from moments: with {self.form.size:,} "
            f"statistics and {self.counts.sum():,.0f} observation(s), log Z is too far from "
            f"quadratic across the posterior, and its misfit is {error.cut.max():.2g} sds. More "
            "simulation would not help. Use tighter priors or fewer parameters, or accept that "
            "misfit with a larger tolerance=."
        )

    def summary(self) -> PoolSummary:
        count = min(len(row.moments.natural) for row in self.parts)
        anchors = np.array([row.moments.natural[-count:] for row in self.parts])
        grid = Grid(anchors, np.full(anchors.shape[:2], -np.log(count)))
        n_drawn = round(sum(row.moments.draws.sum() for row in self.parts))
        return PoolSummary(
            "moments", StatisticsEvaluator.name, grid, np.arange(len(anchors)), n_drawn
        )

    def copy(self) -> Self:
        twin = copy(self)
        twin.parts = [row.copy() for row in self.parts]
        return twin
