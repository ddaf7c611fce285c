"""The graph of a field, from a lattice or from the edges as users hold them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import Variable
from scipy import sparse

from pymc_iscl.distributions.core.labels import (
    Labels,
    as_labels,
    as_pandas,
    check_distinct,
    find,
    graph_labels,
    is_default,
    is_graph,
    is_numbering,
    match,
    rely_on_labels,
    square_labels,
)


def lattice_edges(mask: np.ndarray, periodic: bool | Sequence[bool]) -> np.ndarray:
    """Pairs (E, 2) of nearest neighbours inside a mask, whose sites are numbered row by row."""
    if np.shape(periodic) not in ((), (mask.ndim,)):
        raise ValueError(
            f"periodic must be True, False or one of these for each of the lattice's {mask.ndim} "
            f"axes, got {periodic!r}."
        )
    sites = np.where(mask, mask.cumsum(dtype=np.int32).reshape(mask.shape) - 1, -1)
    ahead = np.stack([np.roll(sites, -1, axis) for axis in range(mask.ndim)], axis=-1)
    for axis, wraps in enumerate(np.broadcast_to(periodic, mask.ndim)):
        # The ends of a shorter axis are neighbours already, or are one site.
        if not wraps or mask.shape[axis] < 3:
            np.moveaxis(ahead[..., axis], axis, 0)[-1] = -1
    pairs = np.stack(np.broadcast_arrays(sites[..., None], ahead), axis=-1).reshape(-1, 2)
    return pairs[(pairs >= 0).all(1)]


def _from_adjacency(matrix: Any) -> np.ndarray:
    matrix = sparse.csr_array(matrix).astype(float)
    matrix.eliminate_zeros()
    if len(set(matrix.shape)) > 1 or (matrix != matrix.T).nnz or np.any(matrix.data != 1):
        raise ValueError(
            "An adjacency matrix given as edges must be symmetric and hold 0 or 1. Weights are "
            "not read: pass matrix != 0."
        )
    pairs = np.column_stack(matrix.nonzero())
    return pairs[pairs[:, 0] <= pairs[:, 1]]


def _from_list(edges: Any, labels: Labels) -> tuple[np.ndarray, bool]:
    """Pairs of positions, and whether they were given by name."""
    pairs = np.asarray(edges)
    if labels is None or is_default(labels) or pairs.shape[1:] != (2,):
        return pairs, False
    check_distinct(labels, "the sites")
    named = find(pairs.ravel().tolist(), labels).reshape(-1, 2)
    if pairs.dtype.kind in "iuf" and np.isin(pairs, range(len(labels))).all():
        if (named < 0).any():
            return pairs, False
        if (named != pairs).any() and not is_numbering(labels):
            raise ValueError(
                "The numbers in edges could be positions or labels of the data. Write labels as "
                "text, as in ('1', '2'); to go by position, pass the data as a plain array."
            )
    if (named < 0).any():
        raise ValueError(
            f"edges names {pairs[named < 0].tolist()[0]!r}, which is no column of the data."
        )
    return named, True


def _read_edges(edges: Any, labels: Labels, observed: Any) -> tuple[np.ndarray, int | None, Labels]:
    """Pairs of positions, the number of sites if the form tells it, and their labels."""
    if isinstance(edges, Variable):
        raise TypeError("edges is read once, so it cannot be pm.Data. Pass the edges themselves.")
    shape: tuple[int, ...] = () if is_graph(edges) else np.shape(as_pandas(edges))
    if is_graph(edges):
        nodes: Labels = graph_labels(edges, "edges")
        position = {node: i for i, node in enumerate(edges)}
        pairs = np.array([(position[i], position[j]) for i, j in edges.edges()], int).reshape(-1, 2)
    elif sparse.issparse(edges) or (len(shape) == 2 and 2 < shape[0] in (shape[1], shape[1] - 1)):
        matrix, nodes = square_labels(edges, "edges")
        pairs = _from_adjacency(matrix)
        if nodes is None:
            return pairs, shape[0], labels
    else:
        pairs, by_name = _from_list(as_pandas(edges), labels)
        if by_name or pairs.dtype.kind in "OU":
            rely_on_labels(observed, labels, "edges")
        return pairs, None, labels
    assert nodes is not None
    if is_numbering(nodes) and (labels is None or is_default(labels) or not is_numbering(labels)):
        # Nodes 0, 1, ... are positions, in whatever order the graph met them.
        numbers = find(nodes, pd.RangeIndex(len(nodes)))
        is_vector = np.ndim(as_pandas(observed)) == 1 and (
            labels is None or (isinstance(labels, pd.RangeIndex) and is_default(labels))
        )
        if is_vector and (np.diff(numbers) < 0).any():
            raise ValueError(
                f"The graph's nodes come in the order {numbers[:5].tolist()}, so the values could "
                "follow that order or the nodes' numbers. For the first, observe "
                "pd.Series(values, list(graph)); for the second, pass edges=list(graph.edges)."
            )
        return numbers[pairs], len(nodes), labels
    rely_on_labels(observed, labels, "edges")
    labels = nodes if labels is None or is_default(labels) else as_labels(labels)
    return (
        np.arange(len(labels))[match(labels, nodes, "the data", "edges")][pairs],
        len(nodes),
        labels,
    )


def as_edges(
    edges: Any, n_sites: int | None, labels: Labels = None, observed: Any = None
) -> tuple[np.ndarray, int, Labels]:
    """Checked pairs (E, 2), the number of sites, and their labels: the data's, or the graph's.

    ``edges`` is pairs of positions or of ``labels``, an adjacency matrix or a networkx graph.
    """
    pairs, size, labels = _read_edges(edges, labels, observed)
    pairs = pairs if pairs.size else np.empty((0, 2), dtype=int)
    if pairs.shape[1:] != (2,) or pairs.dtype.kind not in "iuf" or np.any(pairs % 1 != 0):
        raise ValueError(
            "edges must be pairs of site numbers, of shape (E, 2), an adjacency matrix or a "
            f"networkx graph; got an array of {pairs.dtype} with shape {pairs.shape}."
        )
    pairs = pairs.astype(np.int64)
    if size is not None and n_sites not in (None, size):
        raise ValueError(f"The graph has {size} nodes, but an observation has {n_sites} sites.")
    n_sites = n_sites or size or int(pairs.max(initial=0)) + 1
    repeated = np.ones(len(pairs), dtype=bool)
    repeated[np.unique(np.sort(pairs) @ [n_sites, 1], return_index=True)[1]] = False
    for bad, problem in (
        (((pairs < 0) | (pairs >= n_sites)).any(1), f"leaves the sites, 0 to {n_sites - 1}"),
        (pairs[:, 0] == pairs[:, 1], "is a self-loop: remove it"),
        (repeated, "is repeated: give each pair once, in either direction"),
    ):
        if bad.any():
            raise ValueError(f"The edge {tuple(pairs[bad][0].tolist())} {problem}.")
    return pairs, n_sites, labels
