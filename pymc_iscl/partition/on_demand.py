"""Pools fitted to one parameter value at a time, for use outside a prepared posterior."""

from dataclasses import dataclass

import numpy as np

from pymc_iscl.errors import PrecisionError
from pymc_iscl.partition.automatic import max_size, plan_for
from pymc_iscl.partition.grid import Grid, Plan, Targets
from pymc_iscl.partition.paths import GeneralPath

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
        path, params = GeneralPath(targets.energy), targets.at(0, slice(None))
        tables = (path.tables(grid, self.plan.centres) for grid in self.grids)
        values = np.array([path.log_z(each, params, self.plan.frame_of_row) for each in tables])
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
