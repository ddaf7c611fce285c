"""The iterated scheme: fit the optimal proposal to the optimiser's iterates."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from pymc_iscl.errors import UnsupportedError
from pymc_iscl.estimators.contrastive.method import Contrastive
from pymc_iscl.estimators.observations import Observations
from pymc_iscl.estimators.proposals.optimal import OptimalProposal, resample_optimally
from pymc_iscl.estimators.proposals.reference import fit_reference
from pymc_iscl.inference.costs.criterion import Criterion
from pymc_iscl.inference.costs.problem import Problem
from pymc_iscl.inference.costs.search import search
from pymc_iscl.inference.model.variables import Variables
from pymc_iscl.pools.given import Pool

_INITIAL_RATIO = 25
_NODE_SPREAD = 2.0


def _in_region(
    variables: Variables, point: np.ndarray, region: Mapping[str, Any], rng: np.random.Generator
) -> np.ndarray:
    natural = variables.natural(point)
    if unknown := [name for name in region if name not in natural]:
        raise ValueError(f"region names {unknown}, but the model's variables are {list(natural)}.")
    drawn = {n: rng.uniform(low, high, natural[n].shape) for n, (low, high) in region.items()}
    node = variables.flat(natural | drawn)
    if not np.isfinite(node).all():
        raise ValueError(f"region reaches outside the supports of the priors, at {drawn}.")
    return node


def _iterates(
    criterion: Criterion, start: np.ndarray, root: np.ndarray, steps: int
) -> list[np.ndarray]:
    """The first steps of L-BFGS, along the columns of a root."""
    iterates = [start]

    def cost(step: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = criterion(criterion.extended(start + root @ step))
        return -value, -gradient[: len(start)] @ root

    def record(step: np.ndarray) -> None:
        iterates.append(start + root @ step)

    origin, options = np.zeros(root.shape[1]), {"maxiter": steps}
    minimize(cost, origin, jac=True, method="L-BFGS-B", callback=record, options=options)
    return iterates


def with_optimal_pools(
    problem: Problem,
    method: Contrastive,
    observations: list[Observations],
    priors: bool,
    rng: np.random.Generator,
) -> Contrastive:
    """The method with each `OptimalProposal` replaced by the pool in which its scheme ends."""
    schemes = {name: s for name, s in method.pools.items() if isinstance(s, OptimalProposal)}
    if not schemes:
        return method
    data, term = observations[0], observations[0].term
    if len(observations) > 1 or not data.are_alike or term.family:
        raise UnsupportedError(
            "OptimalProposal needs one Unnormalized term, whose observations share their "
            "parameters. Use the automatic pools, or build one with optimal_pool."
        )
    initial = {
        name: scheme.initial
        or fit_reference(term.support, data.values, rng).pool(_INITIAL_RATIO * scheme.size, rng)
        for name, scheme in schemes.items()
    }
    lead = next(iter(schemes.values()))
    first = Contrastive("GA", reference=next(iter(initial.values())))
    pilot = search(problem, first, observations, priors, rng, is_pilot=True).optimum
    scores = rng.uniform(-_NODE_SPREAD, _NODE_SPREAD, (lead.n_nodes, pilot.root.shape[1]))
    nodes = list(pilot.point + np.clip(scores @ pilot.root.T, -1e6, 1e6) * pilot.converged)
    if lead.region:
        nodes = [_in_region(problem.variables, node, lead.region, rng) for node in nodes]

    def resampled() -> Contrastive:
        rows = zip(*(problem.params_at(node)[0] for node in nodes), strict=True)
        columns = [np.concatenate(column) for column in rows]
        pools: dict[str, Pool] = {
            name: resample_optimally(
                term.energy, columns, initial[name], s.size, s.invariant, rng, term.support
            )
            for name, s in schemes.items()
        }
        return replace(method, **pools)  # type: ignore[arg-type]

    point = nodes[0]
    for _ in range(lead.rounds):
        criterion = Criterion(problem, [resampled().costs(data, None, rng)(data)], priors)
        iterates = _iterates(criterion, point, pilot.root, lead.steps)
        nodes += iterates[1:]
        moved = np.linalg.norm(np.linalg.lstsq(pilot.root, iterates[-1] - point)[0])
        point = iterates[-1]
        if moved < lead.tolerance:
            break
    return resampled()
