"""Find the mode of an objective, refitting its pools whenever the search outruns them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from pymc_iscl.errors import EnergyError, ISCLError, NotIntegrableError
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.normalisers.quadrature.normaliser import QuadratureNormaliser
from pymc_iscl.numerics.optimise import Optimum, finite_near, is_regular, maximise, whiten
from pymc_iscl.pools.base import Targets
from pymc_iscl.pools.log_z.evaluators import Tables

_MAX_ROUNDS, _MAX_LEAPS, _MAX_LEAPING_SIZE = 40, 25, 100
_TIGHT_MARGIN, _LOOSE_MARGIN = 1.5, 8.0
_MAX_LEVELS, _LEVEL_WORK = 8, 2**20
# The disagreement in log Zhat up to which a pool may guide the search.
_TRUST = 0.1
# Evaluations of phi in a pool that is fine enough to hide its kinks from the curvature.
_FINE_WORK = 2**17


def replan(
    objective: LogDensity,
    points: np.ndarray,
    rng: np.random.Generator,
    margin: float | None = None,
) -> None:
    """Fit every pool to the points (A, P); with a ``margin``, to the data alone."""
    for normaliser, targets in zip(objective.normalisers, objective.targets(points), strict=True):
        try:
            normaliser.refit(targets, rng, margin)
        except ISCLError as error:
            anchor = next(iter(getattr(error, "anchors", ())), 0)
            error.args = (f"{error}{describe(objective, points[anchor])}",)
            raise


def describe(objective: LogDensity, point: np.ndarray) -> str:
    values = list(objective.variables.natural(point).items())[:8]
    text = (f"{name} = {np.array2string(v, precision=4, threshold=6)}" for name, v in values)
    return f" The model's variables were {', '.join(text)}."


def _twins(normaliser: QuadratureNormaliser, rng: np.random.Generator) -> list[Tables]:
    """Other draws of a pool. One can agree with it by chance on a single row, but not on many."""
    plan, count = normaliser.plan, 3 if normaliser.rows.n_rows < 16 else 1
    grids = (plan.draw(normaliser.level, rng) for _ in range(count * plan.refinable))
    return [normaliser.graph.evaluator.tables(grid, plan.centres) for grid in grids]


@np.errstate(invalid="ignore")
def _disagreement(normaliser: QuadratureNormaliser, twins: list[Tables], targets: Targets) -> float:
    if not twins:
        return 0.0
    gaps = np.ptp([normaliser.graph.log_z(targets, tables) for tables in (None, *twins)], axis=0)
    return np.nan_to_num(np.maximum(gaps.mean(), gaps.max() / 5), nan=np.inf)


def _trust_test(
    objective: LogDensity, start: np.ndarray, rng: np.random.Generator, lenient: bool
) -> Callable[[np.ndarray], bool]:
    """A test of whether the pools resolve phi at a point, as other draws of them show.

    The pools are first grown to resolve it at the start. A ``lenient`` test instead passes every
    point until one has been resolved.
    """
    twins, at_start = {}, 0.0
    for n, targets in objective.of_kind(QuadratureNormaliser, start[None]):
        for _ in range(_MAX_ROUNDS):
            own = _twins(n, rng)
            gap = _disagreement(n, own, targets)
            if (
                lenient
                or gap < _TRUST / 3
                or 8 * n.grid.size > n.max_size
                or n.plan.is_finest(n.level)
            ):
                break
            n.load(n.plan, n.level + 2, targets, rng)
        twins[n] = own
        at_start = max(at_start, gap)
    limit = _TRUST if lenient else max(_TRUST, 2 * at_start)
    waiting = at_start > limit

    def trusted(point: np.ndarray) -> bool:
        nonlocal waiting
        terms = objective.of_kind(QuadratureNormaliser, point[None])
        resolved = all(_disagreement(n, twins[n], targets) <= limit for n, targets in terms)
        waiting = waiting and not resolved
        return resolved or waiting

    return trusted


def _finite_start(objective: LogDensity, start: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`finite_near`, or an error that names the observation at fault."""
    if (point := finite_near(objective, start, objective.free, rng)) is not None:
        return point
    for normaliser, targets in zip(
        objective.normalisers, objective.targets(start[None]), strict=True
    ):
        x, rows = targets.data, targets.data_rows
        values = targets.energy.evaluate(x[:, None], targets.at(0, rows))[:, 0] if len(x) else x
        for i in np.flatnonzero(~np.isfinite(values))[:1]:
            raise EnergyError(
                f"{normaliser.name}: log_phi is {values[i]} at the observation {x[i]}, "
                f"{targets.describe(0, rows[i])}. It must be finite at every observation. Check "
                "log_phi and the priors' supports, and move data off any pole or zero of phi."
            )
    replan(objective, start[None], rng)
    raise ISCLError(
        "The model's log density or its gradient is not finite at or near its initial point."
        f"{describe(objective, start)} Give better initval= values, or run model.debug()."
    )


def _leap(
    objective: LogDensity, point: np.ndarray, free: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Take Newton steps far past the pools' reach, each judged on pools fitted where it lands."""
    replan(objective, point[None], rng)
    for _ in range(_MAX_LEAPS if free.sum() <= _MAX_LEAPING_SIZE else 0):
        value, gradient = objective(point)
        root = whiten(objective, point, np.eye(len(point))[:, free])
        step = root.T @ gradient
        if not np.linalg.norm(step) > 10:
            break
        for share in (1, 1 / 3, 1 / 10, 1 / 100):
            landing = point + share * root @ step
            with suppress(NotIntegrableError, EnergyError):
                replan(objective, landing[None], rng)
                if value < objective(landing)[0] < np.inf:
                    point = landing
                    break
        else:
            replan(objective, point[None], rng)
            break
    return point


def _smooth_kinks(objective: LogDensity, point: np.ndarray, rng: np.random.Generator) -> bool:
    """Refine the pools on which phi falls to zero. Whether there were any.

    Zhat has a kink wherever phi reaches zero at one of its points, and those hold part of the
    curvature of Z. They must lie far closer together than the steps that measure it.
    """
    found = False
    for n, targets in objective.of_kind(QuadratureNormaliser, point[None]):
        levels = int(np.log2(_FINE_WORK / max(n.grid.size * n.rows.n_rows, 1)))
        if n.term.energy.can_vanish and levels > 0 and not n.plan.is_finest(n.level):
            points = n.grid.points[n.plan.frame_of_row]
            if np.isneginf(n.term.energy.evaluate(points, targets.at(0, slice(None)))).any():
                n.load(n.plan, n.level + levels, targets, rng)
                found = True
    return found


def _climb(
    objective: LogDensity,
    point: np.ndarray,
    root: np.ndarray | None,
    free: np.ndarray,
    rng: np.random.Generator,
) -> Optimum:
    for _ in range(_MAX_ROUNDS):
        trusted = _trust_test(objective, point, rng, lenient=False)
        optimum = maximise(objective, point, free, root, trusted)
        if not optimum.interrupted:
            break
        point, root = _leap(objective, optimum.point, free, rng), None
    if objective.kind != "posterior" and _smooth_kinks(objective, optimum.point, rng):
        return maximise(objective, optimum.point, free, optimum.root)
    return optimum


def _climb_on_data(
    objective: LogDensity,
    start: np.ndarray,
    free: np.ndarray,
    margin: float,
    rng: np.random.Generator,
) -> Optimum:
    """Climb on pools centred on the data, then fit the pools to where that ends."""
    replan(objective, start[None], rng, margin)
    point = _finite_start(objective, start, rng)
    trusted = _trust_test(objective, point, rng, lenient=True)
    optimum = maximise(objective, point, free, trusted=trusted)
    replan(objective, optimum.point[None], rng)
    return optimum


def _leave_start(
    objective: LogDensity, start: np.ndarray, free: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """A point at which phi resembles the data, with the pools fitted to it, and any curvature."""
    try:
        replan(objective, start[None], rng)
        value = objective(start)[0]
    except (NotIntegrableError, EnergyError):
        value = -np.inf
    if not np.isfinite(value):
        # On a pool without tails even a phi that is not integrable has a sum.
        with suppress(NotIntegrableError):
            return _climb_on_data(objective, start, free, _TIGHT_MARGIN, rng).point, None
        return _climb_on_data(objective, start, free, _LOOSE_MARGIN, rng).point, None
    if all(n.is_refinable and len(n.bound.data) for n in objective.normalisers):
        with suppress(ISCLError):
            optimum = _climb_on_data(objective, start, free, np.inf, rng)
            if objective(optimum.point)[0] >= value:
                return optimum.point, optimum.root if optimum.converged else None
        replan(objective, start[None], rng)
    return _finite_start(objective, start, rng), None


def find_mode(
    objective: LogDensity, rng: np.random.Generator, start: np.ndarray | None = None
) -> Optimum:
    """The mode nearest the start, which is by default the model's initial point.

    Where a hierarchy has no mode, because its spread collapses to zero, the posterior's search
    keeps the hyperparameters at the start.
    """
    variables = objective.variables
    free = objective.free
    first = free & objective.informed if objective.informed.any() else free
    start = variables.initial if start is None else start
    optimum = _climb(objective, *_leave_start(objective, start, first, rng), first, rng)
    if objective.kind == "likelihood" or np.array_equal(first, free):
        return optimum
    joint = _climb(objective, optimum.point, None, free, rng)
    if objective.kind == "MAP" or is_regular(objective, joint):
        return joint
    replan(objective, optimum.point[None], rng)
    return Optimum(optimum.point, optimum.root, converged=False)


def span_data(
    objective: LogDensity, point: np.ndarray, height: float, slack: float, rng: np.random.Generator
) -> None:
    """Load pools that span the data, and give a point's height to within some slack.

    They serve any parameters that fit the data, if roughly.
    """
    replan(objective, point[None], rng, np.inf)
    for _ in range(_MAX_LEVELS):
        if abs(objective(point)[0] - height) < slack:
            break
        for n, targets in objective.of_kind(QuadratureNormaliser, point[None]):
            if n.grid.size * n.rows.n_rows < _LEVEL_WORK and not n.plan.is_finest(n.level):
                n.load(n.plan, n.level + 1, targets, rng)


@contextmanager
def borrowed_pools(objective: LogDensity) -> Iterator[None]:
    """Let other pools be loaded for a while, and then return to the present ones."""
    with ExitStack() as stack:
        for normaliser in objective.normalisers:
            if isinstance(normaliser, QuadratureNormaliser):
                stack.enter_context(normaliser.borrowed())
        yield
