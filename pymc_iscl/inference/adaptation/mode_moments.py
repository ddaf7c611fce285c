"""Bring normalisers from moments to the posterior: Newton steps first, then rounds over it.

The first steps stand on short runs from the data, as contrastive divergence does. Those never
leave the data's own phase, so they pass round any transition between the start and the mode.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from pymc_iscl.errors import DegenerateError, ISCLError, ReachError
from pymc_iscl.inference.adaptation.anchors_latent import Hidden
from pymc_iscl.inference.adaptation.mode_mcmc import degenerate_error
from pymc_iscl.inference.adaptation.mode_quadrature import replan
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.normalisers.error import PosteriorSample
from pymc_iscl.normalisers.moments.normaliser import MomentNormaliser
from pymc_iscl.normalisers.moments.row import Row
from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.numerics.optimise import Optimum, ascend, finite_near
from pymc_iscl.pools.moments.surrogate import Surrogate

_log = logging.getLogger("pymc.iscl")

_RUN_LENGTHS, _MAX_STEPS, _MAX_ROUNDS = (1, 4, 16, 64, 256), 25, 12
# In nats for each observation: the first step's limit, and the gain at which steps end.
_FIRST_REACH, _NEAR = 8.0, 0.4
_PAIRS, _DRAWS = 16, 1500

# Draws from the posterior, given its mode.
type Draw = Callable[[Optimum], PosteriorSample]


def moment_terms(objective: LogDensity) -> list[MomentNormaliser]:
    return [n for n in objective.normalisers if isinstance(n, MomentNormaliser)]


def _rows_at(objective: LogDensity, points: np.ndarray) -> Iterator[tuple[Row, list, np.ndarray]]:
    """Every row, with its parameters and its natural parameters at some points."""
    for normaliser, targets in objective.of_kind(MomentNormaliser, points):
        for row, natural in zip(normaliser.parts, normaliser.natural(targets), strict=True):
            yield row, targets.at(slice(None), row.index), natural


def _use(objective: LogDensity, make: Callable[[Row], Surrogate]) -> None:
    for normaliser in moment_terms(objective):
        normaliser.use([make(row) for row in normaliser.parts])


def _root(precision: np.ndarray, free: np.ndarray) -> np.ndarray:
    """A triangular root (P, n) of the inverse of a precision among the free entries."""
    block = precision if free.all() else precision[np.ix_(free, free)]
    scales = np.sqrt(np.abs(np.diag(block)).clip(1e-6))
    block = block / scales / scales[:, None]
    try:
        upper = linalg.cholesky(block + 1e-10 * np.eye(len(block)), overwrite_a=True)
    except linalg.LinAlgError:
        # A hierarchy's density has saddles.
        values, vectors = linalg.eigh(block)
        upper = linalg.cholesky(vectors * np.abs(values).clip(1e-6) @ vectors.T)
    root = np.zeros((len(free), len(block)))
    root[free] = linalg.lapack.dtrtri(upper)[0] / scales[:, None]
    return root


def _precision(
    objective: LogDensity, point: np.ndarray, surrogates: dict[Row, Surrogate]
) -> np.ndarray:
    """The priors' curvature plus the Fisher information: (P, P).

    Differences of the whole gradient would read a K x K matrix for each of the P entries.
    """
    # With the data's own mean for a slope, a term is flat.
    _use(objective, lambda row: Surrogate.quadratic(0 * row.data_mean, row.data_mean))
    sizes, free = 1e-5 * (1 + np.abs(point)) * objective.free, np.flatnonzero(objective.free)
    precision, slope = np.zeros((len(point), len(point))), objective(point)[1]
    here = {row: natural for row, _, natural in _rows_at(objective, point[None])}
    jacobians: dict[Row, list] = {row: [] for row in here}
    for block in chunks(len(free), len(point) + sum(each.size for each in here.values())):
        entries = free[block]
        moved = point + sizes * (entries[:, None] == np.arange(len(point)))
        slopes = np.array([objective(each)[1] for each in moved])
        precision[entries] = np.nan_to_num(
            (slope - slopes) / sizes[entries, None], posinf=0, neginf=0
        )
        for row, _, natural in _rows_at(objective, moved):
            jacobians[row].append(sparse.csr_array((natural - here[row]) / sizes[entries, None]))
    precision = (precision + precision.T) / 2
    for row, blocks in jacobians.items():
        jacobian, hessian = sparse.vstack(blocks), surrogates[row].hessian(here[row][0])
        precision[np.ix_(free, free)] += row.count * (jacobian @ (jacobian @ hessian).T)
    return precision


def _damped(row: Row, reach: float) -> Surrogate:
    """The row's surrogate, under which no step gains more than about ``reach``."""
    gap = row.data_mean - row.moments.mean
    return replace(row.surrogate, curvature=row.surrogate.curvature + np.outer(gap, gap / reach))


def newton(objective: LogDensity, point: np.ndarray, reach: float = np.inf) -> Optimum:
    """The mode under the present surrogates, each damped to a reach. It leaves those in use."""
    rows = [row for normaliser in moment_terms(objective) for row in normaliser.parts]
    surrogates = {row: _damped(row, reach) if reach < np.inf else row.surrogate for row in rows}
    precision, free = _precision(objective, point, surrogates), objective.free
    _use(objective, surrogates.__getitem__)
    # A hierarchy's spread may collapse to zero, so in a posterior it stays where it is.
    moving = free & objective.informed if objective.kind == "posterior" else free
    root = _root(precision, moving)
    point = point + root @ ascend(objective, point, root)[0]
    converged = np.linalg.norm(root.T @ objective(point)[1]) < 0.01
    return Optimum(point, root if (moving == free).all() else _root(precision, free), converged)


class _Climber:
    """A point, with every row's moments simulated there."""

    def __init__(self, objective: LogDensity, point: np.ndarray, rng: np.random.Generator) -> None:
        self.objective, self.point, self.rng = objective, point, rng
        self.rows = [row for n in moment_terms(objective) for row in n.parts]
        self.hidden, self.count = Hidden(objective, rng), sum(row.count for row in self.rows)

    def expand(self, point: np.ndarray, sweeps: int | None) -> bool:
        """Simulate for some sweeps, or else in equilibrium. False if the chains run away."""
        found = {}
        for row, params, _ in _rows_at(self.objective, point[None]):
            cost = (
                row.driver.cost(1)
                if sweeps is None
                else sweeps * row.driver.simulator.seconds_per_sweep
            )
            n_records = MomentNormaliser.budget.for_newton(row.form.size, cost)
            if sweeps is not None:
                moments = row.run_briefly(params, sweeps, n_records, self.rng)
            elif row.settle(params, 3, self.rng):
                params = [np.repeat(p, _PAIRS, axis=0) for p in params]
                moments = row.run(params, n_records, n_records, self.rng)
            else:
                moments = None
            if moments is None:
                return False
            found[row] = params, moments
        for row, (params, moments) in found.items():
            row.adopt(params, moments, is_spread=False)
        return True

    def _slope_gain(self, new: np.ndarray) -> float:
        """The gain to a new point, were log Z as steep all the way as it was last found to be."""
        _use(
            self.objective, lambda row: Surrogate.quadratic(row.surrogate.centre, row.moments.mean)
        )
        return (self.objective(new)[0] - self.objective(self.point)[0]) / self.count

    def _fill_gaps(self) -> None:
        """Redraw any missing entries, and let the result stand for the data."""
        objective = self.objective
        if self.hidden.latents:
            self.point = self.hidden.redraw(self.point)
            values = objective.variables.function([m.inputs[2] for m in objective.markers], False)
            for normaliser, value in zip(objective.normalisers, values(self.point), strict=True):
                normaliser.bound.start_from(value)
            for row in self.rows:
                row.observe()

    def climb(self, sweeps: int | None) -> Optimum | None:
        """Step until little is left to gain. None if the data stay out of reach."""
        objective, reach = self.objective, _FIRST_REACH
        self._fill_gaps()
        if not self.expand(self.point, sweeps):
            return None
        for _ in range(_MAX_STEPS):
            with suppress(ISCLError):
                replan(objective, self.point[None], self.rng)
            optimum = newton(objective, self.point, reach)
            predicted = (objective(optimum.point)[0] - objective(self.point)[0]) / self.count
            if predicted < min(_NEAR, reach / 8):
                self.point = optimum.point
                return optimum
            before, hoped = [vars(row).copy() for row in self.rows], self._slope_gain(optimum.point)
            is_finite = self.expand(optimum.point, sweeps)
            # The slopes at the two ends bound the true gain, so their mean estimates it.
            slope = self._slope_gain(optimum.point) if is_finite else -3 * hoped
            if hoped + slope > 0:
                self.point, reach = optimum.point, max(reach, 2 * hoped) if slope > 0 else reach
                self._fill_gaps()
                continue
            for row, attributes in zip(self.rows, before, strict=True):
                vars(row).update(attributes)
            if (reach := min(reach, hoped) * max(0.2, hoped / (hoped - slope))) < _NEAR / 4:
                break
        return None


def _first_point(objective: LogDensity, start: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The mode of a made-up likelihood that peaks at the families' bases."""

    rows = [row for normaliser in moment_terms(objective) for row in normaliser.parts]
    _use(objective, lambda row: Surrogate.quadratic(row.data_mean, row.data_mean))
    replan(objective, start[None], rng)
    found = finite_near(objective, start, objective.free, rng)
    start = start if found is None else found
    for row in rows:
        if (family := row.term.family) is None:
            return start
        origin, mean = family.base(row.form.bound.starts(row.index, 128)[::2])[0], row.data_mean
        row.surrogate = Surrogate.quadratic(origin, mean, np.diag(np.abs(mean) + 1))
    return newton(objective, start).point


def _approach(objective: LogDensity, start: np.ndarray | None, rng: np.random.Generator) -> Optimum:
    """A point near the mode, with every row's moments simulated close by."""
    point = _first_point(objective, objective.variables.initial, rng) if start is None else start
    climber = _Climber(objective, point, rng)
    for sweeps in _RUN_LENGTHS:
        if climber.climb(sweeps) is None:
            break
        reached = climber.point
        if optimum := climber.climb(None):
            return optimum
        climber.point = reached
    raise degenerate_error(objective, climber.point)


def _laplace_sample(optimum: Optimum, scale: float, rng: np.random.Generator) -> PosteriorSample:
    """The mode, then opposite pairs of draws from the normal approximation."""
    steps = scale * rng.standard_normal((_DRAWS // 2, optimum.root.shape[1])) @ optimum.root.T
    sample = PosteriorSample.of_points(optimum.point + np.vstack([0 * steps[0], steps, -steps]))
    return replace(sample, spreads=scale == 1, ranks=np.r_[0, : len(steps), : len(steps)])


def _is_normal(objective: LogDensity, optimum: Optimum, sample: PosteriorSample) -> bool:
    """Whether a `_laplace_sample` stands for the posterior under the present surrogates."""
    if optimum.root.shape[1] < len(optimum.point):
        return False
    points = sample.points[1:33]
    scores = linalg.solve_triangular(optimum.root, (points - optimum.point).T)
    log_weights = [objective(point)[0] for point in points] + (scores**2).sum(0) / 2
    with np.errstate(invalid="ignore"):
        return bool(log_weights.var() < 0.003 * len(scores))


def follow(
    objective: LogDensity, start: np.ndarray | None, pilot: Draw | None, rng: np.random.Generator
) -> tuple[Optimum, PosteriorSample]:
    """The mode, and a sample over which the terms have been simulated roughly.

    A posterior that is not normal is drawn by the ``pilot``. A fit needs only the mode.
    """
    optimum, is_fit = _approach(objective, start, rng), objective.kind != "posterior"
    for _ in range(_MAX_ROUNDS):
        optimum, has_moved = newton(objective, optimum.point), False
        sample = _laplace_sample(optimum, 0.01 if is_fit else 1, rng)
        if pilot and not _is_normal(objective, optimum, sample):
            sample = pilot(optimum)
        replan(objective, sample.points[:48], rng)
        probes = [(n, p) for n, p in objective.probes(sample) if isinstance(n, MomentNormaliser)]
        for normaliser, probe in probes:
            has_moved |= normaliser.spread(probe, rng)
        if not has_moved:
            for normaliser, probe in probes:
                normaliser.refuse_rivals(probe.targets, rng)
            return optimum, sample
    raise ReachError(
        f"{moment_terms(objective)[0].name}: the posterior keeps moving from where it was "
        "simulated, as it does when the data say little or the model is near a phase transition. "
        "Use tighter priors."
    )


def or_dearer[T](objective: LogDensity, attempt: Callable[[], T], rest: Callable[[], T]) -> T:
    """``attempt()`` on normalisers from moments; ``rest()`` on others, or if those fail."""
    if not moment_terms(objective):
        return rest()
    try:
        return attempt()
    except (ReachError, DegenerateError) as error:
        if not objective.fall_back():
            raise
        _log.info("The model is beyond the reach of moments. Trying a dearer normaliser.")
        try:
            return rest()
        except DegenerateError as other:
            # A chain pool takes too many parameters for degeneracy.
            raise error from other
