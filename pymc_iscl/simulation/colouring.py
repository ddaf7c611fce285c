"""Gibbs and cluster moves for colourings of a graph.

log phi = sum over edges of coupling * (the ends agree) + sum over sites of field[site, colour].
"""

import numpy as np
from numba import njit

from pymc_iscl.numerics.random import below, inlined, streams, uniform

MAX_COLOURS = 256


class Graph:
    """``n_sites`` sites, joined by ``edges`` (E, 2), each given once.

    Its methods take ``coupling`` (C, E or 1) and ``field`` (C, n_sites or 1, n_colours) for C
    chains. A field of -inf rules a colour out.
    """

    # Whether a coupling multiplies the product of an edge's colours, and not their agreement.
    has_products = False

    def __init__(self, n_sites: int, edges: np.ndarray) -> None:
        self.n_sites, self.edges = n_sites, np.ascontiguousarray(edges, dtype=np.uint32)
        ends = self.edges.ravel()
        order = np.argsort(ends, kind="stable")
        self.degrees = np.bincount(ends, minlength=n_sites)
        self.offsets = np.concatenate([[0], self.degrees.cumsum()]).astype(np.uint32)
        self.neighbours = ends[order ^ 1]
        self.edge_of_neighbour = (order // 2).astype(np.uint32)

    def seconds_per_sweep(self, n_colours: int) -> float:
        return 1e-9 * (200 + self.n_sites * (20 * n_colours - 20) + 6 * len(self.edges))

    def advance(
        self,
        colours: np.ndarray,
        coupling: np.ndarray,
        field: np.ndarray,
        n_records: int,
        spacing: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """The colours (C, n_records, n_sites) of chains that start at ``colours`` (C, n_sites).

        A sweep is a Gibbs pass and a cluster move. The step from one record to the next is
        reversible, so it can serve as a Metropolis proposal.
        """
        trace = np.empty((len(colours), n_records, self.n_sites), dtype=np.uint8)
        _advance(
            np.array(colours, dtype=np.uint8, order="C"),
            self.edges,
            self.offsets,
            self.neighbours,
            self.edge_of_neighbour,
            np.array(coupling, dtype=float, order="C"),
            np.array(field, dtype=float, order="C"),
            spacing,
            streams(int(rng.integers(2**62)), len(colours)),
            trace,
        )
        return trace

    def log_phi(self, colours: np.ndarray, coupling: np.ndarray, field: np.ndarray) -> np.ndarray:
        """log phi (C,) of ``colours`` (C, n_sites)."""
        coupling = np.broadcast_to(coupling, (len(colours), len(self.edges)))
        own = np.take_along_axis(field, colours[..., None], 2).sum((1, 2))
        return own + _over_edges(colours, self.edges, coupling, self.has_products)


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _over_edges(
    colours: np.ndarray, edges: np.ndarray, coupling: np.ndarray, has_products: bool
) -> np.ndarray:
    totals = np.empty(len(colours))
    for chain, colour in enumerate(colours):
        total = 0.0
        for edge in range(len(edges)):
            left, right = colour[edges[edge, 0]], colour[edges[edge, 1]]
            total += coupling[chain, edge] * (left * right if has_products else left == right)
        totals[chain] = total
    return totals


@inlined
def _gibbs(
    colours: np.ndarray,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    pull: np.ndarray,
    field: np.ndarray,
    scores: np.ndarray,
    backward: bool,
    stream: np.ndarray,
) -> None:
    n_colours = len(scores)
    by_edge, by_site = np.uint32(len(pull) > 1), np.uint32(len(field) > 1)
    for turn in range(len(colours)):
        site = np.uint32(len(colours) - 1 - turn if backward else turn)
        row, u = site * by_site, uniform(stream)
        around = range(offsets[site], offsets[site + np.uint32(1)])
        if n_colours == 2:
            # The logarithm does not wait for the site before, as an exponential of the sum would.
            against = field[row, 0] - field[row, 1]
            for k in around:
                against += pull[k * by_edge] * (1 - 2 * np.int32(colours[neighbours[k]]))
            colours[site] = against < np.log((1 - u) / u)
            continue
        for colour in range(n_colours):
            scores[colour] = field[row, colour]
        for k in around:
            scores[colours[neighbours[k]]] += pull[k * by_edge]
        best, total, chosen = scores[0], 0.0, 0
        for colour in range(1, n_colours):
            best = max(best, scores[colour])
        for colour in range(n_colours):
            total += np.exp(scores[colour] - best)
            scores[colour] = total
        for colour in range(n_colours - 1):
            chosen += scores[colour] <= u * total
        colours[site] = chosen


@inlined
def join(parent: np.ndarray, left: np.uint32, right: np.uint32) -> None:
    """Unite the clusters of two sites, under the lower root."""
    first, second = parent[parent[left]], parent[parent[right]]
    while (parent[first] != first) | (parent[second] != second):
        parent[first], parent[second] = parent[parent[first]], parent[parent[second]]
        first, second = parent[first], parent[second]
    parent[max(first, second)] = parent[left] = parent[right] = min(first, second)


@inlined
def _pair_colours(partner: np.ndarray, order: np.ndarray, stream: np.ndarray) -> None:
    for i in range(len(order)):
        j = below(stream, i + 1)
        order[i] = order[j]
        order[j] = partner[i] = i
    for i in range(1, len(order), 2):
        partner[order[i]], partner[order[i - 1]] = order[i - 1], order[i]


@inlined
def _swap_clusters(
    colours: np.ndarray,
    edges: np.ndarray,
    bond: np.ndarray,
    field: np.ndarray,
    partner: np.ndarray,
    parent: np.ndarray,
    gain: np.ndarray,
    held: np.ndarray,
    stream: np.ndarray,
) -> None:
    """A Swendsen-Wang move within each pair of colours, which serves couplings of both signs.

    ``bond`` is the chance that a satisfied edge holds, with the sign of its coupling.
    """
    by_edge, by_site = np.uint32(len(bond) > 1), np.uint32(len(field) > 1)
    for site in range(len(colours)):
        parent[site], gain[site] = site, 0.0
    # Listing the bonds first spares a branch that cannot be predicted.
    n_held = np.uint32(0)
    for edge in range(len(edges)):
        chance, left, right = bond[np.uint32(edge) * by_edge], edges[edge, 0], edges[edge, 1]
        wanted = colours[left] if chance > 0 else partner[colours[left]]
        held[n_held] = edge
        n_held += np.uint32((colours[right] == wanted) & (uniform(stream) < abs(chance)))
    for edge in held[:n_held]:
        join(parent, edges[edge, 0], edges[edge, 1])
    # A parent precedes its children, so one pass in order finds every root.
    for site in range(len(colours)):
        parent[site] = root = parent[parent[site]]
        row, colour = np.uint32(site) * by_site, colours[site]
        gain[root] += field[row, partner[colour]] - field[row, colour]
    for site in range(len(colours)):
        odds = 1.0 if gain[site] == 0 else np.exp(-gain[site])
        gain[site] = uniform(stream) * (1 + odds) < 1
        colours[site] ^= (partner[colours[site]] ^ colours[site]) * np.uint8(gain[parent[site]])


@njit(cache=True, nogil=True, error_model="numpy")
def _advance(
    states: np.ndarray,
    edges: np.ndarray,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    edge_of_neighbour: np.ndarray,
    couplings: np.ndarray,
    fields: np.ndarray,
    spacing: int,
    chain_streams: np.ndarray,
    trace: np.ndarray,
) -> None:
    n_sites, n_colours, shared = states.shape[1], fields.shape[2], couplings.shape[1] == 1
    scores, gain, parent = np.empty(n_colours), np.empty(n_sites), np.empty(n_sites, np.uint32)
    partner, order = np.empty(n_colours, np.uint8), np.empty(n_colours, np.uint8)
    bond, pull = np.empty(couplings.shape[1]), np.empty(1 if shared else len(neighbours))
    held = np.empty(len(edges), np.uint32)
    for chain in range(len(states)):
        colours, coupling, field = states[chain], couplings[chain], fields[chain]
        stream = chain_streams[chain]
        for edge in range(len(bond)):
            bond[edge] = np.copysign(np.expm1(-abs(coupling[edge])), coupling[edge])
        for k in range(len(pull)):
            pull[k] = coupling[0 if shared else edge_of_neighbour[k]]
        for record in range(trace.shape[1]):
            backward = uniform(stream) < 0.5
            for move in range(2 * spacing):
                if move % 2 == backward:
                    _gibbs(colours, offsets, neighbours, pull, field, scores, backward, stream)
                else:
                    _pair_colours(partner, order, stream)
                    _swap_clusters(colours, edges, bond, field, partner, parent, gain, held, stream)
            for site in range(n_sites):
                trace[chain, record, site] = colours[site]
