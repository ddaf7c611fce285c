"""The constants that make a chain pool's log Zhat absolute, found when first asked for."""

import logging
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply

from pymc_iscl.backend.ops import InPython
from pymc_iscl.energy.trace import Params
from pymc_iscl.pools.mcmc.pool import ChainPool
from pymc_iscl.simulation.stepping_stone import LogZ, bridge

_log = logging.getLogger("pymc.iscl")

# The error aimed at in a whole log-likelihood, and the nominal seconds that may be spent on it.
SE, SECONDS = 0.03, 30.0


class Offsets:
    """A snapshot of a pool. ``centre`` (R, *core) holds plausible parameters for each row."""

    def __init__(
        self,
        name: str,
        pool: ChainPool,
        centre: Params,
        n_observations: float,
        rng: np.random.Generator,
    ) -> None:
        main, self.simulator = pool.main, pool.driver.simulator
        self.name, self.n_observations = name, n_observations
        self.seed = int(rng.integers(2**62))
        groups = np.zeros(len(centre[0]), dtype=int)
        if main.groups.max() > 0:
            # Rows that never overlap the others each need a bridge of their own.
            lasts = np.flatnonzero(np.diff(main.chain_of // 2, append=-1))
            terms = pool.recorder.log_phi(main.points[lasts], centre) + main.log_weights[lasts]
            groups = main.groups[terms.argmax(1)]
        _, leaders, self.group_of_row = np.unique(groups, return_index=True, return_inverse=True)
        self.params = [p[leaders] for p in centre]
        self.relative = main.log_z(self.params)
        self.states = [main.states.get(row) or next(iter(main.states.values())) for row in leaders]

    @cached_property
    def constants(self) -> list[LogZ]:
        """What to add to log Zhat, for each group of rows."""
        rng, n_groups = np.random.default_rng(self.seed), len(self.states)
        se = SE * np.sqrt(n_groups) / self.n_observations
        constants = []
        for group, states in enumerate(self.states):
            params, events = [p[group] for p in self.params], self.simulator.events(states[:16])
            known = bridge(self.simulator, params, events, se, SECONDS / n_groups, rng)
            constants.append(LogZ(known.value - self.relative[group], known.se))
        return self.checked(constants)

    def checked(self, constants: list[LogZ]) -> list[LogZ]:
        if (error := self.n_observations * np.mean([c.se for c in constants])) > 0.5:
            _log.warning(
                f"{self.name}: the log-likelihood has a constant error of about {error:.2g} from "
                "log Z. Do not trust smaller differences between models."
            )
        return constants

    @property
    def of_rows(self) -> np.ndarray:
        return np.array([constant.value for constant in self.constants])[self.group_of_row]

    def total(self, counts: np.ndarray) -> LogZ:
        """Their sum over the observations, of which each row has ``counts`` (R,)."""
        errors = np.bincount(self.group_of_row, counts) * [each.se for each in self.constants]
        return LogZ(float(counts @ self.of_rows), float(np.linalg.norm(errors)))


class OffsetOfRows(InPython):
    """`Offsets.of_rows`, as a graph that costs nothing unless it is evaluated.

    If it ``folds``, that happens when it is compiled, so that a sampler need not call Python.
    """

    def __init__(self, offsets: Offsets, folds: bool = False) -> None:
        self.offsets, self.folds = offsets, folds

    def make_node(self) -> Apply:
        return Apply(self, [], [pt.tensor(dtype="float64", shape=self.offsets.group_of_row.shape)])

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return self.folds

    def infer_shape(self, node: Apply, shapes: list[tuple]) -> list[tuple]:
        return [self.offsets.group_of_row.shape]

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = self.offsets.of_rows
