"""Read and check networks as users hold them."""

from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import Variable
from scipy import sparse

from pymc_iscl.backend.evaluate import evaluate
from pymc_iscl.distributions.core.labels import (
    Labels,
    as_floats,
    as_id,
    axis_labels,
    graph_labels,
    is_default,
    is_graph,
    match,
    rely_on_labels,
    square_labels,
    transposed,
)
from pymc_iscl.distributions.ergm.nodes import Nodes, attribute_table, check_size

MISSING = -1
_ONE_EACH = "Give each network an ERGM of its own; they can share their coefficients or a prior."


def read_networks(
    observed: Any, nodes: Any = None, directed: bool | None = None, dims: Any = None
) -> tuple[Nodes, np.ndarray | None]:
    """The nodes, and the adjacency matrices (..., n, n) if there are any, with MISSING for NaN."""
    is_digraph = is_graph(nodes) and nodes.is_directed()
    if observed is None:
        if nodes is None:
            raise TypeError(
                "A network that is not observed needs nodes=: their number, a table of their "
                "attributes, or a networkx graph."
            )
        table = attribute_table(nodes)
        axis_labels("the network", [table.index] * 2, dims, 2)
        return Nodes(table, is_digraph if directed is None else directed), None

    observed = transposed(observed, dims)
    is_list = isinstance(observed, list | tuple) and all(map(_is_network, observed))
    networks = list(observed) if is_list and len(observed) else [observed]
    first, (values, labels) = networks[0], _read_network(networks[0])
    if first is not observed:
        values = np.stack([values, *(_like(each, first, values, labels) for each in networks[1:])])
    labels = axis_labels("the network", [labels] * 2, dims, 2)[-2]
    if is_graph(first):
        table = attribute_table(first)
        directed = first.is_directed() if directed is None else directed
    else:
        table = pd.DataFrame(index=pd.RangeIndex(values.shape[-1]) if labels is None else labels)
    if nodes is not None:
        given = attribute_table(nodes, table.index).rename(columns=str)
        for name in given.columns.intersection(table.columns):
            old, new = (list(map(str, each[name])) for each in (table, given))
            if old != new and set(old) == set(new) and len(set(old)) == len(old):
                raise ValueError(
                    f"nodes= and the graph have the same values of {name!r} at different nodes. "
                    f"To match by them, pass nx.relabel_nodes(graph, dict(graph.nodes({name!r})))."
                )
        table = table.set_axis(given.index).assign(**given)
    if not is_default(table.index):
        rely_on_labels(observed, labels, "the nodes' attributes")
    return Nodes(table, directed or _is_directed(values, directed, is_digraph)), values


def _is_directed(values: np.ndarray, directed: bool | None, is_digraph: bool) -> bool:
    # Only at the ties, since a large matrix is slow to transpose.
    *batch, i, j = np.unravel_index(np.flatnonzero(values), values.shape)
    there, back = values[*batch, i, j], values[*batch, j, i]
    if directed is None and (is_digraph or np.any((there == 1) & (back == 0))):
        return True
    for k in np.flatnonzero(there != back)[:1]:
        raise ValueError(
            "The adjacency matrix of an undirected network must be symmetric, in its missing ties "
            f"too, but is not at {[int(x[k]) for x in (*batch, i, j)]}. Make it so, or pass "
            "directed=True."
        )
    return False


def _is_network(item: Any) -> bool:
    return is_graph(item) or sparse.issparse(item) or np.ndim(item) == 2


def _like(network: Any, first: Any, first_values: np.ndarray, labels: Labels) -> np.ndarray:
    """The matrix of a further network, with its nodes in the order of the first."""
    values, own = _read_network(network)
    if values.shape != first_values.shape:
        raise ValueError(f"The networks differ in size. {_ONE_EACH}")
    if (own is None) != (labels is None):
        raise ValueError("Only some of the networks have labels. Label all of them, or none.")
    order = match(own, labels, "a further network", "the first")
    if is_graph(first) or is_graph(network):
        is_alike = (
            is_graph(first) and is_graph(network) and network.is_directed() == first.is_directed()
        )
        if not is_alike or not attribute_table(network, labels).sort_index(axis=1).equals(
            attribute_table(first).sort_index(axis=1)
        ):
            raise ValueError(f"The networks differ in their attributes or kind. {_ONE_EACH}")
    return values[order][:, order]


def _read_network(network: Any) -> tuple[np.ndarray, Labels]:
    if is_graph(network):
        check_size(len(network))
        labels = graph_labels(network, "the network")
        return _graph_matrix(network), labels
    if sparse.issparse(network):
        _check_matrix(network, network)
        return _sparse_matrix(network), None
    matrix, own = square_labels(network, "the network")
    if isinstance(matrix, Variable):
        matrix = evaluate(matrix)
    matrix = np.ma.asarray(matrix)
    _check_matrix(matrix, network)
    flat = np.flatnonzero((matrix.data != 0) | np.ma.getmask(matrix))
    where = np.unravel_index(flat, matrix.shape)
    return _from_entries(matrix.shape, where, as_floats("The network", matrix[where])), own


def edge_values(graph: Any, attribute: str) -> list[tuple[Any, Any, Any]]:
    """Each edge with its value of an attribute: its own, else its file's default, else None."""
    default = graph.graph.get("edge_default", {}).get(attribute)
    return list(graph.edges(data=attribute, default=default))


def unknown_ties(graph: Any) -> list[tuple[Any, Any]]:
    """statnet marks an unknown dyad by an edge whose attribute "na" is true."""

    def is_true(flag: Any) -> bool:
        word = as_id(str(flag).lower())
        if word not in (1, "true", "t", 0, "false", "f", "", "na") and not pd.isna(flag):
            raise ValueError(f'The edge attribute "na" must be True or False, but is {flag!r}.')
        return word in (1, "true", "t")

    return [(i, j) for i, j, flag in edge_values(graph, "na") if is_true(flag)]


def _graph_matrix(graph: Any) -> np.ndarray:
    import networkx as nx

    loops = list(nx.nodes_with_selfloops(graph))
    if loops:
        raise ValueError(
            f"The network has {len(loops)} self-loop(s), the first at node {loops[0]!r}. Remove "
            "them: graph.remove_edges_from(list(nx.selfloop_edges(graph)))."
        )
    matrix = _sparse_matrix(nx.to_scipy_sparse_array(graph, weight=None))
    rows = {label: row for row, label in enumerate(graph)}
    for i, j in unknown_ties(graph):
        matrix[rows[i], rows[j]] = MISSING
        if not graph.is_directed():
            matrix[rows[j], rows[i]] = MISSING
    for i, j, weight in edge_values(graph, "weight"):
        if as_id(weight) in {0} and matrix[rows[i], rows[j]] == 1:
            raise ValueError(
                f"The edge {(i, j)} has the weight 0, but weights are not read, and it would count "
                "as a tie. Remove such edges, or their attribute."
            )
    return matrix


def _check_matrix(matrix: Any, network: Any) -> None:
    if matrix.dtype.kind not in "biuf" or matrix.ndim < 2 or len(set(matrix.shape[-2:])) > 1:
        raise ValueError(
            "A network must be a networkx graph or a square adjacency matrix of numbers; got "
            f"{type(network).__name__} of shape {matrix.shape}. For a list of ties, use "
            "nx.from_edgelist or nx.from_pandas_edgelist, and add the isolated nodes."
        )
    check_size(matrix.shape[-1])


def _sparse_matrix(matrix: Any) -> np.ndarray:
    entries = sparse.coo_array(matrix, copy=True)
    entries.sum_duplicates()
    return _from_entries(entries.shape, entries.coords, entries.data.astype(float))


def _from_entries(
    shape: tuple[int, ...], where: tuple[np.ndarray, ...], data: np.ndarray
) -> np.ndarray:
    """Adjacency matrices, from the entries that may be other than 0."""
    for k in np.flatnonzero(~np.isin(data, (0, 1)) & ~np.isnan(data))[:1]:
        raise ValueError(
            f"Ties must be 0 or 1, but the network has the value {data[k]:g} at "
            f"{[int(axis[k]) for axis in where]}. Weights and repeated ties are not modelled: "
            "pass matrix > 0, or a simple graph."
        )
    diagonal = where[-2] == where[-1]
    if len(loops := where[-1][diagonal & (data == 1)]):
        raise ValueError(
            f"The network has {len(loops)} self-loop(s), the first at node {loops[0]}. Set the "
            "diagonal of the matrix to 0."
        )
    values = np.zeros(shape, np.int8)
    values[where] = np.where(diagonal, 0, np.nan_to_num(data, nan=MISSING))
    return values
