"""How far to refine a pool that follows a rule."""

from dataclasses import dataclass

import numpy as np

from pymc_iscl.normalisers.error import ZError
from pymc_iscl.pools.base import Plan
from pymc_iscl.pools.quadrature.choose import max_size


@dataclass(frozen=True)
class QuadratureBudget:
    """Work is counted in evaluations of phi for one value of the likelihood."""

    # Work that costs a sampler nothing. Such a pool aims at this share of the goal, which also
    # serves the log-likelihood's absolute value.
    free_work: int = 400
    free_gain: float = 1e-3
    # Work above which a margin under the tolerance costs more than an occasional second run.
    costly_work: int = 20_000
    # Points of a coreset below which a gradient gets no quicker.
    least_coreset: int = 2048
    # The factor by which a coreset must be smaller than its pool, to be worth its check.
    coreset_saving: int = 4
    # Rows beyond which no one coreset serves them all.
    coreset_rows: int = 64

    def coreset_sizes(self, size: int, n_rows: int, n_free: int) -> list[int]:
        """Those worth trying for a pool of some size, and a sampler of so many variables."""
        least = max(self.least_coreset, 32 * n_free)
        count = (size // (self.coreset_saving * least)).bit_length()
        return [least << step for step in range(count * (n_rows <= self.coreset_rows))]

    def levels(self, error: ZError, goal: float, plan: Plan, size: int) -> int:
        """How many levels to add to a pool of some size."""
        n_rows, excess = len(plan.frame_of_row), error.random.max(initial=0.0) / goal
        if size * n_rows < self.free_work:
            excess = max(excess, error.absolute / goal) / self.free_gain
        elif size * n_rows > self.costly_work:
            excess /= 1.6
        if excess <= 1:
            return 0
        wanted = np.clip(np.ceil(np.log2(excess) / plan.best_rate), 1, 3)
        return int(min(wanted, np.log2(max_size(n_rows) / size) + 0.25))

    def is_hopeless(self, error: ZError, tolerance: float, plan: Plan, size: int) -> bool:
        """Whether the budget would not do, even at the best rate that the plan can converge at."""
        reach = (size / max_size(len(plan.frame_of_row))) ** plan.best_rate
        return bool(error.absolute < 1e4 and error.random.max(initial=0.0) * reach > 3 * tolerance)
