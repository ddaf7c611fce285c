"""Place a model's chain pools over its posterior, in rounds, until the two agree."""

import numpy as np
from scipy.special import softmax

from pymc_iscl.errors import DegenerateError
from pymc_iscl.inference.adaptation.anchors_latent import Hidden
from pymc_iscl.inference.adaptation.mode_mcmc import (
    approach,
    chain_terms,
    degenerate_error,
    rivals_at,
    spread_chains,
    use_cumulants,
)
from pymc_iscl.inference.adaptation.mode_quadrature import describe
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.normalisers.error import MANY_PARAMETERS, MANY_POINTS, PosteriorSample
from pymc_iscl.numerics.optimise import Optimum, maximise

_MAX_ROUNDS, _MAX_HIDDEN_ROUNDS = 16, 6
_DRAWS = 256
_FREEDOM = 8


def normal_sample(optimum: Optimum, scale: float, rng: np.random.Generator) -> PosteriorSample:
    """The mode, then draws from the normal approximation."""
    n_free = optimum.root.shape[1]
    scores = rng.standard_normal((_DRAWS if n_free < MANY_PARAMETERS else MANY_POINTS, n_free))
    steps = scale * (optimum.root @ np.vstack([0 * scores[0], scores]).T).T
    # A flat direction has no scale of its own.
    limit = 4 * (1 + np.abs(optimum.point))
    return PosteriorSample.of_points(optimum.point + np.clip(steps, -limit, limit))


def _corrected_sample(
    objective: LogDensity, optimum: Optimum, rng: np.random.Generator
) -> PosteriorSample:
    """The mode, then weighted draws from a t distribution that is refitted to them."""
    n_free = optimum.root.shape[1]
    mean, root = np.zeros(n_free), np.eye(n_free)
    for _ in range(6):
        scores = rng.standard_normal((_DRAWS, n_free))
        scores /= np.sqrt(rng.chisquare(_FREEDOM, (_DRAWS, 1)) / _FREEDOM)
        steps = mean + scores @ root.T
        points = optimum.point + steps @ optimum.root.T
        log_weights = np.array([objective(point)[0] for point in points])
        log_weights += (_FREEDOM + n_free) / 2 * np.log1p((scores**2).sum(1) / _FREEDOM)
        log_weights = np.nan_to_num(log_weights, nan=-1e300, neginf=-1e300)
        weights = softmax(log_weights)
        clipped = softmax(np.minimum(log_weights, np.sort(log_weights)[-4 * n_free - 4]))
        if 1 / (weights @ weights) > _DRAWS * 0.6 * 0.93**n_free:
            break
        mean = np.average(steps, axis=0, weights=clipped)
        scatter = np.atleast_2d(np.cov(steps.T, aweights=clipped, bias=True))
        root = np.linalg.cholesky(1.2 * scatter + 0.01 * root @ root.T)
    if 1 / (weights @ weights) < n_free + 1:
        weights = clipped  # So few points would have no spread.
    kept = np.flatnonzero(weights > 1e-3 / _DRAWS)
    points, weights = np.vstack([optimum.point, points[kept]]), np.r_[0, weights[kept]]
    return PosteriorSample.of_points(points, weights / weights.sum())


def _posterior_sample(
    objective: LogDensity, optimum: Optimum, rng: np.random.Generator
) -> PosteriorSample:
    if objective.kind != "posterior":
        return normal_sample(optimum, 0.5, rng)
    if optimum.has_curvature and optimum.root.shape[1] < MANY_PARAMETERS:
        return _corrected_sample(objective, optimum, rng)
    return normal_sample(optimum, 1.0, rng)


def _climb(objective: LogDensity, optimum: Optimum, reach: float) -> Optimum:
    """The pools' own mode, within ``reach`` sds of where their anchors are."""
    to_scores = np.linalg.pinv(optimum.root) if optimum.has_curvature else optimum.root.T

    def is_near(point: np.ndarray) -> bool:
        return bool(np.linalg.norm(to_scores @ (point - optimum.point)) < reach)

    return maximise(objective, optimum.point, abs(optimum.root).sum(1) > 0, optimum.root, is_near)


def _has_settled(sample: PosteriorSample, previous: PosteriorSample, stretch: float) -> bool:
    varies = sample.sds > 0
    with np.errstate(divide="ignore", invalid="ignore"):
        moves, growth = np.array([abs(sample.means - previous.means), sample.sds]) / previous.sds
    return bool(np.all(moves[varies] < stretch) and np.all(growth[varies] < 1.6 * stretch))


def _cover_hidden(hidden: Hidden, initial: np.ndarray) -> tuple[Optimum, PosteriorSample]:
    objective, rng = hidden.objective, hidden.rng
    optimum = hidden.settle(approach(objective, hidden.first_point(initial), None, rng))
    sample = hidden.sample(optimum, None)
    for round_ in range(_MAX_HIDDEN_ROUNDS):
        spread_chains(objective, sample, rng, scout=not round_)
        optimum = Optimum(sample.points[0], optimum.root, converged=False)
        sample, previous = hidden.sample(optimum, sample), sample
        if _has_settled(sample, previous, 1.0):
            break
    return Optimum(sample.points[0], optimum.root, converged=False), sample


def _outweighed(objective: LogDensity, optimum: Optimum, label: str) -> DegenerateError:
    return DegenerateError(
        f"The model is degenerate: wherever it resembles the data, a phase near {label} far "
        f"outweighs them.{describe(objective, optimum.point)} Use terms that saturate (in a "
        "network, gwesp for triangle and gwdegree for kstar)."
    )


def cover(
    objective: LogDensity, rng: np.random.Generator, start: np.ndarray | None = None
) -> tuple[Optimum, PosteriorSample]:
    """The mode, and a sample of the posterior whose first point it is. The pools stay small."""
    use_cumulants(objective)
    hidden = Hidden(objective, rng)
    if hidden.latents and objective.kind == "posterior":
        return _cover_hidden(hidden, objective.variables.initial if start is None else start)
    optimum = approach(objective, objective.variables.initial, start, rng)
    has_stalled = not optimum.converged and objective.kind != "likelihood"
    sample = normal_sample(optimum, 1.0 if objective.kind == "posterior" else 0.5, rng)
    # With n observations, a pool reaches root n times as many posterior sds.
    stretch = np.sqrt(min(n.counts.mean() for n in chain_terms(objective)))
    for round_ in range(_MAX_ROUNDS):
        spread_chains(objective, sample, rng, scout=not round_)
        reach = (2.5 + np.sqrt(optimum.root.shape[1])) * stretch
        optimum, previous = _climb(objective, optimum, reach), sample
        sample = _posterior_sample(objective, optimum, rng)
        if not optimum.interrupted and _has_settled(sample, previous, stretch):
            return optimum, sample
        # Two climbs go so far that no value on this side of the wall could resemble the data.
        if round_ and optimum.interrupted and (rivals := rivals_at(objective, optimum.point)):
            raise _outweighed(objective, optimum, rivals[0])
    if labels := [s.label for n in chain_terms(objective) for s in n.pool.phase_pools[1:]]:
        raise _outweighed(objective, optimum, labels[0])
    if has_stalled and optimum.interrupted:
        raise degenerate_error(objective, optimum.point)
    return optimum, sample
