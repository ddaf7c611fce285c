"""Small parts of a chain pool that give its log Zhat across a posterior."""

from collections.abc import Callable
from math import prod

import numpy as np

from pymc_iscl.normalisers.error import MANY_PARAMETERS, Probe
from pymc_iscl.pools.log_z.coreset import CoresetBuilder, values_to_match
from pymc_iscl.pools.mcmc.pool import ChainPool

# The points of the coreset against which smaller ones are checked.
REFERENCE_SIZE = 2**15
_CALIBRATION_WORK = 2**30


def coresets_of(
    pool: ChainPool, probe: Probe, rng: np.random.Generator
) -> Callable[[int], tuple[np.ndarray, np.ndarray]]:
    """Gives the points and log weights of a coreset of any size."""
    recorder, (points, log_weights) = pool.recorder, pool.merged()
    targets, n_free = probe.targets, probe.sample.parameters.shape[1]
    most = 192 if n_free < MANY_PARAMETERS else 512
    # Some of the values are left out, so that the misfit shows.
    n_far = min(prod(targets.shape) * 2 // 3, most, max(12, _CALIBRATION_WORK // points.size))
    params = values_to_match(targets, 0.5 + probe.sample.remoteness, n_free, n_far, rng)

    def log_terms(chosen: np.ndarray | slice, values: slice) -> np.ndarray:
        return recorder.log_phi(points[chosen], [p[values] for p in params]) + log_weights[chosen]

    def coreset(size: int) -> tuple[np.ndarray, np.ndarray]:
        chosen, boosts = builder.coreset(size, rng)
        return points[chosen], log_weights[chosen] + boosts

    builder = CoresetBuilder(log_terms, recorder.log_z(points, log_weights, params), len(points))
    for phase_pool in pool.phase_pools:
        if phase_pool.is_heavy:
            # Its wall may lie beyond all the values matched, yet a sampler must not pass it.
            builder.importance[(points == phase_pool.centre).all(1)] += (
                builder.importance.sum() / 200
            )
    return coreset
