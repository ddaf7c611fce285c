"""The error of a pool, from its replicates and from one fitted afresh."""

from collections.abc import Iterable, Iterator

import numpy as np

from pymc_iscl.errors import UnsupportedError
from pymc_iscl.normalisers.error import Probe, ZError, rms
from pymc_iscl.normalisers.pool_graph import PoolGraph
from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.pools.base import Grid, Plan, Targets
from pymc_iscl.pools.log_z.evaluators import Tables
from pymc_iscl.pools.quadrature.choose import plan_for
from pymc_iscl.supports import Support

_FRESH_ANCHORS = 48
_FRESH_GRIDS = 3


def _shell(support: Support, plan: Plan, grids: list[Grid], depth: int) -> Grid:
    """The points of all the grids in one shell of the support; the outermost has depth 0."""
    parts, headroom = [], support.headroom
    # In very large or small units the shells are thinner, so that the centre is outside them.
    thickness = np.clip(0.3 * headroom(plan.centres).min(), 0.15, 1)
    for grid in grids:
        in_shell = np.floor(headroom(grid.points) / thickness) == depth
        kept = in_shell.any(0)
        kept[0] = True
        log_weights = np.where(in_shell, grid.log_weights - np.log(len(grids)), -np.inf)
        parts.append((grid.points[:, kept], log_weights[:, kept]))
    return Grid(*(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True)))


def _share_out_of_reach(shells: np.ndarray, log_z: np.ndarray) -> np.ndarray:
    """The share (A, R) of Z beyond the last shell, if the shells' masses go on falling alike."""
    masses = np.nan_to_num(np.exp(shells - log_z))
    ratio = np.fmin(masses[0] / masses[1], 0.95)
    return np.minimum(masses[0] * ratio / (1 - ratio), 1)


def _log_z(
    graph: PoolGraph, probe: Probe, grids: list[Grid], plan: Plan
) -> Iterator[tuple[Targets, np.ndarray, np.ndarray]]:
    """For a few anchors at a time: their targets, their sensitivity, and log Zhat (n, A, R)."""
    targets, frames = probe.targets, plan.frame_of_row
    blocks = list(chunks(*targets.shape))
    tables: Iterable[Tables] = (graph.evaluator.tables(grid, plan.centres) for grid in grids)
    # Many rows mean small pools, so their tables can all be kept.
    tables = list(tables) if len(blocks) > 1 else tables
    for block in blocks:
        part, slopes = targets.part(block), np.broadcast_to(probe.sensitivity, targets.shape)[block]
        yield part, slopes, np.array([graph.log_z(part, each, frames) for each in tables])


@np.errstate(all="ignore")
def replicate_error(graph: PoolGraph, plan: Plan, grids: list[Grid], probe: Probe) -> ZError:
    """Measure a pool against its replicates."""
    sample = probe.sample
    if not grids:
        return ZError.none(sample)
    support = probe.targets.support
    shells = [_shell(support, plan, grids, depth) for depth in (0, 1) if plan.refinable]
    by_block, lost = [], []
    for _, slopes, values in _log_z(graph, probe, grids + shells, plan):
        log_z, in_shells = values[: len(grids)], values[len(grids) :]
        by_block.append((plan.errors(log_z) * slopes).sum(-1))
        if shells:
            lost.append((_share_out_of_reach(in_shells, log_z.mean(0)) * slopes).sum(-1))
    errors = np.hstack(by_block)
    cut = rms(sample.response(np.hstack(lost)[None])) if shells else np.zeros((2, len(sample.sds)))
    pointwise = np.sqrt(((errors - errors[:, :1]) ** 2).mean(0))
    return ZError(sample.response(errors), cut, float(np.sqrt((errors**2).mean())), pointwise)


@np.errstate(all="ignore")
def missed_mass(
    graph: PoolGraph, level: int, probe: Probe, error: ZError, rng: np.random.Generator
) -> float:
    """The shift, in sds, that a pool fitted afresh reveals, where chance cannot explain it.

    Replicates share their design, so they all miss the same regions. Raises if phi is not
    integrable at one of the sample's first points, which should be its extremes.
    """
    try:
        plan = plan_for(probe.targets.first(_FRESH_ANCHORS), rng)
    except UnsupportedError:
        return 0.0  # A given pool, on a support that has no automatic one.
    grids = [plan.draw(level, rng) for _ in range(_FRESH_GRIDS)]
    gaps = [
        ((graph.log_z(part) - fresh) * slopes).sum(-1)
        for part, slopes, fresh in _log_z(graph, probe, grids, plan)
    ]
    shifts = probe.sample.response(np.hstack(gaps))
    # The least of the shifts, so that an unlucky fresh pool cannot accuse a good one.
    shift = np.abs(shifts).min(1)
    chance = 4 * error.total + 2 * np.nan_to_num(shifts.std(1))
    return float(np.max(shift, where=shift > chance, initial=0.0))
