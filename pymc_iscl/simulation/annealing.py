"""Population annealing: draws of a family and their share of Z, from a base whose Z is known."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise
from math import ceil
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_iscl.simulation.base import State
from pymc_iscl.simulation.driver import BURN_IN, Driver
from pymc_iscl.simulation.family import Family

# Each step moves log phi by this many of its sds.
_STRIDE = 0.7
_MAX_STEPS = 20_000


@dataclass(frozen=True, eq=False)
class Population:
    """Chains and their statistics (M, K), which stand for a mass ``log_z``, with error ``se``."""

    states: list[State]
    records: np.ndarray
    log_z: float
    se: float = 0.0

    def part(self, inside: np.ndarray) -> "Population":
        states, share = list(compress(self.states, inside)), inside.mean()
        se = np.sqrt(self.se**2 + (1 - share) / len(states))
        return Population(states, self.records[inside], self.log_z + np.log(share), se)


class Base:
    """The member q of a family that has a known Z and is nearest to some events."""

    def __init__(self, family: Family, driver: Driver, events: Sequence[Any]) -> None:
        self.driver = driver
        self.eta, self.log_z = family.base(events)
        self._starts = family.start(events)

    def log_q(self, records: np.ndarray) -> np.ndarray:
        return records @ self.eta - self.log_z

    @cached_property
    def _states(self) -> list[State]:
        starts = [self._starts[i % len(self._starts)] for i in range(8)]
        rng = np.random.default_rng(0)
        return self.driver.settle(starts, [np.tile(self.eta, (8, 1))], 3, rng)[0]

    @property
    def time(self) -> float:
        """The autocorrelation time of chains on q, in sweeps."""
        return self.driver.time if self._states else np.nan

    def _run(
        self, states: list[State], eta: np.ndarray, sweeps: float, rng: np.random.Generator
    ) -> tuple[list[State], np.ndarray]:
        params = [np.tile(eta, (len(states), 1))]
        states, records = self.driver.run(states, params, 1, ceil(sweeps), rng)
        return states, records[:, 0]

    def anneal(
        self, corners: Sequence[np.ndarray], size: int, sweeps: float, rng: np.random.Generator
    ) -> Population | None:
        """Carry chains from q through each of some etas, resampling them at every step.

        Zhat is unbiased, so a phase that the chains fail to reach can only leave it too low.
        None if they run away.
        """
        starts = [self._states[i % 8] for i in range(size)]
        states, records = self._run(starts, self.eta, BURN_IN * self.time, rng)
        log_z, variance = self.log_z, 0.0
        for origin, end in pairwise([self.eta, *corners]):
            direction, left = end - origin, 1.0
            # Chains that all agree say nothing of the states just above them.
            longest = max(_STRIDE / max(np.abs(direction).max(), _STRIDE), 1 / 64)
            while left > 0 and np.isfinite(gains := records @ direction).all():
                step = min(left, longest, max(_STRIDE / (gains.std() + 1e-300), 1 / _MAX_STEPS))
                weights, left = softmax(step * gains), left - step
                log_z += logsumexp(step * gains) - np.log(size)
                variance += max(weights @ weights - 1 / size, 0)
                levels = (np.arange(size) + rng.random()) / size
                states = [states[i] for i in np.searchsorted(weights.cumsum()[:-1], levels)]
                states, records = self._run(states, end - left * direction, sweeps, rng)
        if not np.isfinite(records).all():
            return None
        return Population(states, records, log_z, float(np.sqrt(variance)))
