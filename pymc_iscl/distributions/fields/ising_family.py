"""The statistics of the Ising model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba import njit
from pytensor.tensor import TensorVariable
from scipy import sparse

from pymc_iscl.distributions.fields.closed_forms import as_ring, mean_field_log_z, ring_log_z
from pymc_iscl.distributions.fields.enumeration import QuadraticLogZ
from pymc_iscl.distributions.fields.family import FieldFamily
from pymc_iscl.numerics.arrays import tally
from pymc_iscl.simulation.colouring import Graph
from pymc_iscl.simulation.family import Changes
from pymc_iscl.supports import Binary, FiniteSupport

# A pool is cheap for a few statistics, and dear for hundreds.
_ALWAYS_ENUMERATED, _MAX_ENUMERATED = 20, 26


class TwoValues(FiniteSupport):
    """Vectors of ``size`` entries, each one of two whole numbers."""

    def __init__(self, size: int, values: np.ndarray) -> None:
        self.shape, self.values, self.n_states = (size,), values, 2**size

    def __repr__(self) -> str:
        return f"vectors of {self.shape[0]} entries, each {self.values[0]} or {self.values[1]}"

    @property
    def interior_point(self) -> np.ndarray:
        return np.full(self.shape, self.values[0])

    def contains(self, x: Any) -> Any:
        return (abs((x - self.values[0]) * (x - self.values[1])) <= 0).all(-1)

    def states(self) -> np.ndarray:
        return self.values[Binary(self.shape).states()]


@njit(cache=True, nogil=True)
def _count(
    colours: np.ndarray, values: np.ndarray, edges: np.ndarray, n_fields: int, n_couplings: int
) -> np.ndarray:
    counts = np.zeros((len(colours), n_fields + n_couplings), dtype=np.int64)
    by_site, by_edge = n_fields > 1, n_couplings > 1
    for row in range(len(colours)):
        colour = colours[row]
        for site in range(len(colour)):
            counts[row, site * by_site] += values[colour[site]]
        for edge in range(len(edges)):
            product = values[colour[edges[edge, 0]]] * values[colour[edges[edge, 1]]]
            counts[row, n_fields + edge * by_edge] += product
    return counts


class IsingFamily(FieldFamily):
    """T is each x_i, or their sum if they share h; then each x_i x_j, or their sum."""

    def __init__(
        self, graph: Graph, values: Sequence[int], items: Sequence[Any], shared: tuple[bool, bool]
    ) -> None:
        super().__init__(graph, values)
        self.support = TwoValues(graph.n_sites, self.labels)
        fields = ["the sum of all items"] if shared[0] else [f"column {item!r}" for item in items]
        pairs = (f"the product of columns {items[i]!r} and {items[j]!r}" for i, j in graph.edges)
        self.names = fields + (["the sum of all products"] if shared[1] else list(pairs))
        self.n_fields, self.n_couplings = len(fields), len(self.names) - len(fields)
        self._field_of_site = np.arange(graph.n_sites) * (not shared[0])
        self._coupling_of_edge = self.n_fields + np.arange(len(graph.edges)) * (not shared[1])

    def to_colours(self, values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(values == self.labels[1]).view(np.uint8)

    def from_colours(self, colours: np.ndarray) -> np.ndarray:
        return self.labels.astype(np.min_scalar_type(-1 - abs(self.labels).max()))[colours]

    def count(self, colours: np.ndarray) -> np.ndarray:
        sizes = self.n_fields, self.n_couplings
        return _count(colours, self.labels, self.graph.edges, *sizes).astype(float)

    def bounds(self) -> np.ndarray:
        products = np.outer(self.labels, self.labels)
        of_fields = np.outer(self.labels, np.bincount(self._field_of_site))
        n_edges = np.bincount(self._coupling_of_edge - self.n_fields)
        return np.hstack([of_fields, np.outer([products.min(), products.max()], n_edges)])

    def _site_map(self, per_edge: float) -> sparse.csr_array:
        """Maps eta to the log odds at each site, in which J counts ``per_edge`` times."""
        graph, gap = self.graph, self.labels[1] - self.labels[0]
        sites = np.r_[np.arange(graph.n_sites), graph.edges.ravel()]
        columns = np.r_[self._field_of_site, self._coupling_of_edge.repeat(2)]
        entries = gap * np.where(columns < self.n_fields, 1.0, per_edge)
        return sparse.csr_array((entries, (sites, columns)), (graph.n_sites, len(self.names)))

    @cached_property
    def _to_field(self) -> sparse.csr_array:
        return self._site_map(self.labels.mean())

    def potentials(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        field = np.zeros((len(eta), self.graph.n_sites, 2))
        field[..., 1] = (self._to_field @ eta.T).T
        return eta[:, self.n_fields :] * np.ptp(self.labels) ** 2 / 2, field

    def base(self, events: Sequence[Any]) -> tuple[np.ndarray, float]:
        ones = np.bincount(self._field_of_site, np.sum(self.start(events), axis=0))
        zeros = len(events) * np.bincount(self._field_of_site) - ones
        h = np.log((ones + 1) / (zeros + 1)) / (self.labels[1] - self.labels[0])
        log_z = np.logaddexp(*np.outer(self.labels, h[self._field_of_site])).sum()
        return np.r_[h, np.zeros(self.n_couplings)], float(log_z)

    def changes(self, events: Sequence[Any]) -> Changes:
        colours = np.array(self.start(events))
        first, weights = tally(colours)
        graph, x = self.graph, self.labels[colours[first]].astype(float)
        jumps, ends = self.labels.sum() - 2 * x, graph.edges.ravel()
        sites = np.r_[np.arange(graph.n_sites), ends]
        columns = np.r_[self._field_of_site, self._coupling_of_edge.repeat(2)]
        entries = np.hstack([jumps, jumps[:, ends] * x[:, graph.edges[:, ::-1].ravel()]])
        rows = graph.n_sites * np.arange(len(x))[:, None] + sites
        places = rows.ravel(), np.tile(columns, len(x))
        differences = sparse.csr_array((entries.ravel(), places), (x.size, len(self.names)))
        differences.eliminate_zeros()
        return Changes(differences, np.zeros((x.size, 1)), weights.repeat(graph.n_sites))

    @cached_property
    def _ring(self) -> tuple[np.ndarray, np.ndarray] | None:
        return as_ring(self.graph)

    def exact_log_z(self, eta: TensorVariable) -> TensorVariable | None:
        size, n_edges, values = self.graph.n_sites, len(self.graph.edges), self.labels * 1.0
        if self.n_fields == self.n_couplings == 1 and 2 * n_edges == size * (size - 1):
            return mean_field_log_z(eta, size, values)
        if size > _ALWAYS_ENUMERATED and self._ring is not None:
            h, j = eta[:, self._field_of_site], eta[:, self._coupling_of_edge]
            return ring_log_z(h, j, self._ring, values)
        limit = _MAX_ENUMERATED if len(self.names) > size else _ALWAYS_ENUMERATED
        return self._enumerated_log_z(eta) if size <= limit else None

    def _enumerated_log_z(self, eta: TensorVariable) -> TensorVariable:
        """With x = low + gap * c, log phi is its value at c = 0 plus c' W c."""
        size, (left, right) = self.graph.n_sites, self.graph.edges.T
        weights = np.zeros((len(self.names), size, size))
        weights[self._coupling_of_edge, left, right] = np.ptp(self.labels) ** 2 / 2
        weights = weights + weights.mT
        weights[:, range(size), range(size)] = self._site_map(self.labels[0]).T.toarray()
        matrices = (eta @ weights.reshape(len(weights), -1)).reshape((eta.shape[0], size, size))
        log_z, _ = QuadraticLogZ()(pt.specify_shape(matrices, (eta.type.shape[0], size, size)))
        return log_z + eta @ self.count(np.zeros((1, size), dtype=np.uint8))[0]
