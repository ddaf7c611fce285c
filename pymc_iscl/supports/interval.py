"""Boxes, half-lines and the real line."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pymc.distributions import transforms
from pymc.logprob.transforms import Transform
from scipy.special import expit

from pymc_iscl.arguments import as_shape
from pymc_iscl.supports.base import ContinuousSupport, refuse_symbolic

# Pools reach to _FARTHEST, and to within _NEAREST of a bound at zero. Each shell is the number
# of e-folds before that end in which mass raises an alarm.
_FARTHEST, _FAR_SHELL = 1e100, 69.0
_NEAREST, _ZERO_SHELL = 1e-290, 92.0
_ROUNDING_SHELL = 5.5
# Between bounds this far on both sides of zero, a distance from either would lose digits.
_WIDE = 1e6


def headroom_from_bound(distance: np.ndarray, bound: np.ndarray | float) -> np.ndarray:
    """`Support.headroom` of coordinates at a distance from a finite bound."""
    nearest = np.maximum(np.abs(bound) * np.finfo(float).eps, _NEAREST)
    shell = np.where(np.equal(bound, 0), _ZERO_SHELL, _ROUNDING_SHELL)
    return (np.log(distance) - np.log(nearest)) / shell


class Interval(ContinuousSupport):
    """The closed box ``lower <= x <= upper``, under Lebesgue measure.

    Parameters
    ----------
    lower, upper : float or array_like
        Bounds, which may be infinite or None. They broadcast to the shape of one event.
    """

    def __init__(self, lower: ArrayLike | None, upper: ArrayLike | None) -> None:
        refuse_symbolic(lower, upper)
        self.lower, self.upper = np.broadcast_arrays(
            np.array(-np.inf if lower is None else lower, dtype=float),
            np.array(np.inf if upper is None else upper, dtype=float),
        )
        if not np.all(self.lower < self.upper):
            raise ValueError(f"Interval needs lower < upper, got {lower!r} and {upper!r}.")
        self.shape = as_shape(self.lower.shape)
        self.dimension = prod(self.shape)
        self._bounds = list(zip(self.lower.ravel(), self.upper.ravel(), strict=True))
        self._unbounded = bool(np.isinf(self._bounds).all())
        self._is_wide = (self.lower < -_WIDE) & (self.upper > _WIDE)
        self._is_wide &= np.isfinite(self.lower) | np.isfinite(self.upper)

    @property
    def interior_point(self) -> np.ndarray:
        # One unit from a large bound would round onto it.
        sizes = np.abs(np.where(np.isinf(self.lower), self.upper, self.lower))
        is_half = np.isinf(self.lower) != np.isinf(self.upper)
        u = 0.1 + np.log(np.maximum(1, np.where(is_half, sizes / _WIDE, 0)))
        return np.where(self._is_wide, 0.1, self.from_chart(u.ravel())[0])

    def __repr__(self) -> str:
        return f"Interval({self.lower.tolist()}, {self.upper.tolist()})"

    def contains(self, x: Any) -> Any:
        return ((x >= self.lower) & (x <= self.upper)).all(self.event_axes)

    def _flat(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(*x.shape[: x.ndim - len(self.shape)], self.dimension)

    @np.errstate(all="ignore")
    def from_chart(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = u if self._unbounded else u.copy()
        log_jacobian = np.zeros(u.shape[:-1])
        for axis, (lower, upper) in enumerate(self._bounds):
            free = u[..., axis]
            if self._is_wide.flat[axis]:
                # The logit of x's place in the range, less that of zero's.
                rates = np.array([-1 / lower, 1 / upper])
                toward, away = (np.where(free < 0, *pair) for pair in (rates, rates[::-1]))
                slope = toward + away * np.exp(-np.abs(free))
                x[..., axis] = -np.sign(free) * np.expm1(-np.abs(free)) / slope
                log_jacobian += np.log(rates.sum()) - np.abs(free) - 2 * np.log(slope)
            elif np.isfinite(lower) and np.isfinite(upper):
                # Measured from the nearer bound, which keeps the digits next to it.
                share = expit(-np.abs(free))
                distance = (upper - lower) * share
                x[..., axis] = np.where(free < 0, lower + distance, upper - distance)
                log_jacobian += np.log(distance * (1 - share))
            elif np.isfinite(lower) or np.isfinite(upper):
                x[..., axis] = lower + np.exp(free) if np.isfinite(lower) else upper - np.exp(free)
                log_jacobian += free
        return x.reshape(u.shape[:-1] + self.shape), log_jacobian

    @np.errstate(all="ignore")
    def to_chart(self, x: np.ndarray) -> np.ndarray:
        has_lower, has_upper = np.isfinite(self.lower), np.isfinite(self.upper)
        above, below = np.log(x - self.lower), np.log(self.upper - x)
        wide = np.log1p(-x / self.lower) - np.log1p(-x / self.upper)
        cases = [self._is_wide, has_lower & has_upper, has_lower, has_upper]
        return self._flat(np.select(cases, [wide, above - below, above, below], x))

    @np.errstate(all="ignore")
    def headroom(self, x: np.ndarray) -> np.ndarray:
        x = self._flat(x)
        room = (np.log(_FARTHEST) - np.log(np.abs(x).max(-1))) / _FAR_SHELL
        for axis, bounds in enumerate(self._bounds):
            for bound in filter(np.isfinite, bounds):
                room = np.minimum(room, headroom_from_bound(np.abs(x[..., axis] - bound), bound))
        return room

    def near(self, event: np.ndarray) -> "Interval":
        """The box without the bounds that are so remote from an event as to blur its digits."""
        reach = _WIDE * (np.abs(event).max() or np.inf)
        is_remote = (self.lower < -reach) & (self.upper > reach)
        if not (is_remote & (np.isfinite(self.lower) | np.isfinite(self.upper))).any():
            return self
        lower = np.where(is_remote, -np.inf, self.lower)
        return Interval(lower, np.where(is_remote, np.inf, self.upper))

    def transform(self) -> Transform | None:
        if self._unbounded:
            return None
        lower, upper = (None if np.isinf(b).all() else b for b in (self.lower, self.upper))
        return transforms.Interval(bounds_fn=lambda *_: (lower, upper))


class Real(Interval):
    """All real arrays of a given shape, under Lebesgue measure.

    Parameters
    ----------
    shape : int or tuple of int
        The shape of one event; ``()`` for a scalar.
    """

    def __init__(self, shape: int | tuple[int, ...] = ()) -> None:
        super().__init__(np.full(as_shape(shape), -np.inf), np.inf)

    def __repr__(self) -> str:
        return f"Real({self.shape or ''})"
