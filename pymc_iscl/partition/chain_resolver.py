"""Chains for one parameter value at a time, for use outside a prepared posterior."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import ceil
from typing import Any

import numpy as np
from scipy.special import softmax

from pymc_iscl.energy.trace import Params
from pymc_iscl.errors import DegenerateError, NotIntegrableError
from pymc_iscl.graphs import chunks
from pymc_iscl.partition.anchoring import SE
from pymc_iscl.partition.chain_pool import SHORT_RUN, ChainPool
from pymc_iscl.partition.phases import advantages, are_apart
from pymc_iscl.partition.records import Recorder
from pymc_iscl.simulation.base import Simulator, State
from pymc_iscl.simulation.driver import Driver
from pymc_iscl.simulation.family import Family
from pymc_iscl.simulation.running import run_chains

_log = logging.getLogger("pymc.iscl")

_STUCK = 1000.0
# The sweeps between records, in each stage of a race.
_RACE = (2, 8, 48)
_KEPT = 4
_PAIRS = 8
# Parameters are near a pool while log phi differs from its first anchor's by under this many sds.
_NEAR = 10.0
# A chain has forgotten its start after this many correlation times, or six of their e-folds.
_FORGET = 3.0
_MAX_EXTENSIONS = 6
_WANTED_POINTS = 2000


class ChainResolver:
    """Keeps a pool near each of the last few places asked about. ``start`` is a typical event."""

    def __init__(self, recorder: Recorder, simulator: Simulator, start: Any) -> None:
        self.recorder, self.simulator, self.start = recorder, simulator, start
        self._pools: list[ChainPool] = []
        self._has_drawn = self._has_warned = False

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

    def _extend(
        self, pool: ChainPool, at: Params, n_times: float, rng: np.random.Generator, scout: bool
    ) -> None:
        anchors = [np.repeat(p, _PAIRS, axis=0) for p in at]
        pool.extend(anchors, np.zeros(_PAIRS, int), n_times, at, rng, at if scout else None)

    def _new_pool(self, at: Params, bridge_se: float | None, rng: np.random.Generator) -> ChainPool:
        def starts(row: int, count: int) -> list[Any]:
            return [self.start] * count

        pool = ChainPool(self.recorder, self.simulator, starts, absolute=bridge_se is not None)
        pool.bridge_se, pool.driver.max_time = bridge_se or pool.bridge_se, _STUCK
        self._extend(pool, at, SHORT_RUN, rng, scout=True)
        return pool

    def _by_pool[T: ChainPool | None](
        self, params: Params, make: Callable[[Params], T]
    ) -> Iterator[tuple[ChainPool | T, np.ndarray]]:
        """Pools, made where none is near, each with the rows of the parameters that it serves."""
        left, known = np.arange(len(params[0])), list(self._pools)
        while left.size:
            near = (np.arange(len(left)) == 0) & (not known)
            pool = known.pop(0) if known else make([p[left[:1]] for p in params])
            if pool is not None:
                near |= self._is_near(pool, [p[left] for p in params])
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
            params, lambda at: self._new_pool(at, SE / n_observations, rng)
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

    def _race(self, at: Params, rng: np.random.Generator) -> tuple[State, bool]:
        """The most probable of some chains that start far apart, and whether they have met."""
        extremes = [e.event for e in self.simulator.extremes(rng) if e.event is not None]
        extremes = extremes or [self.start]
        driver = Driver(self.simulator, self.recorder.summarise, self.recorder.centres.size)
        states = self.simulator.start(extremes + [self.start] * len(extremes))
        params = [np.repeat(p, len(states), axis=0) for p in at]
        for spacing in _RACE:
            states, points = driver.run(states, params, 8, spacing, rng, keep=self.recorder.keep)
            if met := not are_apart(self.recorder.sketch(points, params), len(extremes)).any():
                break
        log_phi = np.nan_to_num(self.recorder.log_phi(points[:, -1], at), nan=-np.inf)
        return states[log_phi.argmax()], met

    def draw(self, params: Params, rows: np.ndarray, rng: np.random.Generator) -> list[Any]:
        """An event for each entry of ``rows``, each from a chain of its own."""
        events: list[Any] = [None] * len(rows)
        best: State = None

        def make(at: Params) -> ChainPool | None:
            nonlocal best
            if not isinstance(self.simulator, Family):
                return self._new_pool(at, None, rng)
            # Wide priors put most values where a family is frozen, and a pool would cost minutes.
            (best, met), is_first, self._has_drawn = self._race(at, rng), not self._has_drawn, True
            with suppress(DegenerateError):
                return self._new_pool(at, None, rng) if met or is_first else None
            return None

        for pool, served in self._by_pool(params, make):
            mine = np.flatnonzero(np.isin(rows, served))
            for block in chunks(len(mine), max(512, self.recorder.centres.size)):
                at = [p[rows[mine[block]]] for p in params]
                drawn = self._draw_near(pool, at, rng) if pool else self._draw_stuck(best, at, rng)
                for place, event in zip(mine[block], drawn, strict=True):
                    events[place] = event
        return events

    def _draw_stuck(self, best: State, params: Params, rng: np.random.Generator) -> list[Any]:
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "At some parameter values the model is frozen: chains from different starts never "
                "meet. Draws there come from the most probable state found, and are approximate."
            )
        states = run_chains(self.simulator, [best] * len(params[0]), params, 1, _RACE[-1], rng)[0]
        return self.simulator.events(states)

    def _draw_near(self, pool: ChainPool, params: Params, rng: np.random.Generator) -> list[Any]:
        phases = np.zeros(len(params[0]), dtype=int)
        if len(pool.strata) > 1:
            log_z = np.array([stratum.log_z(params) for stratum in pool.strata])
            phases = (log_z + rng.gumbel(size=log_z.shape)).argmax(0)
        starts = [stratum.states.get(0) for stratum in pool.strata]
        if all(starts[phase] for phase in phases):
            states = [starts[phase][rng.integers(len(starts[phase]))] for phase in phases]
            length = ceil(_FORGET * max(pool.driver.time, 2))
            states, records = pool.driver.run(states, params, 1, length, rng)
            if np.isfinite(records).all():
                return pool.driver.simulator.events(states)
        raise NotIntegrableError(
            "A chain ran away: at these parameters phi cannot be integrated, or its draws are too "
            "large to hold, as when a big network becomes dense. Use tighter priors."
        )
