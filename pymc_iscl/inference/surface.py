"""What an estimate optimised, kept so that it can be explored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from pymc_iscl.distributions.normaliser import Normaliser
from pymc_iscl.distributions.simulated import SimulatedNormaliser
from pymc_iscl.energy.trace import Params
from pymc_iscl.estimators.base import Anchor, Cost, PartitionEstimate
from pymc_iscl.inference.objective import Objective
from pymc_iscl.inference.optimise import Optimum, ValueAndGradient
from pymc_iscl.inference.problem import Problem
from pymc_iscl.inference.variables import Variables
from pymc_iscl.partition.paths import Tables

# The step of central differences, in standard deviations.
STEP = 1e-4


@dataclass(frozen=True, eq=False)
class Criterion:
    """Minus the sum of a model's costs, as a function of a point and then the costs' own scalars.

    The costs are multiplied by ``scale``; the model's other factors and the priors are not.
    """

    problem: Problem
    costs: Sequence[Cost]
    priors: bool
    scale: float = 1.0

    @property
    def n_entries(self) -> int:
        return len(self.problem.variables.initial)

    @property
    def free(self) -> np.ndarray:
        n_extra = sum(cost.n_extra for cost in self.costs)
        return np.r_[self.problem.free(self.priors), np.ones(n_extra, dtype=bool)]

    def extended(self, point: np.ndarray) -> np.ndarray:
        """A point of the model, with the costs' own scalars at their start."""
        return np.r_[point[: self.n_entries], np.zeros(len(self.free) - self.n_entries)]

    def params_at(self, point: np.ndarray) -> list[Params]:
        extra = iter(point[self.n_entries :])
        pairs = zip(self.costs, self.problem.params_at(point[: self.n_entries]), strict=True)
        return [[*params, *(next(extra) for _ in range(cost.n_extra))] for cost, params in pairs]

    def anchors(self, optimum: Optimum) -> list[Anchor]:
        """Each term's parameters at an optimum, and along the columns of its root."""

        def of_term(index: int) -> Anchor:
            return Anchor.around(
                lambda p: self.params_at(p)[index], optimum.point, optimum.root, STEP
            )

        return [of_term(index) for index in range(len(self.costs))]

    def of_costs(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        total, slopes, extra = 0.0, [], []
        for cost, params in zip(self.costs, self.params_at(point), strict=True):
            value, *gradients = cost(params)
            total += float(value)
            slopes += gradients[: len(gradients) - cost.n_extra]
            extra += gradients[len(gradients) - cost.n_extra :]
        gradient = np.r_[self.problem.pull_back(point[: self.n_entries], slopes), extra]
        return -self.scale * total, -self.scale * gradient

    def of_rest(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.problem.rest(point[: self.n_entries], self.priors)
        return value, np.r_[gradient, np.zeros(len(point) - len(gradient))]

    @np.errstate(all="ignore")
    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        (value, gradient), rest = self.of_costs(point), self.of_rest(point)
        return value + rest[0], gradient + rest[1]

    def partitions(self, point: np.ndarray) -> dict[str, PartitionEstimate]:
        """The estimate of Z of each term whose cost has one."""
        terms = zip(self.problem.terms, self.costs, self.params_at(point), strict=True)
        found = {rv.name: cost.partition(params) for rv, cost, params in terms}
        return {name: partition for name, partition in found.items() if partition}

    def doubt(self, point: np.ndarray) -> str:
        pairs = zip(self.costs, self.params_at(point), strict=True)
        return next(filter(None, (cost.doubt(params) for cost, params in pairs)), "")


@dataclass(frozen=True, eq=False)
class Surface:
    """Where an estimate lies on the unconstrained scale, and what it maximised, if anything.

    ``covariance`` is in the coordinates of ``optimum.root``, where minus the Hessian is the
    identity. ``data`` is the digest of the model's data at the time. ``partitions`` gives each
    term's estimate of Z at a point.
    """

    variables: Variables
    optimum: Optimum
    covariance: np.ndarray
    data: tuple
    function: ValueAndGradient | None = None
    partitions: Callable[[np.ndarray], dict[str, PartitionEstimate]] | None = None

    @property
    def own_root(self) -> np.ndarray:
        """The rows of the root that belong to the model's variables."""
        return self.optimum.root[: len(self.variables.initial)]

    @property
    def basis(self) -> np.ndarray:
        """Orthonormal directions along the root, in which the costs' own scalars stay optimal."""
        extra, own = len(self.optimum.point) - len(self.own_root), self.own_root
        if not extra:
            return np.eye(own.shape[1])
        rows = own / np.abs(own).sum(1, keepdims=True).clip(1e-300)
        return np.linalg.svd(rows, full_matrices=False)[2][: own.shape[1] - extra].T

    @property
    def spread(self) -> np.ndarray:
        """A root (P, n) of the covariance of the unconstrained variables."""
        values, vectors = np.linalg.eigh(self.basis.T @ self.covariance @ self.basis)
        return self.own_root @ self.basis @ vectors * np.sqrt(np.maximum(values, 0))


def adaptive_partitions(
    objective: Objective, seed: int
) -> Callable[[np.ndarray], dict[str, PartitionEstimate]]:
    """log Zhat from an objective's own pools, with the error that their replicates show."""

    @cache
    def replicates(normaliser: Normaliser) -> list[Tables]:
        plan, rng = normaliser.plan, np.random.default_rng(seed)
        grids = plan.replicates(normaliser.grid, normaliser.level, rng)
        return [normaliser.path.tables(grid, plan.centres) for grid in grids]

    def partitions(point: np.ndarray) -> dict[str, PartitionEstimate]:
        found = {}
        for n, targets in zip(objective.normalisers, objective.targets(point[None]), strict=True):
            log_z = n.log_z(targets)[0]
            if isinstance(n, SimulatedNormaliser) and n.anchoring:
                log_z = log_z + n.anchoring.of_rows
                error = np.linalg.norm(np.vstack(n.pool.errors(targets.at(0, slice(None)))), axis=0)
            elif replicates(n):
                others = np.array([n.log_z(targets, tables)[0] for tables in replicates(n)])
                error = np.sqrt((n.plan.errors(others) ** 2).mean(0))
            else:
                error = 0 * log_z
            found[n.name] = PartitionEstimate(log_z[n.rows.row_of], error[n.rows.row_of], np.nan)
        return found

    return partitions
