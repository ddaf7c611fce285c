"""Gibbs and cluster moves for sites that interact through the products of their colours.

log phi = sum of coupling * (product of an edge's ends) + sum of field[site, colour].
A site's conditional depends on the others only through its rest score, the sum of coupling times
colour over its neighbours. That is kept up to date, so a site that stays as it is costs no sum.
"""

from typing import Any

import numpy as np
from numba import njit
from scipy.special import logit

from pymc_iscl.numerics.random import hot_loop, inlined, streams, uniform
from pymc_iscl.simulation.colouring import Graph, join

# While a rest score moves a log chance by less than this, its powers neither overflow nor revive
# a weight that has underflowed.
_MAX_TILT = 300.0
# To update a row this short costs less than a branch that cannot be predicted.
_SHORT_ROW = 128
# The logits of the ends of equal parts of (0, 1). They nearly always spare a logarithm.
_N_PARTS = 512
_LOGITS = logit(np.linspace(0, 1, _N_PARTS + 1))


def is_dense(n_sites: int, n_edges: int) -> bool:
    """Whether a whole row of couplings, in vector instructions, is quicker than a list of them."""
    return 8 * n_edges > n_sites**2 and n_edges > n_sites


class ScoreGraph(Graph):
    """Site i has the colours 0 to ``levels[i] - 1``. The field must be -inf beyond them."""

    has_products = True

    def __init__(self, levels: np.ndarray, edges: np.ndarray) -> None:
        super().__init__(len(levels), edges)
        self.tops = np.asarray(levels, dtype=np.int64) - 1
        self.is_dense = is_dense(self.n_sites, len(self.edges))
        # A cluster move visits every edge, so it is made in only so many sweeps as to cost little.
        self.cluster_chance = 1 / (4 + self.degrees.mean() / 4)

    def seconds_per_sweep(self, n_colours: int) -> float:
        row = self.n_sites / 7 if self.is_dense else self.degrees.mean() / 2
        return 1e-9 * (20 + self.n_sites * (row + (16 if n_colours == 2 else 35 + 2 * n_colours)))

    def advance(
        self,
        colours: np.ndarray,
        coupling: np.ndarray,
        field: np.ndarray,
        n_records: int,
        spacing: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """As for `Graph`, but the step that is reversible is that from the start to a record."""
        trace = np.empty((len(colours), n_records, self.n_sites), dtype=np.uint8)
        _advance(
            np.array(colours, dtype=np.uint8, order="C"),
            self.tops,
            self.edges,
            self.offsets,
            self.neighbours,
            self.edge_of_neighbour,
            np.array(np.broadcast_to(coupling, (len(colours), len(self.edges))), float, order="C"),
            np.array(np.broadcast_to(field, (*colours.shape, field.shape[2])), float, order="C"),
            self.is_dense,
            self.cluster_chance,
            spacing,
            streams(int(rng.integers(2**62)), len(colours)),
            trace,
        )
        return trace


@inlined
def _shift(
    rest: np.ndarray,
    site: Any,
    step: float,
    pull: np.ndarray,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    dense: bool,
) -> None:
    """Tell a site's neighbours that its colour has risen by ``step``."""
    if dense:
        first = np.uint64(site * len(rest))
        for other in range(np.uint64(len(rest))):
            rest[other] += step * pull[first + other]
    else:
        for k in range(offsets[site], offsets[site + 1]):
            rest[neighbours[k]] += step * pull[k]


@inlined
def _draw(
    site: Any, rest: float, field: np.ndarray, weights: np.ndarray, sums: np.ndarray, u: float
) -> int:
    """A colour from a site's conditional. ``weights`` is exp(field), scaled to a largest of 1."""
    n_colours, total, chosen = len(sums), 0.0, 0
    if n_colours == 2:
        odds, part = field[site, 1] - field[site, 0] + rest, np.uint64(np.int64(u * _N_PARTS))
        is_above = odds > _LOGITS[part + np.uint64(1)]
        if (odds > _LOGITS[part]) != is_above:
            is_above = odds > np.log(u / (1 - u))
        return int(is_above)
    if abs(rest) * n_colours < _MAX_TILT:
        tilt, power = np.exp(rest), 1.0
        for colour in range(n_colours):
            total += weights[site, colour] * power
            sums[colour] = total
            power *= tilt
    else:
        best = -np.inf
        for colour in range(n_colours):
            best = max(best, field[site, colour] + colour * rest)
        for colour in range(n_colours):
            total += np.exp(field[site, colour] + colour * rest - best)
            sums[colour] = total
    for colour in range(n_colours - 1):
        chosen += sums[colour] <= u * total
    return chosen


@hot_loop
def _gibbs(
    colours: np.ndarray,
    rest: np.ndarray,
    pull: np.ndarray,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    dense: bool,
    field: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    backward: bool,
    stream: np.ndarray,
) -> None:
    is_short = dense and len(rest) <= _SHORT_ROW
    for turn in range(len(colours)):
        site = np.uint32(len(colours) - 1 - turn if backward else turn)
        new = _draw(site, rest[site], field, weights, sums, uniform(stream))
        if is_short | (new != colours[site]):
            step, colours[site] = 1.0 * new - colours[site], new
            _shift(rest, site, step, pull, offsets, neighbours, dense)


@hot_loop
def _choose_clusters(
    colours: np.ndarray,
    tops: np.ndarray,
    edges: np.ndarray,
    coupling: np.ndarray,
    field: np.ndarray,
    middle: np.ndarray,
    parent: np.ndarray,
    chosen: np.ndarray,
    stream: np.ndarray,
) -> None:
    """Set ``chosen`` to 1 at the sites whose scale a Swendsen-Wang move turns upside down.

    The spins are the sides of their scales' middles on which the colours lie (Wolff 1989).
    ``middle`` is each site's rest score, were all others at their middles.
    """
    for site in range(len(colours)):
        parent[site], chosen[site] = site, 2.0 * colours[site] - tops[site]
    for edge in range(len(edges)):
        left, right = edges[edge, 0], edges[edge, 1]
        strength, u = coupling[edge] * chosen[left] * chosen[right] / 2, uniform(stream)
        # The first test is implied by the second, and nearly always spares its exponential.
        if u < strength and u < 1 - np.exp(-strength):
            join(parent, left, right)
    # A parent precedes its children, so one pass in order finds every root.
    for site in range(len(colours)):
        parent[site] = root = parent[parent[site]]
        own, side, chosen[site] = colours[site], chosen[site], 0.0
        chosen[root] += field[site, tops[site] - own] - field[site, own] - side * middle[site]
    for site in range(len(colours)):
        if parent[site] == site:
            chosen[site] = uniform(stream) * (1 + np.exp(-chosen[site])) < 1
        chosen[site] = chosen[parent[site]]


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def _advance(
    states: np.ndarray,
    tops: np.ndarray,
    edges: np.ndarray,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    edge_of_neighbour: np.ndarray,
    couplings: np.ndarray,
    fields: np.ndarray,
    dense: bool,
    cluster_chance: float,
    spacing: int,
    chain_streams: np.ndarray,
    trace: np.ndarray,
) -> None:
    _, n_sites, n_colours = fields.shape
    # Rows are padded to whole vectors.
    width = -(-n_sites // 4) * 4
    rest, middle, chosen = np.empty(width), np.empty(width), np.empty(n_sites)
    pull = np.zeros(n_sites * width if dense else len(neighbours))
    weights, sums = np.empty((n_sites, n_colours)), np.empty(n_colours)
    parent = np.empty(n_sites, np.uint32)
    for chain in range(len(states)):
        colours, coupling, field = states[chain], couplings[chain], fields[chain]
        stream = chain_streams[chain]
        rest[:], middle[:] = 0.0, 0.0
        for site in range(n_sites):
            for k in range(offsets[site], offsets[site + 1]):
                place = site * width + neighbours[k] if dense else np.int64(k)
                pull[place] = coupling[edge_of_neighbour[k]]
            _shift(rest, site, 1.0 * colours[site], pull, offsets, neighbours, dense)
            _shift(middle, site, tops[site] / 2, pull, offsets, neighbours, dense)
            best = field[site].max()
            for colour in range(n_colours if n_colours > 2 else 0):
                weights[site, colour] = np.exp(field[site, colour] - best)
        backward = uniform(stream) < 0.5
        for record in range(trace.shape[1]):
            for move in range(2 * spacing):
                if move % 2 == backward:
                    _gibbs(
                        colours,
                        rest,
                        pull,
                        offsets,
                        neighbours,
                        dense,
                        field,
                        weights,
                        sums,
                        backward,
                        stream,
                    )
                elif uniform(stream) < cluster_chance:
                    _choose_clusters(
                        colours, tops, edges, coupling, field, middle, parent, chosen, stream
                    )
                    for site in range(n_sites):
                        if chosen[site]:
                            step = tops[site] - 2.0 * colours[site]
                            colours[site] = tops[site] - colours[site]
                            _shift(rest, site, step, pull, offsets, neighbours, dense)
            for site in range(n_sites):
                trace[chain, record, site] = colours[site]
