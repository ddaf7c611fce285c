"""Plans with one possible pool: every state of a finite support, or the user's own points."""

import numpy as np

from pymc_iscl.errors import UnsupportedError
from pymc_iscl.pools.base import Grid, Plan, Targets, log_sum, log_terms
from pymc_iscl.pools.given import Pool, points_in_support
from pymc_iscl.supports import FiniteSupport, Permutations

MAX_STATES = 2**20
_BLOCKS = 16


class FixedPlan(Plan):
    """The same grid at every level."""

    refinable = False

    def __init__(self, points: np.ndarray, log_weights: np.ndarray, targets: Targets) -> None:
        self.grid = Grid(points[None], log_weights[None])
        self.frame_of_row = np.zeros(targets.shape[1], dtype=int)
        rows = np.unique(np.linspace(0, targets.shape[1] - 1, 4, dtype=int))
        terms = log_terms(targets.energy, self.grid, targets.at(0, rows), rows * 0)
        for row, point in np.argwhere(~(terms < np.inf))[:1]:
            raise targets.bad_value(terms[row, point], points[point], 0, rows[row])
        self.centres = points[[terms[0].argmax()]]

    def draw(self, level: int, rng: np.random.Generator) -> Grid:
        return self.grid


def can_enumerate(support: FiniteSupport) -> bool:
    # Orderings of ten items are short enough to be worth their number.
    return support.n_states <= MAX_STATES * (4 if isinstance(support, Permutations) else 1)


class EnumerationPlan(FixedPlan):
    route = "enumeration"

    def __init__(self, support: FiniteSupport, targets: Targets) -> None:
        if not can_enumerate(support):
            raise UnsupportedError(
                f"{support!r} has about 10^{len(str(support.n_states >> 1))} states, and up to "
                f"{MAX_STATES:,} can be enumerated. Use fewer sites or items, or pass a pool of "
                "your own with pool=."
            )
        super().__init__(support.states(), np.zeros(support.n_states), targets)

    def replicates(self, grid: Grid, level: int, rng: np.random.Generator) -> list[Grid]:
        return []


class GivenPlan(FixedPlan):
    """Independent points from the user, whose error is the jackknife's over blocks of them."""

    route = "given pool"

    def __init__(self, pool: Pool, targets: Targets) -> None:
        super().__init__(*points_in_support(pool, targets.support), targets)

    def replicates(self, grid: Grid, level: int, rng: np.random.Generator) -> list[Grid]:
        # Blocks at random, in case the points are sorted.
        blocks = np.array_split(rng.permutation(grid.size), min(_BLOCKS, grid.size))
        shares = [grid.size / len(block) / len(blocks) for block in blocks]
        return [
            Grid(grid.points[:, block], grid.log_weights[:, block] + np.log(share))
            for block, share in zip(blocks, shares, strict=True)
        ]

    def errors(self, log_z: np.ndarray) -> np.ndarray:
        n_blocks = len(log_z)
        others = [np.moveaxis(np.delete(log_z, block, axis=0), 0, -1) for block in range(n_blocks)]
        left_out = np.array([log_sum(values) for values in others])
        return (left_out.mean(0) - left_out) * np.sqrt(n_blocks - 1)
