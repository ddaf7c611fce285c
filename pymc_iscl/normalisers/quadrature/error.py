"""The error of a pool, from its replicates and from one fitted afresh."""

from collections.abc import Iterable, Iterator

import numpy as np

from pymc_iscl.errors import UnsupportedError
from pymc_iscl.normalisers.error import PosteriorSample, ZError, rms
from pymc_iscl.normalisers.quadrature.normaliser import Normaliser
from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.pools.base import Grid, Plan, Targets
from pymc_iscl.pools.log_z.evaluators import Tables
from pymc_iscl.pools.quadrature.choose import plan_for

_FRESH_ANCHORS = 48
_FRESH_GRIDS = 3


def _shell(normaliser: Normaliser, grids: list[Grid], depth: int) -> Grid:
    """The points of all the grids in one shell of the support; the outermost has depth 0."""
    parts, headroom = [], normaliser.term.support.headroom
    # In very large or small units the shells are thinner, so that the centre is outside them.
    thickness = np.clip(0.3 * headroom(normaliser.plan.centres).min(), 0.15, 1)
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
    normaliser: Normaliser, targets: Targets, sensitivity: np.ndarray, grids: list[Grid], plan: Plan
) -> Iterator[tuple[Targets, np.ndarray, np.ndarray]]:
    """For a few anchors at a time: their targets, their sensitivity, and log Zhat (n, A, R)."""
    blocks = list(chunks(targets.shape[0], targets.shape[1]))
    tables: Iterable[Tables] = (normaliser.path.tables(grid, plan.centres) for grid in grids)
    # Many rows mean small pools, so their tables can all be kept.
    tables = list(tables) if len(blocks) > 1 else tables
    for block in blocks:
        part, slopes = targets.part(block), np.broadcast_to(sensitivity, targets.shape)[block]
        yield part, slopes, np.array([normaliser.log_z(part, each, plan) for each in tables])


@np.errstate(all="ignore")
def term_error(
    normaliser: Normaliser,
    targets: Targets,
    sensitivity: np.ndarray,
    sample: PosteriorSample,
    rng: np.random.Generator,
) -> ZError:
    """Measure a pool against its replicates. ``sensitivity`` is d log density / d log Zhat."""
    plan, none = normaliser.plan, np.zeros((2, len(sample.sds)))
    grids = plan.replicates(normaliser.grid, normaliser.level, rng)
    if not grids:
        return ZError(none[:, None], none, 0.0, np.zeros(len(sample.points)))
    shells = [_shell(normaliser, grids, depth) for depth in (0, 1) if plan.refinable]
    by_block, lost = [], []
    for _, slopes, values in _log_z(normaliser, targets, sensitivity, grids + shells, plan):
        log_z, in_shells = values[: len(grids)], values[len(grids) :]
        by_block.append((plan.errors(log_z) * slopes).sum(-1))
        if shells:
            lost.append((_share_out_of_reach(in_shells, log_z.mean(0)) * slopes).sum(-1))
    errors = np.hstack(by_block)
    cut = rms(sample.response(np.hstack(lost)[None])) if shells else none
    pointwise = np.sqrt(((errors - errors[:, :1]) ** 2).mean(0))
    return ZError(sample.response(errors), cut, float(np.sqrt((errors**2).mean())), pointwise)


@np.errstate(all="ignore")
def missed_mass(
    normaliser: Normaliser,
    targets: Targets,
    sensitivity: np.ndarray,
    sample: PosteriorSample,
    error: ZError,
    rng: np.random.Generator,
) -> float:
    """The shift, in sds, that a pool fitted afresh reveals, where chance cannot explain it.

    Replicates share their design, so they all miss the same regions. Raises if phi is not
    integrable at one of the sample's first points, which should be its extremes.
    """
    if normaliser.plan.route == "enumeration":
        return 0.0
    try:
        plan = plan_for(targets.first(_FRESH_ANCHORS), rng)
    except UnsupportedError:
        return 0.0  # A given pool, on a support that has no automatic one.
    level = normaliser.level if normaliser.plan.refinable else 2
    grids = [plan.draw(level, rng) for _ in range(_FRESH_GRIDS)]
    gaps = [
        ((normaliser.log_z(part) - fresh) * slopes).sum(-1)
        for part, slopes, fresh in _log_z(normaliser, targets, sensitivity, grids, plan)
    ]
    shifts = sample.response(np.hstack(gaps))
    # The least of the shifts, so that an unlucky fresh pool cannot accuse a good one.
    shift = np.abs(shifts).min(1)
    chance = 4 * error.total + 2 * np.nan_to_num(shifts.std(1))
    return float(np.max(shift, where=shift > chance, initial=0.0))
