"""What the general kernels share: a batch of chains on q^(1 - t) phi^t, and its tuning."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from pymc_iscl.energy.trace import Energy, Params
from pymc_iscl.errors import EnergyError
from pymc_iscl.numerics.random import streams, uniform
from pymc_iscl.simulation.base import Extreme
from pymc_iscl.simulation.kernels.bases import Base, Mixture
from pymc_iscl.simulation.kernels.density import Bound
from pymc_iscl.supports import Support


@dataclass(frozen=True, eq=False)
class Tuning:
    """What the chains of one run learn together. ``age`` counts the sweeps spent on it."""

    age: int = 0
    n_moves: int = 1
    factor: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Chain:
    """A state. ``step`` is the size of its moves, or NaN before it has run."""

    position: np.ndarray
    step: float = np.nan
    tuning: Tuning = Tuning()


class Point(NamedTuple):
    """Positions (B, d), the log density there, log phi - log q, and a gradient (B, d or 0)."""

    position: np.ndarray
    value: np.ndarray
    gap: np.ndarray
    gradient: np.ndarray


class Heat(NamedTuple):
    """A base q and a t (B,) for each chain."""

    base: Base
    t: np.ndarray


class Kernel(ABC):
    """The moves that suit a support. They act on positions: events as flat vectors."""

    position_dtype = "int64"
    record_dtype: Any = "float64"
    seconds_per_sweep: float

    def __init__(self, energy: Energy, support: Support, typical: np.ndarray) -> None:
        self.energy, self.support = energy, support
        self.typical = self.to_positions(typical[None])[0]

    def to_positions(self, events: np.ndarray) -> np.ndarray:
        return events.reshape(len(events), -1).astype(self.record_dtype)

    def to_events(self, positions: np.ndarray) -> np.ndarray:
        return positions.reshape(len(positions), *self.support.shape).astype(self.record_dtype)

    @abstractmethod
    def walk(
        self, chains: Sequence[Chain], params: Params, rng: np.random.Generator, heat: Heat | None
    ) -> "Walk": ...

    @abstractmethod
    def fit_base(self, positions: np.ndarray, broad: bool = False) -> Base:
        """A q with one mode that resembles positions (n, d), or reaches well beyond them."""

    def fit_modes(self, groups: Sequence[np.ndarray], weights: Sequence[int]) -> Base:
        """A q with a mode for each group of positions."""
        return Mixture([self.fit_base(group) for group in groups], weights)

    @abstractmethod
    def corners(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Dispersed positions, by name."""

    def extremes(self, rng: np.random.Generator) -> list[Extreme]:
        corners = self.corners(rng)
        events = self.to_events(np.array(list(corners.values())))
        is_atom = int(self.support.dtype == "int64")
        return [Extreme(name, x, x, is_atom) for name, x in zip(corners, events, strict=True)]


@njit(cache=True, error_model="numpy")
def _accept(
    old: Point, new: Point, correction: np.ndarray, barker: bool, stream: np.ndarray
) -> np.ndarray:
    chances = np.zeros(len(correction))
    for b in range(len(chances)):
        if new.value[b] < np.inf:
            rise = new.value[b] - old.value[b] + correction[b]
            if barker:
                chances[b] = 1 / (1 + np.exp(-rise))
            else:
                chances[b] = 1.0 if rise >= 0 else np.exp(rise)
            if np.isnan(rise):
                # A chain that starts where phi is 0 wanders until it finds its way in.
                chances[b] = old.value[b] == -np.inf and np.isfinite(correction[b])
        if uniform(stream) < chances[b]:
            old.value[b], old.gap[b] = new.value[b], new.gap[b]
            for i in range(old.position.shape[1]):
                old.position[b, i] = new.position[b, i]
            for i in range(old.gradient.shape[1]):
                old.gradient[b, i] = new.gradient[b, i]
    return chances


class Walk(ABC):
    """B chains for the length of one run. ``log_phi`` gives values, and perhaps gradients."""

    # The sweeps of a first tuning, and the fewest of a later one.
    warm_up, refresher = 12, 2
    first_step, target_chance = 1.0, 0.4
    step_range = (1e-280, 1e280)

    def __init__(
        self,
        kernel: Kernel,
        log_phi: Bound,
        chains: Sequence[Chain],
        rng: np.random.Generator,
        heat: Heat | None,
    ) -> None:
        self.kernel, self.log_phi, self.rng, self.heat = kernel, log_phi, rng, heat
        self.stream = streams(int(rng.integers(2**62)), 1)[0]
        steps = np.array([chain.step for chain in chains])
        self.is_fresh = np.isnan(steps).any()
        known = steps[~np.isnan(steps)]
        self.steps = np.nan_to_num(steps, nan=np.median(known) if len(known) else self.first_step)
        tunings = Counter(chain.tuning for chain in chains if chain.tuning.age)
        self.tuning = tunings.most_common(1)[0][0] if tunings else Tuning()
        self.streaks, self.zeros = np.zeros(len(chains)), np.zeros(len(chains))
        positions = np.array([chain.position for chain in chains], dtype=kernel.position_dtype)
        self.place(positions)
        if (outside := ~(self.point.value > -np.inf)).any():
            positions[outside] = kernel.typical
            self.place(positions)
        self.origin = positions.copy()

    @property
    def positions(self) -> np.ndarray:
        return self.point.position

    def evaluate(self, positions: np.ndarray) -> Point:
        value, *rest = self.log_phi(positions)
        gradient = np.ascontiguousarray(rest[0]) if rest else np.empty((len(value), 0))
        if self.heat is None:
            return Point(positions, value, self.zeros, gradient)
        base, t = self.heat
        log_q, slope = base.evaluate(positions)
        gap = value - log_q
        if rest:
            gradient = slope + t[:, None] * (gradient - slope)
        return Point(positions, np.where(t > 0, log_q + t * gap, log_q), gap, gradient)

    def accept(self, new: Point, correction: np.ndarray, barker: bool = False) -> np.ndarray:
        """Move to the proposals by Metropolis's rule or Barker's. Returns the chances of that."""
        return _accept(self.point, new, correction, barker, self.stream)

    def refuse(self, new: Point, bad: np.ndarray) -> None:
        if bad.any():
            event = self.kernel.to_events(new.position[bad][:1])[0]
            raise EnergyError(
                f"log_phi is {new.value[bad][0]} at x = {np.array2string(event, threshold=24)}, "
                f"which lies in {self.kernel.support!r}. Narrow the support, or return -inf there."
            )

    def adapt_steps(self, chances: np.ndarray) -> None:
        # A run of certain outcomes shows that a step is of the wrong order.
        side = (chances > 0.98) * 1.0 - (chances < 0.02)
        self.streaks = np.where(side * self.streaks > 0, self.streaks, 0) + side
        rate = 0.7 if self.tuning.age < 0.8 * self.warm_up else 0.2
        rate *= 2.0 ** np.clip(np.abs(self.streaks) - 2, 0, 6)
        change = np.clip(rate * (chances - self.target_chance), -2.5, 1.5)
        self.steps = np.clip(self.steps * np.exp(change), *self.step_range)

    @abstractmethod
    def sweep(self, tune: bool) -> None: ...

    def advance(self, n_sweeps: int, tune: bool = False) -> None:
        for _ in range(n_sweeps):
            self.sweep(tune)
            if tune:
                self.tuning = replace(self.tuning, age=self.tuning.age + 1)
            self.jump()

    def jump(self) -> None:
        """Propose a fresh draw from q, where there is a q."""
        if self.heat is not None:
            new, old = self.evaluate(self.heat.base.draw(len(self.steps), self.rng)), self.point
            rise = np.where(self.heat.t > 0, self.heat.t * (new.gap - old.gap), 0.0)
            self.accept(new, rise - new.value + old.value)

    def place(self, positions: np.ndarray) -> None:
        self.point = self.evaluate(positions)

    def tune(self, n_planned: int) -> None:
        """Add to some planned sweeps of tuning as many as the chains need."""
        if self.is_fresh:
            self.tuning = replace(self.tuning, age=min(self.tuning.age, self.warm_up // 2))
        self.advance(max(self.warm_up - self.tuning.age, self.refresher - n_planned), tune=True)

    def rises_for_ever(self) -> np.ndarray:
        """Which chains are on a course along which phi never falls.

        Steps shrink on the way out, so such a chain would take very long to overflow.
        """
        course, last = self.positions - self.origin, self.point.value
        rising = course.any(1)
        for power in range(1, 8):
            value = self.evaluate(self.positions + 10**power * course).value
            rising, last = rising & (value >= last), value
            if not rising.any():
                break
        return rising

    def finish(self) -> np.ndarray:
        """End the run. Returns which chains have run away."""
        return np.zeros(len(self.steps), dtype=bool)

    def chains(self) -> list[Chain]:
        positions = self.point.position.astype(self.kernel.record_dtype)
        return [Chain(*each, self.tuning) for each in zip(positions, self.steps, strict=True)]
