"""Hamiltonian moves on a continuous support, in the coordinates of its PyMC transform."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba import njit

from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.energy.trace import Energy, Params, batched
from pymc_iscl.simulation.kernels.bases import MAX_DENSE, Base, Gaussian, times
from pymc_iscl.simulation.kernels.density import Density, gradient_of
from pymc_iscl.simulation.kernels.metric import improve_factor, widest_sds
from pymc_iscl.simulation.kernels.walk import Chain, Heat, Kernel, Walk
from pymc_iscl.supports import Interval, Support

_MAX_LEAPS, _MAX_CLIMBS = 256, 500
_WINDOW_ELEMENTS = 2**23
# An energy error beyond this marks a trajectory as unstable, wherever it ends.
_DIVERGENT = 100.0


class HamiltonianKernel(Kernel):
    position_dtype = "float64"

    def __init__(self, energy: Energy, support: Support, typical: np.ndarray) -> None:
        box = support.near(typical) if isinstance(support, Interval) else None
        transform, events = (box or support).transform(), batched(energy.x, None)
        self.is_free = transform is None
        chart = events if transform is None else transform.forward(events)
        self._forward = ArrayFunction([events], [chart])
        shape = self._forward(support.interior_point[None])[0].shape[1:]
        positions = pt.tensor(dtype="float64", shape=(None, prod(shape)))
        free = positions if len(shape) == 1 else positions.reshape((positions.shape[0], *shape))
        x = free if transform is None else transform.backward(free)
        x = pt.specify_shape(x, (None, *support.shape))
        self._backward = ArrayFunction([positions], [x])
        params = [batched(param, None) for param in energy.params]
        values = energy(x, params)
        if transform is not None:
            log_jacobian = transform.log_jac_det(free)
            values += log_jacobian.sum(tuple(range(1, log_jacobian.ndim)))
        gradient = gradient_of(values, positions)
        outputs = [values, pt.zeros_like(positions) if gradient is None else gradient]
        if box and box is not support:
            outputs[0] = pt.switch(support.contains(x), values, -np.inf)
        self.density = Density(positions, params, outputs)
        self.seconds_per_sweep = 1e-6 + 6e-8 * prod(shape) + 4e-9 * self.density.size
        self.has_two_ends = np.zeros(prod(shape), dtype=bool)
        if box:
            self.has_two_ends = np.isfinite(box.upper - box.lower).ravel()
        super().__init__(energy, support, typical)

    def to_positions(self, events: np.ndarray) -> np.ndarray:
        nudged = events + 1e-9 * (self.support.interior_point - events)
        exact, inside = (self._forward(x)[0].reshape(len(x), -1) for x in (events, nudged))
        return np.where(np.isfinite(exact).all(1, keepdims=True), exact, inside)

    def to_events(self, positions: np.ndarray) -> np.ndarray:
        return self._backward(positions)[0].copy()

    def walk(
        self, chains: Sequence[Chain], params: Params, rng: np.random.Generator, heat: Heat | None
    ) -> Walk:
        return HamiltonianWalk(self, self.density.bind(params), chains, rng, heat)

    def fit_base(self, positions: np.ndarray, broad: bool = False) -> Base:
        return Gaussian(positions, 2.0 if broad else 1.0)

    def corners(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        typical, ones = self.typical, np.ones(len(self.typical))
        size, is_free = max(1.0, np.sqrt(np.mean(typical**2))), self.is_free
        # A bounded axis is on a log scale, where a few units are far already.
        far = 3 * size if is_free else 3.0
        corners = {"the data mirrored": -typical, "the origin": 0.01 * size * ones}
        corners |= {"all high": typical + far * ones, "all low": typical - far * ones}
        for i, scale in enumerate(far * np.array([0.3, 0.3, 1, 1, 1, 3 if is_free else 1])):
            centre = 0 if is_free and i % 2 else typical
            corners[f"random start {i + 1}"] = centre + scale * rng.standard_normal(len(ones))
        return corners


@njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _kick_and_drift(
    position: np.ndarray,
    velocity: np.ndarray,
    gradient: np.ndarray,
    force: np.ndarray,
    steps: np.ndarray,
    kick: float,
    drift: float,
    work: np.ndarray,
) -> None:
    """Half of a leapfrog step and more. ``work`` adds up the rise in kinetic energy."""
    for b in range(len(steps)):
        impulse, stride, power = kick * steps[b], drift * steps[b], 0.0
        for i in range(position.shape[1]):
            power += gradient[b, i] * (velocity[b, i] + impulse / 2 * force[b, i])
            velocity[b, i] += impulse * force[b, i]
            position[b, i] += stride * velocity[b, i]
        work[b] += impulse * power


class HamiltonianWalk(Walk):
    """A sweep is one trajectory, about a quarter turn of the widest direction."""

    kernel: HamiltonianKernel
    warm_up, refresher = 110, 10
    first_step, target_chance = 0.3, 0.8

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        size, self.blocked = self.positions.shape[1], 0.0
        self.window: list[tuple[np.ndarray, np.ndarray]] = []
        identity = np.eye(size) if size <= MAX_DENSE else np.ones(size)
        self.use(identity if self.tuning.factor is None else self.tuning.factor)

    def use(self, factor: np.ndarray) -> None:
        self.factor, self.covariance = factor, times(factor.T, factor)

    def tune(self, n_planned: int) -> None:
        if self.is_fresh and self.heat is None:
            self.climb()
        super().tune(n_planned)

    def climb(self) -> None:
        """Take chains that start far below the typical event up their own slope, by Rprop.

        A trajectory gains only a few nats, so from a remote corner they would never arrive, and
        would pass for a phase of their own.
        """
        typical = np.tile(self.kernel.typical, (len(self.steps), 1))
        level = self.evaluate(typical).value - _DIVERGENT * typical.shape[1]
        lengths = np.abs(self.positions - typical) / 100
        for _ in range(_MAX_CLIMBS):
            if not (is_low := self.point.value < level).any():
                break
            signs = np.sign(self.point.gradient)
            new = self.evaluate(self.positions + lengths * signs)
            rises = is_low & (new.value > self.point.value)
            self.accept(new, np.where(rises, np.inf, -np.inf))
            passed = signs * new.gradient <= 0
            passed |= ~(rises | passed.any(1))[:, None]
            lengths *= np.where(passed, 0.5, np.where(rises, 1.2, 0.9)[:, None])

    def sweep(self, tune: bool) -> None:
        rng, point, n_chains = self.rng, self.point, len(self.steps)
        n_leaps = max(1, round(self.tuning.n_moves * rng.uniform(0.6, 1.4)))
        steps = self.steps * rng.uniform(0.8, 1.2, n_chains)
        if not tune:
            # A few short steps free a chain from a narrow place.
            steps *= np.minimum(1, 16 * rng.random(n_chains))
        velocity = times(rng.standard_normal(point.position.shape), self.factor)
        position, work = point.position.copy(), np.zeros(n_chains)
        for leap in range(n_leaps + 1):
            force = times(point.gradient, self.covariance)
            kick, drift = 1.0 if 0 < leap < n_leaps else 0.5, float(leap < n_leaps)
            _kick_and_drift(position, velocity, point.gradient, force, steps, kick, drift, work)
            if drift:
                point = self.evaluate(position)
        if not tune and self.heat is None and (bad := np.isnan(point.value)).any():
            room = self.kernel.support.headroom(self.kernel.to_events(position))
            self.refuse(point, bad & (room > 1) & (np.abs(work) < _DIVERGENT))
        chances = self.accept(point, -work)
        if tune:
            # A wall stops steps of any size: the remedy is a shorter trajectory.
            blocked = (point.value == -np.inf) & (np.abs(work) < _DIVERGENT)
            self.adapt_steps(np.where(blocked, 0.6, chances))
        if self.kernel.has_two_ends.any():
            self.change_ends()
        if tune and self.heat is None:
            self.blocked += blocked.mean()
            self.window.append((self.point.position.copy(), self.point.gradient.copy()))
            longest = np.clip(_WINDOW_ELEMENTS // position.size, 4, 24)
            if len(self.window) >= np.clip(self.tuning.age // 4, 4, longest):
                self.learn()

    def change_ends(self) -> None:
        """Send some coordinates to the other end of their range: a short hop for angles."""
        near = np.abs(self.positions) > self.rng.uniform(1, 4, (len(self.steps), 1))
        chosen = near & self.kernel.has_two_ends & (self.rng.random(near.shape) < 0.3)
        self.accept(self.evaluate(np.where(chosen, -self.positions, self.positions)), self.zeros)

    def learn(self) -> None:
        positions, gradients = (np.stack(each, axis=1) for each in zip(*self.window, strict=True))
        blocked, self.blocked, self.window = self.blocked / len(self.window), 0.0, []
        sound = (np.abs(positions).max((1, 2)) < 1e100) & (np.abs(gradients).max((1, 2)) < 1e100)
        if not sound.any():
            return
        factor, growth = improve_factor(self.factor, positions[sound], gradients[sound])
        self.steps = self.steps * growth
        leaps = np.pi / 2 * np.median(widest_sds(factor, positions[sound]) / self.steps[sound])
        most = min(_MAX_LEAPS, self.tuning.n_moves * (2 if blocked < 0.2 else 0.7))
        n_moves = max(2, round(min(np.nan_to_num(leaps), most)))
        self.tuning = replace(self.tuning, n_moves=n_moves, factor=factor)
        self.use(factor)

    def finish(self) -> np.ndarray:
        if len(self.window) >= self.refresher:
            self.learn()
        room = self.kernel.support.headroom(self.kernel.to_events(self.positions))
        return self.rises_for_ever() | ~(room > 0)
