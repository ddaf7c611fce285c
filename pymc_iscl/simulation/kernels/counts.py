"""Random-walk moves on counts."""

from collections.abc import Sequence

import numpy as np

from pymc_iscl.energy.trace import Params
from pymc_iscl.simulation.kernels.bases import Base, RoundedLogistic
from pymc_iscl.simulation.kernels.sites import DiscreteKernel, DiscreteWalk
from pymc_iscl.simulation.kernels.walk import Chain, Heat, Walk
from pymc_iscl.supports import Counts


class CountKernel(DiscreteKernel):
    support: Counts

    def walk(
        self, chains: Sequence[Chain], params: Params, rng: np.random.Generator, heat: Heat | None
    ) -> Walk:
        return CountWalk(self, self.density.bind(params), chains, rng, heat)

    def fit_base(self, positions: np.ndarray, broad: bool = False) -> Base:
        support, width = self.support, 2.0 if broad else 1.0
        return RoundedLogistic(positions, support.lower, support.last, width)

    def corners(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        lower, above = self.support.lower, self.typical - self.support.lower + 1
        return {
            label: np.minimum(lower + factor * above, self.support.last)
            for label, factor in (("the lowest counts", 0), ("high counts", 4), ("huge counts", 30))
        }


class CountWalk(DiscreteWalk):
    """A sweep tries each site twice, with jumps of every order up to the step."""

    kernel: CountKernel
    warm_up, refresher, first_step, step_range = 60, 6, 4.0, (1.0, 1e13)

    def sweep(self, tune: bool) -> None:
        rng, support, total = self.rng, self.kernel.support, np.zeros(len(self.steps))
        for site in np.tile(np.arange(self.kernel.size), 2):
            sizes = np.where(rng.random(len(total)) < 0.2, rng.random(len(total)), 1)
            jumps = self.steps**sizes * rng.standard_normal(len(total))
            positions = self.point.position.copy()
            moved = positions[:, site] + np.copysign(np.ceil(np.abs(jumps)), jumps)
            inside = (moved >= support.lower) & (moved <= support.last)
            positions[inside, site] = moved[inside]
            total += self.accept(self.propose(positions), np.where(inside, 0, -np.inf))
        if tune:
            self.adapt_steps(total / (2 * self.kernel.size))

    def finish(self) -> np.ndarray:
        support = self.kernel.support
        if support.upper < np.inf:
            return super().finish()
        self.origin = np.minimum(self.origin, self.positions)
        return self.rises_for_ever() | (support.headroom(self.kernel.to_events(self.positions)) < 1)
