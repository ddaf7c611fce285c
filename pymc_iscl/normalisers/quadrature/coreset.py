"""A small part of a large lattice, Sobol or enumerated pool, for a sampler to run on."""

from functools import partial

import numpy as np

from pymc_iscl.normalisers.base import Coreset
from pymc_iscl.normalisers.coreset import first_to_fit, misfit
from pymc_iscl.normalisers.error import Probe
from pymc_iscl.normalisers.pool_graph import PoolGraph
from pymc_iscl.pools.log_z.coreset import CoresetBuilder, values_to_match

# The values of the parameters at which it is matched to the pool.
_MATCHED = 96


def smallest_coreset(
    graph: PoolGraph,
    probe: Probe,
    sizes: list[int],
    goal: float,
    n_free: int,
    rng: np.random.Generator,
) -> Coreset | None:
    evaluator, tables, targets = graph.evaluator, graph.tables, probe.targets
    params = values_to_match(targets, np.ones(targets.shape[0]), n_free, _MATCHED, rng)
    log_z = evaluator.log_z(tables, params, np.zeros(len(params[0]), dtype=int))
    params = [p[np.isfinite(log_z)] for p in params]

    def log_terms(points: np.ndarray | slice, values: slice) -> np.ndarray:
        return evaluator.log_terms(evaluator.part(tables, points), [p[values] for p in params])

    builder = CoresetBuilder(log_terms, log_z[np.isfinite(log_z)], tables[2].shape[1])
    coresets = (evaluator.part(tables, *builder.coreset(size, rng)) for size in sizes)
    small = first_to_fit(coresets, partial(graph.log_z, targets), tables, probe, goal)

    def shift(at: Probe) -> np.ndarray:
        return misfit(at, graph.log_z(at.targets, small) - graph.log_z(at.targets), 0.0)

    return None if small is tables else Coreset(small, shift)
