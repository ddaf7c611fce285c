"""One row of a term: its chains, what they have shown, and the surrogate fitted to that."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy.special import expit

from pymc_iscl.energy.trace import Params
from pymc_iscl.normalisers.moments.form import FamilyForm
from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.pools.mcmc.offsets import SE, SECONDS
from pymc_iscl.pools.mcmc.phase_search import find_phase
from pymc_iscl.pools.mcmc.records import Recorder
from pymc_iscl.pools.moments.moments import Moments
from pymc_iscl.pools.moments.simulate import brief_moments, settled_moments
from pymc_iscl.pools.moments.surrogate import Surrogate, fit_surrogate, misfit
from pymc_iscl.simulation.base import Extreme, Simulator, State
from pymc_iscl.simulation.driver import Driver
from pymc_iscl.simulation.stepping_stone import LogZ, bridge

# The pairs of chains that measure the correlation time, for as many of those times.
_TIMED_PAIRS, _TIMED_LENGTH = 16, 6
# In sds of the statistics: a heavy state nearer than this is among the chains' own draws.
_REMOTE = 12
# The share of the posterior that another phase may cut off.
_NEGLIGIBLE = 0.01


class Row:
    """``anchors`` (A, *core) are the parameters at which the ``moments`` were last simulated."""

    anchors: Params
    moments: Moments
    surrogate: Surrogate

    def __init__(self, form: FamilyForm, index: int, simulator: Simulator) -> None:
        self.form, self.index, self.term = form, index, form.bound.term
        self.count, self.recorder = (
            form.bound.counts[index],
            Recorder(self.term.energy, self.term.typical),
        )
        self.driver = Driver(
            simulator, self.recorder.summarise, max(form.size, self.term.typical.size)
        )
        self.states: list[State] = []
        self.is_spread = False
        self.observe()

    def copy(self) -> "Row":
        twin = copy(self)
        twin.driver = copy(self.driver)
        return twin

    def _observed(self, count: int, rng: np.random.Generator) -> tuple[list[State], np.ndarray]:
        """Chains at some observations, and the mean statistics of all less those of these."""
        bound = self.form.bound
        mine = np.flatnonzero(bound.value_rows == self.index)
        chosen = rng.permutation(mine)[:count]
        states = self.driver.simulator.start(self.term.events(bound.values[chosen]))
        turns = np.arange(count) % len(chosen)
        drawn = np.bincount(turns) @ self.form.statistics(bound.reduced[chosen]) / count
        return [states[turn] for turn in turns], self.data_mean - drawn

    def observe(self) -> None:
        """Take the term's present values for the data."""
        bound = self.form.bound
        mine = bound.reduced[bound.value_rows == self.index]
        parts = (self.form.statistics(mine[block]) for block in chunks(len(mine), self.form.size))
        self.data_mean = np.sum([part.sum(0) for part in parts], axis=0) / len(mine)

    def run_briefly(
        self, params: Params, sweeps: int, n_records: int, rng: np.random.Generator
    ) -> Moments | None:
        """The moments some sweeps from the observations, as contrastive divergence has them."""
        starts, rest = self._observed(n_records // 2, rng)
        natural = self.form.natural(params)[0]
        found = brief_moments(
            self.driver, self.form.statistics, starts, params, natural, sweeps, rng
        )
        # Chains from only some observations are compared with those.
        return found and replace(found, means=found.means + rest * (len(starts) < self.count))

    def settle(self, anchors: Params, attempts: int, rng: np.random.Generator) -> bool:
        """Start chains at the observations, and time them. Whether they reach equilibrium."""
        starts = self._observed(2 * _TIMED_PAIRS, rng)[0]
        pairs = np.arange(len(starts)) // 2 % len(anchors[0])
        params = [p[pairs] for p in anchors]
        self.states, records, is_settled = self.driver.settle(
            starts, params, _TIMED_LENGTH, rng, attempts
        )
        return is_settled and bool(np.isfinite(records).all())

    def run(
        self, anchors: Params, draws: float, n_records: float, rng: np.random.Generator
    ) -> Moments | None:
        statistics, natural = self.form.statistics, self.form.natural(anchors)[0]
        return settled_moments(
            self.driver, statistics, self.states, anchors, natural, draws, n_records, rng
        )

    def adopt(self, anchors: Params, moments: Moments, is_spread: bool) -> None:
        self.anchors, self.moments, self.is_spread = anchors, moments, is_spread
        self.surrogate = fit_surrogate(moments, self.count, is_spread)

    def log_z(self, params: Params) -> np.ndarray:
        natural, offset = self.form.natural(params)
        return self.surrogate(natural) + offset

    @property
    def _middle(self) -> list[np.ndarray]:
        return [p.mean(0, keepdims=True).astype(p.dtype) for p in self.anchors]

    def _bridged(
        self, params: Params, states: Sequence[State], se: float, rng: np.random.Generator
    ) -> LogZ:
        """log Z of the phase that holds some chains, less the surrogate, at one value."""
        simulator, n_rows = self.driver.simulator, len(self.form.bound.counts)
        events = simulator.events(states[:16])
        found = bridge(simulator, [p[0] for p in params], events, se, SECONDS / n_rows, rng)
        return LogZ(found.value - self.log_z(params)[0], found.se)

    def offset(self, rng: np.random.Generator) -> LogZ:
        """What to add to the surrogate, so that the log-likelihood is right on the whole."""
        anchors, moments, surrogate = self.anchors, self.moments, self.surrogate
        squared = misfit(surrogate, moments, self.count)[0] if self.is_spread else 0.0
        # Errors of both signs raise the evidence by half their variance, a sixth of the misfit.
        gain = squared / 6 / self.count
        if self.term.exact_log_z(self.term.energy.params) is not None:
            exact = [
                self.term.exact_function(*(p[[a]] for p in anchors))[0][0]
                for a in range(len(anchors[0]))
            ]
            gaps = exact - self.log_z(anchors)
            return LogZ(gaps.mean() - gain, np.hypot(gaps.std() / np.sqrt(len(gaps)), gain / 2))
        middle = self._middle
        found = self._bridged(middle, self.states, SE / self.count, rng)
        if not self.is_spread:
            return found
        # Simpson's rule along the lines to the anchors. At the middle the errors cancel.
        half = [((p + c) / 2).astype(p.dtype) for p, c in zip(anchors, middle, strict=True)]
        between = self.run(half, moments.draws.sum(), 1, rng) or moments
        origin = self.form.natural(middle)[0]
        near, far = (
            (surrogate.residuals(each).mean(1) * (each.natural - origin)).sum(1)
            for each in (between, moments)
        )
        rise = 4 / 3 * near.mean() + moments.weights @ far / 6
        se = np.hypot.reduce([found.se, 4 / 3 * near.std() / np.sqrt(len(near)), gain / 2])
        return LogZ(found.value + rise - gain, se)

    def rival(self, params: Params, rng: np.random.Generator) -> str | None:
        """A phase that the chains never visit, yet that cuts off some draws (B, *core), if any."""
        family, simulator, recorder = self.term.family, self.driver.simulator, self.recorder
        offset = cache(lambda: self._bridged(self._middle, self.states, np.inf, rng).value)

        def matters(leads: Any) -> bool:
            """Given by how much the log Z of another phase exceeds the surrogate's."""
            return bool(expit(leads - offset() + np.log(self.count)).mean() > _NEGLIGIBLE)

        heavy = family.heavy_states(params[0], rng) if family else []
        sds, log_z = np.sqrt(np.diag(self.moments.covariance)) + 1, self.log_z(params)
        for state in heavy:
            is_remote = (np.abs(state.record - self.moments.mean) > _REMOTE * sds).any()
            mass = params[0] @ state.record + state.log_multiplicity
            if state.is_phase and is_remote and matters(mass - log_z):
                return state.label
        extremes = [e for e in simulator.extremes(rng) if e.event is not None and not e.is_dear]
        extremes += [Extreme(s.label, s.record, s.event) for s in heavy if not s.is_phase]
        for extreme in extremes:
            phase = find_phase(
                self.driver, recorder, extreme, self.states, recorder.centres[0], params, rng
            )
            if phase is not None and phase.is_remote:
                at = [p[-1:] for p in phase.params]
                there = self._bridged(at, phase.states[-1:], np.inf, rng).value + self.log_z(at)
                tilts = recorder.log_phi(phase.centre[None], params) - recorder.log_phi(
                    phase.centre[None], at
                )
                if matters(there + tilts[:, 0] - log_z):
                    return extreme.label
        return None
