"""Parallel tempering, for any kernel.

Each chain tops one or two ladders of t. One leads down to a broad base, and can find new modes.
The other leads to a mixture fitted to the known modes, and is a short way between those.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from pymc_iscl.energy.trace import Params
from pymc_iscl.simulation.kernels.bases import Base
from pymc_iscl.simulation.kernels.modes import survey
from pymc_iscl.simulation.kernels.walk import Chain, Heat, Kernel

_FIRST_RUNGS = np.r_[0, np.geomspace(1e-4, 1, 11)]
_MAX_RUNGS = 48
_ROUNDS, _SWEEPS_PER_ROUND = 4, 12


@dataclass(frozen=True, eq=False)
class Ladder:
    """A base and the t of each rung, from 0 to 1."""

    base: Base
    rungs: np.ndarray


@dataclass(frozen=True, eq=False)
class Replicas:
    """A state: a chain for each rung of each ladder."""

    ladders: tuple[Ladder, ...]
    chains: Sequence[Sequence[Chain]]

    @property
    def position(self) -> np.ndarray:
        return self.chains[0][-1].position


class _Climb:
    """The replicas of C states on one ladder."""

    def __init__(
        self,
        kernel: Kernel,
        ladder: Ladder,
        replicas: Sequence[Sequence[Chain]],
        params: Params,
        rng: np.random.Generator,
    ) -> None:
        self.ladder, self.rng, self.shape = ladder, rng, (len(replicas), len(ladder.rungs))
        heat = Heat(ladder.base, np.tile(ladder.rungs, len(replicas)))
        repeated = [np.repeat(param, len(ladder.rungs), axis=0) for param in params]
        self.walk = kernel.walk([chain for each in replicas for chain in each], repeated, rng, heat)
        self.rejections = np.zeros(len(ladder.rungs) - 1)

    def swapped(self, parity: int) -> np.ndarray:
        """The positions (C, rungs, d) after swaps between every other pair of rungs."""
        rises = -np.diff(self.ladder.rungs) * np.diff(self.walk.point.gap.reshape(self.shape))
        chances = np.nan_to_num(np.exp(np.minimum(rises, 0)))
        self.rejections += 1 - chances.mean(0)
        swaps = self.rng.random(chances.shape) < chances
        swaps[:, parity::2] = False
        source = np.arange(np.prod(self.shape)).reshape(self.shape)
        source[:, :-1] += swaps
        source[:, 1:] -= swaps
        return self.walk.positions[source]

    def replicas(self) -> list[list[Chain]]:
        chains, n_rungs = self.walk.chains(), self.shape[1]
        return [chains[i : i + n_rungs] for i in range(0, len(chains), n_rungs)]

    def respaced(self, n_sweeps: int) -> tuple[Ladder, list[list[Chain]]]:
        """A ladder on which each swap succeeds a little over half of the time."""
        rungs, barrier = self.ladder.rungs, np.r_[0, (self.rejections / n_sweeps + 1e-3).cumsum()]
        n_rungs = int(np.clip(ceil(2.2 * barrier[-1]) + 1, 3, _MAX_RUNGS))
        places = np.interp(np.linspace(0, barrier[-1], n_rungs), barrier, np.arange(len(rungs)))
        # Logarithmic in t, except next to 0.
        warped = np.interp(places, np.arange(len(rungs)), np.arcsinh(rungs / rungs[1] * 4))
        ladder = Ladder(self.ladder.base, np.sinh(warped) / np.sinh(warped[-1]))
        return ladder, [[each[round(place)] for place in places] for each in self.replicas()]


class TemperedWalk:
    """Stands in for a `Walk`, with the top rungs as its chains."""

    def __init__(
        self,
        kernel: Kernel,
        known: Sequence[Chain],
        states: Sequence[Chain | Replicas],
        params: Params,
        rng: np.random.Generator,
    ) -> None:
        self.kernel, self.params, self.rng = kernel, params, rng
        self.parity = int(rng.integers(2))
        tempered = [state for state in states if isinstance(state, Replicas)]
        # Chains may have been tuned apart. They all take the commonest ladders.
        counts = Counter(state.ladders for state in tempered)
        self.is_fresh = not tempered
        if tempered:
            ladders = counts.most_common(1)[0][0]
            model = next(state for state in tempered if state.ladders == ladders)
        else:
            model = self._first_replicas(known)
        self.climbs = [
            _Climb(kernel, ladder, [_fitted(state, model, i) for state in states], params, rng)
            for i, ladder in enumerate(model.ladders)
        ]

    def _first_replicas(self, known: Sequence[Chain]) -> Replicas:
        chains, groups = survey(self.kernel, known, self.params, self.rng)
        # How many chains sit in a mode says nothing about its mass.
        even = [np.resize(group, (max(map(len, groups)), group.shape[1])) for group in groups]
        bases = [self.kernel.fit_base(np.vstack(even), broad=True)]
        if len(groups) > 1:
            bases.append(self.kernel.fit_modes(groups, [1] * len(groups)))
        typical = sorted(chains, key=lambda chain: chain.step)[len(chains) // 2]
        ladders = tuple(Ladder(base, _FIRST_RUNGS) for base in bases)
        return Replicas(ladders, [[typical] * len(_FIRST_RUNGS)] * len(bases))

    @property
    def positions(self) -> np.ndarray:
        n_rungs = self.climbs[0].shape[1]
        return self.climbs[0].walk.positions[n_rungs - 1 :: n_rungs]

    def advance(self, n_sweeps: int, tune: bool = False) -> None:
        for _ in range(n_sweeps):
            for climb in self.climbs:
                climb.walk.advance(1, tune)
            # Taking the even and the odd pairs in turn carries a replica straight along a ladder.
            self.parity = 1 - self.parity
            swapped = [climb.swapped(self.parity) for climb in self.climbs]
            trade = self.rng.random(len(swapped[0])) < 0.5
            first, last = swapped[0], swapped[-1]
            first[trade, -1], last[trade, -1] = last[trade, -1], first[trade, -1]
            for climb, positions in zip(self.climbs, swapped, strict=True):
                climb.walk.place(positions.reshape(-1, positions.shape[2]))

    def tune(self, n_planned: int) -> None:
        for _ in range(_ROUNDS if self.is_fresh else 1):
            self.advance(_SWEEPS_PER_ROUND * self.is_fresh, tune=True)
            for climb in self.climbs:
                climb.rejections[:] = 0
            self.advance(_SWEEPS_PER_ROUND, tune=True)
            self.climbs = [
                _Climb(self.kernel, *climb.respaced(_SWEEPS_PER_ROUND), self.params, self.rng)
                for climb in self.climbs
            ]

    def finish(self) -> np.ndarray:
        return np.any([c.walk.finish().reshape(c.shape)[:, -1] for c in self.climbs], axis=0)

    def chains(self) -> list[Replicas]:
        ladders = tuple(climb.ladder for climb in self.climbs)
        return [
            Replicas(ladders, each)
            for each in zip(*(c.replicas() for c in self.climbs), strict=True)
        ]


def _fitted(state: Chain | Replicas, model: Replicas, index: int) -> Sequence[Chain]:
    """A state's chains on one of the model's ladders."""
    if isinstance(state, Chain) or index >= len(state.ladders):
        return [Chain(state.position, chain.step, chain.tuning) for chain in model.chains[index]]
    # The nearest rung, on the scale of their order.
    own = state.ladders[index].rungs
    places = np.interp(model.ladders[index].rungs, own, np.arange(len(own)))
    return [state.chains[index][round(place)] for place in places]
