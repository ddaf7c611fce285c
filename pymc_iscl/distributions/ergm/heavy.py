"""Search for the networks that outweigh those like the data.

The best shapes of a catalogue are relaxed by Gibbs sweeps over all dyads. If a sweep reaches y with
probability q, the mean of phi(y) / q is Z. So 1 / q counts the graphs around y, as a lower bound.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.spatial import distance

from pymc_iscl.distributions.ergm.features import Features, gain
from pymc_iscl.distributions.ergm.formula import Formula
from pymc_iscl.distributions.ergm.graph import BitGraph, degree_of, find_common, has, load, toggle
from pymc_iscl.distributions.ergm.shapes import Catalogue, Motifs, density_label
from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.numerics.random import hot_loop, streams, uniform
from pymc_iscl.simulation.base import HeavyState

_SWEEPS, _PER_KIND, _TANGENTS = 8, 3, 3
# Steps along lists of neighbours: for one dyad, and for all the sweeps from one shape.
_DYAD_WORK, _MAX_WORK = 4, 4e7
# Relaxing may gain this many nats for each node, beyond what the data's phase gains.
_MARGIN = 2.0
# A count is far above another at this many of its Poisson sds.
_FAR = 10.0


@hot_loop
def _sweep(
    graph: BitGraph, features: Features, weights: np.ndarray, stream: np.ndarray, work: float
) -> tuple[float, float]:
    """Redraw each dyad: -log of the outcome's probability, and the work left, or -1 if none."""
    surprise = 0.0
    for i in range(graph.n):
        for j in range(graph.n if graph.incoming else i):
            if i == j:
                continue
            present, ends = has(graph, i, j), (degree_of(graph, i), degree_of(graph, j))
            work -= _DYAD_WORK + (ends[0] + ends[1] if features.uses_dyad_partners else min(ends))
            find_common(graph, i, j)
            odds = np.exp(min(gain(graph, features, weights, i, j, present), 700.0))
            tied = uniform(stream) * (1 + odds) < odds
            surprise += np.log1p(1 / odds if tied else odds)
            if tied != present:
                toggle(graph, i, j, present)
        if work < 0:
            return np.nan, -1.0
    return surprise, work


def _far_apart(points: np.ndarray, count: int) -> np.ndarray:
    """The first point, and then each time the one that is furthest from those chosen."""
    scores, chosen = (points - points[0]) / (points.std(0) + 1e-12), [0]
    for _ in range(count - 1):
        chosen.append(int(distance.cdist(scores, scores[chosen]).min(1).argmax()))
    return points[np.unique(chosen)]


class Search:
    """``typical`` ties are like the data, and ``complete`` (K,) are that graph's statistics."""

    def __init__(self, formula: Formula, typical: np.ndarray, complete: np.ndarray | None) -> None:
        self.formula, self.typical = formula, typical
        self.catalogue = Catalogue(formula, complete, len(typical) / formula.nodes.n_dyads)
        self.usual = formula.measure(typical)[0]
        self.far = np.flatnonzero(self._is_far(self.catalogue.records))

    def _is_far(self, records: np.ndarray) -> np.ndarray:
        usual = abs(self.usual - self.catalogue.empty)
        return (abs(records - self.catalogue.empty) > usual + _FAR * np.sqrt(usual + 1)).any(-1)

    def _can_relax(self, n_ties: float) -> bool:
        nodes = self.formula.nodes
        return nodes.n_dyads * (_DYAD_WORK + 2 * n_ties / len(nodes)) < _MAX_WORK

    def _relax(
        self, ties: np.ndarray, eta: np.ndarray, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
        """After each sweep that the budget allows: the ties, their statistics, and -log q."""
        formula, n, work = self.formula, len(self.formula.nodes), _MAX_WORK
        graph, [stream] = formula.graph(len(ties), n - 1), streams(int(rng.integers(2**62)), 1)
        load(graph, np.ascontiguousarray(ties, np.int32))
        for _ in range(_SWEEPS):
            surprise, work = _sweep(graph, formula.features, formula.tables @ eta, stream, work)
            if not np.isfinite(surprise):
                return
            matrix = np.unpackbits(graph.bits[:n].view(np.uint8), 1, n, "little")
            ties = formula.nodes.ties(matrix)
            yield ties, formula.measure(ties)[0], surprise

    def _like_the_data(self, eta: np.ndarray, rng: np.random.Generator) -> Iterator[HeavyState]:
        yield HeavyState("the empty graph", self.catalogue.empty, 0.0, self.typical[:0])
        yield HeavyState("a graph like the data", self.usual, 0.0, self.typical)
        records, log_counts = self.catalogue.records, self.catalogue.log_counts
        if not self._is_far(records[-2]) and np.isfinite(records[-2]).all():
            yield HeavyState("a graph like the data", records[-2], log_counts[-2])
        if self._can_relax(len(self.typical)):
            for ties, record, surprise in islice(self._relax(self.typical, eta, rng), 1):
                if not self._is_far(record):
                    yield HeavyState("a graph like the data", record, surprise, ties)

    def _is_reached(self, records: np.ndarray, eta: np.ndarray, rng: np.random.Generator) -> bool:
        """Whether sweeps from the data come to such records (n, K) too."""
        own = np.array([record for _, record, _ in self._relax(self.typical, eta, rng)])
        if len(own) < 2:
            return False
        own = own[len(own) // 2 :]
        scale = own.std(0) + np.sqrt(abs(own.mean(0) - self.catalogue.empty) + 1)
        return bool(np.all(abs(records.mean(0) - own.mean(0)) < _FAR * scale))

    def _from_shape(
        self, index: int, eta: np.ndarray, rng: np.random.Generator
    ) -> Iterator[HeavyState]:
        catalogue, nodes = self.catalogue, self.formula.nodes
        (shapes, s), log_count = catalogue[index], catalogue.log_counts[index]
        label, sweeps, start = shapes.label(s), [], None
        if self._can_relax(catalogue.n_ties[index]):
            start = shapes.ties(s, nodes.directed, rng)
            for sweep in self._relax(start, eta, rng):
                if not self._is_far(sweep[1]):
                    return
                sweeps.append(sweep)
        if not sweeps or start is None:
            yield HeavyState(label, catalogue.records[index], log_count, start)
            return
        ends, records, surprises = zip(*sweeps[len(sweeps) // 2 :], strict=True)
        kept = nodes.adjacency(ends[-1])[*start.T].sum()
        # Labellings are apart only while the shape stands out from the ties around it.
        stands = kept > 0.75 * len(start) and len(ends[-1]) - kept < (nodes.n_dyads - kept) / 4
        if not (stands and isinstance(shapes, Motifs)) or len(start) == nodes.n_dyads:
            label, log_count = density_label(density := len(ends[-1]) / nodes.n_dyads), 0.0
            if density < 0.5 and self._is_reached(np.array(records), eta, rng):
                return
        yield HeavyState(label, np.mean(records, 0), log_count + np.mean(surprises), ends[-1])
        if log_count:
            # Elsewhere along the wall, the ties around the shape may cost more than they bring.
            yield HeavyState(label, catalogue.records[index], log_count, start)

    def _best_shapes(self, etas: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Of each kind, the shapes that come nearest to just outweighing the data, and where."""
        catalogue, best = self.catalogue, []
        for kind in np.unique(catalogue.kinds[self.far]):
            own = self.far[catalogue.kinds[self.far] == kind]
            gains, log_counts = catalogue.records[own] - catalogue.empty, catalogue.log_counts[own]
            blocks = chunks(len(etas), len(own))
            winners = np.concatenate([(etas[b] @ gains.T + log_counts).argmax(1) for b in blocks])
            # The ties around a shape weigh about as much as the data's phase, so both are left out.
            leads = (etas * gains[winners]).sum(1) + log_counts[winners]
            if kind == "random":
                usual = etas @ (catalogue.records[-2] - catalogue.empty) + catalogue.log_counts[-2]
                leads -= np.fmax(usual, 0)
            best.append((own[winners], leads))
        for winners, leads in best:
            is_first = np.max([other for _, other in best], 0) <= np.maximum(leads, 0)
            order = np.flatnonzero(is_first & (leads > -_MARGIN * (20 + len(self.formula.nodes))))
            order = order[np.argsort(abs(leads[order]))]
            firsts = np.sort(np.unique(winners[order], return_index=True)[1])
            for winner in winners[order[firsts[:_PER_KIND]]]:
                own = order[winners[order] == winner]
                # A state's weight is a tangent to its phase's log Z, so a wall takes several.
                count = _TANGENTS if leads[own].max() > 0 else 1
                nearest = etas[own[: max(count, len(own) // 8)]]
                yield from ((winner, eta) for eta in _far_apart(nearest, count))

    def __call__(self, etas: np.ndarray, rng: np.random.Generator) -> list[HeavyState]:
        found = [y for at in self._best_shapes(etas) for y in self._from_shape(*at, rng)]
        return [*self._like_the_data(np.median(etas, 0), rng), *found] if found else []
