"""A pool filled by Markov chains at many anchors, with a part for each phase."""

from collections.abc import Callable
from copy import copy
from math import ceil
from typing import Any

import numpy as np
from scipy.special import softmax

from pymc_iscl.energy.trace import Params
from pymc_iscl.errors import DegenerateError, NotIntegrableError
from pymc_iscl.numerics.arrays import tally
from pymc_iscl.pools.mcmc.phase_pool import PhasePool
from pymc_iscl.pools.mcmc.phase_search import Phase, advantages, find_phase
from pymc_iscl.pools.mcmc.records import Recorder
from pymc_iscl.simulation.base import Extreme, HeavyState, Simulator, State
from pymc_iscl.simulation.driver import Driver
from pymc_iscl.simulation.stepping_stone import LogZ, bridge

# The shortest run of a chain, in correlation times.
SHORT_RUN = 3.0
MAX_BYTES = 2**30
_MAX_PAIRS = 2048
_MAX_BISECTIONS = 12
_MAX_PHASES, _MAX_HEAVY = 4, 200
_SIDE_ANCHORS = 6
# A point this many median distances out lies in another phase.
_REMOTE = 12
_BRIDGE_SECONDS = 60
# Heavy states are sought this many times as far out as the values that are scouted.
_STRETCH = 1.5
# In nats: what a heavy state must add to those known, and the depth at which a wall is shut.
_GAIN, _SHUT = 2.0, 10.0
# A value lies well beyond a wall if a heavy state leads by this many nats.
_BEYOND = 1000.0

LEFT_THE_DATA = (
    "every chain left the data for another phase. Use terms that saturate (in a network, gwesp "
    "for triangle and gwdegree for kstar), or priors that weaken the interactions."
)


def paired(params: Params) -> list[np.ndarray]:
    return [np.repeat(p, 2, axis=0) for p in params]


class ChainPool:
    """Grows as `extend` is called. ``starts(row, n)`` gives n events like a row's observations.

    Each row's log Zhat is right up to a constant of its own. With ``absolute``, or with several
    phases, bridges fix the constants: roughly at first, then to within ``bridge_se``.
    """

    def __init__(
        self,
        recorder: Recorder,
        simulator: Simulator,
        starts: Callable[[int, int], list[Any]],
        absolute: bool,
    ) -> None:
        self.recorder, self.simulator, self.starts = recorder, simulator, starts
        self.driver = Driver(simulator, recorder.summarise, recorder.centres.size)
        self.typical = recorder.keep(recorder.centres[None])[0, 0]
        self.phase_pools = [PhasePool("the data", recorder, self.typical)]
        self.absolute, self.bridge_se = absolute, np.inf
        # The length of all the main chains together, in correlation times.
        self.effort = 0.0
        self._spreads = np.ones(())
        self.extremes: list[Extreme] | None = None
        # Heavy states in the main phase, which bound its Z from below.
        self._floor: list[HeavyState] = []

    @property
    def main(self) -> PhasePool:
        return self.phase_pools[0]

    @property
    def chained(self) -> list[PhasePool]:
        """The other phases that have chains of their own."""
        return [each for each in self.phase_pools[1:] if not each.is_heavy]

    @property
    def heavy(self) -> list[PhasePool]:
        return [each for each in self.phase_pools if each.is_heavy]

    @property
    def points(self) -> np.ndarray:
        if len(self.phase_pools) == 1:
            return self.main.points
        return np.concatenate([phase_pool.points for phase_pool in self.phase_pools])

    @property
    def log_weights(self) -> np.ndarray:
        return np.concatenate([phase_pool.log_weights for phase_pool in self.phase_pools])

    def copy(self) -> "ChainPool":
        """A pool that grows apart from this one. They share arrays, which never change."""
        twin = copy(self)
        twin.driver, twin.phase_pools = copy(self.driver), list(map(copy, self.phase_pools))
        for each in twin.phase_pools:
            each.states = dict(each.states)
        return twin

    def merged(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct points and their log weights. Statistics that count things often repeat."""
        points = self.points
        firsts, copies = tally(points)
        return points[firsts], self.log_weights[firsts] + np.log(copies)

    @property
    def max_effort(self) -> float:
        """The effort at which the points fill their memory."""
        return MAX_BYTES / (self.main.points[0].nbytes + 24) / 1.2

    def _nearest(self, points: np.ndarray, centres: list[np.ndarray]) -> np.ndarray:
        """For points (M, ...), 0 if they are nearest the main centre, or else 1 + the other's."""
        flat, ratios = points.reshape(len(points), -1), [np.ones(len(points))]
        for centre in centres:
            # Each has a scale of its own, since one may lie a thousand times as far as another.
            gap = centre.ravel() - (origin := self.main.centre.ravel().astype(float))
            scale = np.hypot(gap, 6 * self._spreads) + 1e-9
            moves, gap = (flat - origin) / scale, gap / scale
            ratios.append(((moves - gap) ** 2).sum(1) / ((moves**2).sum(1) + 1e-18))
        return np.argmin(ratios, axis=0)

    def phase_of(self, points: np.ndarray) -> np.ndarray:
        """The phase whose centre is nearest each point (M, ...); -1 where a chain ran away."""
        labels = self._nearest(points, [phase_pool.centre for phase_pool in self.phase_pools[1:]])
        return np.where(np.isfinite(points.reshape(len(points), -1)).all(1), labels, -1)

    def _are_in(self, phase_pool: PhasePool, points: np.ndarray) -> np.ndarray:
        return self.phase_of(points) == self.phase_pools.index(phase_pool)

    def label_of(self, point: np.ndarray) -> str | None:
        """The other phase or the extreme that a point is near, if any."""
        places = {extreme.label: self.point_of(extreme) for extreme in self.extremes or ()}
        places |= {phase_pool.label: phase_pool.centre for phase_pool in self.phase_pools[1:]}
        return [None, *places][self._nearest(point[None], list(places.values()))[0]]

    def rival_at(self, params: Params) -> str | None:
        """The phase that outweighs the data's at some of the parameters (B, *core), if any."""
        if len(self.phase_pools) == 1:
            return None
        best = np.argmax([each.log_z(params) for each in self.phase_pools], axis=0).max()
        return self.phase_pools[best].label if best else None

    def _chains_for(self, phase_pool: PhasePool, rows: np.ndarray) -> list[State]:
        """Two chains for each entry of ``rows``."""
        states: list[State] = [None] * (2 * len(rows))
        for row in np.unique(rows):
            places = np.flatnonzero(np.repeat(rows, 2) == row)
            known = phase_pool.states.get(row if phase_pool is self.main else 0)
            known = known or self.driver.simulator.start(self.starts(row, len(places)))
            for i, place in enumerate(places):
                states[place] = known[i % len(known)]
        return states

    def _simulate(
        self,
        phase_pool: PhasePool,
        anchors: Params,
        rows: np.ndarray,
        n_times: float,
        rng: np.random.Generator,
    ) -> None:
        driver, params, keep = self.driver, paired(anchors), self.recorder.keep
        states = self._chains_for(phase_pool, rows)
        if phase_pool is self.main and len(rows) >= 8:
            before = driver.simulator
            states, records, _ = driver.settle(states, params, SHORT_RUN, rng)
            if driver.time > driver.max_time:
                raise DegenerateError(
                    f"the chains have not mixed after {driver.max_time:,.0f} sweeps: they are "
                    "stuck in different modes. Use priors that weaken the model's interactions."
                )
            if driver.simulator is not before:
                self._restart()
                phase_pool = self.main
            runs, remaining = [keep(records)], n_times - SHORT_RUN
        else:
            states, runs, remaining = driver.burn(states, params, rng), [], n_times
        if remaining > 0.5:
            # Where memory is short, the records are spaced until they are almost independent.
            per_time = np.clip(3e4 / (len(states) * n_times), 1, 4)
            spacing = ceil(driver.time / per_time)
            n_records = max(6, ceil(remaining * max(driver.time, 1) / spacing))
            states, points = driver.run(states, params, n_records, spacing, rng, keep=keep)
            runs = [run[:, :: max(1, spacing // driver.spacing)] for run in runs] + [points]
        points = np.concatenate(runs, axis=1)
        if phase_pool is self.main and not len(phase_pool.rows):
            # Of the phases that the chains have found, the main one is the most like the data.
            ends = points[:, -1].reshape(len(points), -1).astype(float)
            gaps = np.linalg.norm(ends - phase_pool.centre.ravel(), axis=1)
            phase_pool.centre = points[np.argmin(np.nan_to_num(gaps, nan=np.inf)), -1]
        phase_pool.add(anchors, rows, points)
        stayed = np.flatnonzero(self._are_in(phase_pool, points[:, -1]))
        keys = np.repeat(rows, 2)[stayed] * (phase_pool is self.main)
        phase_pool.states |= {
            key: [states[i] for i in stayed[keys == key]] for key in np.unique(keys)
        }
        self.effort += len(states) * n_times * (phase_pool is self.main)

    def _restart(self) -> None:
        """Forget the points of chains that turned out to be stuck in one mode."""
        self.phase_pools = [PhasePool(self.main.label, self.recorder, self.typical)]
        self.effort = 0.0

    def weigh(self, phase_pool: PhasePool, rng: np.random.Generator) -> None:
        """Solve for the weights, adding anchors between those that do not overlap."""
        for bisection in range(_MAX_BISECTIONS):
            phase_pool.restrict(self._are_in(phase_pool, phase_pool.points))
            if not len(phase_pool.rows) and phase_pool is self.main:
                if self.simulator.is_finite:
                    raise DegenerateError(f"the model is degenerate: {LEFT_THE_DATA}")
                raise NotIntegrableError(
                    "every chain ran away from the data. Check that phi can be integrated, and "
                    "use priors that exclude the values at which it cannot."
                )
            if not len(phase_pool.rows):
                self.phase_pools.remove(phase_pool)
                return
            phase_pool.weigh()
            gaps = phase_pool.gaps(self.absolute or len(self.phase_pools) > 1)
            if not len(gaps):
                return
            if len(self.phase_pools) > 1 and bisection >= 3:
                # These anchors lie where the phase barely survives, and chains between them leave.
                groups = phase_pool.groups[phase_pool.chain_of // 2]
                phase_pool.restrict(groups == np.bincount(groups).argmax())
                continue
            if len(phase_pool.rows) + len(gaps) > _MAX_PAIRS:
                break
            if bisection >= 2 and len(self.phase_pools) == 1 and self.simulator.records_statistics:
                # A gap that stays open lies at a jump to another phase, or beyond one.
                [eta] = phase_pool.anchors
                shares = np.array([[rng.uniform(0, 0.8)], [1]])
                middle, gap = np.median(eta, axis=0), eta[rng.choice(gaps.ravel())]
                self._look_for_phases([middle + shares * (gap - middle)], rng)
                if len(self.phase_pools) > 1:
                    continue
            midpoints = [p[gaps].mean(1).astype(p.dtype) for p in phase_pool.anchors]
            self._simulate(phase_pool, midpoints, phase_pool.rows[gaps[:, 1]], 2 * SHORT_RUN, rng)
        raise DegenerateError(
            "the draws at plausible parameter values do not overlap, so their normalisers cannot "
            "be compared. The model is degenerate, jumping between phases there, or has too many "
            "parameters for one observation. Use tighter priors or fewer terms."
        )

    def _bridge(self, phase_pool: PhasePool, centre: Params, rng: np.random.Generator) -> None:
        """Bridge at an anchor where the chains keep to their phase."""
        params, rivals = centre, [s.centre for s in self.phase_pools if s is not phase_pool]
        if rivals:
            leads = [
                advantages(self.recorder, phase_pool.centre, r, phase_pool.anchors) for r in rivals
            ]
            chosen = np.min(leads, axis=0).argmax()
            params = [p[[chosen]] for p in phase_pool.anchors]
        if phase_pool is self.main and self.heavy and self._floor:
            floor = self._masses(self._floor, params).max()
            if floor < max(each.log_z(params)[0] for each in self.heavy) - _BEYOND:
                # Beyond a wall a bridge's chains would leave. A bound serves until anchors move in.
                if not phase_pool.bridged:
                    phase_pool.set_offset(params, LogZ(floor, _BEYOND))
                return
        states = [state for group in phase_pool.states.values() for state in group]
        events, value = self.driver.simulator.events(states[:16]), [p[0] for p in params]
        log_z = bridge(self.driver.simulator, value, events, self.bridge_se, _BRIDGE_SECONDS, rng)
        phase_pool.set_offset(params, log_z)
        phase_pool.rows_when_bridged = len(phase_pool.rows)

    @property
    def _offset_error(self) -> float:
        return max(each.bridged[1].se for each in self.phase_pools if each.bridged)

    def sharpen_offsets(self, factor: float, rng: np.random.Generator) -> bool:
        """Aim at errors smaller by a factor. False if the bridges' time allows little gain."""
        before = self._offset_error
        self.bridge_se = before / factor
        for phase_pool in self.phase_pools:
            if phase_pool.bridged and phase_pool.bridged[1].se > self.bridge_se:
                self._bridge(phase_pool, phase_pool.bridged[0], rng)
        return self._offset_error < before / factor**0.5

    def _add_phase_pool(self, label: str, centre: np.ndarray, is_heavy: bool) -> PhasePool:
        most = _MAX_HEAVY if is_heavy else _MAX_PHASES
        if sum(each.is_heavy == is_heavy for each in self.phase_pools) == most:
            raise DegenerateError(
                f"the model is degenerate: it has more than {most} phases that its chains "
                f"cannot cross, the last one near {label}. Use priors that weaken its interactions."
            )
        self.phase_pools.append(PhasePool(label, self.recorder, centre, is_heavy))
        return self.phase_pools[-1]

    def _add_phase(self, label: str, phase: Phase, rng: np.random.Generator) -> None:
        phase_pool = self._add_phase_pool(label, phase.centre, is_heavy=False)
        phase_pool.states[0] = phase.states
        self._simulate(
            phase_pool, phase.params, np.zeros(len(phase.states), int), 4 * SHORT_RUN, rng
        )

    def point_of(self, state: Extreme | HeavyState) -> np.ndarray:
        return self.recorder.keep(state.record[None, None])[0, 0]

    def _masses(self, states: list[HeavyState], params: Params) -> np.ndarray:
        """The log of each state's share of Z: (S, B)."""
        log_phi = self.recorder.log_phi(np.array([self.point_of(s) for s in states]), params)
        return log_phi.T + np.array([[state.log_multiplicity] for state in states])

    def _are_near(self, points: np.ndarray, place: np.ndarray) -> np.ndarray:
        """Whether points (M, K) are far nearer to a place than it is to the main centre."""
        gap = abs(place - self.main.centre.astype(float))
        return (abs(points - place.astype(float)) <= gap / 4 + 3 * self._spreads).all(1)

    def _add_heavy(self, states: list[HeavyState], chained: list[Extreme], etas: Params) -> None:
        """Give a pool of one point to each state that cuts off values which were open."""
        points = np.array([self.point_of(state) for state in states])
        masses = self._masses(states, etas)
        distances = abs(points - self.main.centre.astype(float)) / (self._spreads + 1)
        is_remote = distances.max(1) > _REMOTE
        self._floor += [states[i] for i in np.flatnonzero(~is_remote)]
        # Chains weigh a phase more exactly: its own, or the main ones if they pass in and out.
        places = [each.centre for each in self.chained]
        corners = [self.point_of(extreme) for extreme in chained]
        places += [corner for corner in corners if self._are_near(self.main.points, corner).any()]
        is_chained = np.any(
            [np.zeros(len(points), bool), *(self._are_near(points, p) for p in places)], 0
        )
        usual = self.recorder.log_phi(self.main.centre[None], etas)[:, 0]
        own = np.vstack([usual, masses[~is_remote]]).max(0)
        heavy = [each.log_z(etas) for each in self.heavy]
        known = np.vstack([own, masses[is_chained], *heavy]).max(0)
        for index in np.flatnonzero(is_remote & ~is_chained):
            if np.any((masses[index] > known + _GAIN) & (known < own + _SHUT)):
                state, known = states[index], np.maximum(known, masses[index])
                phase_pool = self._add_phase_pool(state.label, points[index], is_heavy=True)
                phase_pool.points = points[[index]]
                phase_pool.log_weights = np.array([state.log_multiplicity])
                if state.event is not None:
                    phase_pool.states[0] = self.simulator.start([state.event])

    def _look_for_phases(self, anchors: Params, rng: np.random.Generator) -> bool:
        """Give each phase found a pool. True if the chains are now tempered, and start over."""
        if self.extremes is None:
            self.extremes = self.simulator.extremes(rng)
        points = self.main.points.reshape(len(self.main.points), -1)
        if np.isfinite(points).all(1).any():
            # About the median distance, even if most of the chains have left for another phase.
            self._spreads = 2 * np.nanquantile(abs(points - self.main.centre.ravel()), 0.25, axis=0)
        extremes = [e for e in self.extremes if e.event is not None and not e.is_dear]
        found: list[HeavyState] = []
        if self.simulator.records_statistics:
            middle = np.median(anchors[0], axis=0)
            etas = np.vstack([anchors[0], middle + _STRETCH * (anchors[0] - middle)])
            found = self.simulator.heavy_states(etas, rng)
            extremes += [Extreme(s.label, s.record, s.event) for s in found if not s.is_phase]
        # Extremes that are alike by symmetry, as colours without a field are, need one search.
        for extreme in reversed({e.record.tobytes(): e for e in reversed(extremes)}.values()):
            if extreme.label in [phase_pool.label for phase_pool in self.phase_pools]:
                continue
            main = self.driver.simulator.start(self.starts(0, 4))
            phase = find_phase(
                self.driver, self.recorder, extreme, main, self.main.centre, anchors, rng
            )
            if phase is None:
                continue
            if self.driver.temper(main + phase.states):
                self._restart()
                return True
            others = [each.centre for each in self.chained]
            if phase.is_remote and self._nearest(phase.centre[None], others)[0] == 0:
                # A chain may end far from the extreme at which it began.
                self._add_phase(self.label_of(phase.centre) or extreme.label, phase, rng)
        if whole := [state for state in found if state.is_phase]:
            self._add_heavy(whole, extremes, [etas])
        return False

    def extend(
        self,
        anchors: Params,
        rows: np.ndarray,
        n_times: float,
        centre: Params,
        rng: np.random.Generator,
        scouted: Params | None = None,
    ) -> None:
        """Run two chains for ``n_times`` correlation times at each of the anchors (A, *core).

        ``centre`` (1, *core) is a plausible value. Phases are looked for toward ``scouted`` values.
        """
        self._simulate(self.main, anchors, rows, n_times, rng)
        for other in self.chained:
            leads = advantages(self.recorder, other.centre, self.main.centre, anchors)
            chosen = np.argsort(-leads)[:_SIDE_ANCHORS]
            self._simulate(other, [p[chosen] for p in anchors], 0 * chosen, SHORT_RUN * 2, rng)
        if scouted is not None and self._look_for_phases(scouted, rng):
            return self.extend(anchors, rows, n_times, centre, rng, scouted)
        self.weigh(self.main, rng)
        for phase_pool in self.chained:
            self.weigh(phase_pool, rng)
        for phase_pool in self.phase_pools if self.absolute or len(self.phase_pools) > 1 else ():
            if len(phase_pool.rows) > 2 * phase_pool.rows_when_bridged:
                self._bridge(phase_pool, centre, rng)

    def errors(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        """Independent errors (n, B) of log Zhat, which add up: from chains, and from bridges."""
        log_z, errors = zip(*(each.errors(params) for each in self.phase_pools), strict=True)
        shares = softmax(log_z, axis=0)
        of_chains = np.vstack([error * share for error, share in zip(errors, shares, strict=True)])
        ses = [[each.bridged[1].se if each.bridged else 0.0] for each in self.phase_pools]
        return of_chains, shares * ses
