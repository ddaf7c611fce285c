"""Markov chains at an estimate, started from the observations."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np

from pymc_iscl.energy.trace import Params
from pymc_iscl.errors import PrecisionError
from pymc_iscl.estimators.observations import Observations
from pymc_iscl.simulation.driver import Driver

# Nominal seconds that one stage of a simulation may take.
BUDGET = 120.0
_FEWEST_CHAINS, _MOST_CHAINS, _SCOUTS = 16, 2048, 32
_SETTLING_TIMES, _MAX_SETTLINGS = 6, 12
_MAX_SUMMARIES = 16
# The ratio of the variances between and within chains; it is about a third where they mix.
_APART = 3


class Chains:
    """Chains in G groups that each share their parameters: one group, or one per observation.

    ``index`` (C,) holds the observation at which each chain starts, group by group. With
    ``by_row``, each observation has a group even if they are alike.
    """

    def __init__(self, observations: Observations, rng: np.random.Generator, by_row: bool) -> None:
        self.observations, self.rng, n_rows = observations, rng, len(observations)
        self.n_groups = n_rows if by_row or not observations.are_alike else 1
        if self.n_groups > 1:
            self.index = np.arange(n_rows).repeat(ceil(_FEWEST_CHAINS / n_rows))
        else:
            size = np.clip(n_rows, _FEWEST_CHAINS, _MOST_CHAINS)
            self.index = np.resize(rng.permutation(n_rows), size)
        # A few pairs find how fast chains mix. A pair that starts apart shows separate modes.
        self._scouted = np.resize(rng.permutation(n_rows), min(_SCOUTS, len(self.index) // 2 * 2))
        if not observations.are_alike:
            self._scouted[1::2] = self._scouted[::2]
        term, example = observations.term, [param[0] for param in observations.example or ()]
        key = ("simulator", *(value.shape for value in example))
        simulator = observations.once(key, lambda: term.simulator_at(example))
        self.driver = Driver(simulator, self._summarise, int(np.prod(term.support.shape)))
        self._scouts = simulator.start(observations.events(self._scouted))
        self._states: list[Any] = []

    def _summarise(self, records: np.ndarray, params: Params) -> np.ndarray:
        flat = records.reshape(*records.shape[:2], -1).astype(float)
        flat = flat[..., :: ceil(flat.shape[2] / _MAX_SUMMARIES)]
        energy = self.observations.term.energy.evaluate(records, params)
        return np.dstack([flat, energy])

    def _lie_apart(self, summaries: np.ndarray) -> bool:
        """Whether chains of one density keep to separate modes, whose weights they then miss."""
        between, within = summaries.mean(1).var(0), summaries.var(1).mean(0)
        return self.observations.are_alike and bool(
            np.any(between > _APART * within + 1e-12 * between.max())
        )

    @staticmethod
    def _rows(params: Params, index: np.ndarray) -> list[np.ndarray]:
        return [param[index if len(param) > 1 else 0 * index] for param in params]

    def _checked(self, records: np.ndarray) -> np.ndarray:
        if not np.isfinite(records).all():
            raise PrecisionError(
                f"{self.observations.name}: simulation from the estimate ran away, so phi is "
                "degenerate or not integrable there. Constrain the parameters with their priors' "
                "supports, or use iscl.sample."
            )
        return records

    @property
    def spacing(self) -> int:
        """Sweeps after which a chain has all but forgotten its past."""
        return ceil(0.75 * self.driver.time)

    def affordable(self, sweeps: int) -> int:
        """How many draws the budget allows, at some sweeps each."""
        return int(BUDGET / (sweeps * self.driver.simulator.seconds_per_sweep))

    def tune(self, params: Params) -> None:
        """Adapt the moves to some parameters."""
        rows = self._rows(params, self._scouted)
        self._scouts = self.driver.burn(self._scouts, rows, self.rng)

    def settle(self, params: Params) -> None:
        """Measure how the chains mix at some parameters, and bring them all to equilibrium."""
        driver, rows = self.driver, self._rows(params, self._scouted)
        was_tempered = driver.is_tempered
        for _ in range(_MAX_SETTLINGS):
            self._scouts, records, settled = driver.settle(
                self._scouts, rows, _SETTLING_TIMES, self.rng, attempts=1
            )
            self._checked(records)
            if settled and self._lie_apart(self._summarise(records, rows)):
                settled, driver.time = False, 2 * driver.time
                self._scouts = driver.temper(self._scouts) or self._scouts
            if settled or driver.cost(_SETTLING_TIMES * len(self._scouts)) > BUDGET:
                break
        if not settled:
            raise PrecisionError(
                f"{self.observations.name}: at the estimate, Markov chains still remember their "
                f"start after {driver.time:,.0f} sweeps, so the fit cannot be simulated. It may be "
                "degenerate. Use GA or iscl.sample, which keep to where the data are likely."
            )
        if not self._states or driver.is_tempered != was_tempered:
            self._states = driver.simulator.start(self.observations.events(self.index))
        self.run(params, 1, 2 * self.spacing)

    def advanced(
        self, states: Sequence[Any], index: np.ndarray, params: Params, n_records: int, sweeps: int
    ) -> tuple[list[Any], np.ndarray]:
        """Some chains after a run, and their records. They take their tuning from two scouts."""
        rows = self._rows(params, np.r_[self._scouted[:2], index])
        seed = int(self.rng.integers(2**62))
        together = [*self._scouts[:2], *states]
        ends, records = self.driver.simulator.run(together, rows, n_records, sweeps, seed)
        return ends[2:], self._checked(records[2:])

    def run(self, params: Params, n_records: int, sweeps: int | None = None) -> np.ndarray:
        """What the energy takes, (G, n, ...), with the records of each chain side by side."""
        self._states, records = self.advanced(
            self._states, self.index, params, n_records, sweeps or self.spacing
        )
        return records.reshape(self.n_groups, -1, *records.shape[2:])

    @property
    def events(self) -> list[Any]:
        return self.driver.simulator.events(self._states)
