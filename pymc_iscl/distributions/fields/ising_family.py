"""The statistics of the Ising model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_iscl.distributions.fields.categories import Answers
from pymc_iscl.distributions.fields.closed_forms import as_ring, mean_field_log_z, ring_log_z
from pymc_iscl.distributions.fields.item_family import ItemFamily
from pymc_iscl.simulation.colouring import Graph
from pymc_iscl.simulation.scores import ScoreGraph, is_dense

# A pool is cheap for a few statistics, and dear for hundreds.
_ALWAYS_ENUMERATED, _MAX_ENUMERATED = 20, 26


class IsingFamily(ItemFamily):
    """T is each x_i, or their sum if they share h; then each x_i x_j, or their sum."""

    def __init__(
        self,
        edges: np.ndarray,
        values: Sequence[int],
        items: Sequence[Any],
        shared: tuple[bool, bool],
    ) -> None:
        size, scores = len(items), np.array(values)
        self.support = Answers(np.broadcast_to(scores, (size, 2)), np.full(size, 2))
        # On a sparse graph a cluster move is cheap, and is worth making in every sweep.
        is_many = is_dense(size, len(edges))
        graph = ScoreGraph(np.full(size, 2), edges) if is_many else Graph(size, edges)
        fields = ["the sum of all items"] if shared[0] else [f"column {item!r}" for item in items]
        self._field_of_site = np.arange(size) * (not shared[0])
        columns = self._field_of_site[:, None].repeat(2, 1)
        super().__init__(graph, values, items, scores, fields, columns, scores, shared[1])

    def to_colours(self, values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(values == self.labels[1]).view(np.uint8)

    def from_colours(self, colours: np.ndarray) -> np.ndarray:
        return self.labels.astype(np.min_scalar_type(-1 - abs(self.labels).max()))[colours]

    def base(self, events: Sequence[Any]) -> tuple[np.ndarray, float]:
        ones = np.bincount(self._field_of_site, np.sum(self.start(events), axis=0))
        zeros = len(events) * np.bincount(self._field_of_site) - ones
        h = np.log((ones + 1) / (zeros + 1)) / (self.labels[1] - self.labels[0])
        log_z = np.logaddexp(*np.outer(self.labels, h[self._field_of_site])).sum()
        return np.r_[h, np.zeros(self.n_couplings)], float(log_z)

    @cached_property
    def _ring(self) -> tuple[np.ndarray, np.ndarray] | None:
        return as_ring(self.graph)

    @property
    def exact_seconds(self) -> float:  # type: ignore[override]
        size = self.graph.n_sites
        return (
            0.0
            if size > _ALWAYS_ENUMERATED and self._ring is not None
            else 5e-10 * 2.0 ** min(size, 64)
        )

    def exact_log_z(self, eta: TensorVariable) -> TensorVariable | None:
        size, n_edges, values = self.graph.n_sites, len(self.graph.edges), self.labels * 1.0
        if self.n_fields == self.n_couplings == 1 and 2 * n_edges == size * (size - 1):
            return mean_field_log_z(eta, size, values)
        if size > _ALWAYS_ENUMERATED and self._ring is not None:
            h, j = eta[:, self._field_of_site], eta[:, self.coupling_of_edge]
            return ring_log_z(h, j, self._ring, values)
        limit = _MAX_ENUMERATED if len(self.names) > size else _ALWAYS_ENUMERATED
        return self.enumerated_log_z(eta) if size <= limit else None
