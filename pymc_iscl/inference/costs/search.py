"""Find the lowest minimum of a method's cost."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_iscl.errors import EnergyError
from pymc_iscl.estimators.base import Cost, CostMethod, Stencil
from pymc_iscl.estimators.observations import Observations
from pymc_iscl.inference.costs.criterion import Criterion
from pymc_iscl.inference.costs.problem import Problem
from pymc_iscl.numerics.optimise import Optimum, finite_near, is_regular, maximise

_CANDIDATES, _CLIMBS = 24, 3
_MANY_ROWS = 5000
# A start lies in the basin of a known minimum if the cost falls all the way to it.
_STOPS = (0.2, 0.45, 0.7, 0.9)


@dataclass(frozen=True, eq=False)
class Found:
    """A criterion and its maximum. ``builders`` give the same costs for other observations."""

    criterion: Criterion
    optimum: Optimum
    builders: list[Callable[[Observations], Cost]]
    has_sound_pilot: bool

    @cached_property
    def is_sound(self) -> bool:
        """Whether the optimum is interior and believable. At a bound, a search can get stuck."""
        criterion, optimum = self.criterion, self.optimum
        return is_regular(criterion, optimum) and not criterion.doubt(optimum.point)


def finite_start(criterion: Criterion, start: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if (point := finite_near(criterion, start, criterion.free, rng)) is not None:
        return point
    raise EnergyError(
        "The cost or its gradient is not finite at or near the model's initial point. log_phi "
        "must be finite at every observation, and a number or -inf on the rest of the support. "
        "Check it and the priors' supports, or give better initval= values."
    )


def _height(criterion: Criterion, point: np.ndarray) -> float:
    value, gradient = criterion(point)
    return value if np.isfinite(value) and np.isfinite(gradient).all() else -np.inf


def _leads_to(criterion: Criterion, start: np.ndarray, height: float, optimum: Optimum) -> bool:
    way = (_height(criterion, start + share * (optimum.point - start)) for share in _STOPS)
    return bool(np.all(np.diff([height, *way]) >= 0))


def _restarted(criterion: Criterion, first: Optimum, rng: np.random.Generator) -> Optimum:
    """The best of an optimum and those that lie beyond a ridge from it."""
    free, initial = criterion.free, criterion.extended(criterion.problem.variables.initial)
    reach = np.resize([3.0, 10.0, 30.0], (_CANDIDATES // 2, 1))
    near = first.point + (reach * rng.standard_normal((len(reach), free.sum()))) @ first.root.T
    far = initial + free * rng.uniform(-3, 3, (_CANDIDATES // 2, len(free)))
    starts = [*near, *far]
    heights = np.array([_height(criterion, start) for start in starts])
    optima = [first]
    for i in np.argsort(-heights)[: min(_CANDIDATES // 3, np.isfinite(heights).sum())]:
        known = any(_leads_to(criterion, starts[i], heights[i], each) for each in optima)
        if not known and len(optima) <= _CLIMBS:
            optima.append(maximise(criterion, starts[i], free))

    def merit(optimum: Optimum) -> tuple[bool, float]:
        margin = 1e-6 * (optimum is first)
        return not criterion.doubt(optimum.point), _height(criterion, optimum.point) + margin

    return max(optima, key=merit)


def search(
    problem: Problem,
    method: CostMethod,
    observations: list[Observations],
    priors: bool,
    rng: np.random.Generator,
    is_pilot: bool = False,
) -> Found:
    start, pilot, has_sound_pilot = problem.variables.initial, method.pilot, False
    stencils: list[Stencil | None] = [None] * len(observations)
    if pilot and not any(map(pilot.obstacle, observations)):
        first = search(problem, pilot, observations, priors, rng, is_pilot=True)
        stencils = list(first.criterion.stencils(first.optimum))
        if has_sound_pilot := first.is_sound:
            start = first.optimum.point
    pairs = zip(observations, stencils, strict=True)
    builders = [method.costs(each, stencil, rng) for each, stencil in pairs]
    costs = [build(each) for build, each in zip(builders, observations, strict=True)]
    criterion = Criterion(
        problem, costs, priors, 1 / float(np.mean([*map(method.unit, observations)]))
    )
    start = finite_start(criterion, criterion.extended(start), rng)
    found = Found(criterion, maximise(criterion, start, criterion.free), builders, has_sound_pilot)
    # With many rows, a consistent cost is lowest next to a convex pilot's estimate.
    is_led = has_sound_pilot and pilot and pilot.is_convex and not method.bias
    is_plain = method.is_convex or (is_led and min(map(len, observations)) >= _MANY_ROWS)
    is_plain = is_plain and all(each.is_log_linear for each in observations)
    if (is_plain or is_pilot) and found.is_sound:
        return found
    return replace(found, optimum=_restarted(criterion, found.optimum, rng))


def rescaled(found: Found, factor: float) -> Found:
    """The same search, with the costs multiplied by a factor."""
    criterion = replace(found.criterion, scale=found.criterion.scale * factor)
    root = found.optimum.root / np.sqrt(factor)
    optimum = maximise(criterion, found.optimum.point, criterion.free, root)
    return replace(found, criterion=criterion, optimum=optimum)
