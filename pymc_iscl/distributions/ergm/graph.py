"""The network that compiled code works on: bit sets to test a tie, and lists to walk along them."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from pymc_iscl.distributions.ergm.custom import call_compiled
from pymc_iscl.simulation.generator import hot_loop, inlined


class Graph(NamedTuple):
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
    scratch: np.ndarray
    # For users' terms alone: their addresses, attributes, running sums and the matrix they read.
    addresses: np.ndarray
    values: np.ndarray
    sums: np.ndarray
    adjacency: np.ndarray


def empty_graph(
    n: int, directed: bool, max_ties: int, max_degree: int, addresses: list[int], values: np.ndarray
) -> Graph:
    rows = n * (1 + directed)
    return Graph(
        n,
        rows - n,
        np.zeros((rows, -(-n // 64)), np.uint64),
        np.zeros(rows, np.int32),
        np.empty((rows, max_degree), np.int16),
        np.empty((max_ties, 2), np.int32),
        np.zeros(1, np.int64),
        np.empty(n, np.int64),
        np.array(addresses, np.int64),
        values,
        np.zeros(len(addresses)),
        np.zeros((n, n) if addresses else (0, 0), np.int8),
    )


@intrinsic
def _count_ones(_: Any, word: Any) -> Any:
    return types.int64(word), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def _lowest_one(_: Any, word: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(types.boolean, False))

    return types.int64(word), build


@inlined
def has(graph: Graph, row: int, node: int) -> Any:
    word = graph.bits[np.uint64(row), np.uint64(node >> 6)]
    return np.int64((word >> np.uint64(node & 63)) & np.uint64(1))


@inlined
def _walks_list(graph: Graph, row: int) -> bool:
    """Whether a row's list is quicker to go through than its bit set."""
    words = graph.bits.shape[1]
    return words > 6 and 2 * graph.degree[row] < words


@inlined
def count_common(graph: Graph, a: int, b: int) -> int:
    """The number of nodes in both of two rows."""
    count = 0
    if _walks_list(graph, a):
        for slot in range(graph.degree[a]):
            count += has(graph, b, graph.neighbours[a, slot])
    else:
        for w in range(graph.bits.shape[1]):
            count += _count_ones(graph.bits[np.uint64(a), w] & graph.bits[np.uint64(b), w])
    return count


@inlined
def list_common(graph: Graph, a: int, b: int) -> int:
    """As `count_common`, and leave those nodes at the start of ``graph.scratch``."""
    count = 0
    if _walks_list(graph, a):
        for slot in range(graph.degree[a]):
            graph.scratch[count] = graph.neighbours[a, slot]
            count += has(graph, b, graph.neighbours[a, slot])
    else:
        for w in range(graph.bits.shape[1]):
            word = graph.bits[np.uint64(a), w] & graph.bits[np.uint64(b), w]
            while word:
                graph.scratch[count] = 64 * w + _lowest_one(word)
                word &= word - np.uint64(1)
                count += 1
    return count


@inlined
def _toggle_end(graph: Graph, row: int, node: int, present: int) -> None:
    graph.bits[np.uint64(row), np.uint64(node >> 6)] ^= np.uint64(1) << np.uint64(node & 63)
    size = graph.degree[row]
    if present:
        slot = 0
        while graph.neighbours[row, slot] != node:
            slot += 1
        graph.neighbours[row, slot] = graph.neighbours[row, size - 1]
    else:
        graph.neighbours[row, size] = node
    graph.degree[row] = size + 1 - 2 * present


@inlined
def _toggle(graph: Graph, i: int, j: int, present: int) -> None:
    _toggle_end(graph, i, j, present)
    _toggle_end(graph, graph.incoming + j, i, present)
    if len(graph.addresses):
        graph.adjacency[i, j] = 1 - present
        if not graph.incoming:
            graph.adjacency[j, i] = 1 - present


@inlined
def custom_change(graph: Graph, u: int, i: int, j: int, present: int) -> float:
    """The change statistic of user's term number ``u``, which is shown the tie as absent."""
    if present:
        _toggle(graph, i, j, 1)
    arrays = (graph.adjacency, graph.degree, graph.neighbours, graph.values[u])
    sizes = (graph.n, graph.incoming, graph.neighbours.shape[1], np.int64(i), np.int64(j))
    change = call_compiled(graph.addresses[u], arrays, sizes)
    if present:
        _toggle(graph, i, j, 0)
    return change


@inlined
def add(graph: Graph, i: int, j: int) -> bool:
    """Add a tie that is absent; False if there is no room for it."""
    size, degree = graph.size[0], max(graph.degree[i], graph.degree[graph.incoming + j])
    if size == len(graph.ties) or degree == graph.neighbours.shape[1]:
        return False
    for u in range(len(graph.addresses)):
        graph.sums[u] += custom_change(graph, u, i, j, 0)
    _toggle(graph, i, j, 0)
    graph.ties[size, 0], graph.ties[size, 1] = i, j
    graph.size[0] = size + 1
    return True


@inlined
def remove(graph: Graph, index: int) -> None:
    """Remove the tie in row ``index`` of ``graph.ties``."""
    i, j, last = np.int64(graph.ties[index, 0]), np.int64(graph.ties[index, 1]), graph.size[0] - 1
    _toggle(graph, i, j, 1)
    for u in range(len(graph.addresses)):
        graph.sums[u] -= custom_change(graph, u, i, j, 0)
    graph.ties[index, 0], graph.ties[index, 1] = graph.ties[last, 0], graph.ties[last, 1]
    graph.size[0] = last


@hot_loop
def load(graph: Graph, ties: np.ndarray) -> bool:
    """Replace the ties; False if there is no room for them."""
    for index in range(graph.size[0]):
        _toggle(graph, np.int64(graph.ties[index, 0]), np.int64(graph.ties[index, 1]), 1)
    graph.size[0] = 0
    graph.sums[:] = 0
    fits = True
    for index in range(len(ties)):
        fits &= add(graph, np.int64(ties[index, 0]), np.int64(ties[index, 1]))
    return fits
