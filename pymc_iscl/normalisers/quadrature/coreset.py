"""A small part of a large lattice, Sobol or enumerated pool, for a sampler to run on."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pymc_iscl.normalisers.base import Coreset
from pymc_iscl.normalisers.error import Probe
from pymc_iscl.normalisers.pool_graph import PoolGraph
from pymc_iscl.pools.log_z.coreset import ROUGH, CoresetBuilder, values_to_match
from pymc_iscl.pools.log_z.evaluators import Tables

_SMALLEST, _POINTS_PER_PARAMETER = 2048, 32
# A coreset is worth its check if it is this many times smaller.
_SAVING = 4
_MAX_ROWS, _MATCHED = 64, 96


def sizes_to_try(graph: PoolGraph, n_free: int) -> list[int]:
    """The sizes at which a coreset would be worth having, for a sampler of so many variables."""
    if len(graph.tables[0]) > 1 or len(graph.frame_of_row) > _MAX_ROWS:
        return []
    smallest, n_terms = max(_SMALLEST, _POINTS_PER_PARAMETER * n_free), graph.tables[2].shape[1]
    return [smallest << step for step in range((n_terms // (_SAVING * smallest)).bit_length())]


def _shift(graph: PoolGraph, probe: Probe) -> Callable[[Tables], np.ndarray]:
    """Gives the change (2, V) that a coreset makes; infinite if it has holes."""
    whole = graph.log_z(probe.targets)

    def of(small: Tables) -> np.ndarray:
        errors = graph.log_z(probe.targets, small) - whole
        shift, spread = probe.sample.misfit(errors, probe.sensitivity)
        return shift if spread <= ROUGH else np.full_like(shift, np.inf)

    return of


def smallest_coreset(
    graph: PoolGraph, probe: Probe, goal: float, n_free: int, rng: np.random.Generator
) -> Coreset | None:
    evaluator, tables, targets = graph.evaluator, graph.tables, probe.targets
    params = values_to_match(targets, np.ones(targets.shape[0]), n_free, _MATCHED, rng)
    log_z = evaluator.log_z(tables, params, np.zeros(len(params[0]), dtype=int))
    params = [p[np.isfinite(log_z)] for p in params]

    def log_terms(points: np.ndarray | slice, values: slice) -> np.ndarray:
        return evaluator.log_terms(evaluator.part(tables, points), [p[values] for p in params])

    builder = CoresetBuilder(log_terms, log_z[np.isfinite(log_z)], tables[2].shape[1])
    shift = _shift(graph, probe)
    for size in sizes_to_try(graph, n_free):
        small = evaluator.part(tables, *builder.coreset(size, rng))
        if shift(small).max() <= goal:
            return Coreset(small, partial(lambda tables, at: _shift(graph, at)(tables), small))
    return None
