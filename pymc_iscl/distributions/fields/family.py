"""What the Ising, ordinal and Potts families share: they colour a graph."""

from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.simulation.base import Extreme, HeavyState, State
from pymc_iscl.simulation.colouring import Graph
from pymc_iscl.simulation.family import Family
from pymc_iscl.simulation.scores import ScoreGraph

_MAX_ENUMERATED_BITS = 20
_SWEEPS_PER_REDRAW = 2
# Annealing: its runs, the factors by which it scales eta, and the sweeps at each.
_ANNEALED, _COOLING, _SWEEPS_PER_FACTOR = 8, np.geomspace(0.5, 32, 13), 3


class FieldFamily(Family):
    """A state is the colours of the sites, (n_sites,) uint8. ``labels`` are its values."""

    is_finite = can_redraw = True
    labels: np.ndarray

    def __init__(self, graph: Graph, labels: Sequence[int]) -> None:
        self.graph, self.labels, self.n_colours = graph, np.array(labels), len(labels)
        self._averages = False
        # The number of colours: one for all sites, or one for each.
        self.levels: Any = graph.tops + 1 if isinstance(graph, ScoreGraph) else self.n_colours
        self.seconds_per_sweep = graph.seconds_per_sweep(np.max(self.levels))

    def at_sites(self, arrays: np.ndarray) -> np.ndarray:
        """The entries (n, n_sites, ...) of arrays (n, *support.shape, ...)."""
        return arrays

    def by_colour(self, evidence: np.ndarray) -> np.ndarray:
        """Evidence (n, *support.shape, labels) as a field (n, n_sites, colours)."""
        return self.at_sites(evidence)

    @abstractmethod
    def to_colours(self, values: np.ndarray) -> np.ndarray:
        """The colours (n, n_sites) of values (n, *support.shape)."""

    @abstractmethod
    def from_colours(self, colours: np.ndarray) -> np.ndarray:
        """The inverse of `to_colours`."""

    @abstractmethod
    def count(self, colours: np.ndarray) -> np.ndarray:
        """T (n, K) of colours (n, n_sites)."""

    def total(self, traces: np.ndarray) -> np.ndarray:
        """The sum of T (n, K) over each of the traces (n, sweeps, n_sites)."""
        counts = self.count(traces.reshape(-1, self.graph.n_sites))
        return counts.reshape(*traces.shape[:2], -1).sum(1)

    @abstractmethod
    def potentials(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coupling and the field that `Graph.advance` takes, at eta (C, K)."""

    @abstractmethod
    def bounds(self) -> np.ndarray:
        """Values (2, K) that no statistic can lie below and above."""

    def statistics(self, values: np.ndarray) -> np.ndarray:
        return self.count(self.to_colours(np.asarray(values)))

    def start(self, events: Sequence[Any]) -> list[State]:
        return [
            state
            for block in chunks(len(events), self.graph.n_sites)
            for state in self.to_colours(np.asarray(events[block]))
        ]

    def events(self, states: Sequence[State]) -> list[Any]:
        return list(self.from_colours(np.asarray(states)))

    def run(
        self,
        states: Sequence[State],
        params: Sequence[np.ndarray],
        n_records: int,
        spacing: int,
        seed: int,
        tune: bool = False,
    ) -> tuple[list[State], np.ndarray]:
        rng, colours, n_sites = np.random.default_rng(seed), np.array(states), self.graph.n_sites
        records = np.empty((len(colours), n_records, len(self.names)))
        n_summed = spacing if self._averages else 1
        for chains in chunks(len(colours), n_sites * n_summed * n_records + len(self.graph.edges)):
            potentials = self.potentials(params[0][chains])
            for block in chunks(n_records, n_sites * n_summed):
                part = records[chains, block]
                lengths = part.shape[1] * n_summed, spacing // n_summed
                trace = self.graph.advance(colours[chains], *potentials, *lengths, rng)
                totals = self.total(trace.reshape(-1, n_summed, n_sites))
                np.divide(totals.reshape(part.shape), n_summed, out=part)
                colours[chains] = trace[:, -1]
        return list(colours), records

    def averaged(self) -> Self:
        twin = copy(self)
        twin._averages = True
        return twin

    def redraw(
        self,
        values: np.ndarray,
        free: np.ndarray,
        eta: np.ndarray,
        seed: int,
        evidence: np.ndarray | None = None,
    ) -> np.ndarray:
        """Values (N, *shape) after a reversible move of their ``free`` entries, at eta (N, K).

        ``evidence`` (N, *shape, n_colours) is added to the field.
        """
        rows = np.flatnonzero(free.reshape(len(free), -1).any(1))
        if not len(rows):
            return values
        colours, (coupling, field) = self.to_colours(values[rows]), self.potentials(eta[rows])
        if evidence is not None:
            field = field + self.by_colour(evidence[rows])
        is_own = colours[..., None] == np.arange(field.shape[2])
        field = np.where(self.at_sites(free[rows])[..., None], field, np.where(is_own, 0, -np.inf))
        rng, values = np.random.default_rng(seed), values.copy()
        trace = self.graph.advance(colours, coupling, field, 1, _SWEEPS_PER_REDRAW, rng)
        values[rows] = self.from_colours(trace[:, 0])
        return values

    def _noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self.levels, size=(count, self.graph.n_sites), dtype=np.uint8)

    def _even_colours(self) -> np.ndarray:
        """For each colour, the sites at it, or at their highest if that is lower."""
        tops = np.broadcast_to(self.levels - 1, self.graph.n_sites)
        return np.minimum.outer(np.arange(tops.max() + 1), tops).astype(np.uint8)

    def extremes(self, rng: np.random.Generator) -> list[Extreme]:
        noise, even = self._noise(1, rng), self._even_colours()
        colours = np.vstack([even, noise])
        values = self.at_sites(self.from_colours(even))
        labels = [
            f"all sites equal to {row[0]}" if not np.ptp(row) else f"all sites at level {level}"
            for level, row in enumerate(values)
        ] + ["random sites"]
        known = [1] * len(even) + [0]
        corners = zip(labels, self.count(colours), self.from_colours(colours), known, strict=True)
        return [Extreme(*corner) for corner in corners]

    def heavy_states(self, etas: np.ndarray, rng: np.random.Generator) -> list[HeavyState]:
        """Ground states, such as checkerboards, by annealing at the remotest values."""
        remoteness = ((etas - etas.mean(0)) ** 2 / (etas.var(0) + 1e-300)).sum(1)
        chosen = etas[np.resize(np.argsort(-remoteness), _ANNEALED)]
        coupling, field = self.potentials(chosen)
        if not self.graph.has_products and np.all(coupling >= 0) and np.all(field == field[:, :1]):
            colours = self._even_colours()
        else:
            colours = self._noise(_ANNEALED, rng)
            for factor in _COOLING:
                cooled = factor * coupling, factor * field
                colours = self.graph.advance(colours, *cooled, 1, _SWEEPS_PER_FACTOR, rng)[:, 0]
        records, events = self.count(colours), self.from_colours(colours)
        return [
            HeavyState(f"ground state {rank}", records[i], 0.0, events[i], is_phase=False)
            for rank, i in enumerate(np.unique((etas @ records.T).argmax(1)), 1)
        ]

    def recessions(self, values: np.ndarray) -> np.ndarray:
        """The statistics that every observation has at their least or greatest, as directions."""
        statistics, (least, greatest) = self.statistics(values), self.bounds()
        at_least, at_greatest = (statistics == least).all(0), (statistics == greatest).all(0)
        [bounded] = np.nonzero(at_least | at_greatest)
        directions = np.zeros((len(bounded), len(self.names)))
        directions[range(len(bounded)), bounded] = np.where(at_least[bounded], -1, 1)
        return directions

    def all_values(self) -> np.ndarray | None:
        levels = np.broadcast_to(self.levels, self.graph.n_sites)
        if np.log2(levels).sum() > _MAX_ENUMERATED_BITS:
            return None
        return self.from_colours(np.indices(levels.tolist()).reshape(len(levels), -1).T)
