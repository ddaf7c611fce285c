"""Metropolis-Hastings on ties.

A move removes a tie at random, or adds one: at a dyad drawn by its covariates, across a path of two
ties, or against an existing tie. A tie that sits in triangles is hard to remove unless it is as
easy to put back, so it is the second kind that lets clusters mix.

The chain is lifted: it goes on adding, or removing, until a move fails, and then turns round. That
keeps its distribution, and crosses the range of densities sooner than a random walk.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from pymc_iscl.distributions.ergm.features import Features, gain, measure
from pymc_iscl.distributions.ergm.graph import (
    BitGraph,
    add,
    degree_of,
    find_common,
    has,
    load,
    neighbour,
    remove,
    tie,
)
from pymc_iscl.distributions.ergm.proposal import DyadBlocks, Weighted, draw_dyad, weigh
from pymc_iscl.numerics.random import below, helper, inlined, uniform


class Mix(NamedTuple):
    """The shares of added ties that close a path, and that return a tie."""

    closing: float
    returning: float


@inlined
def _total_degree(graph: BitGraph, k: int) -> int:
    return degree_of(graph, k) + (degree_of(graph, graph.incoming + k) if graph.incoming else 0)


@inlined
def _any_neighbour(graph: BitGraph, k: int, slot: int) -> Any:
    if slot < degree_of(graph, k):
        return neighbour(graph, k, slot)
    return neighbour(graph, graph.incoming + k, slot - degree_of(graph, k))


@inlined
def _draw_closing(graph: BitGraph, stream: np.ndarray) -> tuple[Any, Any]:
    """The ends of a path i - k - j in any directions: first a tie, then another at one end."""
    end = below(stream, 2 * graph.size[0])
    i, k = tie(graph, end >> 1, end & 1)
    last = _total_degree(graph, k) - 1
    slot = below(stream, last)
    is_same_tie = _any_neighbour(graph, k, slot) == i
    if graph.incoming:
        is_same_tie &= (slot < degree_of(graph, k)) == end & 1
    return i, _any_neighbour(graph, k, last if is_same_tie else slot)


@inlined
def _closing_weight(graph: BitGraph) -> float:
    """The probability that `_draw_closing` gives the dyad in hand, times the number of ties."""
    total = 0.0
    for sides in range(4 if graph.incoming else 1):
        for slot in range(graph.n_common[sides]):
            total += 1 / (_total_degree(graph, np.int64(graph.common[sides, slot])) - 1)
    return total / 2 if graph.incoming else total


@helper
def _move(
    graph: BitGraph,
    features: Features,
    weights: np.ndarray,
    blocks: DyadBlocks,
    weighted: Weighted,
    mix: Mix,
    stream: np.ndarray,
    n_moves: int,
) -> bool:
    """Make ``n_moves`` proposals; False if the network has outgrown its room."""
    by_covariates = 1 - mix.closing - mix.returning
    removing = below(stream, 2)
    for _ in range(n_moves):
        present, removing = removing, 1 - removing
        size, kind, index = graph.size[0], 1.0 if present else uniform(stream), 0
        if kind < by_covariates:
            i, j = draw_dyad(blocks, weighted, stream)
        elif size == 0:
            continue
        elif kind < by_covariates + mix.closing:
            i, j = _draw_closing(graph, stream)
        else:
            index = below(stream, size)
            i, j = tie(graph, index, 1 - present)
        if not present and (i == j or has(graph, i, j)):
            continue

        others, local = size - present, 0.0
        if mix.closing:
            find_common(graph, i, j)
            local = mix.closing * _closing_weight(graph)
        if mix.returning:
            local += mix.returning * has(graph, j, i)
        adding = by_covariates * weighted.probability[blocks.classes[i], blocks.classes[j]]
        # The chance to propose adding this tie, over the chance to propose removing it again.
        ratio = (adding + local / max(others, 1)) * (others + 1)
        odds = np.exp(gain(graph, features, weights, i, j, present))
        if np.isnan(odds):
            return False
        if present:
            if uniform(stream) * odds < ratio:
                remove(graph, index)
                removing = 1
        elif uniform(stream) * ratio < odds:
            if not add(graph, i, j):
                return False
            removing = 0
    return True


@inlined
def _two_paths(graph: BitGraph) -> int:
    total = 0
    for row in range(len(graph.degree)):
        total += degree_of(graph, row) ** 2
    return total


@njit(cache=True, nogil=True)
def run_chain(
    graph: BitGraph,
    features: Features,
    tables: np.ndarray,
    blocks: DyadBlocks,
    mix: Mix,
    eta: np.ndarray,
    ties: np.ndarray,
    stream: np.ndarray,
    sweep: int,
    spacing: int,
    max_two_paths: int,
    records: np.ndarray,
) -> bool:
    """Fill ``records`` (n_records, K) from the start ``ties``; False if the chain runs away."""
    weights, counts = np.zeros(len(tables)), np.empty(len(tables))
    for index in range(len(tables)):
        for k in range(len(eta)):
            weights[index] += tables[index, k] * eta[k]
    weighted = weigh(blocks, eta, graph.incoming > 0)
    if not load(graph, ties):
        return False
    for record in records:
        for _ in range(spacing):
            if not _move(graph, features, weights, blocks, weighted, mix, stream, sweep):
                return False
            if max_two_paths and _two_paths(graph) > max_two_paths:
                return False
        measure(graph, features, tables, counts, record)
    return True
