"""What the Ising and ordinal families share: items that interact through products of scores."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from numba import njit
from pytensor.tensor import TensorVariable
from scipy import sparse

from pymc_iscl.distributions.fields.enumeration import QuadraticLogZ
from pymc_iscl.distributions.fields.family import FieldFamily
from pymc_iscl.numerics.arrays import tally
from pymc_iscl.simulation.colouring import Graph
from pymc_iscl.simulation.family import Changes
from pymc_iscl.simulation.scores import is_dense

# From so many sweeps on, a matrix product sums their products faster than a loop over the edges.
_SWEEPS_FOR_BLAS = 8


@njit(cache=True, nogil=True)
def _total(
    traces: np.ndarray,
    columns: np.ndarray,
    amounts: np.ndarray,
    scores: np.ndarray,
    edges: np.ndarray,
    n_fields: int,
    n_couplings: int,
) -> np.ndarray:
    totals = np.zeros((len(traces), n_fields + n_couplings), dtype=np.int64)
    by_edge = n_couplings > 1
    for row, sweep in np.ndindex(traces.shape[:2]):
        colour = traces[row, sweep]
        for site in range(len(colour)):
            totals[row, columns[site, colour[site]]] += amounts[colour[site]]
        for edge in range(len(edges)):
            product = scores[colour[edges[edge, 0]]] * scores[colour[edges[edge, 1]]]
            totals[row, n_fields + edge * by_edge] += product
    return totals


@njit(cache=True, nogil=True)
def _differences(
    colours: np.ndarray,
    others: np.ndarray,
    columns: np.ndarray,
    amounts: np.ndarray,
    scores: np.ndarray,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    column_of_neighbour: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The change of T as each site takes each of ``others`` (n, d, V), in the arrays of a CSR."""
    size = len(others) * others.shape[2] * (2 * others.shape[1] + len(neighbours))
    entries, places, ends = (
        np.empty(size),
        np.empty(size, np.int32),
        np.zeros(others.size + 1, np.int64),
    )
    n = 0
    for index, (row, site, v) in enumerate(np.ndindex(others.shape)):
        old, new = colours[row, site], others[row, site, v]
        entries[n], places[n] = -amounts[old], columns[site, old]
        entries[n + 1], places[n + 1] = amounts[new], columns[site, new]
        n += 2
        for k in range(offsets[site], offsets[site + 1]):
            entries[n] = (scores[new] - scores[old]) * scores[colours[row, neighbours[k]]]
            places[n] = column_of_neighbour[k]
            n += entries[n] != 0
        ends[index + 1] = n
    return entries[:n], places[:n], ends


class ItemFamily(FieldFamily):
    """T is the items' own statistics; then each pair's product of scores, or their sum.

    Colour c has the score ``scores[c]``, in even steps. At site i it adds ``amounts[c]`` to the
    statistic ``columns[i, c]``, and ``fields`` names those statistics.
    """

    def __init__(
        self,
        graph: Graph,
        labels: Sequence[int],
        items: Sequence[Any],
        scores: np.ndarray,
        fields: Sequence[str],
        columns: np.ndarray,
        amounts: np.ndarray,
        shares_coupling: bool,
    ) -> None:
        super().__init__(graph, labels)
        self.items, self.scores, self.columns, self.amounts = items, scores, columns, amounts
        self.is_level = (
            np.arange(len(scores)) < np.broadcast_to(self.levels, graph.n_sites)[:, None]
        )
        pairs = (f"the product of columns {items[i]!r} and {items[j]!r}" for i, j in graph.edges)
        self.names = [*fields, *(["the sum of all products"] if shares_coupling else pairs)]
        self.n_fields, self.n_couplings = len(fields), len(self.names) - len(fields)
        self.coupling_of_edge = self.n_fields + np.arange(len(graph.edges)) * (not shares_coupling)

    def network(self) -> tuple[Sequence[Any], np.ndarray, np.ndarray]:
        return self.items, self.graph.edges, self.coupling_of_edge

    def middle_event(self, values: np.ndarray | None) -> np.ndarray:
        """The observation with the median sum score, or any event if there are none."""
        if values is None:
            return self.support.interior_point
        rows = self.to_colours(values.reshape(-1, self.graph.n_sites))
        return self.from_colours(rows[np.argsort(rows.sum(1, int))[len(rows) // 2]]).astype(int)

    def count(self, colours: np.ndarray) -> np.ndarray:
        return self.total(colours[:, None])

    def total(self, traces: np.ndarray) -> np.ndarray:
        graph = self.graph
        by_blas = self.graph.has_products and is_dense(graph.n_sites, len(graph.edges))
        by_blas &= traces.shape[1] >= _SWEEPS_FOR_BLAS
        tables = self.columns, self.amounts, self.scores, graph.edges[: 0 if by_blas else None]
        totals = _total(
            np.ascontiguousarray(traces), *tables, self.n_fields, self.n_couplings
        ).astype(float)
        if by_blas:
            # Single precision is twice as fast, and exact for whole numbers below 2^24.
            is_small = traces.shape[1] * float(abs(self.scores).max()) ** 2 < 2**24
            x = traces.astype(np.float32 if is_small else float)
            if tuple(self.scores[:2]) != (0, 1):
                x = x * int(self.scores[1] - self.scores[0]) + int(self.scores[0])
            products = (x.mT @ x)[:, *graph.edges.T]
            is_shared = self.n_couplings == 1
            totals[:, self.n_fields :] = products.sum(1, float)[:, None] if is_shared else products
        return totals

    def bounds(self) -> np.ndarray:
        graph, shape = self.graph, (self.graph.n_sites, len(self.names))
        # A site adds to one statistic whatever its colour, or else to one for each colour.
        sites = np.arange(graph.n_sites)[:, None].repeat(len(self.scores), 1)
        reach = sparse.csr_array(
            (self.is_level.ravel(), (sites.ravel(), self.columns.ravel())), shape
        )
        least = self.amounts.min() * (self.columns[0, 0] == self.columns[0, 1])
        bounds = np.outer([least, self.amounts.max()], reach.sum(0)).astype(float)
        tops = self.scores[self.is_level.sum(1) - 1]
        left, right = (np.array([0 * tops + self.scores[0], tops])[:, end] for end in graph.edges.T)
        corners = (left[:, None] * right).reshape(4, -1)
        for bound, products in zip(bounds, (corners.min(0), corners.max(0)), strict=True):
            bound += np.bincount(self.coupling_of_edge, products)
        return bounds

    def _field_map(self, origin: float) -> sparse.csr_array:
        """Maps eta to the field (d * L), were the scores counted from ``origin``."""
        graph, (n_sites, n_levels) = self.graph, self.columns.shape
        cells = np.arange(self.columns.size).reshape(n_sites, n_levels)
        shape = self.columns.size, len(self.names)
        own = np.tile(self.amounts, n_sites), (cells.ravel(), self.columns.ravel())
        result = sparse.csr_array(own, shape, float)
        if origin:
            places = cells[graph.edges.ravel()].ravel(), self.coupling_of_edge.repeat(2 * n_levels)
            result += sparse.csr_array(
                (np.tile(origin * self.scores, graph.edges.size), places), shape
            )
        return result

    @cached_property
    def _to_field(self) -> sparse.csr_array:
        return self._field_map(self.scores[0] if self.graph.has_products else self.scores.mean())

    def potentials(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        field = (self._to_field @ eta.T).T.reshape(len(eta), *self.columns.shape)
        field[:, ~self.is_level] = -np.inf
        # Two spins that agree are half a squared step better off than two that do not.
        scale = (self.scores[1] - self.scores[0]) ** 2 / (1 if self.graph.has_products else 2)
        return eta[:, self.n_fields :] * scale, field

    def changes(self, events: Sequence[Any]) -> Changes:
        colours, graph = np.array(self.start(events)), self.graph
        first, weights = tally(colours) if len(colours) > 1 else ([0], np.ones(1))
        colours, n_levels = colours[first], len(self.scores)
        others = (colours[..., None] + np.arange(1, n_levels)) % n_levels
        exists = self.is_level[np.arange(graph.n_sites)[:, None], others]
        arrays = _differences(
            colours,
            np.where(exists, others, colours[..., None]),
            self.columns,
            self.amounts,
            self.scores,
            graph.offsets,
            graph.neighbours,
            self.coupling_of_edge[graph.edge_of_neighbour],
        )
        differences = sparse.csr_array(arrays, (others.size, len(self.names)))
        differences.sum_duplicates()
        differences.eliminate_zeros()
        offsets = np.where(exists, 0.0, -np.inf).reshape(-1, n_levels - 1)
        return Changes(differences, offsets, weights.repeat(graph.n_sites))

    def summaries(self, values: np.ndarray) -> dict[str, pd.Series]:
        """What pairs leave open: sum scores, response styles, and each item's bend."""
        if len(values) == 1:
            return {}
        x, tops = self.to_colours(values).astype(int), self.is_level.sum(1) - 1
        by_row = {"sum score": x.sum(1)}
        if len(self.scores) > 2:
            by_row["extreme answers"] = ((x == 0) | (x == tops))[:, tops > 1].sum(1)
            by_row["equal answers"] = np.max([(x == c).sum(1) for c in range(len(self.scores))], 0)
        centred = x - x.mean(0)
        rest = centred.sum(1, keepdims=True) - centred
        bends = (centred * rest**2).mean(0) / (rest.var(0) + 1e-300)
        panels = {name: pd.Series(counts).value_counts() for name, counts in by_row.items()}
        return panels | {"item fit": pd.Series(bends, list(map(str, self.items)))}

    def enumerated_log_z(self, eta: TensorVariable) -> TensorVariable:
        """log phi is its value at the lowest levels plus z' W z, for the others' indicators z."""
        sites, colours = np.nonzero(self.is_level & (np.arange(len(self.scores)) > 0))
        size, steps = len(sites), self.scores[colours] - self.scores[0]
        column_of_pair = np.full((self.graph.n_sites,) * 2, -1)
        column_of_pair[*self.graph.edges.T] = self.coupling_of_edge
        is_pair = column_of_pair[sites[:, None], sites] == np.arange(len(self.names))[:, None, None]
        weights = (is_pair | is_pair.mT) * np.outer(steps, steps) / 2
        field = self._field_map(self.scores[0]).toarray().reshape(*self.columns.shape, -1)
        weights[:, range(size), range(size)] = (field[sites, colours] - field[sites, 0]).T
        matrices = (eta @ weights.reshape(len(weights), -1)).reshape((eta.shape[0], size, size))
        matrices = pt.specify_shape(matrices, (eta.type.shape[0], size, size))
        log_z, _ = QuadraticLogZ(tuple(self.is_level.sum(1).tolist()))(matrices)
        return log_z + eta @ self.count(np.zeros((1, self.graph.n_sites), dtype=np.uint8))[0]
