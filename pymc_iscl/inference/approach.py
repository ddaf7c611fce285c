"""Come near the mode of a model with chain pools, by guarded Newton steps on short runs."""

from contextlib import suppress
from itertools import chain

import numpy as np

from pymc_iscl.errors import DegenerateError, ISCLError, NotIntegrableError
from pymc_iscl.inference.mode import describe, find_mode, replan
from pymc_iscl.inference.objective import Objective
from pymc_iscl.inference.optimise import Optimum
from pymc_iscl.inference.start import start_without_z
from pymc_iscl.partition.survey import Expansion

_MAX_ROUNDS, _MAX_REFUSALS = 60, 10
_START_TRIES = 8
# In nats per observation: the first step's limit, and the gains that are near and far.
_FIRST_REACH, _NEAR, _FAR = 30.0, 1.5, 15.0


def _survey(
    objective: Objective, point: np.ndarray, attempts: int, rng: np.random.Generator
) -> bool:
    """Expand every simulated term about a point. False if some chains run away there."""
    for normaliser, targets in objective.simulated_at(point[None]):
        survey, params = normaliser.survey, targets.at(0, slice(None))
        if not np.isfinite(
            targets.energy.evaluate(normaliser.recorder.centres[None], params)
        ).all():
            return False
        if (expansion := survey.run(params, objective.free.sum(), attempts, rng)) is None:
            return False
        survey.adopt(expansion)
    return True


def _limit(objective: Objective, reach: float | None) -> None:
    for normaliser in objective.simulated:
        normaliser.survey.limit(reach)


def resurvey(objective: Objective, point: np.ndarray, rng: np.random.Generator) -> bool:
    """Expand every simulated term about a point whose hidden fields have changed."""
    values = objective.variables.function([site.inputs[2] for site in objective.sites], False)
    for normaliser, value in zip(objective.normalisers, values(point), strict=True):
        if normaliser in objective.simulated:
            normaliser.start_from(value)
    is_finite = _survey(objective, point, 1, rng)
    if is_finite:
        _limit(objective, _FIRST_REACH)
    return is_finite


def _guesses(
    objective: Objective, initial: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """The modes that the families' bases and pseudo-likelihoods suggest, if every term has them."""
    guesses = [
        n.survey.guesses(n.term.family, n.values) if n.term.family else []
        for n in objective.simulated
    ]
    points = []
    for expansions in zip(*guesses, strict=False):
        for normaliser, expansion in zip(objective.simulated, expansions, strict=True):
            normaliser.survey.adopt(expansion)
        _limit(objective, 1e6)
        points.append(find_mode(objective, rng, initial).point)
    return points


def _z_free_starts(objective: Objective, rng: np.random.Generator) -> list[np.ndarray]:
    point = start_without_z(objective.model, objective.kind != "likelihood", rng)
    return [] if point is None else [point]


def _first_point(
    objective: Objective, starts: list[np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """The first of the starts, or of some points around the last, where the chains stay finite."""
    initial = starts[-1]
    jitters = (
        k * rng.uniform(-1, 1, len(initial)) * objective.free for k in range(1, _START_TRIES)
    )
    for point in chain(starts, (initial + jitter for jitter in jitters)):
        if _survey(objective, point, 1, rng):
            return point
    raise NotIntegrableError(
        f"{objective.simulated[0].name}: its chains run away at the model's initial point and "
        f"around it.{describe(objective, initial)} Give initval= values, and priors, under which "
        "phi can be integrated."
    )


def _degenerate(objective: Objective, point: np.ndarray) -> DegenerateError:
    names = ", ".join(normaliser.name for normaliser in objective.simulated)
    return DegenerateError(
        f"{names}: the model is degenerate. No parameter values give draws that resemble the data: "
        "as the parameters move, the draws jump past it, from one extreme to another."
        f"{describe(objective, point)} Use terms that saturate (in a network, gwesp for triangle "
        "and gwdegree for kstar), or add terms that explain the clustering."
    )


def approach(
    objective: Objective, initial: np.ndarray, start: np.ndarray | None, rng: np.random.Generator
) -> Optimum:
    """A point from which importance sampling reaches the mode, with a rough curvature."""
    surveys = [normaliser.survey for normaliser in objective.simulated]
    n_observations = sum(survey.n_observations for survey in surveys)
    guesses = _guesses(objective, initial, rng)
    starts = guesses or [*_z_free_starts(objective, rng), initial]
    point = _first_point(objective, starts if start is None else [start, *starts], rng)
    reach, refusals = _FIRST_REACH, 0

    def gain(new: np.ndarray, reach: float | None) -> float:
        _limit(objective, reach)
        return (objective(new)[0] - objective(point)[0]) / n_observations

    def newton(reach: float) -> tuple[Optimum, float]:
        _limit(objective, reach)
        optimum = find_mode(objective, rng, point)
        with suppress(ISCLError):
            replan(objective, np.array([optimum.point, point]), rng)
        return optimum, gain(optimum.point, reach)

    def return_to(expansions: list[Expansion]) -> None:
        for survey, expansion in zip(surveys, expansions, strict=True):
            survey.adopt(expansion)

    def step(new: np.ndarray, attempts: int) -> bool:
        """Survey a new point, and move there if it is better."""
        nonlocal point
        before, hoped = [survey.expansion for survey in surveys], gain(new, None)
        # The slopes at the two ends bound the true gain, so their mean estimates it.
        if _survey(objective, new, attempts, rng) and hoped + gain(new, None) > -_NEAR:
            point = new
            return True
        return_to(before)
        return False

    if guesses and point is guesses[0]:
        # The pseudo-likelihood estimate may lie in another phase, so it has to earn its place.
        step(guesses[1], 1)
    nearest = np.inf, point, [survey.expansion for survey in surveys]
    for _ in range(_MAX_ROUNDS):
        optimum, predicted = newton(reach)
        if predicted < min(nearest[0], _FAR, reach / 4):
            nearest = predicted, point, [survey.expansion for survey in surveys]
        if predicted < min(_NEAR, reach / 8) and all(s.expansion.is_settled for s in surveys):
            return optimum
        used = min(reach, gain(optimum.point, None))
        if step(optimum.point, 1 if predicted > _FAR else 2):
            reach = max(reach, used * (2 if refusals else 8))
            continue
        reach, refusals = used / 4, refusals + 1
        if reach < 0.2 or refusals == _MAX_REFUSALS:
            break
    # Next to a phase transition the steps stall, yet the data may be well within reach.
    if not newton(1e3)[1] < _FAR:
        if nearest[0] == np.inf:
            raise _degenerate(objective, point)
        point, reach = nearest[1], 0.0
        return_to(nearest[2])
    return newton(_FIRST_REACH)[0] if reach > 1 else Optimum(point, newton(4.0)[0].root, False)
