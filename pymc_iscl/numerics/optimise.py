"""Maximise a smooth function whose variables have any scale, and describe the maximum."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

type ValueAndGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]

# Above this many variables the curvature is not computed.
MAX_CURVATURE_SIZE = 1000
_RESTARTS, _START_TRIES = 8, 30
_ITERATIONS = 150
_MAX_GROWTH = 1e3


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where a search ended.

    The columns of ``root`` (P, n) span the n variables that were free to move; at a regular
    maximum ``root @ root.T`` is the inverse of minus the Hessian.
    """

    point: np.ndarray
    root: np.ndarray
    converged: bool
    interrupted: bool = False

    @property
    def has_curvature(self) -> bool:
        return not sparse.issparse(self.root)


class Expandable(ABC):
    """A function that has a cheaper form for the many small steps that measure its curvature."""

    @abstractmethod
    def near(self, point: np.ndarray) -> ValueAndGradient:
        """The function; but close to the point, perhaps its expansion to second order."""


def _near(function: ValueAndGradient, point: np.ndarray) -> ValueAndGradient:
    return function.near(point) if isinstance(function, Expandable) else function


def _is_finite(value: float, gradient: np.ndarray) -> bool:
    return bool(np.isfinite(value) and np.isfinite(gradient).all())


def finite_near(
    function: ValueAndGradient, start: np.ndarray, free: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """The start, or a point near it, at which the function and its gradient are finite."""
    for attempt in range(_START_TRIES):
        point = start + min(attempt, 1 + attempt / 10) * rng.uniform(-1, 1, len(start)) * free
        if _is_finite(*function(point)):
            return point
    return None


@np.errstate(all="ignore")
def whiten(function: ValueAndGradient, point: np.ndarray, root: np.ndarray) -> np.ndarray:
    """A root in which the curvature is about one, from differences of the gradient."""
    if sparse.issparse(root) or not root.size:
        return root
    function, n_free = _near(function, point), root.shape[1]
    hessian, central = np.zeros((n_free, n_free)), n_free <= 50
    here = function(point)
    for axis, direction in enumerate(root.T):
        for step in 0.01 * 0.03 ** np.arange(12):
            ahead = function(point + step * direction)
            behind = function(point - step * direction) if central else here
            change = root.T @ (behind[1] - ahead[1]) / (1 + central)
            if _is_finite(ahead[0] + behind[0], change):
                hessian[axis] = change / step
                if abs(change[axis]) * step < 1e-3 * (1 + 1e-3 * abs(here[0])):
                    break
    scales = np.sqrt(np.maximum(np.abs(np.diag(hessian)), _MAX_GROWTH**-2))
    scaled = np.clip(hessian / np.outer(scales, scales), -1e6, 1e6)
    values, vectors = np.linalg.eigh((scaled + scaled.T) / 2)
    return root / scales @ vectors / np.sqrt(np.maximum(np.abs(values), _MAX_GROWTH**-2))


class _LeftTrustedRegion(Exception):
    pass


def ascend(
    function: ValueAndGradient,
    point: np.ndarray,
    root: np.ndarray,
    trusted: Callable[[np.ndarray], bool] | None = None,
) -> tuple[np.ndarray, bool]:
    """One run of L-BFGS: the best step found, and whether mistrust cut it short."""
    start = function(point)[0]
    best_step, best_cost = np.zeros(root.shape[1]), 0.0

    def cost(step: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best_step, best_cost
        value, gradient = function(point + root @ step)
        loss, slope = start - value, -(root.T @ gradient)
        if not _is_finite(loss, slope):
            return 1e3, np.zeros_like(step)
        if loss > 0:
            # Compressed, so that a line search can find its way back from a cliff.
            return np.log1p(loss), slope / (1 + loss)
        if loss <= best_cost:
            moved_far = np.linalg.norm(step - best_step) > 0.3 or loss < best_cost - 1
            if trusted and moved_far and not trusted(point + root @ step):
                for share in 0.5 ** np.arange(1, 30):
                    shorter = best_step + share * (step - best_step)
                    if trusted(point + root @ shorter):
                        better = start - function(point + root @ shorter)[0] < best_cost
                        if better:
                            best_step = shorter
                            break
                raise _LeftTrustedRegion
            best_step, best_cost = step.copy(), loss
        return loss, slope

    options = {"maxiter": _ITERATIONS, "maxls": 40, "ftol": 1e-14, "gtol": 1e-6, "maxcor": 20}
    try:
        with np.errstate(all="ignore"):
            minimize(cost, best_step, jac=True, method="L-BFGS-B", options=options)
    except _LeftTrustedRegion:
        return best_step, True
    return best_step, False


@np.errstate(over="ignore", invalid="ignore")
def maximise(
    function: ValueAndGradient,
    point: np.ndarray,
    free: np.ndarray,
    root: np.ndarray | None = None,
    trusted: Callable[[np.ndarray], bool] | None = None,
) -> Optimum:
    """Climb from a point at which the function is finite, moving the entries marked ``free``.

    The climb stops early rather than accept a point that is not ``trusted``.
    """
    if root is None:
        axes = sparse.eye_array(len(point), format="csc")[:, np.flatnonzero(free)]
        root = whiten(function, point, axes.toarray() if free.sum() <= MAX_CURVATURE_SIZE else axes)
        # At a symmetric start the gradient can vanish by accident.
        nudged = point + np.clip(root @ np.sin(1 + np.arange(free.sum())) / 100, -0.01, 0.01)
        point = nudged if _is_finite(*function(nudged)) else point
    for _ in range(_RESTARTS if free.any() else 0):
        step, interrupted = ascend(function, point, root, trusted)
        point = point + root @ step
        if interrupted:
            return Optimum(point, root, converged=False, interrupted=True)
        previous, root = root, whiten(function, point, root)
        slope = np.linalg.norm(root.T @ function(point)[1])
        settled = np.allclose((previous**2).sum(1), (root**2).sum(1), rtol=0.5, atol=0)
        if settled and (slope < 1e-4 or np.linalg.norm(step) < 1e-6):
            break
    return Optimum(point, root, bool(np.linalg.norm(root.T @ function(point)[1]) < 0.01))


@np.errstate(over="ignore", invalid="ignore")
def falls(function: ValueAndGradient, optimum: Optimum) -> np.ndarray:
    """The fall (2, n) on each side of the optimum, as a share of what its curvature predicts."""
    function = _near(function, optimum.point)
    radius, top = 0.1, function(optimum.point)[0]
    values = [
        [function(optimum.point + s * radius * d)[0] for d in optimum.root.T] for s in (1, -1)
    ]
    return np.nan_to_num(top - np.array(values), nan=np.inf) / (radius**2 / 2)


def is_regular(function: ValueAndGradient, optimum: Optimum) -> bool:
    """Whether the optimum is an interior maximum, with the curvature that its root claims."""
    if not (optimum.converged and optimum.has_curvature):
        return False
    shares = falls(function, optimum)
    return bool(np.all((shares > 0.2) & (shares < 5)))


def curvature(function: ValueAndGradient, optimum: Optimum, step: float) -> np.ndarray:
    """Minus the Hessian (n, n) along the columns of the root, from the exact gradient."""
    function, point, root = _near(function, optimum.point), optimum.point, optimum.root
    changes = [function(point - step * d)[1] - function(point + step * d)[1] for d in root.T]
    matrix = np.array(changes) @ root / (2 * step)
    return (matrix + matrix.T) / 2


def polish(function: ValueAndGradient, optimum: Optimum, step: float) -> Optimum:
    """A regular maximum and its root, to full precision."""
    point, root = optimum.point, optimum.root
    for _ in range(2):
        point = point + root @ (root.T @ function(point)[1])
    values, vectors = np.linalg.eigh(curvature(function, Optimum(point, root, True), step))
    if not values[0] > 0 or not function(point)[0] > function(optimum.point)[0] - 1e-6:
        return optimum  # A kink or a cliff lies close by.
    return Optimum(point, root @ vectors / np.sqrt(values), True)
