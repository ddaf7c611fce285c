"""Minimise a cost, and give its minimiser a sandwich covariance."""

from dataclasses import replace
from itertools import islice
from math import ceil

import numpy as np

from pymc_iscl.estimators.base import CostMethod, Stencil
from pymc_iscl.estimators.bootstrap import replicas
from pymc_iscl.estimators.observations import Observations
from pymc_iscl.estimators.sandwich import filling, left_out
from pymc_iscl.inference.costs.criterion import STEP
from pymc_iscl.inference.costs.problem import Problem
from pymc_iscl.inference.costs.search import Found, rescaled, search
from pymc_iscl.inference.fitting.estimate import Estimate
from pymc_iscl.inference.fitting.standard_errors import (
    as_estimate,
    irregularity,
    with_bias,
    with_function,
)
from pymc_iscl.numerics.optimise import curvature, polish

_REPLICAS, _MANY_ROWS = 400, 100
_RESCALINGS = 3


def _simulated_scatter(
    found: Found,
    observations: list[Observations],
    term: int,
    stencil: Stencil,
    rng: np.random.Generator,
) -> np.ndarray:
    """The covariance of the gradient of one term's cost, over data simulated from the fit."""
    criterion, (point, root) = found.criterion, (found.optimum.point, found.optimum.root)
    params = criterion.problem.params_at(point[: criterion.n_entries])[term]
    own, count = observations[term], max(_REPLICAS, 3 * root.shape[1])
    if own.are_alike and len(own) >= _MANY_ROWS:
        # Each of so many rows is a replica by itself, and its influence is a close account of it.
        data = islice(replicas(own, params, count := ceil(count / len(own)), rng), count)
        influences = (found.builders[term](replica).influences(stencil) for replica in data)
        return np.mean([filling(each, root.shape[1])[0] for each in influences], axis=0)
    gradients = []
    for replica in replicas(own, params, count, rng):
        costs = list(criterion.costs)
        costs[term] = found.builders[term](replica)
        gradients.append(replace(criterion, costs=costs, scale=1.0).of_costs(point)[1] @ root)
    return np.atleast_2d(np.cov(np.transpose(gradients)))


def _scatter(
    found: Found, observations: list[Observations], few: list[bool], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The covariance of the costs' gradient and its Monte Carlo part, along the root."""
    criterion = found.criterion
    stencils = criterion.stencils(found.optimum)
    influences, simulated = [], np.zeros((found.optimum.root.shape[1],) * 2)
    for term, (cost, stencil) in enumerate(zip(criterion.costs, stencils, strict=True)):
        kept = (each for each in cost.influences(stencil) if each.pool or not few[term])
        influences += [left_out(each, criterion.scale) for each in kept]
        if few[term]:
            simulated += _simulated_scatter(found, observations, term, stencil, rng)
    data, pools = filling(influences, len(simulated))
    return criterion.scale**2 * (data + simulated + pools), criterion.scale**2 * pools


def _in_nats(
    found: Found, observations: list[Observations], few: list[bool], rng: np.random.Generator
) -> Found:
    """Scale the costs so that their curvature matches their scatter, as a likelihood's does."""
    for _ in range(_RESCALINGS):
        with np.errstate(all="ignore"):
            own = curvature(found.criterion.of_costs, found.optimum, STEP)
            factor = np.trace(own) / np.trace(_scatter(found, observations, few, rng)[0])
        if not (found.optimum.converged and 0 < factor < np.inf):
            break
        found = rescaled(found, factor)
        if 0.5 < factor < 2:
            break
    return found


def fit_cost(
    problem: Problem,
    method: CostMethod,
    observations: list[Observations],
    priors: bool,
    rng: np.random.Generator,
) -> Estimate:
    variables = problem.variables
    found = search(problem, method, observations, priors, rng)
    n_free = found.optimum.root.shape[1]
    few = [method.has_few_rows(len(each), int(problem.free(False).sum())) for each in observations]
    has_rest = priors or bool(problem.others)
    if not method.in_nats and (has_rest or not any(few)):
        found = _in_nats(found, observations, few, rng)
    criterion, optimum = found.criterion, found.optimum
    # At the start too: a method that is blind to a term of log phi may estimate it as zero.
    for point in (optimum.point, variables.initial):
        for each, params in zip(observations, problem.params_at(point), strict=True):
            method.check(each, params)
    problem_text = ""
    if not found.is_sound:
        problem_text = criterion.doubt(optimum.point) or irregularity(
            criterion, optimum, variables, found.has_sound_pilot
        )
    covariance = monte_carlo = np.full((n_free, n_free), np.nan)
    if not problem_text:
        optimum = polish(criterion, optimum, STEP)
        covariance, monte_carlo = _scatter(replace(found, optimum=optimum), observations, few, rng)
        if has_rest:
            # A likelihood's scatter is its curvature, and a prior counts as more data.
            values, vectors = np.linalg.eigh(curvature(criterion.of_rest, optimum, STEP))
            covariance += vectors * np.maximum(values, 0) @ vectors.T

    partitions = criterion.partitions(optimum.point)
    log_z = {rv.name: np.nan for rv in problem.terms} | {n: p.log_z for n, p in partitions.items()}
    estimate = as_estimate(
        method.name, variables, optimum, covariance, monte_carlo, log_z, problem_text
    )
    log_z_stderr = np.nan
    if [cost.n_extra for cost in criterion.costs] == [1]:
        [cost], [stencil] = criterion.costs, criterion.stencils(optimum)
        [slope] = stencil.slopes(lambda params: [cost.partition(params).log_z])  # type: ignore[union-attr]
        log_z_stderr = float(np.sqrt(slope @ covariance @ slope))
    return replace(
        with_function(with_bias(estimate, method.bias), criterion, criterion.partitions),
        ess=min((p.ess for p in partitions.values() if p.ess < np.inf), default=np.nan),
        log_z_stderr=log_z_stderr,
    )
