"""log Z of the Ising models that need no enumeration."""

import networkx as nx
import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.special import gammaln

from pymc_iscl.simulation.colouring import Graph


def as_ring(graph: Graph) -> tuple[np.ndarray, np.ndarray] | None:
    """The sites in order around a ring, and the edge from each to the next (-1 for none).

    None unless the graph is one ring, or is made of chains. It has at least three sites.
    """
    if graph.degrees.max() > 2:
        return None
    links = nx.Graph([(*ends, {"index": i}) for i, ends in enumerate(graph.edges.tolist())])
    links.add_nodes_from(range(graph.n_sites))
    order: list[int] = []
    for part in nx.connected_components(links):
        end = min(part, key=links.degree)
        if links.degree(end) == 2 and len(part) < graph.n_sites:
            return None
        order += nx.dfs_preorder_nodes(links, end)
    pairs = zip(order, np.roll(order, -1).tolist(), strict=True)
    edges = np.array([links.get_edge_data(*pair, {"index": -1})["index"] for pair in pairs])
    return np.array(order), edges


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
