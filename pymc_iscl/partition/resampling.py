"""Draw from phi by resampling a pool that resolves it, then moving the draws off the pool."""

import numpy as np

from pymc_iscl.graphs import chunks
from pymc_iscl.partition.grid import Grid, Targets, log_terms
from pymc_iscl.partition.on_demand import Resolver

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
