"""Chains for one parameter value at a time, for use outside a prepared posterior."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import ceil
from typing import Any, cast

import numpy as np
from scipy.special import softmax

from pymc_iscl.energy.trace import Params
from pymc_iscl.errors import DegenerateError, NotIntegrableError
from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.pools.mcmc.frozen import RAN_AWAY, STUCK, Finish, Phases, flows
from pymc_iscl.pools.mcmc.offsets import SE
from pymc_iscl.pools.mcmc.phase_search import advantages
from pymc_iscl.pools.mcmc.pool import SHORT_RUN, ChainPool
from pymc_iscl.pools.mcmc.records import Recorder
from pymc_iscl.simulation.base import Simulator
from pymc_iscl.simulation.family import Family

_KEPT, _REPEATS = 4, 3
_PAIRS = 8
# Parameters are near a pool while log phi differs from its first anchor's by under this many sds.
_NEAR = 10.0
# A chain has forgotten its start after this many correlation times, or six of their e-folds.
_FORGET = 3.0
_MAX_EXTENSIONS = 6
_WANTED_POINTS = 2000
_SMALL_SWEEP = 1e-5


class ChainResolver:
    """Keeps a pool near each of the last few places asked about. ``start`` is a typical event."""

    def __init__(self, recorder: Recorder, simulator: Simulator, start: Any) -> None:
        self.recorder, self.simulator, self.start = recorder, simulator, start
        self._pools: list[ChainPool] = []
        self._recent: deque[np.ndarray] = deque(maxlen=_KEPT * _REPEATS + 1)
        has_phases = simulator.records_statistics and simulator.extremes(np.random.default_rng(0))
        self._phases = Phases(cast(Family, simulator), recorder, start) if has_phases else None

    def _is_near(self, pool: ChainPool, params: Params) -> np.ndarray:
        main = pool.main
        # The typical event reveals directions in which the pool's own points never vary.
        points = np.concatenate([main.points[:: ceil(len(main.points) / 16)], pool.typical[None]])
        values = self.recorder.log_phi(points, params)
        changes = values - self.recorder.log_phi(points, [p[:1] for p in main.anchors])
        near = changes.std(1) < _NEAR
        for extreme in pool.extremes or ():
            # An extreme that overtakes the pool's points may have a phase that was never weighed.
            point = self.recorder.keep(extreme.record[None, None])[0, 0]
            then, now = (
                advantages(self.recorder, point, main.centre, p) for p in (main.anchors, params)
            )
            near &= (now <= 0) | (then.max() > 0)
        return near

    def _mix_alike(self, points: np.ndarray, eta: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Whether a family's chains, which gave some points at eta, mix as well at other values."""
        changes = self.recorder.log_phi(points, [others]) - self.recorder.log_phi(
            points, [eta[None]]
        )
        # Two draws of a posterior lie about sqrt(2 K) sds apart.
        is_alike = changes.std(1) < min(_NEAR, 3 + 2 * np.sqrt(len(eta)))
        # The statistics of a small space vary so little that it may freeze within that distance.
        is_large = self.simulator.seconds_per_sweep > _SMALL_SWEEP
        return is_alike & (is_large | (np.abs(others - eta).max(1) < 1))

    def _can_start(self, pool: ChainPool, params: Params) -> np.ndarray:
        """Whether a short run from the pool's chains gives a draw at each value."""
        near, main = self._is_near(pool, params), pool.main
        if self._phases is None:
            return near
        points = main.points[:: ceil(len(main.points) / 64)]
        return near & self._mix_alike(points, main.anchors[0][0], params[0])

    def _extend(
        self, pool: ChainPool, at: Params, n_times: float, rng: np.random.Generator, scout: bool
    ) -> None:
        anchors = [np.repeat(p, _PAIRS, axis=0) for p in at]
        pool.extend(anchors, np.zeros(_PAIRS, int), n_times, at, rng, at if scout else None)

    def _new_pool(self, at: Params, bridge_se: float | None, rng: np.random.Generator) -> ChainPool:
        def starts(row: int, count: int) -> list[Any]:
            return [self.start] * count

        pool = ChainPool(self.recorder, self.simulator, starts, absolute=bridge_se is not None)
        pool.bridge_se, pool.driver.max_time = bridge_se or pool.bridge_se, STUCK
        self._extend(pool, at, SHORT_RUN, rng, scout=True)
        return pool

    def _by_pool[T: ChainPool | None](
        self, params: Params, make: Callable[[Params], T], is_near: Callable[..., np.ndarray]
    ) -> Iterator[tuple[ChainPool | T, np.ndarray]]:
        """Pools, made where none is near, each with the rows of the parameters that it serves."""
        left, known = np.arange(len(params[0])), list(self._pools)
        while left.size:
            near = (np.arange(len(left)) == 0) & (not known)
            pool = known.pop(0) if known else make([p[left[:1]] for p in params])
            if pool is not None:
                near |= is_near(pool, [p[left] for p in params])
            if pool is not None and near.any():
                self._pools = [pool, *(p for p in self._pools if p is not pool)][:_KEPT]
            if near.any():
                yield pool, left[near]
                left = left[~near]

    def log_z(self, params: Params, n_observations: int, rng: np.random.Generator) -> np.ndarray:
        """The absolute log Z (R,) at parameters (R, *core)."""
        log_z = np.empty(len(params[0]))
        wanted = _WANTED_POINTS * min(n_observations, 20)
        for pool, rows in self._by_pool(
            params, lambda at: self._new_pool(at, SE / n_observations, rng), self._is_near
        ):
            for row in rows:
                at = [p[[row]] for p in params]
                for extension in range(_MAX_EXTENSIONS):
                    terms = self.recorder.log_phi(pool.points, at)[0] + pool.log_weights
                    weights = softmax(terms)
                    if extension + 1 == _MAX_EXTENSIONS or wanted * weights @ weights < 1:
                        break
                    self._extend(pool, at, wanted / _PAIRS / 4, rng, scout=False)
                log_z[row] = terms.max() - np.log(weights.max())
        return log_z

    def draw(self, params: Params, rows: np.ndarray, rng: np.random.Generator) -> list[Any]:
        """An event for each entry of ``rows``, each from a chain of its own."""
        events: list[Any] = [None] * len(rows)
        finishes: list[Finish] = []

        def make(at: Params) -> ChainPool | None:
            nonlocal finishes
            if self._phases is None:
                return self._new_pool(at, None, rng)
            [[eta]] = at
            finishes = self._phases.race(eta, rng)
            return self._shared_pool(self._phases, eta, finishes, rng)

        for pool, served in self._by_pool(params, make, self._can_start):
            mine = np.flatnonzero(np.isin(rows, served))
            if pool is None:
                assert self._phases is not None
                drawn = self._phases.draw(params[0][served[0]], finishes, len(mine), rng)
            else:
                drawn = [
                    event
                    for block in chunks(len(mine), max(512, self.recorder.centres.size))
                    for event in self._draw_near(pool, [p[rows[mine[block]]] for p in params], rng)
                ]
            for place, event in zip(mine, drawn, strict=True):
                events[place] = event
        return events

    def _shared_pool(
        self, phases: Phases, eta: np.ndarray, finishes: list[Finish], rng: np.random.Generator
    ) -> ChainPool | None:
        """A pool, if the chains mix and values near this one keep coming, as a posterior's do."""
        self._recent.append(eta)
        home = next((finish for finish in finishes if flows(finish)), None)
        if home is not None:
            [points] = self.recorder.keep(home.records[None])
            n_alike = self._mix_alike(points, eta, np.array(self._recent)).sum()
            if n_alike > _REPEATS and phases.contenders(finishes) == [home]:
                with suppress(DegenerateError, NotIntegrableError):
                    return self._new_pool([eta[None]], None, rng)
        return None

    def _draw_near(self, pool: ChainPool, params: Params, rng: np.random.Generator) -> list[Any]:
        phases = np.zeros(len(params[0]), dtype=int)
        if len(pool.phase_pools) > 1:
            log_z = np.array([phase_pool.log_z(params) for phase_pool in pool.phase_pools])
            phases = (log_z + rng.gumbel(size=log_z.shape)).argmax(0)
        starts = [phase_pool.states.get(0) for phase_pool in pool.phase_pools]
        if all(starts[phase] for phase in phases):
            states = [starts[phase][rng.integers(len(starts[phase]))] for phase in phases]
            length = ceil(_FORGET * max(pool.driver.time, 2))
            states, records = pool.driver.run(states, params, 1, length, rng)
            if np.isfinite(records).all():
                return pool.driver.simulator.events(states)
        raise NotIntegrableError(RAN_AWAY)
