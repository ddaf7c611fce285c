"""The statistics of the Potts model."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from scipy import sparse

from pymc_iscl.distributions.fields.family import FieldFamily
from pymc_iscl.simulation.colouring import Graph
from pymc_iscl.simulation.family import Changes
from pymc_iscl.supports import Discrete


@numba.njit(cache=True, nogil=True)
def _count(colours: np.ndarray, edges: np.ndarray, n_statistics: int) -> np.ndarray:
    counts = np.zeros((len(colours), n_statistics), dtype=np.int64)
    for row in range(len(colours)):
        image, equal = colours[row], 0
        for edge in range(len(edges)):
            equal += image[edges[edge, 0]] == image[edges[edge, 1]]
        if n_statistics > 1:
            for colour in image:
                counts[row, colour] += 1
        counts[row, 0] = equal
    return counts


class PottsFamily(FieldFamily):
    """T is the number of equal pairs and, with a field, the sites of each colour but the first.

    The sites are the entries of a value at which ``mask`` holds. The other entries are 0.
    """

    def __init__(self, mask: np.ndarray, edges: np.ndarray, n_colours: int, field: bool) -> None:
        super().__init__(Graph(int(mask.sum()), edges), range(n_colours))
        self.mask, self.support = mask, Discrete(mask.shape, n_colours)
        self.names = [
            "equal pairs",
            *(f"sites of colour {c}" for c in range(1, n_colours) if field),
        ]

    def at_sites(self, arrays: np.ndarray) -> np.ndarray:
        flat = arrays.reshape(len(arrays), self.mask.size, *arrays.shape[1 + self.mask.ndim :])
        return flat.compress(self.mask.ravel(), axis=1)

    def to_colours(self, values: np.ndarray) -> np.ndarray:
        return self.at_sites(values.astype(np.uint8))

    def from_colours(self, colours: np.ndarray) -> np.ndarray:
        values = np.zeros((len(colours), *self.mask.shape), np.min_scalar_type(-self.n_colours))
        values[:, self.mask] = colours
        return values

    def count(self, colours: np.ndarray) -> np.ndarray:
        return _count(colours, self.graph.edges, len(self.names)).astype(float)

    def bounds(self) -> np.ndarray:
        return np.outer(
            [0, 1], [len(self.graph.edges), *[self.graph.n_sites] * (len(self.names) - 1)]
        )

    def potentials(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        field = np.zeros((len(eta), 1, self.n_colours))
        field[:, 0, 1 : eta.shape[1]] = eta[:, 1:]
        return eta[:, :1], field

    def base(self, events: Sequence[Any]) -> tuple[np.ndarray, float]:
        odds = np.ones(self.n_colours)
        if len(self.names) > 1:
            odds += sum(np.bincount(state, minlength=len(odds)) for state in self.start(events))
            odds /= odds[0]
        return np.log(odds[: len(self.names)]), self.graph.n_sites * float(np.log(odds.sum()))

    def changes(self, events: Sequence[Any]) -> Changes:
        graph, n_colours = self.graph, self.n_colours
        own = np.concatenate(self.start(events))
        one_hot = sparse.eye_array(n_colours, dtype=np.int32, format="csr")[own]
        links = np.ones(len(graph.neighbours), dtype=np.int32), graph.neighbours, graph.offsets
        adjacency = sparse.csr_array(links, shape=(graph.n_sites,) * 2)
        around = (
            sparse.kron(sparse.eye_array(len(events), dtype=np.int32), adjacency, "csr") @ one_hot
        )
        # Sites with like surroundings share a hash, which sorts far faster than rows do.
        salt = np.random.default_rng(0).integers(2**62, size=(2, n_colours))
        hashes = around @ salt[0] + salt[1, own]
        _, first, weights = np.unique(hashes, return_index=True, return_counts=True)
        own, around = own[first, None], around[first].toarray()
        others = (own + np.arange(1, n_colours)) % n_colours
        pairs = np.take_along_axis(around, others, 1) - np.take_along_axis(around, own, 1)
        colours = sparse.eye_array(n_colours, format="csr")[:, 1 : len(self.names)]
        moved = colours[others.ravel()] - colours[own.repeat(n_colours - 1)]
        differences = sparse.hstack([sparse.csr_array(pairs.reshape(-1, 1)), moved], "csr", float)
        return Changes(differences, np.zeros(others.shape), weights.astype(float))
