"""How far the error of Zhat moves a posterior."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from pymc_iscl.distributions.normaliser import Normaliser
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.graphs import chunks
from pymc_iscl.partition.automatic import plan_for
from pymc_iscl.partition.grid import Grid, Plan, Targets
from pymc_iscl.partition.paths import Tables

_FRESH_ANCHORS = 48
_FRESH_GRIDS = 3
MANY_PARAMETERS = 8
# With that many, a chain pool is measured at this many points.
MANY_POINTS = 1500


@dataclass(frozen=True, eq=False)
class Sample:
    """S points (S, P) that stand for a posterior, with the V quantities (S, V) to be accurate.

    ``sds`` (V,) are the quantities' posterior sds, the unit of error. ``spreads`` says whether
    the sds must be accurate too, or only the means.
    """

    points: np.ndarray
    weights: np.ndarray
    values: np.ndarray
    sds: np.ndarray
    spreads: bool | np.ndarray = True

    @classmethod
    def of_points(cls, points: np.ndarray, weights: np.ndarray | None = None) -> "Sample":
        weights = np.full(len(points), 1 / len(points)) if weights is None else weights
        moves = points - points[0]
        return cls(points, weights, points, np.sqrt(weights @ (moves - weights @ moves) ** 2))

    @property
    def parameters(self) -> np.ndarray:
        """The points without their whole-number entries, which belong to hidden variables."""
        is_whole = np.all(self.points == self.points.round(), axis=0)
        return self.points if is_whole.all() else self.points[:, ~is_whole]

    @property
    def means(self) -> np.ndarray:
        return self.weights @ self.values

    @np.errstate(all="ignore")
    def response(self, errors: np.ndarray) -> np.ndarray:
        """The change (2, n, V) in each mean and sd, in sds, from n errors (n, S) in log density.

        The change is taken to first order. Re-weighting gives the same where the error is small,
        but saturates where it is large.
        """
        centred = self.values - self.means
        scores = np.where(self.sds > 0, centred / self.sds, 0.0)
        tilts = (errors - (errors @ self.weights)[:, None]) * self.weights
        changes = np.array([tilts @ scores, tilts @ scores**2 / 2 * self.spreads])
        return np.nan_to_num(changes, nan=np.inf, posinf=np.inf, neginf=np.inf)

    def roughness(self, errors: np.ndarray) -> np.ndarray:
        """The variance (2, V) in `response`, summed over the errors, from having only S points.

        With many parameters an error varies from point to point like noise. The whole posterior
        averages that away, and a sample of it does not. With few, an error is smooth, and one
        point that stands out is a warning, so nothing is put down to chance.
        """
        if self.parameters.shape[1] < MANY_PARAMETERS or self.spreads is False:
            return np.zeros((2, len(self.sds)))
        scores = (self.values - self.means) / np.where(self.sds > 0, self.sds, np.inf)
        squares = (((errors - (errors @ self.weights)[:, None]) * self.weights) ** 2).sum(0)
        return np.array([squares @ scores**2, squares @ (scores**2 - 1) ** 2 / 4 * self.spreads])

    def shift(self, error: np.ndarray) -> np.ndarray:
        """The size (2, V) of the response to one error (S,), less what roughness explains."""
        squares = self.response(error[None])[:, 0] ** 2
        explained = 2 * np.log(4 * squares.size) * self.roughness(error[None])
        return np.sqrt(np.maximum(squares - np.nan_to_num(explained, posinf=0), 0))

    @np.errstate(all="ignore")
    def misfit(self, errors: np.ndarray, sensitivity: np.ndarray) -> tuple[np.ndarray, float]:
        """The `shift` from errors (S, R) in log Zhat, and their sd over the points."""
        spread = np.sqrt(self.weights @ (errors - self.weights @ errors) ** 2).mean()
        error, n_free = (errors * sensitivity).sum(-1), self.parameters.shape[1]
        # An error in the curvature looks like roughness, yet it widens every parameter.
        variance = self.weights @ (error - self.weights @ error) ** 2
        widening = variance / n_free * (n_free >= MANY_PARAMETERS and self.spreads is not False)
        return np.hypot(self.shift(error), np.array([[0], [widening]])), spread


@np.errstate(over="ignore")
def _rms(changes: np.ndarray) -> np.ndarray:
    return np.sqrt((changes**2).sum(1) / max(1, changes.shape[1]))


@dataclass(frozen=True, eq=False)
class TermError:
    """A term's effect on posterior means and sds, in posterior sds.

    ``replicated`` (2, n, V) holds the effect of each replicate's error, and ``cut`` (2, V) that
    of the bias, as from mass near the end of the range of floating point. ``absolute`` is
    the typical error of the log-likelihood itself, and ``pointwise`` (S,) that of its change from
    the first point to each.
    """

    replicated: np.ndarray
    cut: np.ndarray
    absolute: float
    pointwise: np.ndarray

    @property
    def random(self) -> np.ndarray:
        return _rms(self.replicated)

    @property
    def total(self) -> np.ndarray:
        return np.hypot(self.random, self.cut)

    @property
    def covariance(self) -> np.ndarray:
        """Of the errors in the means: (V, V)."""
        shifts = self.replicated[0]
        return shifts.T @ shifts / len(shifts) + np.diag(self.cut[0] ** 2)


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
    sample: Sample,
    rng: np.random.Generator,
) -> TermError:
    """Measure a pool against its replicates. ``sensitivity`` is d log density / d log Zhat."""
    plan, none = normaliser.plan, np.zeros((2, len(sample.sds)))
    grids = plan.replicates(normaliser.grid, normaliser.level, rng)
    if not grids:
        return TermError(none[:, None], none, 0.0, np.zeros(len(sample.points)))
    shells = [_shell(normaliser, grids, depth) for depth in (0, 1) if plan.refinable]
    by_block, lost = [], []
    for _, slopes, values in _log_z(normaliser, targets, sensitivity, grids + shells, plan):
        log_z, in_shells = values[: len(grids)], values[len(grids) :]
        by_block.append((plan.errors(log_z) * slopes).sum(-1))
        if shells:
            lost.append((_share_out_of_reach(in_shells, log_z.mean(0)) * slopes).sum(-1))
    errors = np.hstack(by_block)
    cut = _rms(sample.response(np.hstack(lost)[None])) if shells else none
    pointwise = np.sqrt(((errors - errors[:, :1]) ** 2).mean(0))
    return TermError(sample.response(errors), cut, float(np.sqrt((errors**2).mean())), pointwise)


@np.errstate(all="ignore")
def missed_mass(
    normaliser: Normaliser,
    targets: Targets,
    sensitivity: np.ndarray,
    sample: Sample,
    error: TermError,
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
