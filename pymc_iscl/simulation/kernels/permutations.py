"""Moves on permutations: swaps, insertions and reversals, among positions and among values."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from pymc_iscl.energy.trace import Energy, Params
from pymc_iscl.numerics.random import below, uniform
from pymc_iscl.simulation.kernels.bases import Base, UniformOrder
from pymc_iscl.simulation.kernels.sites import DiscreteKernel, DiscreteWalk
from pymc_iscl.simulation.kernels.walk import Chain, Heat, Walk
from pymc_iscl.supports import Permutations


class OrderKernel(DiscreteKernel):
    def __init__(self, energy: Energy, support: Permutations, typical: np.ndarray) -> None:
        self.record_dtype = np.min_scalar_type(-support.shape[0])
        super().__init__(energy, support, typical)
        self.seconds_per_sweep *= 2

    def walk(
        self, chains: Sequence[Chain], params: Params, rng: np.random.Generator, heat: Heat | None
    ) -> Walk:
        walk = OrderWalk(self, self.density.bind(params), chains, rng, heat)
        walk.step_range = (1.0, self.size)
        return walk

    def fit_base(self, positions: np.ndarray, broad: bool = False) -> Base:
        return UniformOrder(self.size)

    def corners(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        corners = {"the data in reverse": self.typical[::-1]}
        corners["the data upside down"] = self.size - 1 - self.typical.astype(int)
        return corners | {f"random start {i + 1}": rng.permutation(self.size) for i in range(4)}


@njit(cache=True)
def rearrange(positions: np.ndarray, reach: np.ndarray, stream: np.ndarray) -> np.ndarray:
    size = positions.shape[1]
    new, moved = np.empty_like(positions), np.arange(size)
    for b in range(len(new)):
        longest = size - 1 if uniform(stream) < 0.1 else min(reach[b], size - 1)
        length = 1 + int(uniform(stream) * longest)
        first, kind = below(stream, size - length), below(stream, 8)
        last = first + length
        if kind < 3:
            moved[first], moved[last] = last, first
        else:
            for i in range(first, last + 1):
                moved[i] = first + last - i if kind == 3 else i + 2 * (kind % 2) - 1
                if not first <= moved[i] <= last:
                    moved[i] = first + last - i
        # An energy may read the vector as ranks or as an ordering.
        among_values = uniform(stream) < 0.5
        for i in range(size):
            new[b, i] = moved[positions[b, i]] if among_values else positions[b, moved[i]]
        for i in range(first, last + 1):
            moved[i] = i
    return new


class OrderWalk(DiscreteWalk):
    """A sweep is two moves for each item. The step is how far a move may carry one."""

    first_step, target_chance = 3.0, 0.3

    def sweep(self, tune: bool) -> None:
        n_moves, total = 2 * self.point.position.shape[1], np.zeros(len(self.steps))
        for _ in range(n_moves):
            new = self.propose(rearrange(self.point.position, self.steps, self.stream))
            # With two items every move is one swap, which Metropolis's rule could repeat for ever.
            total += self.accept(new, self.zeros, barker=n_moves == 4)
        if tune:
            self.adapt_steps(total / n_moves)
