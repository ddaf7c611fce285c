"""Minimise a smooth convex function by Newton steps, shortened until they lower it."""

from collections.abc import Callable

import numpy as np


def newton[T](
    assess: Callable[[np.ndarray], tuple[float, T]],
    direction: Callable[[np.ndarray, T], tuple[np.ndarray, np.ndarray]],
    point: np.ndarray,
    gain: float,
    precision: float = np.inf,
    reach: float = np.inf,
) -> tuple[np.ndarray, T]:
    """The minimum, and what ``assess`` gave there beside the loss.

    From those two, ``direction`` gives the gradient g and H^-1 g. The search ends at a step that
    would win under ``gain`` and move no entry by ``precision``. The first moves none by ``reach``.
    """
    loss, state = assess(point)
    slope, step = direction(point, state)
    for _ in range(100):
        move = step * min(1, reach / max(np.abs(step).max(), 1e-8))
        if move @ slope < gain and np.abs(move).max() < precision:
            break
        with np.errstate(over="ignore"):
            trial = assess(point - move)
        if trial[0] < loss:
            point, (loss, state), reach = point - move, trial, 2 * reach
            slope, step = direction(point, state)
        else:
            reach = np.abs(move).max() / 4
    return point, state
