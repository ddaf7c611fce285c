"""Maximum likelihood (GA) and the MAP, on adaptive pools."""

from typing import Any

import numpy as np

from pymc_iscl.arguments import DEFAULT_TOLERANCE
from pymc_iscl.inference.adaptation.other_modes import highest_mode
from pymc_iscl.inference.adaptation.refine import precision_error, refine
from pymc_iscl.inference.fitting.estimate import Estimate
from pymc_iscl.inference.fitting.existence import refuse_recessions
from pymc_iscl.inference.fitting.standard_errors import as_estimate, check_estimable, irregularity
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.normalisers.base import Normaliser
from pymc_iscl.normalisers.error import PosteriorSample, worst
from pymc_iscl.numerics.optimise import Optimum, maximise
from pymc_iscl.pools.base import Targets

# With fewer observations per parameter, the spread of their scores is too noisy to use.
_SANDWICH_ROWS = 20
_MAX_SCORES = 2**27
_RADIUS = 0.1


def _axes_sample(optimum: Optimum) -> PosteriorSample:
    """Points close to the optimum that respond to an error as the whole Laplace posterior would."""
    n_free = optimum.root.shape[1]
    steps = np.vstack([np.eye(n_free), -np.eye(n_free)])
    points = optimum.point + _RADIUS * steps @ optimum.root.T
    # The signs alone respond in the mean, and leave the sds unmoved.
    weights = np.full(2 * n_free, 1 / (2 * n_free))
    return PosteriorSample(
        points, weights, steps * n_free / _RADIUS, np.ones(n_free), spreads=False
    )


def _score_covariance(objective: LogDensity, optimum: Optimum) -> np.ndarray:
    """The covariance of the score, in coordinates where the model predicts the identity."""
    n_free, model = optimum.root.shape[1], objective.model
    if objective.kind != "likelihood" or model.potentials:
        return np.eye(n_free)
    sizes = [values.size for values in objective.pointwise(optimum.point)]
    if min(sizes) < _SANDWICH_ROWS * n_free or sum(sizes) * n_free > _MAX_SCORES:
        return np.eye(n_free)

    def score(direction: np.ndarray) -> np.ndarray:
        ahead, behind = (objective.pointwise(optimum.point + h * direction) for h in (0.01, -0.01))
        return objective.variables.join([a - b for a, b in zip(ahead, behind, strict=True)]) / 0.02

    scores = np.array([score(direction) for direction in optimum.root.T])
    return scores @ scores.T


def _log_z(normaliser: Normaliser, targets: Targets) -> Any:
    """log Zhat of each entry of the batch, or a function that bridges to it."""
    log_z, row_of = normaliser.log_z(targets)[0], normaliser.rows.row_of
    if offsets := normaliser.offsets:
        return lambda: (log_z + offsets.of_rows)[row_of]
    return log_z[row_of]


def fit_likelihood(objective: LogDensity, method: str, rng: np.random.Generator) -> Estimate:
    check_estimable(objective.variables, objective.free)
    refuse_recessions(objective)
    optimum = highest_mode(objective, rng)
    problem = irregularity(objective, optimum, objective.variables)
    n_free = optimum.root.shape[1]
    monte_carlo = np.full((n_free, n_free), np.nan)
    covariance = np.eye(n_free)
    if not problem:
        errors = refine(objective, _axes_sample(optimum), DEFAULT_TOLERANCE, rng, strict=False)
        if worst(errors) > 10 * DEFAULT_TOLERANCE and not any(
            n.term.pool for n in objective.normalisers
        ):
            raise precision_error(objective, errors, [0.0] * len(errors), 10 * DEFAULT_TOLERANCE)
        monte_carlo = sum((error.covariance for error in errors), np.zeros_like(covariance))
        # The errors are in the coordinates of the old root; the new one differs by a rotation.
        polished = maximise(objective, optimum.point, objective.free, optimum.root)
        change = np.linalg.lstsq(polished.root, optimum.root)[0]
        optimum, monte_carlo = polished, change @ monte_carlo @ change.T
        covariance = _score_covariance(objective, optimum) + monte_carlo
    pairs = zip(objective.normalisers, objective.targets(optimum.point[None]), strict=True)
    log_z = {n.name: _log_z(n, targets) for n, targets in pairs}
    return as_estimate(
        method, objective.variables, optimum, covariance, monte_carlo, log_z, problem
    )
