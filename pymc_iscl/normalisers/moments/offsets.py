"""The constants that make a surrogate log Z absolute, on average over the posterior."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from pymc_iscl.pools.mcmc.offsets import Offsets
from pymc_iscl.simulation.stepping_stone import LogZ


class RowOffsets(Offsets):
    """One constant for each row, which ``find(row, rng)`` gives when they are first asked for."""

    def __init__(
        self,
        name: str,
        counts: np.ndarray,
        find: Callable[[int, np.random.Generator], LogZ],
        rng: np.random.Generator,
    ) -> None:
        self.name, self.n_observations, self.find = name, counts.sum(), find
        self.seed, self.group_of_row = int(rng.integers(2**62)), np.arange(len(counts))

    @cached_property
    def constants(self) -> list[LogZ]:
        rng = np.random.default_rng(self.seed)
        return self.checked([self.find(row, rng) for row in range(len(self.group_of_row))])
