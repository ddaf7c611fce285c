"""log Z of the Ising models that need no enumeration."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import sparse
from scipy.sparse import csgraph
from scipy.special import gammaln

from pymc_iscl.simulation.colouring import Graph


def as_ring(graph: Graph) -> tuple[np.ndarray, np.ndarray] | None:
    """The sites in order around a ring, and the edge from each to the next (-1 for none).

    None unless the graph is one ring, or is made of chains. It has at least three sites.
    """
    if graph.degrees.max() > 2:
        return None
    entries = graph.edge_of_neighbour + 1.0, graph.neighbours, graph.offsets
    links = sparse.csr_array(entries, shape=(graph.n_sites,) * 2, copy=True)
    n_parts, part_of = csgraph.connected_components(links)
    if n_parts > 1 and len(graph.edges) > graph.n_sites - n_parts:
        return None
    # Each part is walked from a site of the lowest degree, which in a chain is an end.
    by_degree = np.argsort(graph.degrees, kind="stable")
    ends = by_degree[np.unique(part_of[by_degree], return_index=True)[1]]
    order = np.concatenate([csgraph.depth_first_order(links, end)[0] for end in ends])
    return order, links[order, np.roll(order, -1)].astype(int) - 1


def ring_log_z(
    h: TensorVariable, j: TensorVariable, ring: tuple[np.ndarray, np.ndarray], values: np.ndarray
) -> TensorVariable:
    """log Z (R,) for h (R, d) and J (R, E): the trace of the product of the transfer matrices."""
    order, edges = ring
    links = pt.concatenate([j, pt.zeros_like(h[:, :1])], axis=1)[:, edges]
    logs = h[:, order, None, None] * values[:, None] + links[..., None, None] * np.outer(
        values, values
    )
    length = len(order)
    while length > 1:
        even = length - length % 2
        halved = pt.logsumexp(logs[:, 0:even:2, :, :, None] + logs[:, 1:even:2, None], axis=3)
        logs = pt.concatenate([halved, logs[:, even:]], axis=1) if length % 2 else halved
        length -= length // 2
    return pt.logaddexp(logs[:, 0, 0, 0], logs[:, 0, 1, 1])


def mean_field_log_z(eta: TensorVariable, size: int, values: np.ndarray) -> TensorVariable:
    """log Z (R,) for one h and one J, (R, 2), on the complete graph: a sum over the count."""
    counts = np.column_stack([np.arange(size, -1, -1), np.arange(size + 1)])
    totals = counts @ values
    statistics = np.array([totals, (totals**2 - counts @ values**2) / 2])
    return pt.logsumexp(eta @ statistics + gammaln(size + 1) - gammaln(counts + 1).sum(1), axis=1)
