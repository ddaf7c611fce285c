"""Fit the pools to a posterior before it is sampled, from its Laplace approximation."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from pymc_iscl.arguments import DEFAULT_TOLERANCE
from pymc_iscl.errors import NotIntegrableError, ReachError
from pymc_iscl.inference.adaptation.anchors import cover, normal_sample
from pymc_iscl.inference.adaptation.mode_mcmc import spread_chains
from pymc_iscl.inference.adaptation.mode_moments import Draw, follow, newton, or_dearer
from pymc_iscl.inference.adaptation.mode_quadrature import find_mode, replan
from pymc_iscl.inference.adaptation.other_modes import Mode, find_modes
from pymc_iscl.inference.adaptation.refine import precision_error, refine
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.inference.steps.leaps import Archives, find_archives
from pymc_iscl.normalisers.error import PosteriorSample, ZError, worst
from pymc_iscl.numerics.optimise import Optimum, maximise

PLAN_ANCHORS = 48
_PAIRS = 32
# With more parameters and a convex log Z, each climb to another mode would cost a whole fit.
_MAX_SEARCHED = 64
# Half of the anchors lie twice as far out as the approximation says, as a margin.
_INFLATION = np.sqrt((1 + 2**2) / 2)


@dataclass(frozen=True, eq=False)
class Adaptation:
    """The mode and the points around it. If ``is_gaussian``, they stand for the posterior.

    ``modes`` are all those that matter, unless the first that was found is the only one.
    ``archives`` are for the variables that need `Leaps`.
    """

    optimum: Optimum
    points: np.ndarray
    is_gaussian: bool
    errors: list[ZError]
    modes: list[Mode]
    archives: Archives


def _laplace_points(
    objective: LogDensity, optimum: Optimum, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """The mode and plausible points around it, and whether the posterior is close to normal."""
    n_free, top = optimum.root.shape[1], objective(optimum.point)[0]
    scores = rng.standard_normal((_PAIRS, n_free)) * np.resize([1.0, 2.0], (_PAIRS, 1))
    scores = np.hstack([scores, -scores]).reshape(2 * _PAIRS, n_free)
    for shrinkage in 0.25 ** np.arange(12):
        points = optimum.point + shrinkage * (optimum.root @ scores.T).T
        falls = top - np.array([objective(point)[0] for point in points])
        plausible = falls < n_free + 5 * np.sqrt(n_free) + 8
        if plausible.mean() > 0.25:
            break
    misfit = (falls - (scores**2).sum(1) / 2)[np.resize([True, True, False, False], len(falls))]
    is_gaussian = optimum.converged and shrinkage == 1 and np.abs(misfit).max() < 1.5
    is_gaussian &= n_free == len(optimum.point) and optimum.has_curvature
    return np.vstack([optimum.point, points[plausible]]), bool(is_gaussian)


def _fit_to_integrable(
    objective: LogDensity, points: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Fit the pools, dropping points at which phi is not integrable: their likelihood is zero."""
    for _ in range(len(points)):
        try:
            replan(objective, points[:PLAN_ANCHORS], rng)
            break
        except NotIntegrableError as error:
            if 0 in error.anchors:
                raise
            points = np.delete(points, error.anchors, axis=0)
    return points


def _interleaved(groups: list[np.ndarray]) -> np.ndarray:
    """Points of several modes, so that the first few stand for them all."""
    return np.array([p for each in zip_longest(*groups) for p in each if p is not None])


def _other_modes(
    objective: LogDensity, optimum: Optimum, rng: np.random.Generator
) -> tuple[list[Mode], Archives]:
    variables = objective.variables
    archives = find_archives(variables, optimum.point, rng)
    # The modes given one value of many hidden ones say nothing of the posterior's.
    is_hidden = objective.simulates and not variables.continuous.all()
    if is_hidden or any(len(archive) > 1 for archive in archives.values()):
        return [], archives
    modes = find_modes(objective, optimum, rng)
    return [] if [mode.optimum for mode in modes] == [optimum] else modes, archives


def _on_chains(
    objective: LogDensity, start: np.ndarray | None, rng: np.random.Generator
) -> tuple[Optimum, PosteriorSample, list[Mode], Archives]:
    optimum, sample = cover(objective, rng, start)
    modes, archives = _other_modes(objective, optimum, rng)
    if modes and all(mode.optimum is not optimum for mode in modes):
        optimum, sample = cover(objective, rng, modes[0].optimum.point)
        modes = find_modes(objective, optimum, rng)
    if others := [mode.optimum for mode in modes if mode.optimum is not optimum]:
        groups = [normal_sample(each, 1.0, rng).points for each in [optimum, *others]]
        sample = PosteriorSample.of_points(_interleaved(groups))
        spread_chains(objective, sample, rng)
    return optimum, sample, modes, archives


def _on_lattices(
    objective: LogDensity, start: np.ndarray | None, rng: np.random.Generator
) -> tuple[Optimum, np.ndarray, bool, list[Mode], Archives]:
    optimum = find_mode(objective, rng, start)
    points, is_gaussian = _laplace_points(objective, optimum, rng)
    modes, archives = _other_modes(objective, optimum, rng)
    if not modes:
        return optimum, points, is_gaussian and not archives, modes, archives
    groups = []
    for mode in modes:
        replan(objective, mode.optimum.point[None], rng)
        points, is_gaussian = _laplace_points(objective, mode.optimum, rng)
        groups.append(points)
    return modes[0].optimum, _interleaved(groups), is_gaussian and len(modes) == 1, modes, archives


def _on_moments(
    objective: LogDensity,
    tolerance: float | None,
    start: np.ndarray | None,
    pilot: Draw | None,
    rng: np.random.Generator,
) -> Adaptation:
    optimum, sample = follow(objective, start, pilot, rng)
    errors = refine(objective, sample, tolerance or DEFAULT_TOLERANCE, rng, bool(tolerance))
    if tolerance and worst(errors) > tolerance:
        raise ReachError(*precision_error(objective, errors, [0.0] * len(errors), tolerance).args)
    optimum = newton(objective, optimum.point)
    is_small = optimum.root.shape[1] <= _MAX_SEARCHED
    modes, archives = _other_modes(objective, optimum, rng) if is_small else ([], {})
    return Adaptation(optimum, sample.points, False, errors, modes, archives)


def _on_pools(
    objective: LogDensity,
    tolerance: float | None,
    start: np.ndarray | None,
    rng: np.random.Generator,
) -> Adaptation:
    if objective.simulates:
        optimum, sample, modes, archives = _on_chains(objective, start, rng)
        points, is_gaussian = _fit_to_integrable(objective, sample.points, rng), False
        sample = sample if len(points) == len(sample.points) else PosteriorSample.of_points(points)
    else:
        optimum, points, is_gaussian, modes, archives = _on_lattices(objective, start, rng)
        points = _fit_to_integrable(objective, points, rng)
        sample = PosteriorSample.of_points(points)
    errors = refine(objective, sample, tolerance or DEFAULT_TOLERANCE, rng, bool(tolerance))
    automatic = [n.is_refinable for n in objective.normalisers]
    if (
        tolerance
        and is_gaussian
        and all(automatic)
        and worst(errors) > 1.5 * _INFLATION * tolerance
    ):
        raise precision_error(objective, errors, [0.0] * len(errors), tolerance)
    if optimum.converged and np.linalg.norm(optimum.root.T @ objective(optimum.point)[1]) > 0.01:
        free = np.abs(optimum.root).sum(1) > 0
        optimum = maximise(objective, optimum.point, free, optimum.root)
    return Adaptation(optimum, points, is_gaussian, errors, modes, archives)


def adapt(
    objective: LogDensity,
    tolerance: float | None,
    rng: np.random.Generator,
    start: np.ndarray | None = None,
    pilot: Draw | None = None,
) -> Adaptation:
    """Find the modes, and fit and grow the pools around them.

    Raises at once if an automatic pool cannot come near the tolerance. A ``pilot`` runs a sampler,
    for terms that need more than the normal approximation.
    """
    return or_dearer(
        objective,
        lambda: _on_moments(objective, tolerance, start, pilot, rng),
        lambda: _on_pools(objective, tolerance, start, rng),
    )
