"""One unnormalised likelihood term. It knows no model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.evaluate import ArrayFunction, evaluate, is_data
from pymc_iscl.energy import Energy, Signature, Split, find_split
from pymc_iscl.energy.relabelling import Relabelling
from pymc_iscl.energy.statistics import StatisticsOf
from pymc_iscl.energy.trace import batched
from pymc_iscl.pools.base import Plan, Targets
from pymc_iscl.pools.given import Pool
from pymc_iscl.pools.log_z.fused import FusedLogZ
from pymc_iscl.pools.mcmc.snapshot import SnapshotStore
from pymc_iscl.pools.quadrature.choose import needs_chains, plan_for, plan_for_data
from pymc_iscl.pools.quadrature.fixed import GivenPlan
from pymc_iscl.simulation.base import Simulator
from pymc_iscl.simulation.choose import simulator_for
from pymc_iscl.simulation.family import Family
from pymc_iscl.supports import Support
from pymc_iscl.supports.statistics import Statistics


@dataclass(frozen=True, eq=False)
class Term:
    """An energy on a support. ``typical`` is an event at which a sampler can start."""

    energy: Energy
    support: Support
    pool: Pool | None
    typical: np.ndarray
    # The observations with their gaps filled in, where `typical` could not fill them.
    completed: np.ndarray | None = None
    # If a latent permutation only relabels the items: how, and the term without that parameter.
    standard: "tuple[Relabelling, Term] | None" = None
    # log Z at constant parameters, by their digests.
    known_log_z: dict[tuple[str, ...], np.ndarray] = field(default_factory=dict)

    @property
    def pooled(self) -> "Term":
        """The term whose pool serves this one."""
        return self.standard[1] if self.standard else self

    @property
    def whole(self) -> "Term":
        """The model's own term, if this one has its statistics reduced to fewer."""
        return self

    def own_params(self, params: Sequence[Any], check: bool = False) -> list[Any]:
        """Its parameters, given the `whole` term's. With ``check``, graphs raise if it has none."""
        return list(params)

    def find_split(self, example: Sequence[np.ndarray], events: np.ndarray) -> Split | None:
        """The energy's split, however many statistics it has."""
        return find_split(self.energy, example, events, most=np.inf)

    @property
    def family(self) -> Family | None:
        return None

    @property
    def value_support(self) -> Support:
        """The space of the variable's values in PyMC."""
        return self.support

    @property
    def typical_value(self) -> np.ndarray:
        return self.typical if self.completed is None else self.completed

    @property
    def needs_chains(self) -> bool:
        """Whether the pool must come from Markov chains."""
        return self.pool is None and needs_chains(self.support)

    @cached_property
    def simulator(self) -> Simulator:
        return self.simulator_at(None)

    def simulator_at(self, example: Sequence[np.ndarray] | None) -> Simulator:
        """A simulator that may use the shapes of one value of the parameters."""
        return self.family or simulator_for(self.energy, self.support, self.typical, example)

    def reduce(self, values: Any) -> Any:
        """What the energy takes, given an array or a tensor of the variable's values."""
        return values

    def events(self, values: np.ndarray) -> list[Any]:
        """Where chains start, given values (n, *shape)."""
        return list(values.astype(self.support.dtype))

    def exact_log_z(self, params: Sequence[TensorVariable]) -> TensorVariable | None:
        """log Z for a batch of parameters, if it needs no pool."""
        return None

    @cached_property
    def exact_function(self) -> ArrayFunction:
        """`exact_log_z` for arrays of parameters, each (B, *core)."""
        params = [batched(param, None) for param in self.energy.params]
        return ArrayFunction(params, [self.exact_log_z(params)])

    @property
    def census(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The statistics (K, M) and their log counts (M,), if `exact_log_z` is a sum over them."""
        return None

    @cached_property
    def snapshots(self) -> SnapshotStore:
        return SnapshotStore()

    def exact_draws(
        self, params: Sequence[np.ndarray], rng: np.random.Generator
    ) -> np.ndarray | None:
        """A draw (n, *event) for each row of parameters (n, *core), if there is a generator."""
        return None

    def log_phi(self, x: TensorVariable, params: Sequence[TensorVariable]) -> TensorVariable:
        """log phi for batches of events and parameters; -inf off the support."""
        inside = self.support.contains(x)
        safe = pt.switch(pt.shape_padright(inside, len(self.support.shape)), x, self.typical)
        return pt.switch(inside, self.energy(safe, params), -np.inf)

    def with_missing(
        self,
        logp: tuple[TensorVariable, TensorVariable],
        value: TensorVariable,
        params: Sequence[Any],
    ) -> tuple[TensorVariable, TensorVariable]:
        """A pointwise log-likelihood and its sum, with the value's missing entries summed out."""
        if (family := self.family) is None or family.missing is None or not is_data(value):
            return logp
        (pointwise, total), [eta], values = logp, params, evaluate(value)
        batch = values.shape[: -len(family.support.shape)]
        shape = [
            1 if is_one else n
            for n, is_one in zip(batch[::-1], eta.type.broadcastable[-2::-1], strict=False)
        ]
        rows = np.broadcast_to(
            np.arange(np.prod(shape, dtype=int)).reshape(shape[::-1]), batch
        ).ravel()
        flat, values = pointwise.ravel(), values.reshape(-1, *family.support.shape)
        for index, gains in family.sum_missing(values, eta.reshape((-1, len(family.names))), rows):
            flat, total = flat[index].inc(gains), total + gains.sum()
        return pt.specify_shape(flat.reshape(pointwise.shape), pointwise.type.shape), total

    def plan(self, targets: Targets, rng: np.random.Generator, margin: float | None = None) -> Plan:
        """The plan for the targets; with a ``margin``, a first plan that covers only the data."""
        if self.pool is not None:
            return GivenPlan(self.pool, targets)
        return plan_for(targets, rng) if margin is None else plan_for_data(targets, margin, rng)


class FamilyTerm(Term):
    """A family's term. Its energy, eta . T, and its support are those of the statistics T.

    ``start`` is an event at which chains start.
    """

    def __init__(self, family: Family, start: Any) -> None:
        def log_phi(statistics: TensorVariable, eta: TensorVariable) -> TensorVariable:
            valid, value = family.is_valid(eta), (eta * statistics).sum()
            return value if valid is None else check_parameters(value, valid)

        size = len(family.names)
        self._family, self.start = family, start
        self._statistics = StatisticsOf(family.statistics, family.support, size)
        eta = pt.tensor(dtype="float64", shape=(size,))
        energy = Energy(log_phi, [eta], Signature((1,), 1), (size,), "float64")
        super().__init__(energy, Statistics(size), None, self.reduce(self.typical_value))

    @property
    def family(self) -> Family:
        return self._family

    @property
    def value_support(self) -> Support:
        return self.family.support

    @cached_property
    def typical_value(self) -> np.ndarray:
        return self.family.to_values([self.start])[0]

    @cached_property
    def needs_chains(self) -> bool:
        return self.exact_log_z(self.energy.params) is None

    def reduce(self, values: Any) -> Any:
        if isinstance(self.value_support, Statistics):
            return values
        is_array = isinstance(values, np.ndarray)
        return self._statistics.evaluate(values) if is_array else self._statistics(values)

    def events(self, values: np.ndarray) -> list[Any]:
        return self.family.to_events(values)

    @cached_property
    def census(self) -> tuple[np.ndarray, np.ndarray] | None:
        has_formula = self.family.exact_log_z(self.energy.params[0][None]) is not None
        if has_formula or (values := self.family.all_values()) is None:
            return None
        statistics = self.reduce(values)
        _, first, counts = np.unique(
            statistics.round(9), axis=0, return_index=True, return_counts=True
        )
        return np.ascontiguousarray(statistics[first].T), np.log(counts)

    def exact_log_z(self, params: Sequence[TensorVariable]) -> TensorVariable | None:
        [eta] = params
        rows = eta.reshape((-1, len(self.typical)))
        n_rows = 1 if all(eta.type.broadcastable[:-1]) else None
        rows = pt.specify_shape(rows, (n_rows, len(self.typical)))
        log_z = self.family.exact_log_z(rows)
        if log_z is None and self.census is not None:
            tables = (pt.constant(table[None]) for table in self.census)
            log_z = FusedLogZ()(rows, *tables, pt.zeros_like(rows[:, 0], dtype="int64"))[0]
        if log_z is None:
            return None
        return pt.specify_shape(log_z.reshape(eta.shape[:-1]), eta.type.shape[:-1])
