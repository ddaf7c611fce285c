"""The network that compiled code works on: bit sets to test a tie, and lists to walk along them."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from pymc_iscl.distributions.ergm.custom import call_compiled
from pymc_iscl.numerics.random import helper, hot_loop, inlined

# The kinds of path: i -> k <- j, i <- k <- j, i -> k -> j and i <- k -> j. An undirected network
# has only the first.
SHARED_TARGET, BACKWARD, FORWARD, SHARED_SOURCE = range(4)
# Bit sets are padded to this length, so that small networks need no loop over them.
_FEW_WORDS = 4


class BitGraph(NamedTuple):
    """Row i holds the ties from node i, and row ``incoming + i`` those to it.

    In an undirected network ``incoming`` is 0, so the same code serves both kinds.
    """

    n: int
    incoming: int
    bits: np.ndarray
    degree: np.ndarray
    neighbours: np.ndarray
    # The first size[0] rows are the ties, in any order.
    ties: np.ndarray
    size: np.ndarray
    # For the dyad (i, j) in hand: the nodes k on each kind of path i - k - j, and their numbers.
    common: np.ndarray
    n_common: np.ndarray
    # For users' terms alone: their addresses, attributes, running sums and the matrix they read.
    addresses: np.ndarray
    values: np.ndarray
    sums: np.ndarray
    adjacency: np.ndarray


def empty_graph(
    n: int, directed: bool, max_ties: int, max_degree: int, addresses: list[int], values: np.ndarray
) -> BitGraph:
    rows = n * (1 + directed)
    return BitGraph(
        n,
        rows - n,
        np.zeros((rows, max(_FEW_WORDS, -(-n // 64))), np.uint64),
        np.zeros(rows, np.uint16),
        np.empty((rows, max_degree), np.uint16),
        np.empty((max_ties, 2), np.uint16),
        np.zeros(1, np.int64),
        np.empty((4, n), np.uint16),
        np.zeros(4, np.int64),
        np.array(addresses, np.int64),
        values,
        np.zeros(len(addresses)),
        np.zeros((n, n) if addresses else (0, 0), np.int8),
    )


@intrinsic
def _count_ones(_: Any, word: Any) -> Any:
    return types.int64(word), lambda context, builder, signature, args: builder.ctpop(args[0])


@inlined
def has(graph: BitGraph, row: int, node: int) -> Any:
    word = graph.bits[np.uint64(row), np.uint64(node >> 6)]
    return np.int64((word >> np.uint64(node & 63)) & np.uint64(1))


@inlined
def degree_of(graph: BitGraph, row: int) -> Any:
    return np.int64(graph.degree[np.uint64(row)])


@inlined
def neighbour(graph: BitGraph, row: int, slot: int) -> Any:
    return np.int64(graph.neighbours[np.uint64(row), np.uint64(slot)])


@inlined
def tie(graph: BitGraph, index: int, first: int = 0) -> tuple[Any, Any]:
    """The ends of a tie; reversed if ``first`` is 1."""
    row = np.uint64(index)
    i, j = graph.ties[row, np.uint64(first)], graph.ties[row, np.uint64(1 - first)]
    return np.int64(i), np.int64(j)


@inlined
def _both(graph: BitGraph, a: int, b: int, word: int) -> Any:
    return graph.bits[np.uint64(a), word] & graph.bits[np.uint64(b), word]


@inlined
def count_common(graph: BitGraph, a: int, b: int) -> int:
    """The number of nodes in both of two rows."""
    count, words = 0, graph.bits.shape[1]
    if words == _FEW_WORDS:
        for word in range(_FEW_WORDS):
            count += _count_ones(_both(graph, a, b, word))
    elif 2 * degree_of(graph, a) < words:
        for slot in range(degree_of(graph, a)):
            count += has(graph, b, neighbour(graph, a, slot))
    else:
        for word in range(words):
            count += _count_ones(_both(graph, a, b, word))
    return count


@inlined
def find_common(graph: BitGraph, i: int, j: int) -> None:
    """Fill ``graph.common`` and ``graph.n_common`` for the dyad (i, j)."""
    for sides in range(4 if graph.incoming else 1):
        a, b = i + graph.incoming * (sides & 1), j + graph.incoming * (sides >> 1)
        if degree_of(graph, a) > degree_of(graph, b):
            a, b = b, a
        count = 0
        if graph.bits.shape[1] > _FEW_WORDS or count_common(graph, a, b):
            for slot in range(degree_of(graph, a)):
                k = neighbour(graph, a, slot)
                graph.common[sides, np.uint64(count)] = k
                count += has(graph, b, k)
        graph.n_common[sides] = count


@inlined
def _toggle_end(graph: BitGraph, row: int, node: int, present: int) -> None:
    graph.bits[np.uint64(row), np.uint64(node >> 6)] ^= np.uint64(1) << np.uint64(node & 63)
    slot = size = degree_of(graph, row)
    if present:
        slot = 0
        while neighbour(graph, row, slot) != node:
            slot += 1
        node = neighbour(graph, row, size - 1)
    graph.neighbours[np.uint64(row), np.uint64(slot)] = node
    graph.degree[np.uint64(row)] = size + 1 - 2 * present


@inlined
def toggle(graph: BitGraph, i: int, j: int, present: int) -> None:
    """Change a dyad everywhere but in the list of ties."""
    _toggle_end(graph, i, j, present)
    _toggle_end(graph, graph.incoming + j, i, present)
    if len(graph.addresses):
        graph.adjacency[i, j] = 1 - present
        if not graph.incoming:
            graph.adjacency[j, i] = 1 - present


@helper
def custom_change(graph: BitGraph, u: int, i: int, j: int, present: int) -> float:
    """The change statistic of user's term number ``u``, which is shown the tie as absent."""
    if present:
        toggle(graph, i, j, 1)
    arrays = (graph.adjacency, graph.degree, graph.neighbours, graph.values[u])
    sizes = (graph.n, graph.incoming, graph.neighbours.shape[1], np.int64(i), np.int64(j))
    change = call_compiled(graph.addresses[u], arrays, sizes)
    if present:
        toggle(graph, i, j, 0)
    return change


@inlined
def add(graph: BitGraph, i: int, j: int) -> bool:
    """Add a tie that is absent; False if there is no room for it."""
    size, degree = graph.size[0], max(degree_of(graph, i), degree_of(graph, graph.incoming + j))
    if size == len(graph.ties) or degree == graph.neighbours.shape[1]:
        return False
    for u in range(len(graph.addresses)):
        graph.sums[u] += custom_change(graph, u, i, j, 0)
    toggle(graph, i, j, 0)
    graph.ties[size, 0], graph.ties[size, 1] = i, j
    graph.size[0] = size + 1
    return True


@inlined
def remove(graph: BitGraph, index: int) -> None:
    """Remove the tie in row ``index`` of ``graph.ties``."""
    (i, j), last = tie(graph, index), graph.size[0] - 1
    toggle(graph, i, j, 1)
    for u in range(len(graph.addresses)):
        graph.sums[u] -= custom_change(graph, u, i, j, 0)
    graph.ties[index, 0], graph.ties[index, 1] = graph.ties[last, 0], graph.ties[last, 1]
    graph.size[0] = last


@hot_loop
def load(graph: BitGraph, ties: np.ndarray) -> bool:
    """Replace the ties; False if there is no room for them."""
    for index in range(graph.size[0]):
        i, j = tie(graph, index)
        toggle(graph, i, j, 1)
    graph.size[0] = 0
    graph.sums[:] = 0
    fits = True
    for index in range(len(ties)):
        fits &= add(graph, np.int64(ties[index, 0]), np.int64(ties[index, 1]))
    return fits
