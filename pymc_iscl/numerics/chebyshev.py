"""Chebyshev interpolation on a box that is flat along all but two of its K axes.

A box is (2, K), its lower and upper corners. ``axes`` (2,) names the axes that are not flat, and
``sizes`` (2,) their numbers of nodes; a size of 1 stands for no axis.
"""

import numba
import numpy as np

_FIRST_SIZES = (1, 17, 11)
_MAX_SIZE = 161
_GIVE_UP = 2**30
# A series has converged once its last coefficients are below these, absolute and relative.
_TOLERANCE, _ROUNDING = 1e-10, 1e-13
_BLOCK = 256

_jit = numba.njit(cache=True, fastmath={"contract", "reassoc"}, error_model="numpy", nogil=True)


@numba.njit(cache=True, fastmath=True, nogil=True)
def _extent(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value, in a loop that vectorises. A NaN makes them arbitrary."""
    lower = upper = values[0]
    for i in range(len(values)):
        lower = values[i] if values[i] < lower else lower
        upper = values[i] if values[i] > upper else upper
    return lower, upper


@_jit
def bounding_box(points: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The box of some columns of ``points`` (K, R), its axes, and the sizes to try first."""
    box, axes, sizes = np.empty((2, len(points))), np.zeros(2, np.int64), np.ones(2, np.int64)
    n_axes, total = 0, 0.0
    for k in range(len(points)):
        values = points[k] if len(rows) == points.shape[1] else points[k][rows]
        for i in range(len(values)):
            total += values[i]
        box[0, k], box[1, k] = _extent(values)
        if box[0, k] < box[1, k]:
            axes[min(n_axes, 1)] = k
            n_axes += 1
    for axis in range(min(n_axes, 2)):
        sizes[axis] = _FIRST_SIZES[min(n_axes, 2)]
    if n_axes > 2 or not abs(total) < np.inf:
        sizes[0] = _GIVE_UP
    return box, axes, sizes


@_jit
def nodes(box: np.ndarray, axes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The grid (K, n) of Chebyshev extrema, which include the corners."""
    grid = np.empty((box.shape[1], sizes[0] * sizes[1]))
    for node in range(grid.shape[1]):
        for k in range(len(grid)):
            grid[k, node] = box[0, k]
        for axis in range(2):
            if sizes[axis] > 1:
                k, step = axes[axis], node // sizes[0] if axis else node % sizes[0]
                share = (1 + np.cos(np.pi * step / (sizes[axis] - 1))) / 2
                grid[k, node] = min(box[0, k] + share * (box[1, k] - box[0, k]), box[1, k])
    return grid


@_jit
def _transform(values: np.ndarray) -> np.ndarray:
    """The coefficients (S, n, m) along the last axis of values (S, m, n)."""
    n = values.shape[2]
    last = max(n - 1, 1)
    cosines, series = np.empty(2 * last), np.zeros((len(values), n, values.shape[1]))
    for step in range(2 * last):
        cosines[step] = np.cos(np.pi * step / last)
    for degree in range(n):
        for step in range(n):
            weight = cosines[degree * step % (2 * last)] * (2 / last if n > 1 else 4.0)
            weight /= (1 + (degree % last == 0)) * (1 + (step % last == 0))
            for s in range(len(values)):
                for other in range(values.shape[1]):
                    series[s, degree, other] += weight * values[s, other, step]
    return series


@_jit
def fit(values: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, bool]:
    """The series of S functions' values (S, n) at the nodes, and whether the first converged.

    If it did not, ``sizes`` becomes the next to try.
    """
    series = _transform(_transform(values.reshape(len(values), sizes[1], sizes[0])))
    limit, converged = _TOLERANCE + _ROUNDING * abs(series[0, 0, 0]), True
    tails, total = np.zeros(2), 0.0
    for j in range(sizes[1]):
        for i in range(sizes[0]):
            for axis, degree in enumerate((i, j)):
                if degree >= max(sizes[axis] - 2, 1):
                    tails[axis] += abs(series[0, j, i])
            for s in range(len(series)):
                total += series[s, j, i]
    for axis in range(2):
        if tails[axis] > limit or not abs(total) < np.inf:
            can_grow = sizes[axis] < _MAX_SIZE * 2 // 3 and abs(total) < np.inf
            sizes[axis], converged = 2 * sizes[axis] - 1 if can_grow else _GIVE_UP, False
    return series, converged


@_jit
def _lengths(series: np.ndarray) -> np.ndarray:
    """How many coefficients matter, (S, m), in each line of series (S, m, n)."""
    lengths = np.zeros(series.shape[:2], np.int64)
    for s in range(len(series)):
        largest = 0.0
        for coefficient in series[s].ravel():
            largest = max(largest, abs(coefficient))
        negligible = 1e-11 * (largest if s else min(largest, 1.0))
        for j in range(series.shape[1]):
            for i in range(series.shape[2]):
                if abs(series[s, j, i]) > negligible:
                    lengths[s, j] = i + 1
    return lengths


@_jit
def interpolate(
    series: np.ndarray,
    box: np.ndarray,
    axes: np.ndarray,
    points: np.ndarray,
    rows: np.ndarray,
    result: np.ndarray,
) -> None:
    """Write the series' values at some columns of ``points`` (K, R) to those of ``result``."""
    lengths = _lengths(series)
    degrees = (lengths.max(), series.shape[1])
    basis = np.ones((2, max(degrees[0], degrees[1], 2), _BLOCK))
    line, total = np.empty(_BLOCK), np.empty(_BLOCK)
    # A block of points at a time, so that every loop over it vectorises.
    for start in range(0, len(rows), _BLOCK):
        block = rows[start : start + _BLOCK]
        size = len(block)
        for axis in range(2):
            if degrees[axis] > 1:
                k, t = axes[axis], basis[axis, 1]
                lower, scale = box[0, k], 2 / (box[1, k] - box[0, k])
                for b in range(size):
                    t[b] = (points[k, block[b]] - lower) * scale - 1
                for i in range(2, degrees[axis]):
                    new, last, before = basis[axis, i], basis[axis, i - 1], basis[axis, i - 2]
                    for b in range(size):
                        new[b] = 2 * t[b] * last[b] - before[b]
        for s in range(len(series)):
            for b in range(size):
                total[b] = 0.0
            for j in range(degrees[1]):
                for i in range(lengths[s, j]):
                    coefficient, polynomial = series[s, j, i], basis[0, i]
                    for b in range(size):
                        line[b] = coefficient * polynomial[b] + (line[b] if i else 0.0)
                if lengths[s, j]:
                    polynomial = basis[1, j]
                    for b in range(size):
                        total[b] += line[b] * polynomial[b]
            for b in range(size):
                result[s, block[b]] = total[b]
