"""The simulator of any energy, its path from a base, and parallel tempering along that path."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pymc_iscl.energy.trace import Params
from pymc_iscl.simulation.base import Extreme, Simulator, State
from pymc_iscl.simulation.kernels.bases import Base
from pymc_iscl.simulation.kernels.modes import survey
from pymc_iscl.simulation.kernels.tempering import TemperedWalk
from pymc_iscl.simulation.kernels.walk import Chain, Heat, Kernel, Walk

# What tempering nominally costs, in plain chains.
_TEMPERED_COST = 12


class General(Simulator):
    """Chains that record their events."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.seconds_per_sweep = kernel, kernel.seconds_per_sweep

    def start(self, events: Sequence[Any]) -> list[State]:
        return [Chain(position) for position in self.kernel.to_positions(np.array(events))]

    def events(self, states: Sequence[State]) -> list[Any]:
        return list(self.kernel.to_events(np.array([state.position for state in states])))

    def extremes(self, rng: np.random.Generator) -> list[Extreme]:
        return self.kernel.extremes(rng)

    def walk(self, states: Sequence[State], params: Params, rng: np.random.Generator) -> Any:
        return self.kernel.walk(states, params, rng, None)

    def record(self, walk: Walk) -> np.ndarray:
        return self.kernel.to_events(walk.positions)

    @np.errstate(all="ignore")
    def run(
        self,
        states: Sequence[State],
        params: Params,
        n_records: int,
        spacing: int,
        seed: int,
        tune: bool = False,
    ) -> tuple[list[State], np.ndarray]:
        walk = self.walk(states, params, np.random.default_rng(seed))
        if tune:
            walk.tune(n_records * spacing)
        first = self.record(walk)
        records = np.empty((len(first), n_records, *first.shape[1:]), dtype=first.dtype)
        for i in range(n_records):
            walk.advance(spacing, tune)
            records[:, i] = self.record(walk)
        if (lost := walk.finish()).any():
            records[lost] = np.nan
        return walk.chains(), records

    def path(self, params: Params, events: Sequence[Any]) -> tuple[Simulator, float]:
        starts = General(self.kernel).start(events)
        chains, groups = survey(
            self.kernel, starts, [p[None] for p in params], np.random.default_rng(0)
        )
        base = self.kernel.fit_modes(groups, [len(group) for group in groups])
        return _Path(self.kernel, params, base, chains[0]), 0.0

    def tempered(self, events: Sequence[Any]) -> Simulator | None:
        return _Tempered(self.kernel, General(self.kernel).start(events))


class _Path(General):
    """Chains on q^(1 - t) phi^t. They start with the tuning of ``tuned``, a chain on phi."""

    def __init__(self, kernel: Kernel, params: Params, base: Base, tuned: Chain) -> None:
        super().__init__(kernel)
        self.params, self.base = params, base
        self._chain_at = partial(Chain, step=tuned.step, tuning=tuned.tuning)
        self.seconds_per_sweep *= 2

    def start(self, events: Sequence[Any]) -> list[State]:
        return [self._chain_at(chain.position) for chain in super().start(events)]

    def walk(self, states: Sequence[State], params: Params, rng: np.random.Generator) -> Walk:
        fixed = [np.broadcast_to(param, (len(states), *np.shape(param))) for param in self.params]
        return self.kernel.walk(states, fixed, rng, Heat(self.base, params[0][:, 0].astype(float)))

    def record(self, walk: Walk) -> np.ndarray:
        return np.nan_to_num(walk.point.gap, nan=-np.inf, neginf=-np.inf)[:, None]

    def tempered(self, events: Sequence[Any]) -> None:
        return None


class _Tempered(General):
    """``known`` are chains in the modes that are known."""

    def __init__(self, kernel: Kernel, known: Sequence[Chain]) -> None:
        super().__init__(kernel)
        self.known = known
        self.seconds_per_sweep *= _TEMPERED_COST

    def walk(self, states: Sequence[State], params: Params, rng: np.random.Generator) -> Any:
        return TemperedWalk(self.kernel, self.known, states, params, rng)

    def tempered(self, events: Sequence[Any]) -> None:
        return None
