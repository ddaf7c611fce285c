"""Births and deaths of points, which are kept in a grid so that a move sees only those near it."""

from typing import NamedTuple

import numpy as np

from pymc_iscl.numerics.random import below, hot_loop, inlined, uniform

_END = -1


class Pattern(NamedTuple):
    """Points in [0, width] x [0, height]. Those of each cell of the grid form a linked list."""

    width: float
    height: float
    radius: float
    points: np.ndarray
    first: np.ndarray
    following: np.ndarray
    # The number of points, and of close pairs.
    counts: np.ndarray


def empty_pattern(sides: np.ndarray, radius: float, n_cells: int, max_points: int) -> Pattern:
    """Room for ``max_points``, in at most about ``n_cells`` cells that span two radii or more."""
    side = max(2 * radius, np.sqrt(sides.prod() / n_cells))
    first = np.empty(np.clip(sides // side, 1, n_cells).astype(int), np.int32)
    points, following = np.empty((max_points, 2)), np.empty(max_points, np.int32)
    return Pattern(sides[0], sides[1], radius, points, first, following, np.zeros(2, np.int64))


@inlined
def _cell(pattern: Pattern, x: float, y: float) -> tuple[int, int]:
    columns, rows = pattern.first.shape
    a, b = int(x * (columns / pattern.width)), int(y * (rows / pattern.height))
    return max(0, min(a, columns - 1)), max(0, min(b, rows - 1))


@inlined
def _count_near(pattern: Pattern, x: float, y: float) -> int:
    radius, points, count = pattern.radius, pattern.points, 0
    left, bottom = _cell(pattern, x - radius, y - radius)
    right, top = _cell(pattern, x + radius, y + radius)
    for a in range(left, right + 1):
        for b in range(bottom, top + 1):
            k = pattern.first[a, b]
            while k != _END:
                count += (points[k, 0] - x) ** 2 + (points[k, 1] - y) ** 2 <= radius * radius
                k = pattern.following[k]
    return count


@inlined
def _link(pattern: Pattern, k: int, x: float, y: float) -> None:
    cell = _cell(pattern, x, y)
    pattern.points[k, 0], pattern.points[k, 1] = x, y
    pattern.following[k], pattern.first[cell] = pattern.first[cell], k


@inlined
def _unlink(pattern: Pattern, k: int) -> None:
    cell = _cell(pattern, pattern.points[k, 0], pattern.points[k, 1])
    before = pattern.first[cell]
    if before == k:
        pattern.first[cell] = pattern.following[k]
        return
    while pattern.following[before] != k:
        before = pattern.following[before]
    pattern.following[before] = pattern.following[k]


@inlined
def _add(pattern: Pattern, x: float, y: float, near: int) -> None:
    _link(pattern, pattern.counts[0], x, y)
    pattern.counts[0] += 1
    pattern.counts[1] += near


@inlined
def _remove(pattern: Pattern, k: int, near: int) -> None:
    last = pattern.counts[0] - 1
    _unlink(pattern, k)
    if k != last:
        _unlink(pattern, last)
        _link(pattern, k, pattern.points[last, 0], pattern.points[last, 1])
    pattern.counts[0] -= 1
    pattern.counts[1] -= near


@hot_loop
def load(pattern: Pattern, points: np.ndarray) -> None:
    """Replace the points with others, (n, 2), for which there must be room."""
    pattern.first[:] = _END
    pattern.counts[:] = 0
    for k in range(len(points)):
        x, y = points[k, 0], points[k, 1]
        _add(pattern, x, y, _count_near(pattern, x, y))


@hot_loop
def run_chain(
    pattern: Pattern,
    beta: float,
    gamma: float,
    stream: np.ndarray,
    n_moves: int,
    records: np.ndarray,
) -> bool:
    """Fill ``records`` (n_records, 2); False if the points outgrow their room."""
    rate = beta * pattern.width * pattern.height
    for record in range(len(records)):
        for _ in range(n_moves):
            n = pattern.counts[0]
            if uniform(stream) < 0.5:
                x, y = pattern.width * uniform(stream), pattern.height * uniform(stream)
                near = _count_near(pattern, x, y)
                if uniform(stream) * (n + 1) < rate * gamma**near:
                    if n == len(pattern.points):
                        return False
                    _add(pattern, x, y, near)
            elif n:
                k = below(stream, n)
                near = _count_near(pattern, pattern.points[k, 0], pattern.points[k, 1]) - 1
                if uniform(stream) * rate * gamma**near < n:
                    _remove(pattern, k, near)
        records[record, 0], records[record, 1] = pattern.counts[0], pattern.counts[1]
    return True
