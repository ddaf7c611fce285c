"""Moves on arrays of a few values: flips, swaps, and many flips at once along the gradient."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, prod

import numpy as np
import pytensor.tensor as pt
from numba import njit
from pytensor.graph import clone_replace

from pymc_iscl.energy.trace import Energy, Params, batched
from pymc_iscl.numerics.random import below, uniform
from pymc_iscl.simulation.kernels.bases import Base, IndependentSites
from pymc_iscl.simulation.kernels.density import Density, gradient_of
from pymc_iscl.simulation.kernels.walk import Chain, Heat, Kernel, Point, Walk
from pymc_iscl.supports import Discrete, Support


class DiscreteKernel(Kernel):
    """A kernel whose positions are the entries of an event."""

    def __init__(self, energy: Energy, support: Support, typical: np.ndarray) -> None:
        super().__init__(energy, support, typical)
        self.size = prod(support.shape)
        self._positions = pt.tensor(dtype="int64", shape=(None, self.size))
        self._params = [batched(param, None) for param in energy.params]
        self.density = Density(self._positions, self._params, self.outputs())
        self.seconds_per_sweep = self.size * (2e-7 + 2e-9 * self.density.size)

    def as_events(self, positions: pt.TensorVariable) -> pt.TensorVariable:
        shape = self.support.shape
        return positions if len(shape) == 1 else positions.reshape((positions.shape[0], *shape))

    def outputs(self) -> list[pt.TensorVariable]:
        return [self.energy(self.as_events(self._positions), self._params)]


class DiscreteWalk(Walk):
    def propose(self, positions: np.ndarray) -> Point:
        new = self.evaluate(positions)
        if self.heat is None and not new.value.max() < np.inf:
            self.refuse(new, ~(new.value < np.inf))
        return new


class SiteKernel(DiscreteKernel):
    def __init__(self, energy: Energy, support: Discrete, typical: np.ndarray) -> None:
        self.n_values, self.record_dtype = support.n_values, np.min_scalar_type(-support.n_values)
        super().__init__(energy, support, typical)

    def outputs(self) -> list[pt.TensorVariable]:
        if self.n_values > 2:
            return super().outputs()
        x, floats = self.energy.x.type.clone(dtype="float64")(), self._positions.astype("float64")
        try:
            smooth = clone_replace(self.energy.output, {self.energy.x: x}, rebuild_strict=False)
        except (TypeError, IndexError, NotImplementedError):
            # The energy indexes by x, or acts on its bits.
            return super().outputs()
        values = self.energy.bind(smooth, self._params, {x: self.as_events(floats)})
        gradient = gradient_of(values, floats)
        return super().outputs() if gradient is None else [values, gradient]

    def walk(
        self, chains: Sequence[Chain], params: Params, rng: np.random.Generator, heat: Heat | None
    ) -> Walk:
        return SiteWalk(self, self.density.bind(params), chains, rng, heat)

    def fit_base(self, positions: np.ndarray, broad: bool = False) -> Base:
        return IndependentSites(positions, self.n_values, 1.0 if broad else 0.04)

    def corners(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        values = np.unique(np.linspace(0, self.n_values - 1, 8).round().astype(int))
        corners = {f"all sites equal to {value}": np.full(self.size, value) for value in values}
        corners["the data reversed"] = self.n_values - 1 - self.typical.astype(int)
        noise = rng.integers(self.n_values, size=(4, self.size))
        return corners | {f"random start {i + 1}": row for i, row in enumerate(noise)}


@njit(cache=True)
def _change_site(positions: np.ndarray, site: int, n_values: int, stream: np.ndarray) -> np.ndarray:
    new = positions.copy()
    for b in range(len(new)):
        # Values may be ordered or not, so half of the proposals go to the next one.
        near = n_values > 3 and uniform(stream) < 0.5
        shift = 2 * below(stream, 2) - 1 if near else 1 + below(stream, n_values - 1)
        new[b, site] = (new[b, site] + shift) % n_values
    return new


@njit(cache=True)
def _swap_sites(positions: np.ndarray, stream: np.ndarray) -> np.ndarray:
    new = positions.copy()
    for b in range(len(new)):
        i, j = below(stream, new.shape[1]), below(stream, new.shape[1])
        new[b, i], new[b, j] = new[b, j], new[b, i]
    return new


@njit(cache=True, error_model="numpy")
def _flip_many(
    source: Point, target: np.ndarray, shares: np.ndarray, draw: bool, stream: np.ndarray
) -> np.ndarray:
    """The log chance of proposing ``target``, which is drawn first if ``draw`` is set.

    Each site flips with ``share`` times the chance that Gibbs would give it, were log phi linear.
    """
    log_chances = np.zeros(len(target))
    for b in range(len(target)):
        product = 1.0
        for i in range(target.shape[1]):
            value = source.position[b, i]
            chance = shares[b] / (1 + np.exp((2 * value - 1) * source.gradient[b, i]))
            if draw:
                target[b, i] = value ^ (uniform(stream) < chance)
            product *= abs((target[b, i] == value) - chance)
            if product < 1e-100:
                log_chances[b], product = log_chances[b] + np.log(product), 1.0
        log_chances[b] += np.log(product)
    return log_chances


class SiteWalk(DiscreteWalk):
    """A sweep tries each site, or makes ``n_moves`` moves along the gradient if that is cheaper."""

    kernel: SiteKernel
    warm_up, first_step, target_chance, step_range = 16, 0.2, 0.6, (1e-6, 1.0)

    def flip_many(self) -> tuple[np.ndarray, np.ndarray]:
        """The chances of acceptance, and the numbers of sites at stake."""
        positions = np.empty_like(self.point.position)
        forward = _flip_many(self.point, positions, self.steps, True, self.stream)
        new, flips = self.propose(positions), (positions != self.point.position).sum(1)
        backward = _flip_many(new, self.point.position, self.steps, False, self.stream)
        return self.accept(new, backward - forward), flips

    def change_sites(self, sites: np.ndarray) -> float:
        """The mean chance of acceptance."""
        total, n_values = np.zeros(len(self.steps)), self.kernel.n_values
        for site in sites:
            new = self.propose(_change_site(self.point.position, site, n_values, self.stream))
            # Under Metropolis's rule a free bit would flip every time, and never be random.
            total += self.accept(new, self.zeros, barker=n_values == 2)
        for _ in range((len(sites) + 1) // 4):
            self.accept(self.propose(_swap_sites(self.point.position, self.stream)), self.zeros)
        return total.mean() / len(sites)

    def sweep(self, tune: bool) -> None:
        size, has_gradient = self.kernel.size, self.point.gradient.size > 0
        if tune and has_gradient:
            flipped = 0.0
            for _ in range(4):
                chances, flips = self.flip_many()
                self.adapt_steps(chances)
                flipped += (chances * flips).mean() / 4
            singly = self.change_sites(self.rng.permutation(size)[:16])
            n_moves = ceil(size * singly / flipped) if flipped > 3 * singly > 0 else 0
            self.tuning = replace(self.tuning, n_moves=n_moves)
        n_moves = self.tuning.n_moves if has_gradient and self.tuning.age else 0
        for _ in range(n_moves):
            self.flip_many()
        # Single flips go on in any case: the gradient may mislead at some sites.
        self.change_sites(self.rng.permutation(size)[: 1 + n_moves // 4 if n_moves else size])
