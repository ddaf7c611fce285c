"""The graph of a field, from a lattice or from the edges as users hold them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse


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
    if (matrix != matrix.T).nnz or np.any(matrix.data != 1):
        raise ValueError("An adjacency matrix given as edges must be symmetric and hold 0 or 1.")
    pairs = np.column_stack(matrix.nonzero())
    return pairs[pairs[:, 0] <= pairs[:, 1]]


def _from_labels(pairs: Any, labels: Sequence[Any]) -> np.ndarray:
    position = {label: i for i, label in enumerate(labels)}
    try:
        return np.array([[position[left], position[right]] for left, right in pairs])
    except KeyError as error:
        raise ValueError(f"edges names {error}, which is no column of the data.") from error


def as_edges(
    edges: Any, n_sites: int | None, labels: Sequence[Any] | None = None
) -> tuple[np.ndarray, int]:
    """Checked pairs (E, 2) and the number of sites.

    ``edges`` is pairs of positions or of ``labels``, an adjacency matrix or a networkx graph.
    """
    size = None
    if hasattr(edges, "nodes"):
        nodes, size = list(edges.nodes), len(edges.nodes)
        orders = [range(size), nodes] if labels is None else [labels, range(size), nodes]
        pairs = _from_labels(edges.edges(), next(o for o in orders if set(o) == set(nodes)))
    elif sparse.issparse(edges) or (np.ndim(edges) == 2 and len(edges) == np.shape(edges)[1] > 2):
        pairs, size = _from_adjacency(edges), np.shape(edges)[0]
    else:
        pairs = np.asarray(edges)
        if pairs.dtype.kind in "OUS" and labels is not None:
            pairs = _from_labels(pairs.tolist(), labels)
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
    return pairs, n_sites
