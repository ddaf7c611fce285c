"""Symmetric proposals that keep an event within its support.

Each takes events (R, d), which of their entries are ``free``, the ``rows`` to move and a step size
for each row, and returns new events.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numba import njit

from pymc_iscl.numerics.random import below, uniform
from pymc_iscl.simulation.kernels.permutations import rearrange
from pymc_iscl.supports import Counts, Discrete, Permutations, Support

type Array = np.ndarray
type Proposal = Callable[[Array, Array, Array, Array, Array], Array]


@njit(cache=True)
def _reorder(values: Array, free: Array, rows: Array, steps: Array, stream: Array) -> Array:
    new = values.copy()
    for row in rows:
        places = np.flatnonzero(free[row])
        if len(places) > 1:
            held = values[row][places]
            ranks = np.zeros((1, len(held)), np.int64)
            for i in range(len(held)):
                ranks[0, i] = (held < held[i]).sum()
            ordered = np.empty_like(held)
            for i, rank in enumerate(ranks[0]):
                ordered[rank] = held[i]
            for i, rank in enumerate(rearrange(ranks, steps[row : row + 1], stream)[0]):
                new[row, places[i]] = ordered[rank]
    return new


@njit(cache=True)
def _recolour(
    n_values: int, values: Array, free: Array, rows: Array, steps: Array, stream: Array
) -> Array:
    """Change one entry or, to get past constraints and between symmetric modes, several."""
    new = values.copy()
    for row in rows:
        places, event, kind = np.flatnonzero(free[row]), new[row], uniform(stream)
        i, j = places[below(stream, len(places))], places[below(stream, len(places))]
        if kind < 0.65:
            event[i] = (event[i] + 1 + below(stream, n_values - 1)) % n_values
        elif kind < 0.75:
            event[i], event[j] = event[j], event[i]
        elif kind < 0.85:
            event[i], event[j] = below(stream, n_values), below(stream, n_values)
        elif kind < 0.95:
            a, b = below(stream, n_values), below(stream, n_values)
            for k in places:
                event[k] = a + b - event[k] if event[k] == a or event[k] == b else event[k]
        else:
            for k in places:
                event[k] = below(stream, n_values)
    return new


@njit(cache=True)
def _shift(values: Array, free: Array, rows: Array, steps: Array, stream: Array) -> Array:
    """Mostly within the step; otherwise by any order of size up to a hundred steps."""
    new = values.copy()
    for row in rows:
        size = uniform(stream)
        size = 1 + steps[row] * size if uniform(stream) < 0.6 else (100 * steps[row]) ** size
        new[row, 0] += int(size) * (2 * below(stream, 2) - 1)
    return new


@njit(cache=True)
def leap(
    archive: Array, values: Array, free: Array, rows: Array, steps: Array, stream: Array
) -> Array:
    """Add the difference of two points of an ``archive`` (rows with gaps, K, d)."""
    new, places, size = values.copy(), np.cumsum(free.sum(1) > 0) - 1, archive.shape[1]
    for row in rows:
        start, end = below(stream, size), below(stream, size)
        for i in np.flatnonzero(free[row]):
            new[row, i] += archive[places[row], end, i] - archive[places[row], start, i]
    return new


def proposal_for(support: Support) -> Proposal | None:
    match support:
        case Permutations():
            return _reorder
        case Discrete():
            return partial(_recolour, support.n_values)
        case Counts():
            return _shift
    return None
