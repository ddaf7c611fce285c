"""Count the features of a network, and find how one tie changes their weighted sum.

Every statistic is a weighted sum of the same features, such as the number of nodes of each degree.
So is eta . T, which makes the cost of a move all but independent of the number of terms.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from pymc_iscl.distributions.ergm.graph import (
    BACKWARD,
    FORWARD,
    SHARED_SOURCE,
    SHARED_TARGET,
    BitGraph,
    count_common,
    custom_change,
    degree_of,
    find_common,
    has,
    load,
    neighbour,
    tie,
)
from pymc_iscl.numerics.random import helper, hot_loop, inlined


class Features(NamedTuple):
    """Where each kind of feature starts in their vector, and the data that define them.

    The vector starts with the number of ties in each row of the graph. See `Statistic`.
    """

    match: int
    position: int
    covariate: int
    degree: int
    tie_partners: int
    dyad_partners: int
    isolated: int
    mutual: int
    transitive: int
    cyclic: int
    custom: int
    uses_tie_partners: bool
    uses_dyad_partners: bool
    uses_triples: bool
    # One column for each statistic that has the part: (n, .), (n, .), (.,) and (n, n, .).
    codes: np.ndarray
    positions: np.ndarray
    powers: np.ndarray
    covariates: np.ndarray


@inlined
def _distance(features: Features, m: int, i: int, j: int) -> float:
    distance = abs(features.positions[i, m] - features.positions[j, m])
    return distance if features.powers[m] == 1 else distance ** features.powers[m]


@inlined
def pair_gain(features: Features, weights: np.ndarray, incoming: int, i: int, j: int) -> float:
    """The part of `gain` that does not depend on the other ties."""
    total = weights[np.uint64(i)] + weights[np.uint64(incoming + j)]
    for m in range(features.codes.shape[1]):
        total += weights[features.match + m] * (features.codes[i, m] == features.codes[j, m])
    for m in range(features.positions.shape[1]):
        total += weights[features.position + m] * _distance(features, m, i, j)
    for m in range(features.covariates.shape[2]):
        total += weights[features.covariate + m] * features.covariates[i, j, m]
    return total


@inlined
def _step(weights: np.ndarray, index: int) -> float:
    return weights[np.uint64(index + 1)] - weights[np.uint64(index)]


@helper
def _dyad_partners_gain(graph: BitGraph, weights: np.ndarray, i: int, j: int, start: int) -> float:
    total, incoming = 0.0, graph.incoming
    for slot in range(degree_of(graph, j)):
        k = neighbour(graph, j, slot)
        if k != i:
            total += _step(weights, start + count_common(graph, i, incoming + k))
    for slot in range(degree_of(graph, incoming + i)):
        k = neighbour(graph, incoming + i, slot)
        if k != j:
            total += _step(weights, start + count_common(graph, incoming + j, k))
    return total


@inlined
def gain(
    graph: BitGraph, features: Features, weights: np.ndarray, i: int, j: int, present: int
) -> float:
    """weights . (features with the tie i -> j - features without it), after `find_common`."""
    incoming, n_common = graph.incoming, graph.n_common
    at_i, at_j = degree_of(graph, i) - present, degree_of(graph, incoming + j) - present
    total = pair_gain(features, weights, incoming, i, j)
    total += _step(weights, features.degree + at_i)
    total += _step(weights, features.degree + incoming + at_j)
    partners = transitive = n_common[SHARED_TARGET]
    if incoming:
        at_i, at_j = at_i + degree_of(graph, incoming + i), at_j + degree_of(graph, j)
        partners = n_common[FORWARD]
        transitive += partners + n_common[SHARED_SOURCE]
        total += weights[features.mutual] * has(graph, j, i)
        total += weights[features.cyclic] * n_common[BACKWARD]
    total += weights[np.uint64(features.transitive)] * transitive
    total -= weights[np.uint64(features.isolated)] * (int(at_i == 0) + int(at_j == 0))

    # The tie makes j a partner of (i, k) wherever j -> k, and i one of (k, j) wherever k -> i.
    if features.uses_tie_partners:
        start, sources = features.tie_partners - present, SHARED_SOURCE if incoming else 0
        total += weights[np.uint64(features.tie_partners + partners)]
        for slot in range(n_common[SHARED_TARGET]):
            k = np.int64(graph.common[SHARED_TARGET, slot])
            total += _step(weights, start + count_common(graph, i, incoming + k))
        for slot in range(n_common[sources]):
            k = np.int64(graph.common[sources, slot])
            total += _step(weights, start + count_common(graph, incoming + j, k))
    if features.uses_dyad_partners:
        total += _dyad_partners_gain(graph, weights, i, j, features.dyad_partners - present)
    for u in range(len(graph.addresses)):
        if weights[features.custom + u]:
            total += weights[features.custom + u] * custom_change(graph, u, i, j, present)
    return total


@inlined
def _count_pair(features: Features, counts: np.ndarray, i: int, j: int) -> None:
    for m in range(features.codes.shape[1]):
        counts[features.match + m] += features.codes[i, m] == features.codes[j, m]
    for m in range(features.positions.shape[1]):
        counts[features.position + m] += _distance(features, m, i, j)
    for m in range(features.covariates.shape[2]):
        counts[features.covariate + m] += features.covariates[i, j, m]


@inlined
def _count_dyad_partners(graph: BitGraph, counts: np.ndarray) -> None:
    n, share = graph.n, 1.0 if graph.incoming else 0.5
    paths = graph.common[0]
    paths[:] = 0
    counts[0] = share * n * (n - 1)
    for i in range(n):
        for is_tally in (False, True):
            for k in graph.neighbours[i, : graph.degree[i]]:
                for j in graph.neighbours[k, : graph.degree[k]]:
                    if not is_tally:
                        paths[j] += j != i
                    elif paths[j]:
                        counts[paths[j]] += share
                        counts[0] -= share
                        paths[j] = 0


@inlined
def _count_features(graph: BitGraph, features: Features, counts: np.ndarray) -> None:
    n, incoming, degree = graph.n, graph.incoming, graph.degree
    counts[:] = 0
    for row in range(len(degree)):
        counts[row] = degree[row]
        counts[features.degree + (incoming if row >= n else 0) + degree[row]] += 1
    for node in range(n):
        counts[features.isolated] += degree[node] + degree[incoming + node] == 0
    pairs = transitive = cyclic = 0
    for index in range(graph.size[0]):
        i, j = tie(graph, index)
        _count_pair(features, counts, i, j)
        if features.uses_tie_partners or features.uses_triples:
            partners = count_common(graph, i, incoming + j)
            counts[features.tie_partners + partners] += 1
            transitive += partners
        if incoming:
            pairs += has(graph, j, i)
            if features.uses_triples:
                cyclic += count_common(graph, j, incoming + i)
    counts[features.mutual] = pairs // 2
    counts[features.transitive] = transitive if incoming else transitive // 3
    counts[features.cyclic] = cyclic // 3
    if features.uses_dyad_partners:
        _count_dyad_partners(graph, counts[features.dyad_partners :])
    for u in range(len(graph.addresses)):
        counts[features.custom + u] = graph.sums[u]
    counts[-1] = 1


@helper
def measure(
    graph: BitGraph, features: Features, tables: np.ndarray, counts: np.ndarray, out: np.ndarray
) -> None:
    """Write the statistics into ``out`` (K,), given their weights ``tables`` (L, K)."""
    _count_features(graph, features, counts)
    out[:] = 0
    for index in range(len(counts)):
        if counts[index]:
            for k in range(len(out)):
                out[k] += counts[index] * tables[index, k]


@njit(cache=True, nogil=True)
def measure_each(
    graph: BitGraph, features: Features, tables: np.ndarray, ties: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    """The statistics (G, K) of the networks whose ties lie between successive ``bounds``."""
    counts, out = np.empty(len(tables)), np.empty((len(bounds) - 1, tables.shape[1]))
    for g in range(len(out)):
        load(graph, ties[bounds[g] : bounds[g + 1]])
        measure(graph, features, tables, counts, out[g])
    return out


@hot_loop
def gains(
    graph: BitGraph, features: Features, weights: np.ndarray, dyads: np.ndarray, out: np.ndarray
) -> None:
    """Write the `gain` of each dyad (D, 2) into ``out`` (D,)."""
    for d in range(len(dyads)):
        i, j = np.int64(dyads[d, 0]), np.int64(dyads[d, 1])
        if features.uses_tie_partners or features.uses_triples:
            find_common(graph, i, j)
        out[d] = gain(graph, features, weights, i, j, has(graph, i, j))


@hot_loop
def sum_over_pairs(
    features: Features, weights: np.ndarray, n: int, incoming: int, softplus: bool
) -> float:
    """The sum over all dyads of `pair_gain`, or of log(1 + exp(`pair_gain`))."""
    total = 0.0
    for i in range(n):
        row = 0.0
        for j in range(n if incoming else i):
            if j != i:
                value = pair_gain(features, weights, incoming, i, j)
                row += np.logaddexp(0.0, value) if softplus else value
        total += row
    return total
