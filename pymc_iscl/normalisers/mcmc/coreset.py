"""Small parts of a chain pool that give its log Zhat across a posterior."""

from collections.abc import Callable
from math import prod

import numpy as np

from pymc_iscl.normalisers.error import Probe
from pymc_iscl.normalisers.mcmc.budget import MCMCBudget
from pymc_iscl.pools.log_z.coreset import CoresetBuilder, values_to_match
from pymc_iscl.pools.mcmc.pool import ChainPool

# Points, and their log weights.
type Weighted = tuple[np.ndarray, np.ndarray]


def coresets_of(
    pool: ChainPool, probe: Probe, budget: MCMCBudget, rng: np.random.Generator
) -> Callable[[int], Weighted]:
    """Gives a coreset of any size."""
    recorder, (points, log_weights) = pool.recorder, pool.merged()
    targets, n_free = probe.targets, probe.sample.parameters.shape[1]
    # Some of the values are left out, so that the misfit shows.
    n_far = min(prod(targets.shape) * 2 // 3, 192, max(12, budget.matching_work // points.size))
    params = values_to_match(targets, 0.5 + probe.sample.remoteness, n_free, n_far, rng)

    def log_terms(chosen: np.ndarray | slice, values: slice) -> np.ndarray:
        return recorder.log_phi(points[chosen], [p[values] for p in params]) + log_weights[chosen]

    def coreset(size: int) -> Weighted:
        chosen, boosts = builder.coreset(size, rng)
        return points[chosen], log_weights[chosen] + boosts

    builder = CoresetBuilder(log_terms, recorder.log_z(points, log_weights, params), len(points))
    for heavy in pool.heavy:
        # Its wall may lie beyond all the values matched, yet a sampler must not pass it.
        builder.importance[(points == heavy.centre).all(1)] += builder.importance.sum() / 200
    return coreset
