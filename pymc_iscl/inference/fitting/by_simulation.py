"""Solve an estimating equation by simulation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg
from scipy.special import softmax

from pymc_iscl.energy.trace import Params
from pymc_iscl.estimators.base import Stencil
from pymc_iscl.estimators.chains import Chains
from pymc_iscl.estimators.observations import Observations
from pymc_iscl.estimators.stochastic.equations import Draws, NewtonStep
from pymc_iscl.estimators.stochastic.methods import SimulationMethod, StochasticApproximation
from pymc_iscl.inference.costs.criterion import STEP
from pymc_iscl.inference.costs.pilot import cheap_start
from pymc_iscl.inference.costs.problem import Problem
from pymc_iscl.inference.fitting.estimate import Estimate
from pymc_iscl.inference.fitting.standard_errors import as_estimate, culprits
from pymc_iscl.numerics.optimise import Optimum

_MAX_STEPS, _GROWTH = 40, 16
# How far one step may change log phi, in sds over the draws.
_TRUST = 2.0
_KEPT = 0.55
# How far from the maximum one step may end, in standard errors.
_CLOSE = 0.5


class _Solver:
    """Newton's method, in coordinates ``root`` in which the last information is the identity."""

    def __init__(self, problem: Problem, method: SimulationMethod, chains: Chains, at: Optimum):
        self.problem, self.method, self.chains = problem, method, chains
        self.point, self.root = at.point, at.root
        self.covariance = self.noise = np.full((at.root.shape[1],) * 2, np.nan)
        self.failure = ""

    def params(self, point: np.ndarray) -> Params:
        return self.problem.params_at(point)[0]

    def read(self, size: int, is_last: bool) -> NewtonStep | None:
        """A Newton step in whitened coordinates; None if some direction has no information."""
        stencil = Stencil.around(self.params, self.point, self.root, STEP)
        newton = self.method.read(self.chains, stencil, size, is_last)
        scales = np.sqrt(np.diag(newton.information)).clip(1e-5)
        values, vectors = np.linalg.eigh(newton.information / np.outer(scales, scales))
        if not values[0] > 1e-8:
            flat = self.root / scales @ vectors[:, values <= 1e-8]
            names = culprits(self.problem.variables, self.point, flat)
            self.failure = (
                f"The simulations do not respond to {names}: the estimate is at a bound or at "
                "infinity, or is not identified."
            )
            return None
        back = (vectors * np.sqrt(values)).T * scales
        whitener = vectors / np.sqrt(values) / scales[:, None]
        self.root = self.root @ whitener
        self.covariance, self.noise = (back @ m @ back.T for m in (newton.covariance, newton.noise))
        return replace(newton, step=back @ newton.step, scores=newton.scores @ whitener)

    def move(self, newton: NewtonStep) -> tuple[bool, bool]:
        """Take as much of the step as the draws can vouch for.

        Returns whether that was all of it, and whether it kept most of the information. On the
        way to infinity each step loses a fixed share.
        """
        [before] = newton.draws.energies(self.params(self.point))
        for share in 0.5 ** np.arange(50):
            point = self.point + share * self.root @ newton.step
            with np.errstate(all="ignore"):
                change = newton.draws.energies(self.params(point))[0] - before
                if np.sqrt(change.var(1).mean()) <= _TRUST:
                    break
        self.point = point
        weights = change.shape[1] * softmax(np.nan_to_num(change), axis=1).ravel()
        scores = newton.scores.reshape(len(weights), -1)
        kept = linalg.eigvalsh((scores.T * weights) @ scores, scores.T @ scores)[0]
        return bool(share == 1), bool(kept > _KEPT)

    def solve(self, size: int, enough: int, most: int) -> None:
        """Step until the equation holds within the noise of ``enough`` draws."""
        n_rows, was_close = len(self.chains.observations), False
        for _ in range(_MAX_STEPS):
            is_last = was_close and size >= enough
            if (found := self.read(size, is_last)) is None:
                if size == most:
                    return
                # A rare event may show among more draws.
                size, self.failure = min(most, size * _GROWTH), ""
                continue
            newton, (is_whole, is_steady) = found, self.move(found)
            # What Newton's method leaves undone falls as the square of the step, over root N.
            allowed = 0.1 * np.sqrt(n_rows) + 4 * np.trace(self.noise)
            is_close = is_whole and newton.step @ newton.step <= allowed
            if is_close and is_steady and is_last:
                return
            size = max(size, min(enough, size * _GROWTH**is_close))
            was_close = was_close or is_close
        names = culprits(self.problem.variables, self.point, (self.root @ newton.step)[:, None])
        self.failure = (
            f"After {_MAX_STEPS} steps {names} still moved: the estimate may be at a bound or at "
            "infinity."
        )

    def left_to_go(self, newton: NewtonStep, root: np.ndarray, noise: np.ndarray) -> float:
        """The squared length of a last Newton step, in standard errors, beyond what noise explains.

        ``noise`` is the estimate's, in the coordinates ``root``. It replaces the Newton step's.
        """
        change = np.linalg.lstsq(self.root, root)[0]
        own = change @ noise @ change.T
        explained, self.noise = 25 * np.trace(self.noise + own), own
        return float(newton.step @ newton.step - explained)

    def take_one_step(self, size: int) -> None:
        if not (newton := self.read(size, True)):
            return
        is_whole, root, noise = self.move(newton)[0], self.root, self.noise
        # Only a second step, from where the first ends, can tell whether one was enough.
        last = self.read(size, True) if is_whole else None
        if not last or self.left_to_go(last, root, noise) > _CLOSE**2:
            self.failure = "The start is too far from the maximum for one step. Use moments."

    def average(self, method: StochasticApproximation, size: int) -> None:
        chains, data = self.chains, Draws.of_data(self.chains.observations)
        share = len(chains.observations) / chains.n_groups

        def gradient(shift: np.ndarray, draw: Callable[..., Draws]) -> np.ndarray:
            point = self.point + self.root @ shift
            params = self.params(point)
            pairs = zip(data.gradients(params), draw(params).gradients(params), strict=True)
            return self.problem.pull_back(point, [a - share * b for a, b in pairs]) @ self.root

        shift, noise = method.average(chains, gradient, size, self.root.shape[1])
        self.point, root = self.point + self.root @ shift, self.root
        # The covariance needs no more draws than a few rough steps take.
        rough = method.sizes(chains.observations, len(shift))[0]
        if newton := self.read(min(size, _GROWTH * rough), True) or self.read(size, True):
            self.failure = ""
            if self.left_to_go(newton, root, noise) > 1:
                self.failure = "The iterates did not settle. Raise draws or k, or use moments."


def fit_by_simulation(
    problem: Problem, method: SimulationMethod, data: Observations, rng: np.random.Generator
) -> Estimate:
    start = cheap_start(problem, [data], False, rng, method.start)
    free = problem.free(priors=False)
    origin = Optimum(problem.variables.initial, np.eye(len(free))[:, free], converged=False)
    solver = _Solver(problem, method, Chains(data, rng, method.by_row), start or origin)
    rough, full = method.sizes(data, solver.root.shape[1])
    if method.is_one_step and start:
        solver.take_one_step(full)
    elif isinstance(method, StochasticApproximation):
        solver.solve(rough, rough, full)
        if not solver.failure:
            solver.average(method, full)
    else:
        solver.solve(rough, full, full)
    optimum = Optimum(solver.point, solver.root, not solver.failure)
    covariance, log_z = solver.covariance + solver.noise, {data.name: np.nan}
    return as_estimate(
        method.name, problem.variables, optimum, covariance, solver.noise, log_z, solver.failure
    )
