"""log Z near the parameters of one short run, from the first two cumulants of log phi.

Importance sampling reaches a few sds. This reaches far enough for Newton steps from a poor start.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
import pytensor
from pytensor.tensor import TensorVariable

from pymc_iscl.energy.trace import Params
from pymc_iscl.normalisers.base import Logp
from pymc_iscl.normalisers.bound import BoundTerm
from pymc_iscl.simulation.base import State
from pymc_iscl.simulation.driver import Driver
from pymc_iscl.simulation.mixing import have_split
from pymc_iscl.simulation.pseudo_likelihood import maximise_pseudo_likelihood
from pymc_iscl.simulation.stepping_stone import bridge

_OBSERVED = 256
_GUESS_EVENTS = 2000


@dataclass(frozen=True, eq=False)
class CumulantExpansion:
    """Records (R, n, *event) drawn at parameters (R, *core), and the chains that drew them."""

    params: Params
    drawn: np.ndarray
    log_z: np.ndarray
    states: dict[int, list[State]]
    time: float
    is_settled: bool = False


class CumulantNormaliser:
    """Stands in for a chain pool while the mode is sought, on one `CumulantExpansion` at a time."""

    expansion: CumulantExpansion

    def __init__(self, bound: BoundTerm, driver: Driver, absolute: bool) -> None:
        self.bound, self.driver, self.absolute = bound, driver, absolute
        self.energy, self.n_rows = bound.term.energy, bound.rows.n_rows
        self.observe()
        shape = (self.n_rows, None, *self.energy.event_shape)
        self._records = pytensor.shared(self._observed.astype(self.energy.x.dtype), shape=shape)
        self._log_phi = pytensor.shared(np.zeros((self.n_rows, 0)), shape=shape[:2])
        self._log_z = pytensor.shared(np.zeros(self.n_rows), shape=shape[:1])
        self._in_mean, self._in_variance = (pytensor.shared(np.zeros(0)) for _ in range(2))
        self.shared = [self._records]

    def observe(self) -> None:
        """Take the term's present values as observed. They count from the next `adopt`."""
        observed, rows = self.bound.reduced, self.bound.value_rows
        counts, self._mean = np.bincount(rows), observed.mean(0)
        width = min(int(counts.max()), ceil(_OBSERVED / len(counts)))
        shares = np.arange(width) / width
        picks = (np.cumsum(counts) - counts)[:, None] + (shares * counts[:, None]).astype(int)
        self._observed = observed[np.argsort(rows, kind="stable")[picks]]

    def guesses(self) -> list[CumulantExpansion]:
        """Made-up runs that match the data: at the base, and at the pseudo-likelihood estimate."""
        values = self.bound.values
        if (family := self.bound.term.family) is None:
            return []
        events = family.to_events(values[:: ceil(len(values) / _GUESS_EVENTS)])
        if (changes := family.changes(events)) is None:
            return []
        origin = family.base(events)[0]
        eta, information = maximise_pseudo_likelihood(changes, origin)
        root = np.linalg.cholesky(information / len(events)).T * np.sqrt(len(eta))
        drawn = np.tile(self._mean + np.vstack([root, -root]), (self.n_rows, 1, 1))
        zeros, time = np.zeros(self.n_rows), self.driver.time
        return [
            CumulantExpansion([np.tile(e, (self.n_rows, 1))], drawn, zeros, {}, time)
            for e in (origin, eta)
        ]

    def run(
        self, params: Params, n_free: int, attempts: int, rng: np.random.Generator
    ) -> CumulantExpansion | None:
        """Run chains from the observations; None if some run away, or leave for another phase.

        Chains carried over from elsewhere could stay in a phase that the data do not belong to.
        """
        driver = self.driver
        each = 2 * ceil((32 if driver.simulator.is_vectorised else 4) / self.n_rows)
        events = [e for row in range(self.n_rows) for e in self.bound.starts(row, each)]
        n_times = max(4, 5 * n_free / len(events))
        states, records, is_settled = driver.settle(
            driver.simulator.start(events),
            [np.repeat(p, each, axis=0) for p in params],
            n_times,
            rng,
            attempts=attempts,
        )
        drawn = records.reshape(self.n_rows, -1, *records.shape[2:])
        if (
            not np.isfinite(drawn).all()
            or not np.isfinite(self.energy.evaluate(drawn, params)).all()
        ):
            return None
        if driver.simulator.records_statistics and self._observed.shape[1] == 1:
            by_chain = drawn.reshape(self.n_rows, each, -1, drawn.shape[-1])
            if each > 2 and any(map(have_split, by_chain)):
                return None
        of_row = {row: states[row * each : (row + 1) * each] for row in range(self.n_rows)}
        log_z = np.zeros(self.n_rows)
        for row in range(self.n_rows if self.absolute else 0):
            at, events = [p[row] for p in params], driver.simulator.events(of_row[row])
            log_z[row] = bridge(driver.simulator, at, events, 0.2, 5, rng).value
        return CumulantExpansion(params, drawn, log_z, of_row, driver.time, is_settled)

    def cost(self, sweeps: int) -> float:
        """The nominal seconds of `run_briefly`."""
        return self._brief_chains * self.n_rows * sweeps * self.driver.simulator.seconds_per_sweep

    @property
    def _brief_chains(self) -> int:
        return max(4, ceil(max(64, 4 * self._mean.size) / self.n_rows))

    def run_briefly(
        self, params: Params, sweeps: int, rng: np.random.Generator
    ) -> CumulantExpansion | None:
        """Where many chains are, some sweeps from the observations; None if any runs away."""
        driver, each = self.driver, self._brief_chains
        events = [e for row in range(self.n_rows) for e in self.bound.starts(row, each)]
        repeated = [np.repeat(p, each, axis=0) for p in params]
        records = driver.run(driver.simulator.start(events), repeated, 1, sweeps, rng)[1]
        drawn = records.reshape(self.n_rows, each, *records.shape[2:])
        if not np.isfinite(drawn).all():
            return None
        return CumulantExpansion(params, drawn, self.expansion.log_z, {}, driver.time)

    def adopt(self, expansion: CumulantExpansion) -> None:
        self.expansion, self.driver.time = expansion, expansion.time
        records = np.concatenate([expansion.drawn, self._observed], axis=1)
        n_drawn = expansion.drawn.shape[1]
        self._records.set_value(records.astype(self.energy.x.dtype))
        self._log_phi.set_value(self.energy.evaluate(records, expansion.params))
        self._in_mean.set_value((np.arange(records.shape[1]) < n_drawn) / n_drawn)
        self._log_z.set_value(expansion.log_z)

    def limit(self, reach: float | None) -> None:
        """Let an observation gain about ``reach`` nats at most; with None, drop all curvature.

        Counting the observations in the variance bounds a step even where the draws do not vary.
        """
        sizes = np.array([self.expansion.drawn.shape[1], self._observed.shape[1]])
        weights = np.zeros(2) if reach is None else 1 / (sizes * [1, reach] - [1, 0])
        self._in_variance.set_value(np.repeat(weights, sizes))

    def logp(
        self, value: TensorVariable, params: Sequence[TensorVariable], nudge: TensorVariable
    ) -> Logp:
        rows = [param[:, None] for param in self.bound.rows.select(params)]
        changes = self.energy(self._records, rows) - self._log_phi
        mean = (changes * self._in_mean).sum(1)
        variance = ((changes - mean[:, None]) ** 2 * self._in_variance).sum(1)
        return self.bound.logp(value, params, self._log_z + mean + variance / 2 + nudge)
