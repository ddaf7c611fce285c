"""Drive a simulator: burn in, space the records by their autocorrelation, keep to a budget."""

from collections.abc import Callable, Sequence
from math import ceil

import numpy as np

from pymc_iscl.energy.trace import Params
from pymc_iscl.errors import PrecisionError
from pymc_iscl.simulation.base import Simulator, State
from pymc_iscl.simulation.mixing import correlation_time, is_drifting
from pymc_iscl.simulation.workers import progress, run_chains

# Nominal CPU seconds of one run of chains.
MAX_SECONDS = 4 * 3600
BURN_IN = 3.0
RECORDS_PER_TIME, MIN_RECORDS = 4, 12
# Chains slower than this many sweeps are tempered, if the simulator can be.
_SLOW = 300
_STUCK = 20_000.0
_SLICE_SECONDS, _SLICE_ELEMENTS = 20.0, 2**23

# Maps records (C, n, ...) and the chains' parameters to the few numbers (C, n, D) that matter.
type Summarise = Callable[[np.ndarray, Params], np.ndarray]


class Driver:
    """``time`` is the chains' autocorrelation time in sweeps, as last measured."""

    def __init__(self, simulator: Simulator, summarise: Summarise, record_size: int) -> None:
        self.simulator, self.summarise, self.record_size = simulator, summarise, record_size
        self.time, self.is_tempered, self.seconds = 4.0, False, 0.0
        # Chains that are slower than this count as stuck.
        self.max_time = _STUCK

    @property
    def spacing(self) -> int:
        return ceil(self.time / RECORDS_PER_TIME)

    def cost(self, n_times: float) -> float:
        """The nominal seconds in which chains run for a total of ``n_times`` correlation times."""
        return n_times * max(self.time, 1) * self.simulator.seconds_per_sweep

    def run(
        self,
        states: Sequence[State],
        params: Params,
        n_records: int,
        spacing: int,
        rng: np.random.Generator,
        tune: bool = False,
        keep: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> tuple[list[State], np.ndarray]:
        """New states and what ``keep`` makes of the records, which it gets a slice at a time."""
        seconds = len(states) * n_records * spacing * self.simulator.seconds_per_sweep
        if seconds > MAX_SECONDS:
            raise PrecisionError(
                f"The chains take {self.time:,.0f} sweeps to forget their state, so the next run "
                f"would need about {seconds / 3600:,.1f} CPU hours, and the limit is "
                f"{MAX_SECONDS / 3600:g}. Accept a larger tolerance=, use a part of the data, or "
                "use priors that keep the model away from a phase transition."
            )
        self.seconds += seconds
        progress.get()(seconds, 0.0)
        elements = len(states) * n_records * self.record_size
        n_slices = min(n_records, ceil(max(seconds / _SLICE_SECONDS, elements / _SLICE_ELEMENTS)))
        kept = []
        for part in np.array_split(np.arange(n_records), max(1, n_slices)):
            states, records = run_chains(
                self.simulator, states, params, len(part), spacing, rng, tune
            )
            kept.append(keep(records))
        return list(states), np.concatenate(kept, axis=1)

    def burn(
        self, states: Sequence[State], params: Params, rng: np.random.Generator
    ) -> list[State]:
        """Chains that have adjusted to new parameters."""
        return self.run(states, params, 1, ceil(BURN_IN * self.time), rng, tune=True)[0]

    def temper(self, states: Sequence[State]) -> list[State] | None:
        """Switch to the tempered simulator, if there is one, and restart the chains on it."""
        events = self.simulator.events(states)
        if self.is_tempered or (tempered := self.simulator.tempered(events)) is None:
            return None
        self.simulator, self.is_tempered, self.time = tempered, True, 16.0
        return tempered.start(events)

    def settle(
        self,
        states: Sequence[State],
        params: Params,
        n_times: float,
        rng: np.random.Generator,
        attempts: int = 12,
        min_records: int = MIN_RECORDS,
    ) -> tuple[list[State], np.ndarray, bool]:
        """Run pairs of chains until a run of ``n_times`` correlation times is in equilibrium.

        Returns the states, the records of the last run, and whether it was.
        """
        for _ in range(attempts):
            states, spacing = self.burn(states, params, rng), self.spacing
            n_records = max(min_records, ceil(n_times * self.time / spacing))
            states, records = self.run(states, params, n_records, spacing, rng)
            summaries = self.summarise(records[:, :64], params)
            assumed, measured = self.time, spacing * correlation_time(summaries)
            drifting = is_drifting(summaries)
            if np.isfinite(measured):
                self.time = float(np.clip(measured, assumed / 3, 5 * assumed))
            if self.time <= max(1.6 * assumed, 2) and not drifting:
                return states, records, True
            self.time = max(self.time, 1.5 * assumed)
            if self.time > _SLOW and (tempered := self.temper(states)):
                states = tempered
            if self.time > self.max_time:
                break
        return list(states), records, False
