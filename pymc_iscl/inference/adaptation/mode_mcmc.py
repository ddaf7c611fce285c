"""Come near the mode of a model with chain pools, by guarded Newton steps on short runs."""

from contextlib import suppress
from itertools import chain

import numpy as np

from pymc_iscl.errors import DegenerateError, ISCLError, NotIntegrableError
from pymc_iscl.inference.adaptation.mode_quadrature import describe, find_mode, replan
from pymc_iscl.inference.costs.pilot import start_without_z
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.normalisers.error import PosteriorSample
from pymc_iscl.normalisers.mcmc.cumulants import CumulantExpansion, CumulantNormaliser
from pymc_iscl.normalisers.mcmc.normaliser import MCMCNormaliser
from pymc_iscl.numerics.optimise import Optimum
from pymc_iscl.simulation.workers import outlook

_MAX_ROUNDS, _MAX_REFUSALS = 60, 10
_START_TRIES = 8
# In nats per observation: the first step's limit, and the gains that are near and far.
_FIRST_REACH, _NEAR, _FAR = 30.0, 1.5, 15.0
# Runs from the data: their sweeps, and the steps taken on each length.
_RUN_LENGTHS, _STEPS_PER_LENGTH = (1, 3, 9, 27, 81, 243), 6


def chain_terms(objective: LogDensity) -> list[MCMCNormaliser]:
    return [n for n in objective.normalisers if isinstance(n, MCMCNormaliser)]


def rivals_at(objective: LogDensity, point: np.ndarray) -> list[str]:
    """The phases that outweigh the data's at a point."""
    terms = objective.of_kind(MCMCNormaliser, point[None])
    return [rival for n, targets in terms if (rival := n.pool.rival_at(targets.flat))]


def use_cumulants(objective: LogDensity) -> None:
    """Let cumulants stand in for the chain pools, until `spread_chains`."""
    for n in chain_terms(objective):
        objective.substitutes[n] = CumulantNormaliser(n.bound, n.pool.driver, n.pool.absolute)


def _cumulants(objective: LogDensity) -> list[CumulantNormaliser]:
    return list(objective.substitutes.values())


def spread_chains(
    objective: LogDensity, sample: PosteriorSample, rng: np.random.Generator, scout: bool = False
) -> None:
    """Add short chains over a sample, for a rough log Zhat there."""
    for normaliser, probe in objective.probes(sample):
        if isinstance(normaliser, MCMCNormaliser):
            if cumulants := objective.substitutes.pop(normaliser, None):
                normaliser.pool.main.states = dict(cumulants.expansion.states)
            normaliser.spread(probe, rng, scout)


def _expand(
    objective: LogDensity,
    point: np.ndarray,
    attempts: int,
    rng: np.random.Generator,
    sweeps: int | None = None,
) -> bool:
    """Expand every simulated term about a point. False if some chains run away there."""
    for normaliser, targets in objective.of_kind(MCMCNormaliser, point[None]):
        term, params = objective.substitutes[normaliser], targets.at(0, slice(None))
        if not np.isfinite(
            targets.energy.evaluate(normaliser.recorder.centres[None], params)
        ).all():
            return False
        if sweeps is None:
            expansion = term.run(params, objective.free.sum(), attempts, rng)
        else:
            expansion = term.run_briefly(params, sweeps, rng)
        if expansion is None:
            return False
        term.adopt(expansion)
    terms = chain_terms(objective)
    outlook.get()(sum(n.pool.driver.cost(n.budget.usual_effort * n.counts.sum()) for n in terms))
    return True


def _limit(objective: LogDensity, reach: float | None) -> None:
    for term in _cumulants(objective):
        term.limit(reach)


def expand_again(objective: LogDensity, point: np.ndarray, rng: np.random.Generator) -> bool:
    """Expand every simulated term about a point whose hidden fields have changed."""
    values = objective.variables.function([marker.inputs[2] for marker in objective.markers], False)
    for normaliser, value in zip(objective.normalisers, values(point), strict=True):
        if cumulants := objective.substitutes.get(normaliser):
            normaliser.bound.start_from(value)
            cumulants.observe()
    is_finite = _expand(objective, point, 1, rng)
    if is_finite:
        _limit(objective, _FIRST_REACH)
    return is_finite


def _guesses(
    objective: LogDensity, initial: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """The modes that the families' bases and pseudo-likelihoods suggest, if every term has them."""
    guesses = [term.guesses() for term in _cumulants(objective)]
    points = []
    for expansions in zip(*guesses, strict=False):
        for term, expansion in zip(_cumulants(objective), expansions, strict=True):
            term.adopt(expansion)
        _limit(objective, 1e6)
        points.append(find_mode(objective, rng, initial).point)
    return points


def _z_free_starts(objective: LogDensity, rng: np.random.Generator) -> list[np.ndarray]:
    point = start_without_z(objective.model, objective.kind != "likelihood", rng)
    return [] if point is None else [point]


def _first_point(
    objective: LogDensity, starts: list[np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """The first of the starts, or of some points around the last, where the chains stay finite."""
    initial = starts[-1]
    jitters = (
        k * rng.uniform(-1, 1, len(initial)) * objective.free for k in range(1, _START_TRIES)
    )
    for point in chain(starts, (initial + jitter for jitter in jitters)):
        if _expand(objective, point, 1, rng):
            return point
    if all(n.term.family and n.term.family.is_finite for n in chain_terms(objective)):
        raise degenerate_error(objective, initial)
    raise NotIntegrableError(
        f"{chain_terms(objective)[0].name}: its chains run away at the model's initial point and "
        f"around it.{describe(objective, initial)} Give initval= values, and priors, under which "
        "phi can be integrated."
    )


def degenerate_error(objective: LogDensity, point: np.ndarray) -> DegenerateError:
    names = ", ".join(n.name for n in objective.normalisers if n.simulates)
    return DegenerateError(
        f"{names}: the model is degenerate. No parameter values give draws that resemble the data: "
        "as the parameters move, the draws jump past it, from one extreme to another."
        f"{describe(objective, point)} Use terms that saturate (in a network, gwesp for triangle "
        "and gwdegree for kstar), or add terms that explain the clustering."
    )


class _Climber:
    """A point, with every term's cumulants expanded about it."""

    def __init__(self, objective: LogDensity, point: np.ndarray, rng: np.random.Generator) -> None:
        self.objective, self.point, self.rng = objective, point, rng
        self.terms = _cumulants(objective)

    @property
    def place(self) -> tuple[np.ndarray, list[CumulantExpansion]]:
        return self.point, [term.expansion for term in self.terms]

    def return_to(self, place: tuple[np.ndarray, list[CumulantExpansion]]) -> None:
        self.point, expansions = place
        for term, expansion in zip(self.terms, expansions, strict=True):
            term.adopt(expansion)

    def gain(self, new: np.ndarray, reach: float | None) -> float:
        _limit(self.objective, reach)
        rise = self.objective(new)[0] - self.objective(self.point)[0]
        return rise / sum(term.bound.counts.sum() for term in self.terms)

    def newton(self, reach: float) -> tuple[Optimum, float]:
        _limit(self.objective, reach)
        optimum = find_mode(self.objective, self.rng, self.point)
        with suppress(ISCLError):
            replan(self.objective, np.array([optimum.point, self.point]), self.rng)
        return optimum, self.gain(optimum.point, reach)

    def step(self, new: np.ndarray, attempts: int, sweeps: int | None = None) -> bool:
        """Expand about a new point, and move there if it is better."""
        before, hoped = self.place, self.gain(new, None)
        is_finite = _expand(self.objective, new, attempts, self.rng, sweeps)
        # The slopes at the two ends bound the true gain, so their mean estimates it.
        if is_finite and hoped + self.gain(new, None) > -_NEAR:
            self.point = new
            return True
        self.return_to(before)
        return False

    def climb(self) -> Optimum | None:
        """Step on chains in equilibrium. None if the data stay out of reach."""
        reach, refusals = _FIRST_REACH, 0
        for _ in range(_MAX_ROUNDS):
            optimum, predicted = self.newton(reach)
            is_settled = all(term.expansion.is_settled for term in self.terms)
            if predicted < min(_NEAR, reach / 8) and is_settled:
                return optimum
            used = min(reach, self.gain(optimum.point, None))
            if self.step(optimum.point, 1 if predicted > _FAR else 2):
                reach = max(reach, used * (2 if refusals else 8))
                continue
            reach, refusals = used / 4, refusals + 1
            if reach < 0.2 or refusals == _MAX_REFUSALS:
                break
        # Next to a phase transition the steps stall, yet the data may be well within reach.
        if not self.newton(1e3)[1] < _FAR:
            return None
        return Optimum(self.point, self.newton(4.0)[0].root, False)

    def keep_to_data(self, start: np.ndarray) -> bool:
        """Step on ever longer runs from the data, as contrastive divergence does.

        The way from a start to the mode may cross a phase transition, which stops `climb`. These
        runs never leave the data's own phase. False if they too cannot stay near the data.
        """
        self.point, seconds = start, chain_terms(self.objective)[0].budget.detour_seconds
        for sweeps in _RUN_LENGTHS:
            if sum(term.cost(sweeps) for term in self.terms) > seconds:
                break
            if not _expand(self.objective, self.point, 1, self.rng, sweeps):
                return False
            reach = _FIRST_REACH
            for _ in range(_STEPS_PER_LENGTH):
                optimum, predicted = self.newton(reach)
                if not self.step(optimum.point, 1, sweeps):
                    reach = min(reach, predicted) / 2
                elif predicted < min(_NEAR, reach / 8) / 10:
                    break
            if predicted > _FAR:
                return False
        return _expand(self.objective, self.point, 3, self.rng)


def approach(
    objective: LogDensity, initial: np.ndarray, start: np.ndarray | None, rng: np.random.Generator
) -> Optimum:
    """A point from which importance sampling reaches the mode, with a rough curvature."""
    guesses = _guesses(objective, initial, rng)
    starts = guesses or [*_z_free_starts(objective, rng), initial]
    first = _first_point(objective, starts if start is None else [start, *starts], rng)
    climber = _Climber(objective, first, rng)
    if guesses and first is guesses[0]:
        # The pseudo-likelihood estimate may lie in another phase, so it has to earn its place.
        climber.step(guesses[1], 1)
    optimum, stalled = climber.climb(), climber.place
    if guesses and not (optimum and optimum.converged):
        again = climber.keep_to_data(guesses[1]) and climber.climb()
        if again and (again.converged or optimum is None):
            return again
        climber.return_to(stalled)
    if optimum is None:
        raise degenerate_error(objective, climber.point)
    return optimum
