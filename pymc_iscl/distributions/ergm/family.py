"""Exponential random graph models, as a family with its own sampler."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import sparse

from pymc_iscl.distributions.ergm.formula import Formula
from pymc_iscl.distributions.ergm.heavy import Search
from pymc_iscl.distributions.ergm.impute import redraw_ties
from pymc_iscl.distributions.ergm.proposal import DyadBlocks, stratify
from pymc_iscl.distributions.ergm.pseudo_likelihood import (
    fit_independent,
    independent_pairs,
    toggles,
)
from pymc_iscl.distributions.ergm.recessions import recessions
from pymc_iscl.distributions.ergm.sampler import Mix, run_chain
from pymc_iscl.distributions.ergm.summaries import summaries
from pymc_iscl.numerics.random import streams
from pymc_iscl.simulation.base import Extreme, HeavyState, State
from pymc_iscl.simulation.family import Changes, Family
from pymc_iscl.supports import Support

MAX_DYADS_TO_ENUMERATE = 16
# A chain on so few nodes may fill the graph. On more, it is stopped once far denser than the data.
MAX_NODES_TO_FILL = 300
# A chain on the complete graph is dear if its dyads fill this many sweeps.
_DEAR_SWEEPS = 16
_NO_TIES = np.empty((0, 2), np.int32)


class Networks(Support):
    """Adjacency matrices (n, n) of simple graphs."""

    dtype = "int8"

    def __init__(self, n: int, directed: bool) -> None:
        self.shape, self.directed = (n, n), directed

    def __repr__(self) -> str:
        return f"{'directed' if self.directed else 'undirected'} networks of {self.shape[0]} nodes"

    @property
    def interior_point(self) -> np.ndarray:
        return np.zeros(self.shape, self.dtype)

    def contains(self, x: Any) -> Any:
        valid = (x >= 0) & (x <= 1)
        if not self.directed:
            valid &= x <= x.swapaxes(-1, -2)
        return valid.all((-2, -1)) & (x.diagonal(axis1=x.ndim - 2, axis2=x.ndim - 1) <= 0).all(-1)


class NetworkFamily(Family):
    """Events and states are the ties, (E, 2). ``typical`` ties set the size of a sweep."""

    is_finite = has_objects = can_redraw = True

    def __init__(self, formula: Formula, typical: np.ndarray) -> None:
        self.formula, self.nodes, self.names = formula, formula.nodes, formula.names
        n, at, n_ties = len(self.nodes), formula.features, len(typical)
        self.support = Networks(n, self.nodes.directed)
        self.typical, self.sweep = typical, max(n, n_ties)

        degrees = np.bincount(typical.ravel(), minlength=n)
        self.max_ties, self.max_degree, self.max_two_paths = self.nodes.n_dyads, n - 1, 0
        if n > MAX_NODES_TO_FILL:
            self.max_ties = min(self.max_ties, max(5 * n_ties, 20 * n, 50_000))
            self.max_degree = min(n - 1, max(4 * int(degrees.max()), 500))
            self.max_two_paths = max(50 * int(degrees @ degrees), 2000 * n)

        custom = any(part.custom for part in formula.parts)
        clusters = at.uses_tie_partners or at.uses_triples or custom
        returns = self.nodes.directed and (custom or formula.tables[at.mutual].any())
        self.mix = Mix(0.6 * clusters, 0.2 * returns)
        reach = 1 + 2 * n_ties / n
        cost = 1 + clusters + reach * (0.3 * at.uses_dyad_partners + 0.3 * custom)
        # The rows of a large graph miss the cache.
        self.seconds_per_sweep = 4e-8 * self.sweep * cost * (1 + min(n / 4000, 2))

    @cached_property
    def blocks(self) -> DyadBlocks:
        return stratify(self.formula)

    def statistics(self, values: np.ndarray) -> np.ndarray:
        return self.formula.statistics(values)

    def to_values(self, events: Sequence[Any]) -> np.ndarray:
        return np.array([self.nodes.adjacency(ties) for ties in events])

    def to_events(self, values: np.ndarray) -> list[Any]:
        return [self.nodes.ties(value) for value in values]

    def present(self, event: Any) -> Any:
        return self.nodes.graph(event)

    def start(self, events: Sequence[Any]) -> list[State]:
        return [np.ascontiguousarray(ties, np.int32) for ties in events]

    def summaries(self, values: np.ndarray) -> dict[str, pd.Series]:
        each = [summaries(self.nodes, ties) for ties in self.to_events(values)]
        return {title: pd.concat(panels[title] for panels in each) for title in each[0]}

    def run(
        self,
        states: Sequence[State],
        params: Sequence[np.ndarray],
        n_records: int,
        spacing: int,
        seed: int,
        tune: bool = False,
    ) -> tuple[list[State], np.ndarray]:
        """A chain that runs away is left where it started."""
        graph = self.formula.graph(self.max_ties, self.max_degree)
        fixed = (graph, self.formula.features, self.formula.tables, self.blocks, self.mix)
        etas, randomness = np.array(params[0], float, order="C"), streams(seed, len(states))
        ends, records = list(states), np.empty((len(states), n_records, len(self.names)))
        lengths = (self.sweep, int(spacing), self.max_two_paths)
        for c, ties in enumerate(states):
            if run_chain(*fixed, etas[c], ties, randomness[c], *lengths, records[c]):
                ends[c] = graph.ties[: graph.size[0]].copy()
            else:
                records[c] = np.nan
        return ends, records

    def redraw(
        self, values: np.ndarray, free: np.ndarray, eta: np.ndarray, seed: int, evidence: Any = None
    ) -> np.ndarray:
        values = values.copy()
        for row in zip(values, free, eta, streams(seed, len(values)), strict=True):
            redraw_ties(self.formula, *row)
        return values

    def base(self, events: Sequence[Any]) -> tuple[np.ndarray, float]:
        eta = fit_independent(self.formula, list(events))
        return eta, self.formula.sum_over_pairs(eta, softplus=True)

    def relabel(self, event: Any, eta: np.ndarray, rng: np.random.Generator) -> Any:
        """Metropolis moves that shuffle all the nodes, and then those with like covariates."""
        n, log_phi = len(self.nodes), self.formula.measure(event)[0] @ eta
        for classes in np.zeros(n), self.blocks.classes:
            names = np.empty(n, np.int32)
            names[np.argsort(classes)] = np.lexsort([rng.random(n), classes])
            ties = names[event] if self.nodes.directed else np.sort(names[event], axis=1)
            proposed = self.formula.measure(ties)[0] @ eta
            if proposed - log_phi > -rng.standard_exponential():
                event, log_phi = ties, proposed
        return event

    def changes(self, events: Sequence[Any]) -> Changes:
        rows, weights = toggles(self.formula, list(events), np.ones(len(self.names), bool))
        return Changes(sparse.csr_array(rows), np.zeros((len(rows), 1)), weights)

    def recessions(self, values: np.ndarray) -> np.ndarray:
        return recessions(self.formula, self.to_events(values))

    def extremes(self, rng: np.random.Generator) -> list[Extreme]:
        found = [Extreme("the empty graph", self.formula.measure(_NO_TIES)[0], _NO_TIES, 1)]
        if self._complete is not None:
            event = self.nodes.dyads() if len(self.nodes) <= MAX_NODES_TO_FILL else None
            is_dear = event is None or len(event) > _DEAR_SWEEPS * self.sweep
            found.append(Extreme("the complete graph", self._complete, event, 1, is_dear))
        return found

    def heavy_states(self, etas: np.ndarray, rng: np.random.Generator) -> list[HeavyState]:
        return self._search(etas, rng)

    @cached_property
    def _search(self) -> Search:
        return Search(self.formula, self.typical, self._complete)

    @cached_property
    def _complete(self) -> np.ndarray | None:
        return self.formula.complete()

    def all_values(self) -> np.ndarray | None:
        size = self.nodes.n_dyads
        if size > MAX_DYADS_TO_ENUMERATE:
            return None
        single = self.to_values(list(self.nodes.dyads()[:, None]))
        digits = np.arange(2**size)[:, None] >> np.arange(size) & 1
        return np.tensordot(digits.astype(np.int8), single, 1)

    def exact_log_z(self, eta: TensorVariable) -> TensorVariable | None:
        if self._independent_pairs is None:
            return None
        rows, counts = self._independent_pairs
        options = pt.tensordot(eta, rows, axes=[[1], [2]])
        return pt.logsumexp(options, axis=-1) @ counts

    @cached_property
    def _independent_pairs(self) -> tuple[np.ndarray, np.ndarray] | None:
        return independent_pairs(self.formula)
