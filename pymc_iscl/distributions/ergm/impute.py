"""Draw the missing ties of a network, given the others."""

import numpy as np

from pymc_iscl.distributions.ergm.features import Features, gain
from pymc_iscl.distributions.ergm.formula import Formula
from pymc_iscl.distributions.ergm.graph import BitGraph, find_common, has, load, toggle
from pymc_iscl.numerics.random import below, hot_loop, uniform

_SWEEPS = 10


@hot_loop
def _gibbs(
    graph: BitGraph,
    features: Features,
    weights: np.ndarray,
    dyads: np.ndarray,
    tied: np.ndarray,
    stream: np.ndarray,
) -> None:
    # In random order, so that the whole is reversible and can serve as a proposal.
    for _ in range(_SWEEPS * len(dyads)):
        d = below(stream, len(dyads))
        i, j = np.int64(dyads[d, 0]), np.int64(dyads[d, 1])
        present = has(graph, i, j)
        find_common(graph, i, j)
        tied[d] = uniform(stream) * (1 + np.exp(-gain(graph, features, weights, i, j, present))) < 1
        if tied[d] != present:
            toggle(graph, i, j, present)


def redraw_ties(
    formula: Formula, matrix: np.ndarray, free: np.ndarray, eta: np.ndarray, stream: np.ndarray
) -> None:
    """Update the entries of an adjacency matrix (n, n) where ``free`` (n, n) holds, in place."""
    nodes = formula.nodes
    ties, dyads = nodes.ties(matrix), nodes.ties(free)
    dyads = dyads[dyads[:, 0] != dyads[:, 1]]
    graph = formula.graph_for(np.concatenate([ties, dyads]))
    load(graph, ties)
    tied = matrix[dyads[:, 0], dyads[:, 1]].astype(np.int8)
    _gibbs(graph, formula.features, formula.tables @ eta, dyads, tied, stream)
    matrix[dyads[:, 0], dyads[:, 1]] = tied
    if not nodes.directed:
        matrix[dyads[:, 1], dyads[:, 0]] = tied
