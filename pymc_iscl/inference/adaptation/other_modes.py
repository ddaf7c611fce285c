"""Look for the posterior's other modes, by short climbs from dispersed starts.

The climbs run on pools that are too rough to be believed far from a known mode. They only name
candidates, which the caller then settles on pools of their own.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from pymc_iscl.errors import ISCLError
from pymc_iscl.inference.adaptation.anchors import cover
from pymc_iscl.inference.adaptation.mode_moments import follow, or_dearer
from pymc_iscl.inference.adaptation.mode_quadrature import (
    borrowed_pools,
    find_mode,
    replan,
    span_data,
)
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.inference.model.variables import Variables
from pymc_iscl.numerics.optimise import Optimum, is_regular, maximise

# The starts and the climbs of a first look, and of those after a second mode has shown itself.
_GLANCE, _SEARCH, _MAX_SEARCHES = (48, 4), (384, 12), 3
_CLIMB_STEPS, _MOST_SETTLED = 60, 4
# In nats: the valley that parts two modes, and how far below the best a candidate may lie.
_VALLEY, _FAR_BELOW = 2.0, 15.0
# Heights that differ by less are equal, as those of mirror images on two pools are.
_TIE = 0.1
# The share of the posterior from which a mode needs a chain.
_MATTERS = 0.01


@dataclass(frozen=True, eq=False)
class Mode:
    """A local maximum, and the log density there."""

    optimum: Optimum
    height: float
    variables: Variables

    @cached_property
    def _to_scores(self) -> np.ndarray:
        root = self.optimum.root
        return np.linalg.pinv(root) if self.optimum.has_curvature else root.T

    @cached_property
    def _centre(self) -> np.ndarray:
        return self._canonical(self.optimum.point)

    def _canonical(self, point: np.ndarray) -> np.ndarray:
        """Many points stand for one value of an angle."""
        return self.variables.flat(self.variables.natural(point))

    def distance(self, point: np.ndarray) -> float:
        """In the mode's own sds."""
        return float(np.linalg.norm(self._to_scores @ (self._canonical(point) - self._centre)))

    def holds(self, point: np.ndarray) -> bool:
        """Whether a point lies among the mode's own draws."""
        return self.distance(point) < 2 + np.sqrt(self.optimum.root.shape[1])

    @property
    def free(self) -> np.ndarray:
        return np.ravel(abs(self.optimum.root).sum(1)) > 0

    @property
    def log_mass(self) -> float:
        """By Laplace's approximation, up to a constant."""
        if not self.optimum.has_curvature:
            return self.height
        return self.height + np.linalg.slogdet(self.optimum.root[self.free])[1]


def shares(modes: list[Mode]) -> np.ndarray:
    return softmax([mode.log_mass for mode in modes])


def _starts(mode: Mode, count: int, rng: np.random.Generator) -> np.ndarray:
    """Points as ``pm.sample`` would start at, draws of the prior, and the mode with parts of those.

    A point that differs from the mode in one variable is not let down by all the others.
    """
    variables, centre = mode.variables, mode.optimum.point
    points = variables.prior_points(count, rng)
    points[::3] = variables.initial + rng.uniform(-1, 1, points[::3].shape)
    for i, point in enumerate(points[count // 2 :]):
        entry = rng.choice(np.flatnonzero(mode.free))
        part = variables.owner == variables.owner[entry] if i % 2 else [entry]
        kept = centre.copy()
        kept[part] = -centre[part] if i % 8 < 2 else point[part]
        point[:] = kept
    return np.where(mode.free & np.isfinite(points), points, centre)


def _height(objective: LogDensity, point: np.ndarray) -> tuple[float, np.ndarray]:
    try:
        return objective(point)
    except (ArithmeticError, AssertionError, ValueError):
        return -np.inf, np.zeros(len(point))  # Such as a failed factorisation, far out.


def _is_apart(objective: LogDensity, one: np.ndarray, other: np.ndarray) -> bool:
    heights = np.array([_height(objective, point)[0] for point in np.linspace(one, other, 12)])
    return not heights.min() > heights[[0, -1]].min() - _VALLEY


def _climb(objective: LogDensity, start: np.ndarray, modes: list[Mode]) -> np.ndarray | None:
    """Where a short climb ends; None if it comes near a known mode."""
    steps, is_known = 0, False

    def counted(point: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal steps
        steps += 1
        return _height(objective, point)

    def goes_on(point: np.ndarray) -> bool:
        nonlocal is_known
        is_known = is_known or any(mode.holds(point) for mode in modes)
        return steps < _CLIMB_STEPS and not is_known

    end = maximise(counted, start, modes[0].free, modes[0].optimum.root, goes_on).point
    return None if is_known else end


def _candidates(
    objective: LogDensity, modes: list[Mode], effort: tuple[int, int], rng: np.random.Generator
) -> list[tuple[float, np.ndarray]]:
    """The tops of other hills, highest first, and how far each lies below the best mode."""
    centre = modes[0].optimum.point
    top, suspects = objective(centre)[0], []
    for start in _starts(modes[0], effort[0], rng):
        height, slope = _height(objective, start)
        # Were the density log-concave, every tangent would pass above the mode.
        if np.isfinite(height) and height + slope @ (centre - start) < top - _VALLEY / 2:
            suspects.append((height, start))
    highest = sorted(suspects, key=lambda each: -each[0])[: effort[1]]
    others = [each for each in suspects if each[0] < highest[-1][0]][: effort[1] // 2]
    known, found = [mode.optimum.point for mode in modes], []
    for _, start in highest + others:
        end = _climb(objective, start, modes)
        if end is not None and all(_is_apart(objective, end, point) for point in known):
            known.append(end)
            found.append((top - objective(end)[0], end))
    return sorted(found, key=lambda each: each[0])


def _is_a_turn(objective: LogDensity, mode: Mode, of: Mode) -> bool:
    """Whether a mode is another with some angles turned, which the likelihood cannot tell."""
    variables, point = objective.variables, mode.optimum.point
    here, there = variables.natural(point), variables.natural(of.optimum.point)
    back = variables.flat(
        {n: x - np.pi * np.round((x - there[n]) / np.pi) for n, x in here.items()}
    )
    if not of.holds(back):
        return False
    pairs = list(zip(objective.pointwise(point), objective.pointwise(back), strict=True))
    return bool(pairs) and all(np.allclose(*pair, 1e-8) for pair in pairs)


def _search(
    objective: LogDensity,
    optimum: Optimum,
    load: Callable[[Mode], None],
    settle: Callable[[np.ndarray], Optimum],
    rng: np.random.Generator,
) -> list[Mode]:
    modes = [first := Mode(optimum, objective(optimum.point)[0], objective.variables)]
    for effort in [_GLANCE, *[_SEARCH] * _MAX_SEARCHES] if first.free.any() else ():
        load(best := modes[0])
        candidates = _candidates(objective, modes, effort, rng)
        for fall, point in candidates[:_MOST_SETTLED]:
            # Where phi cannot be integrated, or a hierarchy collapses, there is no mode.
            with suppress(ISCLError):
                if fall > _FAR_BELOW:
                    break
                found = settle(point)
                mode = Mode(found, objective(found.point)[0], objective.variables)
                is_like = np.array_equal(mode.free, first.free) and np.isfinite(mode.log_mass)
                # A mixture's likelihood is unbounded where a component shrinks onto one point.
                is_like &= objective.kind == "posterior" or is_regular(objective, found)
                if is_like and not any(known.holds(found.point) for known in modes):
                    modes.append(mode)
        modes.sort(key=lambda mode: -mode.log_mass)
        modes = [
            mode
            for i, mode in enumerate(modes)
            if not any(_is_a_turn(objective, mode, heavier) for heavier in modes[:i])
        ]
        if not candidates or (effort == _SEARCH and modes[0] is best):
            break
    if len(modes) == 1:
        return modes
    return [mode for mode, share in zip(modes, shares(modes), strict=True) if share > _MATTERS]


@np.errstate(all="ignore")
def find_modes(objective: LogDensity, optimum: Optimum, rng: np.random.Generator) -> list[Mode]:
    """The modes that matter, heaviest first, given one to which the pools are fitted.

    The pools end as they began. A chain pool serves throughout, and flatters far modes.
    """
    [rng] = rng.spawn(1)  # A search that finds nothing leaves the later draws as they were.
    free = Mode(optimum, 0, objective.variables).free
    if objective.simulates:
        return _search(
            objective, optimum, lambda _: None, lambda x: maximise(objective, x, free), rng
        )

    def settle(point: np.ndarray) -> Optimum:
        found = find_mode(objective, rng, point)
        replan(objective, found.point[None], rng)
        return found

    def load(mode: Mode) -> None:
        span_data(objective, mode.optimum.point, mode.height, _VALLEY, rng)

    with borrowed_pools(objective):
        return _search(objective, optimum, load, settle, rng)


def locate(
    objective: LogDensity, rng: np.random.Generator, start: np.ndarray | None = None
) -> Optimum:
    """The mode nearest a start, with the terms fitted to it, by the search that suits them."""

    def on_pools() -> Optimum:
        if objective.simulates:
            return cover(objective, rng, start)[0]
        return find_mode(objective, rng, start)

    return or_dearer(objective, lambda: follow(objective, start, None, rng)[0], on_pools)


def highest_mode(objective: LogDensity, rng: np.random.Generator) -> Optimum:
    """The highest maximum that dispersed starts lead to, with the pools fitted to it."""

    optimum = locate(objective, rng)
    best = max(find_modes(objective, optimum, rng), key=lambda mode: mode.height)
    if not best.height > objective(optimum.point)[0] + _TIE:
        return optimum
    found = locate(objective, rng, best.optimum.point)
    # On chains the first mode is now the flattered one, so the move stands only if it still loses.
    is_doubtful = objective.simulates and objective(optimum.point)[0] > objective(found.point)[0]
    return locate(objective, rng, optimum.point) if is_doubtful else found
