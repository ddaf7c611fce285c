"""Draws of a family at one eta, where its chains may be stuck in phases that must be weighed."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from math import ceil
from typing import Any

import numpy as np
from scipy.special import softmax

from pymc_iscl.errors import DegenerateError, NotIntegrableError
from pymc_iscl.pools.mcmc.records import Recorder
from pymc_iscl.simulation.annealing import Base, Population
from pymc_iscl.simulation.base import State
from pymc_iscl.simulation.driver import BURN_IN, Driver
from pymc_iscl.simulation.family import Family

# The sweeps between records, in each stage of a race.
_STAGES = (2, 8, 48)
# Chains are in different phases if they end this many sds apart.
_APART = 5.0
_FROM_DATA, _RANDOM_STARTS = 2, 4
# A phase that is this many nats lighter than another is never drawn.
_NEGLIGIBLE = 10.0
_MAX_BASES = 3
# Chains slower than this many sweeps are stuck.
STUCK = 1000.0

RAN_AWAY = (
    "A chain ran away: at these parameters phi cannot be integrated, or its draws are too "
    "large to hold, as when a big network becomes dense. Use tighter priors."
)


@dataclass(frozen=True, eq=False)
class Finish:
    """Chains that end a race together, with their late statistics (n, K) and mean log phi.

    The phase ``is_home`` if all chains from the data end in it, and ``is_corner`` if a chain
    from an extreme of the space is still there.
    """

    states: list[State]
    records: np.ndarray
    log_phi: float
    is_home: bool
    is_corner: bool


class Phases:
    """Finds and weighs the phases of a family. ``start`` is a typical event.

    After so many nominal ``seconds`` of annealing, the weights are given up.
    """

    def __init__(self, family: Family, recorder: Recorder, start: Any, seconds: float = 10) -> None:
        self.family, self.recorder, self.start, self.seconds = family, recorder, start, seconds
        self._extremes = family.extremes(np.random.default_rng(0))

    def _driver(self) -> Driver:
        return Driver(self.family, self.recorder.summarise, len(self.family.names))

    @cached_property
    def _broad(self) -> Base:
        return Base(
            self.family, self._driver(), [e.event for e in self._extremes if e.event is not None]
        )

    @cached_property
    def _dilute(self) -> Base:
        return Base(self.family, self._driver(), [self._extremes[0].event])

    def _starts(self, eta: np.ndarray, rng: np.random.Generator) -> list[tuple[Any, np.ndarray]]:
        """Events that lie far apart, with the statistics of those that are corners of the space."""
        extremes, nowhere = self.family.extremes(rng), np.full(len(eta), np.nan)
        for _ in range(_RANDOM_STARTS - 1):
            extremes += [e for e in self.family.extremes(rng) if not e.multiplicity]
        starts = [(self.start, nowhere)] * _FROM_DATA
        starts += [(e.event, e.record if e.multiplicity else nowhere) for e in extremes]
        heavy = self.family.heavy_states(eta[None], rng)
        heavy.sort(key=lambda state: -state.record @ eta - state.log_multiplicity)
        starts += [(state.event, nowhere) for state in heavy[:1]]
        return [start for start in starts if start[0] is not None]

    def race(self, eta: np.ndarray, rng: np.random.Generator) -> list[Finish]:
        """The phases in which chains from all the starts end, the most probable first."""
        events, corners = zip(*self._starts(eta, rng), strict=True)
        driver, states = self._driver(), self.family.start(events)
        params = [np.tile(eta, (len(states), 1))]
        for spacing in _STAGES:
            states, records = driver.run(states, params, 8, spacing, rng)
            if not np.isfinite(records).all():
                raise NotIntegrableError(RAN_AWAY)
            sketches = self.recorder.sketch(self.recorder.keep(records), [eta[None]])
            means, sds = sketches[:, 4:].mean(1), sketches[:, 2:].std(1)
            at_corner = (records == np.array(corners)[:, None]).all(2).any(1)
            left, finishes = np.argsort(-records[:, 4:].mean(1) @ eta), []
            while left.size:
                # A chain that is still on its way has a large sd, which must not excuse its gap.
                scales = np.maximum(sds[left[0]], np.minimum(sds[left], 1))
                apart = (np.abs(means[left] - means[left[0]]) > _APART * scales + 1e-9).any(1)
                members, left = left[~apart], left[apart]
                late = records[members, 4:].reshape(-1, len(eta))
                finishes.append(
                    Finish(
                        [states[i] for i in members],
                        late,
                        float(late.mean(0) @ eta),
                        is_home=(members < _FROM_DATA).sum() == _FROM_DATA,
                        is_corner=at_corner[members].any(),
                    )
                )
            if len(finishes) == 1:
                break
        return finishes

    def contenders(self, finishes: list[Finish]) -> list[Finish]:
        """The phases that may matter. Each has a log Z from log phi to log phi - log q."""

        def may_matter(finish: Finish, base: Base) -> bool:
            ceiling = finish.log_phi - base.log_q(finish.records).mean()
            return ceiling > finishes[0].log_phi - _NEGLIGIBLE

        return finishes[:1] + [
            finish
            for finish in finishes[1:]
            if may_matter(finish, self._broad) and may_matter(finish, self._base_of(finish))
        ]

    def _base_of(self, finish: Finish) -> Base:
        return Base(self.family, self._driver(), self.family.events(finish.states[:1]))

    def draw(
        self, eta: np.ndarray, finishes: list[Finish], size: int, rng: np.random.Generator
    ) -> list[Any]:
        """Events, each from a chain of its own."""
        contenders, driver = self.contenders(finishes), self._driver()
        best, driver.max_time = contenders[0], STUCK
        self._refuse_unreachable(eta, best)
        # A phase that only some chains fell into may be one of many, and not the heaviest.
        is_sole = len(contenders) == 1 and (len(finishes) == 1 or best.is_corner or flows(best))
        if is_sole:
            # Many draws would show the noise in a few chains' starts and correlation time.
            count = 2 * int(np.clip(size // 8, 4, 64))
            starts = [best.states[i % len(best.states)] for i in range(count)]
            states, records, is_sole = driver.settle(starts, [np.tile(eta, (count, 1))], 3, rng)
            states = [states[i % count] for i in range(size)]
        if not is_sole:
            states, driver.time = self._weigh(eta, contenders, size, rng), self._broad.time
        length = ceil(BURN_IN * max(driver.time, 2))
        states, records = driver.run(states, [np.tile(eta, (size, 1))], 1, length, rng)
        if not np.isfinite(records).all():
            raise NotIntegrableError(RAN_AWAY)
        return [self.family.relabel(event, eta, rng) for event in self.family.events(states)]

    def _refuse_unreachable(self, eta: np.ndarray, best: Finish) -> None:
        for extreme in self._extremes:
            lead = extreme.record @ eta - best.log_phi
            is_ahead = extreme.event is None and lead > 0
            if is_ahead and lead > -self._base_of(best).log_q(best.records).mean():
                raise NotIntegrableError(RAN_AWAY)

    def _weigh(
        self, eta: np.ndarray, finishes: list[Finish], size: int, rng: np.random.Generator
    ) -> list[State]:
        """Chains in each phase with its probability, by annealing from a base near each.

        The bases divide the space: a state belongs to the one under which it is most probable.
        """
        bases: list[Base] = []
        for finish in finishes[:_MAX_BASES]:
            # Bases that are much alike would cut through a phase.
            base, records = self._base_of(finish), finish.records
            if all((base.log_q(records) - b.log_q(records)).mean() > _NEGLIGIBLE for b in bases):
                bases.append(base)

        labels, runs = np.arange(len(bases)), list[Population]()

        def region_of(records: np.ndarray) -> np.ndarray:
            return labels[np.argmax([base.log_q(records) for base in bases], axis=0)]

        summits = np.array([f.records[(f.records @ eta).argmax()] for f in finishes])
        # Repulsion orders a system best if it is switched on first, while the system is dilute.
        dilute = self._dilute
        routes = [(dilute, [np.where(dilute.eta == 0, eta, dilute.eta), eta])]
        routes += [(base, [eta]) for base in [self._broad, *bases * (len(bases) > 1)]]
        time, seconds = self._broad.time, 0.0
        # Where chains are cheap, there are enough for all the draws to be independent.
        count = np.clip(5e-4 * np.sqrt(size) / self._broad.driver.cost(1), 8, 64 + 8 * size)
        for effort in 2 ** (np.arange(16) / 2):
            reached = np.full(len(routes), -np.inf)
            for i, (base, corners) in enumerate(routes):
                seconds -= base.driver.seconds
                if found := base.anneal(corners, int(effort * count), effort**2 * time / 2, rng):
                    reached[i] = found.log_z
                    runs.append(found)
                seconds += base.driver.seconds
            # The first two routes get more chances, since they may yet find a new phase.
            spared = 2 * (effort < 2)
            is_useful = reached >= reached.max() - _NEGLIGIBLE
            routes[spared:] = compress(routes[spared:], is_useful[spared:])
            masses, is_sure = [], []
            # Regions that the heaviest run spans need no weighing against each other.
            for run in sorted(runs, key=lambda run: run.log_z - 2 * run.se)[-1:]:
                spanned = region_of(run.records)
                labels[np.isin(labels, spanned)] = spanned.min()
            for region in np.unique(labels):
                insides = ((run, region_of(run.records) == region) for run in runs)
                parts = [run.part(inside) for run, inside in insides if inside.any()]
                own = list(compress(finishes, region_of(summits) == region))
                mass, sure = _mass(parts, own[0] if own else None, eta)
                masses.append(mass)
                is_sure.append(sure)
            shares = softmax([mass.log_z for mass in masses])
            error = np.linalg.norm(shares * (1 - shares) * [mass.se for mass in masses])
            tolerance = np.clip(0.4 / np.sqrt(size), 0.01, 0.1)
            if shares @ is_sure > 0.99 and error < tolerance:
                drawn = (masses[i].states for i in rng.choice(len(masses), size, p=shares))
                return [states[rng.integers(len(states))] for states in drawn]
            if seconds > self.seconds:
                break
        raise DegenerateError(
            f"No draw can be made at {np.array2string(eta, precision=3, threshold=12)}: the model "
            "is frozen there, in so many states that repeated annealing does not agree on their "
            "weights. Use priors that weaken its interactions."
        )


def flows(finish: Finish) -> bool:
    """Whether this is the phase of the data's chains, and they move freely in it."""
    return bool(finish.is_home and np.diff(finish.records, axis=0).any(1).mean() > 0.5)


def _mass(
    runs: list[Population], finish: Finish | None, eta: np.ndarray
) -> tuple[Population, bool]:
    """The heaviest of some estimates of one region, and whether another has found its states."""
    best = max(runs, key=lambda run: run.log_z - 2 * run.se, default=None)
    if finish and (best is None or finish.log_phi > best.log_z + 2 * best.se + 1):
        # Annealing has missed this phase, of which a single state outweighs all that it found.
        return Population(finish.states, finish.records, finish.log_phi), len(finish.states) > 1
    if best is None:
        return Population([], np.empty(0), -np.inf), True
    levels = best.records @ eta
    alike = [
        run for run in runs if abs(run.records.mean(0) @ eta - levels.mean()) < levels.std() + 1
    ]
    peers = [run for run in alike if run.log_z + 2 * run.se + 0.1 > best.log_z - 2 * best.se]
    precisions = np.array([1 / (run.se**2 + 1e-6) for run in peers])
    log_z = np.average([run.log_z for run in peers], weights=precisions)
    states = [state for run in peers for state in run.states]
    return Population(states, np.empty(0), log_z, precisions.sum() ** -0.5), len(alike) > 1
