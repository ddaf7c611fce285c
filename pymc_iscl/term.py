"""One unnormalised likelihood term. It knows no model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.energy import Energy
from pymc_iscl.partition.automatic import plan_for, plan_for_data
from pymc_iscl.partition.fixed import GivenPlan
from pymc_iscl.partition.grid import Plan, Targets
from pymc_iscl.partition.pool import Pool
from pymc_iscl.supports import Support


@dataclass(frozen=True, eq=False)
class Term:
    """An energy on a support. ``typical`` is an event at which a sampler can start."""

    energy: Energy
    support: Support
    pool: Pool | None
    typical: np.ndarray

    def log_phi(self, x: TensorVariable, params: Sequence[TensorVariable]) -> TensorVariable:
        """log phi for batches of events and parameters; -inf off the support."""
        inside = self.support.contains(x)
        safe = pt.switch(pt.shape_padright(inside, len(self.support.shape)), x, self.typical)
        return pt.switch(inside, self.energy(safe, params), -np.inf)

    def plan(self, targets: Targets, rng: np.random.Generator, margin: float | None = None) -> Plan:
        """The plan for the targets; with a ``margin``, a first plan that covers only the data."""
        if self.pool is not None:
            return GivenPlan(self.pool, targets)
        return plan_for(targets, rng) if margin is None else plan_for_data(targets, margin, rng)
