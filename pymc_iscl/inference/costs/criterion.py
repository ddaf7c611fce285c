"""A model's costs as one function to maximise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_iscl.energy.trace import Params
from pymc_iscl.estimators.base import Cost, PartitionEstimate, Stencil
from pymc_iscl.inference.costs.problem import Problem
from pymc_iscl.numerics.optimise import Expandable, Optimum

# The step of central differences, in standard deviations.
STEP = 1e-4


@dataclass(frozen=True, eq=False)
class Criterion(Expandable):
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

    def stencils(self, optimum: Optimum) -> list[Stencil]:
        """Each term's parameters at an optimum, and along the columns of its root."""

        def of_term(index: int) -> Stencil:
            return Stencil.around(
                lambda p: self.params_at(p)[index], optimum.point, optimum.root, STEP
            )

        return [of_term(index) for index in range(len(self.costs))]

    def near(self, point: np.ndarray) -> "Criterion":
        pairs = zip(self.costs, self.params_at(point), strict=True)
        return replace(self, costs=[cost.near(params) for cost, params in pairs])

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
