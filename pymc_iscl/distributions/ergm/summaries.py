"""Distributions within one network, by which the fit of a model is judged."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from pymc_iscl.distributions.ergm.nodes import Nodes

# In a larger network, distances are measured from this many nodes and scaled up.
MAX_SOURCES = 256


def summaries(nodes: Nodes, ties: np.ndarray) -> dict[str, pd.Series]:
    """How many nodes have each degree, ties each number of partners, and pairs each distance."""
    n = len(nodes)
    tied = sparse.csr_array((np.ones(len(ties)), tuple(ties.T)), (n, n))
    both = tied if nodes.directed else tied + tied.T
    degrees = {"degree": both.sum(1)}
    if nodes.directed:
        degrees = {"out-degree": both.sum(1), "in-degree": both.sum(0)}
    partners = ((both @ both).multiply(tied) + tied).data - 1
    sources = np.random.default_rng(0).permutation(n)[:MAX_SOURCES]
    distances = csgraph.dijkstra(both, indices=sources, unweighted=True)
    distances = distances[distances > 0]

    def tally(values: np.ndarray) -> pd.Series:
        return pd.Series(values).value_counts().sort_index()

    counts = {name: tally(values) for name, values in degrees.items()}
    pairs = tally(distances) * nodes.n_dyads / len(distances)
    return counts | {"shared partners": tally(partners), "distance": pairs}
