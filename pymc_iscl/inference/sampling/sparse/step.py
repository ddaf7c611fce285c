"""A step for every continuous variable of a model, and for the indicators of its sparse priors."""

from math import ceil
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep
from pymc.step_methods.step_sizes import DualAverageAdaptation
from pytensor.graph import Variable
from scipy.linalg import cholesky
from scipy.linalg.blas import dtrsv

from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.inference.model.variables import Variables
from pymc_iscl.inference.sampling.sparse.density import SparseDensity, separable_priors
from pymc_iscl.inference.sampling.sparse.surrogate import Surrogate, gibbs, log_return_odds
from pymc_iscl.inference.steps.conditional import Point
from pymc_iscl.numerics.no_u_turn import Trajectory
from pymc_iscl.numerics.optimise import maximise

# For each draw: the updates of an entry, on average, if so many blocks can hold them all.
_SWEEPS, _BLOCKS = 8, 12
# The share of the blocks that should be accepted, and the most sweeps that one may put at stake.
_TARGET_CHANCE, _LONGEST = 0.5, 2
# The shares of the warm-up after which the surrogate is measured again.
_WINDOWS = (0.025, 0.05, 0.1, 0.2, 0.35, 0.6)


class SparseStep(BlockedStep):
    """Jumps, which change indicators and values together, and then NUTS on what is included.

    A jump is a block of Gibbs updates on a `Surrogate` with the present gradient, which the true
    density accepts or rejects as a whole. Blocks are as long as the surrogate is good.
    """

    name = "spike_and_slab"
    stats_dtypes_shapes: ClassVar[dict] = {
        "jump_acceptance": (float, []),
        "jump_length": (int, []),
        "acceptance_rate": (float, []),
        "n_steps": (int, []),
        "step_size": (float, []),
        "energy": (float, []),
        "diverging": (bool, []),
    }

    def __init__(
        self,
        vars: list[Variable],
        density: SparseDensity,
        first: Surrogate,
        target_accept: float = 0.8,
        max_treedepth: int = 10,
        **_: Any,
    ) -> None:
        self.vars, self.density, self.first = vars, density, first
        self.target_accept, self.max_treedepth = target_accept, max_treedepth
        self.setup_chain(np.random.default_rng(0), 0, 0)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.tune, self.windows = tune > 0, {int(share * tune) for share in _WINDOWS}
        self.count, self.length = 0, float(len(self.density.entries))
        self._restart(self.first)

    def _restart(self, surrogate: Surrogate) -> None:
        self.surrogate, self.work = surrogate, 0
        self.visited: list[np.ndarray] = []
        first = self.density.variables.continuous.sum() ** -0.25 / 4
        self.step_sizes = DualAverageAdaptation(first, self.target_accept, 0.05, 0.75, 10)

    @np.errstate(all="ignore")
    def _jump(self, point: np.ndarray) -> tuple[np.ndarray, float]:
        """The new point, and the mean chance of a block."""
        density, surrogate, rng = self.density, self.surrogate, self.rng
        size, length = len(density.entries), round(self.length)
        n_blocks = ceil(np.clip(_BLOCKS * length, size, _SWEEPS * size) / length)
        priors, (height, gradient) = surrogate.priors(point), density(point)
        slopes, chances = surrogate.slopes(point, gradient, priors), np.zeros(n_blocks)
        tables, shape = (surrogate.precision, priors), (n_blocks, length)
        # A random order of sites is as likely as its reverse, which is the way back.
        noises = rng.integers(size, size=shape), rng.logistic(size=shape), rng.normal(size=shape)
        for block, (sites, *noise) in enumerate(zip(*noises, strict=True)):
            values, included, expected = point[density.entries], point[density.indicators], +slopes
            record = gibbs(*tables, values, included, expected, sites, *noise)
            proposed, gradient = density(new := surrogate.moved(point, values, included))
            found = surrogate.slopes(new, gradient, priors)
            odds = proposed - height + log_return_odds(*tables, sites, record, found - expected)
            chances[block] = 0 if np.isnan(odds) else np.exp(min(odds, 0))
            if rng.random() < chances[block]:
                point, height, slopes = new, proposed, found
        self.work += n_blocks
        return point, float(chances.mean())

    def _glide(self, point: np.ndarray, step_size: float) -> tuple[np.ndarray, Trajectory]:
        """NUTS on the other variables and the included entries, but for those with a bound."""
        density, surrogate, others = self.density, self.surrogate, self.density.others
        active = np.flatnonzero((point[density.indicators] == 1) & ~density.is_bounded)
        entries, shear = density.entries[active], surrogate.shear[:, active]
        upper = np.asfortranarray(cholesky(surrogate.metric[np.ix_(active, active)]))

        def solve(vector: np.ndarray, transposed: int) -> np.ndarray:
            return dtrsv(upper, vector, trans=transposed) if len(active) else vector

        def at(z: np.ndarray) -> np.ndarray:
            new, change = point.copy(), solve(z[len(others) :], 0)
            new[entries] += change
            new[others] += surrogate.root @ z[: len(others)] + shear @ change
            return new

        def whitened(z: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = density(at(z))
            slopes = gradient[entries] + gradient[others] @ shear
            slopes = solve(slopes, 1)
            return value, np.concatenate([gradient[others] @ surrogate.root, slopes])

        trajectory = Trajectory(whitened, self.rng)
        z = trajectory.run(len(others) + len(active), step_size, self.max_treedepth)
        self.work += trajectory.n_steps
        if len(z):
            self.step_sizes.update(trajectory.acceptance_rate, self.tune)
        return at(z), trajectory

    def _adapt(self, point: np.ndarray, chance: float) -> None:
        density, self.count = self.density, self.count + 1
        longest = _LONGEST * len(density.entries)
        self.length = np.clip(self.length * np.exp((chance - _TARGET_CHANCE) / 2), 1, longest)
        self.visited.append(point)
        # A measurement takes a gradient or two for each variable: no more than the window did.
        if self.count in self.windows and self.work > 2 * len(point):
            mean = np.where(density.variables.continuous, np.mean(self.visited, axis=0), point)
            # The mean of an entry that is often 0 could lie outside a bounded slab.
            values = np.where(density.is_bounded, point[density.entries], mean[density.entries])
            mean = self.surrogate.moved(mean, values, point[density.indicators])
            if np.isfinite(density(mean)[0]):
                self._restart(Surrogate(density, mean, self.rng))

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        density, variables = self.density, self.density.variables
        here = density.from_model(variables.join([point[var.name] for var in variables.inputs]))
        here, chance = self._jump(here)
        step_size = float(self.step_sizes.current(self.tune))
        here, trajectory = self._glide(here, step_size)
        stats = {"jump_acceptance": chance, "jump_length": round(self.length)}
        stats |= {"step_size": step_size} | vars(trajectory)
        if self.tune:
            self._adapt(here, chance)
        values = variables.values(density.to_model(here, self.rng))
        moved = {var.name: values[var.name] for var in self.vars}
        return point | moved, [{name: stats[name] for name in self.stats_dtypes_shapes}]


def empty_start(objective: LogDensity) -> dict[str, np.ndarray]:
    """The mode with only the certain entries included. With all, a wide regression has none."""
    variables, model = objective.variables, objective.model
    start = variables.natural(variables.initial)
    for parts in separable_priors(model):
        chances = variables.function(model.replace_rvs_by_values([parts.inclusion]), False)
        start[parts.included.name] *= chances(variables.initial)[0] == 1
    moving = objective.free & objective.informed
    return variables.natural(maximise(objective, variables.flat(start), moving).point)


def sparse_step(
    model: pm.Model, start: dict[str, np.ndarray], rng: np.random.Generator, **options: Any
) -> SparseStep:
    if unknown := options.keys() - {"target_accept", "max_treedepth"}:
        raise TypeError(
            f"With SpikeAndSlab, NUTS takes target_accept and max_treedepth, not {sorted(unknown)}."
        )
    if not 0 < options.get("target_accept", 0.8) < 1:
        raise ValueError(f"target_accept must be in (0, 1), got {options['target_accept']}.")
    variables, priors = Variables(model, rng), separable_priors(model)
    density = SparseDensity(variables, priors)
    first = Surrogate(density, density.from_model(variables.flat(start)), rng)
    moved = model.continuous_value_vars + [model.rvs_to_values[parts.included] for parts in priors]
    return SparseStep(moved, density=density, first=first, model=model, **options)
