"""What the Ising and Potts families share: they colour a graph."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.simulation.base import Extreme, HeavyState, State
from pymc_iscl.simulation.colouring import Graph
from pymc_iscl.simulation.family import Family
from pymc_iscl.supports import Discrete

_MAX_ENUMERATED_BITS = 20
_SWEEPS_PER_REDRAW = 2
# Annealing: its runs, the factors by which it scales eta, and the sweeps at each.
_ANNEALED, _COOLING, _SWEEPS_PER_FACTOR = 8, np.geomspace(0.5, 32, 13), 3


class FieldFamily(Family):
    """A state is the colours of the sites, (n_sites,) uint8. Colour c stands for ``labels[c]``."""

    is_finite = can_redraw = True
    labels: np.ndarray

    def __init__(self, graph: Graph, labels: Sequence[int]) -> None:
        self.graph, self.labels, self.n_colours = graph, np.array(labels), len(labels)
        self.seconds_per_sweep = graph.seconds_per_sweep(self.n_colours)

    def at_sites(self, arrays: np.ndarray) -> np.ndarray:
        """The entries (n, n_sites, ...) of arrays (n, *support.shape, ...)."""
        return arrays

    @abstractmethod
    def to_colours(self, values: np.ndarray) -> np.ndarray:
        """The colours (n, n_sites) of values (n, *support.shape)."""

    @abstractmethod
    def from_colours(self, colours: np.ndarray) -> np.ndarray:
        """The inverse of `to_colours`."""

    @abstractmethod
    def count(self, colours: np.ndarray) -> np.ndarray:
        """T (n, K) of colours (n, n_sites)."""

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
        for chains in chunks(len(colours), n_sites * n_records + len(self.graph.edges)):
            potentials = self.potentials(params[0][chains])
            for block in chunks(n_records, n_sites):
                part = records[chains, block]
                trace = self.graph.advance(
                    colours[chains], *potentials, part.shape[1], spacing, rng
                )
                part[:] = self.count(trace.reshape(-1, n_sites)).reshape(part.shape)
                colours[chains] = trace[:, -1]
        return list(colours), records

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
            field = field + self.at_sites(evidence[rows])
        is_own = colours[..., None] == np.arange(self.n_colours)
        field = np.where(self.at_sites(free[rows])[..., None], field, np.where(is_own, 0, -np.inf))
        rng, values = np.random.default_rng(seed), values.copy()
        trace = self.graph.advance(colours, coupling, field, 1, _SWEEPS_PER_REDRAW, rng)
        values[rows] = self.from_colours(trace[:, 0])
        return values

    def extremes(self, rng: np.random.Generator) -> list[Extreme]:
        noise = rng.integers(self.n_colours, size=(1, self.graph.n_sites), dtype=np.uint8)
        colours = np.vstack([*(np.full_like(noise, c) for c in range(self.n_colours)), noise])
        labels = [*(f"all sites equal to {label}" for label in self.labels), "random sites"]
        known = [1] * self.n_colours + [0]
        corners = zip(labels, self.count(colours), self.from_colours(colours), known, strict=True)
        return [Extreme(*corner) for corner in corners]

    def heavy_states(self, etas: np.ndarray, rng: np.random.Generator) -> list[HeavyState]:
        """Ground states, such as checkerboards, by annealing at the remotest values."""
        remoteness = ((etas - etas.mean(0)) ** 2 / (etas.var(0) + 1e-300)).sum(1)
        chosen = etas[np.resize(np.argsort(-remoteness), _ANNEALED)]
        coupling, field = self.potentials(chosen)
        if np.all(coupling >= 0) and np.all(field == field[:, :1]):
            colours = np.arange(self.n_colours, dtype=np.uint8)[:, None].repeat(
                self.graph.n_sites, 1
            )
        else:
            colours = rng.integers(
                self.n_colours, size=(_ANNEALED, self.graph.n_sites), dtype=np.uint8
            )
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
        if self.graph.n_sites * np.log2(self.n_colours) > _MAX_ENUMERATED_BITS:
            return None
        return self.from_colours(Discrete(self.graph.n_sites, self.n_colours).states())
