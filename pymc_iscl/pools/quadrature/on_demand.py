"""Pools for one parameter value at a time, and draws from them."""

from dataclasses import dataclass

import numpy as np

from pymc_iscl.errors import PrecisionError
from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.pools.base import Grid, Plan, Targets, log_terms
from pymc_iscl.pools.log_z.evaluators import GeneralEvaluator
from pymc_iscl.pools.quadrature.choose import max_size, plan_for

_KEPT = 8
# Below this many evaluations of phi, a pool is made this much more accurate than it need be.
_CHEAP_WORK, _CHEAP_GAIN = 4096, 1e-3
_THOROUGH_WORK, _THOROUGH_GAIN = 2**17, 1e-6
_MAX_LEVEL = 24


@dataclass(frozen=True, eq=False)
class Resolved:
    """A plan and some grids drawn from it."""

    plan: Plan
    grids: list[Grid]

    @np.errstate(invalid="ignore")
    def log_z(self, targets: Targets) -> tuple[np.ndarray, float]:
        """log Zhat of each row at the first anchor, and the largest spread among the grids."""
        general, params = GeneralEvaluator(targets.energy), targets.at(0, slice(None))
        tables = (general.tables(grid, self.plan.centres) for grid in self.grids)
        values = np.array([general.log_z(each, params, self.plan.frame_of_row) for each in tables])
        return values.mean(0), np.ptp(values, axis=0).max()


class Resolver:
    """Finds pools that are accurate at the parameters in hand, reusing recent ones if they are.

    A ``thorough`` one spends more on each value, which suits a value that is needed once.
    """

    def __init__(self, thorough: bool = False) -> None:
        self._work, self._gain = (
            (_THOROUGH_WORK, _THOROUGH_GAIN) if thorough else (_CHEAP_WORK, _CHEAP_GAIN)
        )
        self._recent: list[tuple[Resolved, float]] = []
        # A fixed seed: the same calls give the same values.
        self._rng = np.random.default_rng(0)

    def resolve(
        self, targets: Targets, precision: float, min_size: int = 0
    ) -> tuple[Resolved, np.ndarray]:
        """A pool within ``precision`` of log Z, or better if that is cheap, and its log Zhat."""
        n_rows = targets.shape[1]
        for position, (resolved, goal) in enumerate(self._recent):
            if len(resolved.plan.frame_of_row) == n_rows:
                log_z, spread = resolved.log_z(targets)
                if spread <= goal:
                    self._recent.insert(0, self._recent.pop(position))
                    return resolved, log_z

        plan = plan_for(targets, self._rng)
        for level in range(_MAX_LEVEL):
            n_grids = 3 if plan.refinable else 1
            resolved = Resolved(plan, [plan.draw(level, self._rng) for _ in range(n_grids)])
            log_z, spread = resolved.log_z(targets)
            size = resolved.grids[0].size
            goal = precision * (self._gain if size * n_rows < self._work else 1)
            if spread <= goal / 4 and (size >= min_size or plan.is_finest(level)):
                break
            if 2 * size > max_size(n_rows) or plan.is_finest(level):
                break
        if not spread <= precision:
            raise PrecisionError(
                f"log Z at {targets.describe(0, 0)} is only known to {spread:.2g} from {size:,} "
                f"points, and {precision:.2g} is needed. Use iscl.sample or iscl.prepare, which "
                "need less precision, or rewrite log_phi to be smooth."
            )
        self._recent = [(resolved, max(goal, spread)), *self._recent[: _KEPT - 1]]
        return resolved, log_z


_PRECISION = 0.01


def resample(
    grid: Grid, frames: np.ndarray, targets: Targets, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A point of the grid for each entry of ``rows``, with probability as its term in Zhat."""
    picks = np.empty(len(rows), dtype=int)
    for block in chunks(len(frames), grid.points[0].size):
        terms = log_terms(targets.energy, grid, targets.at(0, block), frames[block])
        cumulative = np.exp(terms - terms.max(1, keepdims=True)).cumsum(1)
        # Stacking the distribution functions lets one search serve every row.
        stacked = cumulative / cumulative[:, -1:] + np.arange(len(terms))[:, None]
        mine = (rows >= block.start) & (rows < block.stop)
        local = rows[mine] - block.start
        found = np.searchsorted(stacked.ravel(), local + rng.random(len(local)), side="right")
        picks[mine] = np.minimum(found - local * grid.size, grid.size - 1)
    return grid.points[frames[rows], picks]


def draw(
    resolver: Resolver, targets: Targets, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """One draw (n, *event) for each entry of ``rows``, at the first anchor."""
    fine = 1024 if np.prod(targets.support.shape) == 1 else 8192
    resolved, _ = resolver.resolve(targets, _PRECISION, min_size=max(48, fine // targets.shape[1]))
    plan, grids = resolved.plan, resolved.grids
    x = resample(grids[rng.integers(len(grids))], plan.frame_of_row, targets, rows, rng)
    return plan.shake(x, rows, targets, rng)
