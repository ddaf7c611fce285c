"""Terms on a given set of nodes, laid out for compiled code."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pymc_iscl.distributions.ergm.custom import compiled
from pymc_iscl.distributions.ergm.features import Features, gains, measure_each, sum_over_pairs
from pymc_iscl.distributions.ergm.graph import BitGraph, empty_graph, load
from pymc_iscl.distributions.ergm.nodes import Nodes
from pymc_iscl.distributions.ergm.statistic import NetworkTerm, Statistic

MAX_STATISTICS = 500
# The complete graph takes n^2 calls of a user's change statistic, each of which may take n steps.
MAX_NODES_TO_COMPLETE = 1000


class Formula:
    """K statistics, as weights ``tables`` (L, K) of the L features of a network."""

    def __init__(self, terms: Sequence[NetworkTerm], nodes: Nodes) -> None:
        self.nodes, self.parts = nodes, _expand(terms, nodes)
        self.names = [part.name for part in self.parts]
        n, sides = len(nodes), 1 + nodes.directed

        def weights(*fields: str, size: int = n) -> np.ndarray:
            table = np.zeros((len(fields), size, len(self.parts)))
            for f, k in np.ndindex(len(fields), len(self.parts)):
                if getattr(self.parts[k], fields[f]) is not None:
                    table[f, :, k] = getattr(self.parts[k], fields[f])
            return table.reshape(-1, len(self.parts))

        def owners(field: str) -> np.ndarray:
            return np.eye(len(self.parts))[[getattr(p, field) is not None for p in self.parts]]

        def data(field: str, *shape: int) -> np.ndarray:
            columns = [getattr(part, field) for part in self._having(field)]
            return np.stack(columns, -1, dtype=float) if columns else np.empty((*shape, 0))

        blocks = [
            weights(*("sender", "receiver")[:sides]),
            *map(owners, ("match", "position", "covariate")),
            weights(*("degree", "in_degree")[:sides]),
            *map(weights, ("tie_partners", "dyad_partners")),
            *(weights(field, size=1) for field in ("isolated", "mutual", "transitive", "cyclic")),
            owners("custom"),
            weights("empty", size=1),
        ]
        self.tables = np.concatenate(blocks)
        layout: list[Any] = np.cumsum([len(block) for block in blocks])[:-2].tolist()
        layout += [bool(self._having(field)) for field in ("tie_partners", "dyad_partners")]
        layout += [any(part.transitive or part.cyclic for part in self.parts)]
        layout += [data("match", n), data("position", n)]
        layout += [np.array([part.power for part in self._having("position")], float)]
        self.features = Features(*layout, data("covariate", n, n))  # type: ignore[call-arg]
        self._values = np.ascontiguousarray(data("values", n).T)
        # Which statistics are sums over ties of something that no other tie affects.
        self.independent = ~self.tables[self.features.degree :].any(0)

    def _having(self, field: str) -> list[Statistic]:
        return [part for part in self.parts if getattr(part, field) is not None]

    def graph(self, max_ties: int, max_degree: int) -> BitGraph:
        """An empty working graph, with room for so many ties in all and at one node."""
        addresses = [compiled(part.custom).address for part in self._having("custom")]
        n, directed = len(self.nodes), self.nodes.directed
        return empty_graph(n, directed, max_ties, max_degree, addresses, self._values)

    def graph_for(self, ties: np.ndarray) -> BitGraph:
        degree = min(int(np.bincount(ties.ravel(), minlength=1).max()), len(self.nodes))
        return self.graph(min(len(ties), self.nodes.n_dyads), degree)

    def measure(self, ties: np.ndarray, bounds: Any = None) -> np.ndarray:
        """The statistics (G, K) of the networks whose ties lie between ``bounds`` (G + 1,)."""
        bounds = np.array([0, len(ties)] if bounds is None else bounds)
        ties = np.ascontiguousarray(ties, np.int32)
        return measure_each(self.graph_for(ties), self.features, self.tables, ties, bounds)

    def statistics(self, values: np.ndarray) -> np.ndarray:
        """The statistics (G, K) of adjacency matrices (G, n, n)."""
        # A flat boolean array is searched many times faster than any other.
        network, *ends = np.unravel_index(np.flatnonzero(values != 0), values.shape)
        kept = slice(None) if self.nodes.directed else ends[0] < ends[1]
        bounds = np.searchsorted(network[kept], np.arange(len(values) + 1))
        return self.measure(np.column_stack(ends)[kept], bounds)

    def changes(self, ties: np.ndarray, dyads: np.ndarray, columns: Any = None) -> np.ndarray:
        """The change statistics (D, K), or some ``columns`` of them, of dyads (D, 2)."""
        graph, dyads = self.graph_for(ties), np.ascontiguousarray(dyads, np.int32)
        load(graph, np.ascontiguousarray(ties, np.int32))
        tables = np.ascontiguousarray(
            (self.tables if columns is None else self.tables[:, columns]).T
        )
        out = np.empty((len(tables), len(dyads)))
        for weights, column in zip(tables, out, strict=True):
            gains(graph, self.features, weights, dyads, column)
        return out.T

    def sum_over_pairs(self, eta: np.ndarray, softplus: bool) -> float:
        n = len(self.nodes)
        return sum_over_pairs(
            self.features, self.tables @ eta, n, n * self.nodes.directed, softplus
        )

    def complete(self) -> np.ndarray | None:
        """The statistics (K,) of the complete graph, unless they would take too long."""
        nodes, at, n = self.nodes, self.features, len(self.nodes)
        if self._having("custom"):
            return self.measure(nodes.dyads())[0] if n <= MAX_NODES_TO_COMPLETE else None
        counts, triples = np.zeros(len(self.tables)), n * (n - 1) * (n - 2)
        counts[at.degree + n - 1 : at.tie_partners : n] = n
        counts[[at.tie_partners + n - 2, at.dyad_partners + n - 2]] = nodes.n_dyads
        counts[[at.mutual, at.cyclic]] = nodes.n_dyads / 2, triples / 3
        counts[at.transitive] = triples if nodes.directed else triples / 6
        total = counts @ self.tables
        for k in np.flatnonzero(self.tables[: at.degree].any(0)):
            total[k] += self.sum_over_pairs(np.eye(len(total))[k], softplus=False)
        return total

    def check_custom(self, ties: np.ndarray) -> None:
        """Raise unless users' change statistics add up to the same in any order of ``ties``."""
        if not self._having("custom"):
            return
        # Some ties among the first nodes too, since the network may be empty.
        n = min(len(self.nodes), 12)
        extra = np.argwhere(np.random.default_rng(0).random((n, n)) < 0.5 * (1 - np.eye(n)))
        ties = self.nodes.ties(self.nodes.adjacency(np.concatenate([ties, extra])))
        backwards = ties[::-1] if self.nodes.directed else ties[::-1, ::-1]
        forwards, backwards = self.measure(ties)[0], self.measure(backwards)[0]
        for name, one, other in zip(self.names, forwards, backwards, strict=True):
            if not np.isfinite(one + other):
                raise ValueError(
                    f"The change statistic of {name!r} raised an error, such as an index out of "
                    "bounds or a division by zero, or gave a value that is not finite."
                )
            if not np.isclose(one, other, rtol=1e-8):
                raise ValueError(
                    f"The change statistic of {name!r} is not that of any statistic: it adds up to "
                    f"{one:g} or to {other:g} on one network, by the order in which ties are added"
                    + ("." if self.nodes.directed else " and which end of each is called i.")
                )


def _expand(terms: Any, nodes: Nodes) -> list[Statistic]:
    terms = list(terms) if isinstance(terms, list | tuple) else [terms]
    for term in terms:
        if not isinstance(term, NetworkTerm):
            raise TypeError(
                "terms must be a list such as [iscl.ergm.edges(), iscl.ergm.gwesp(0.5)], with "
                f"each term called; got {term!r}."
            )
    parts = [part for term in terms for part in term.statistics(nodes)]
    if not 0 < len(parts) <= MAX_STATISTICS:
        raise ValueError(
            f"An ERGM needs from 1 to {MAX_STATISTICS} statistics, but the terms give {len(parts)}."
        )
    names = [part.name for part in parts]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(
                f"Two statistics are called {name!r}. Drop one if they are the same, since they "
                "are then collinear; otherwise name their attributes or covariates."
            )
    return parts
