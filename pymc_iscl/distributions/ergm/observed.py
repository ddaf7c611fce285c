"""Read and check networks as users hold them."""

from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import Variable
from scipy import sparse

from pymc_iscl.distributions.ergm.nodes import Nodes, attribute_table, is_graph
from pymc_iscl.graphs import evaluate

MISSING = -1


def read_networks(
    observed: Any, nodes: Any = None, directed: bool | None = None
) -> tuple[Nodes, np.ndarray | None]:
    """The nodes, and the adjacency matrices (..., n, n) if there are any, with MISSING for NaN."""
    is_digraph = is_graph(nodes) and nodes.is_directed()
    if observed is None:
        if nodes is None:
            raise TypeError(
                "A network that is not observed needs nodes=: their number, a table of their "
                "attributes, or a networkx graph."
            )
        if directed is None:
            directed = is_digraph
        return Nodes(attribute_table(nodes), directed), None

    is_list = isinstance(observed, list | tuple) and all(map(_is_network, observed))
    networks = list(observed) if is_list and len(observed) else [observed]
    first = networks[0]
    if is_graph(first):
        table = attribute_table(first)
        Nodes(table, False)  # Refuses a huge graph before its matrix is built.
        matrices = [_graph_matrix(graph, first) for graph in networks]
        directed = first.is_directed() if directed is None else directed
    else:
        matrices = [_matrix(network) for network in networks]
        labels = first.index if isinstance(first, pd.DataFrame) else range(matrices[0].shape[-1])
        table = pd.DataFrame(index=labels)
    if len({matrix.shape for matrix in matrices}) > 1:
        raise ValueError(f"The networks differ in size. {_ONE_EACH}")
    values = np.stack(matrices) if networks[0] is not observed else matrices[0]

    if nodes is not None:
        table = table.assign(**attribute_table(nodes, table.index).rename(columns=str))
    one_way = values != values.swapaxes(-1, -2)
    if directed is None:
        directed = bool(one_way.any()) or is_digraph
    if not directed and one_way.any():
        raise ValueError(
            "The adjacency matrix of an undirected network must be symmetric, but is not at "
            f"{np.argwhere(one_way)[0].tolist()}. Make it so, or pass directed=True."
        )
    return Nodes(table, directed), values


_ONE_EACH = "Give each network an ERGM of its own; they can share their coefficients or a prior."


def _is_network(item: Any) -> bool:
    return is_graph(item) or sparse.issparse(item) or np.ndim(item) == 2


def _graph_matrix(graph: Any, first: Any) -> np.ndarray:
    import networkx as nx

    if graph is not first and not (
        is_graph(graph)
        and graph.is_directed() == first.is_directed()
        and attribute_table(graph).equals(attribute_table(first))
    ):
        raise ValueError(f"The networks differ in their nodes, attributes or kind. {_ONE_EACH}")
    loops = list(nx.nodes_with_selfloops(graph))
    if loops:
        raise ValueError(
            f"The network has {len(loops)} self-loop(s), the first at node {loops[0]!r}. Remove "
            "them: graph.remove_edges_from(list(nx.selfloop_edges(graph)))."
        )
    matrix = _matrix(nx.to_scipy_sparse_array(graph, weight=None))
    # statnet marks an unknown dyad by an edge whose attribute "na" is true.
    rows = {label: row for row, label in enumerate(graph)}
    for i, j in ((rows[i], rows[j]) for i, j, unknown in graph.edges(data="na") if unknown):
        matrix[i, j] = MISSING
        if not graph.is_directed():
            matrix[j, i] = MISSING
    return matrix


def _matrix(network: Any) -> np.ndarray:
    if isinstance(network, Variable):
        network = evaluate(network)
    if isinstance(network, pd.DataFrame):
        if network.index.is_unique and set(network.columns) == set(network.index):
            network = network[network.index]
        network = network.to_numpy(dtype=float, na_value=np.nan)
    if sparse.issparse(network):
        network = network.astype(np.float32).toarray()
    matrix = np.ma.asarray(network)
    if matrix.dtype.kind not in "biuf" or matrix.ndim < 2 or len(set(matrix.shape[-2:])) > 1:
        raise ValueError(
            "A network must be a networkx graph or a square adjacency matrix of numbers; got "
            f"{type(network).__name__} of shape {matrix.shape}. For a list of ties, use "
            "nx.from_edgelist or nx.from_pandas_edgelist, and add the isolated nodes."
        )
    missing = np.ma.getmask(matrix) | np.isnan(matrix.data)
    present = (matrix.data == 1) & ~missing
    other = ~(missing | present | (matrix.data == 0))
    if other.any():
        where = tuple(np.argwhere(other)[0].tolist())
        raise ValueError(
            f"Ties must be 0 or 1, but the network has the value {matrix[where]} at {list(where)}. "
            "Weights and repeated ties are not modelled: pass matrix > 0, or a simple graph."
        )
    loops = np.diagonal(present, axis1=-2, axis2=-1)
    if loops.any():
        raise ValueError(
            f"The network has {loops.sum()} self-loop(s), the first at node "
            f"{np.argwhere(loops)[0, -1]}. Set the diagonal of the matrix to 0."
        )
    values = present.astype(np.int8)
    values[missing & ~np.eye(matrix.shape[-1], dtype=bool)] = MISSING
    return values
