"""What a method declares, and what a cost provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_iscl.energy.trace import Params
from pymc_iscl.estimators.observations import CostGraph, Observations, Tables, Tensors

# Says what a method lacks in some observations, or gives "" if it lacks nothing.
type Need = Callable[[Observations], str]


def has_few_rows(n_rows: int, n_parameters: int) -> bool:
    """Whether the spread of the observations' own scores is too noisy to use."""
    return n_rows < max(min(20 * n_parameters, 100), 2 * n_parameters)


@dataclass(frozen=True, eq=False)
class Stencil:
    """Parameters, and for each of P directions the parameters ``step`` ahead and behind."""

    params: Params
    neighbours: Sequence[tuple[Params, Params]]
    step: float

    @classmethod
    def around(
        cls,
        params_at: Callable[[np.ndarray], Params],
        point: np.ndarray,
        root: np.ndarray,
        step: float,
    ) -> "Stencil":
        sides = [(params_at(point + step * d), params_at(point - step * d)) for d in root.T]
        return cls(params_at(point), sides, step)

    def slopes(self, function: Callable[[Params], Sequence[np.ndarray]]) -> list[np.ndarray]:
        """The derivatives (..., P) of some arrays, by central differences."""
        columns = [
            [(a - b) / (2 * self.step) for a, b in zip(*map(function, pair), strict=True)]
            for pair in self.neighbours
        ]
        return [np.stack(each, axis=-1) for each in zip(*columns, strict=True)]


@dataclass(frozen=True, eq=False)
class Influence:
    """How much each point of one independent sample adds to the gradient of a cost.

    ``scores`` is (n, P), and ``counts`` (n,) says how many points each row stands for.
    ``pool`` identifies the pool that the points come from, and is None for the data. ``curvatures``
    (n, P, P) are the points' own parts of the Hessian, where a few can hold much of it.
    """

    scores: np.ndarray
    counts: np.ndarray
    pool: Hashable = None
    curvatures: np.ndarray | None = None

    def scatter(self) -> np.ndarray:
        """The covariance (P, P) of the sum over the sample."""
        centred = self.scores - np.average(self.scores, axis=0, weights=self.counts)
        return (centred.T * self.counts) @ centred


@dataclass(frozen=True, eq=False)
class PartitionEstimate:
    """log Z for each observation's row, its standard error, and the smallest effective size."""

    log_z: np.ndarray
    stderr: np.ndarray
    ess: float


class Cost(ABC):
    """A function of a term's parameters, and then of ``n_extra`` scalars, which start at zero."""

    n_extra = 0

    @abstractmethod
    def __call__(self, params: Params) -> list[np.ndarray]:
        """The value, then the gradient in each parameter that varies."""

    @abstractmethod
    def graph(self, params: Tensors) -> TensorVariable:
        """The value as a PyTensor expression."""

    @abstractmethod
    def influences(self, stencil: Stencil) -> list[Influence]:
        """The parts of the gradient that are due to the data, and then to each pool."""

    def near(self, params: Params) -> "Cost":
        """A cost with the same value, gradient and curvature there, and cheaper close by."""
        return self

    def partition(self, params: Params) -> PartitionEstimate | None:
        """The normaliser that the cost uses, if it uses one."""
        return None

    def doubt(self, params: Params) -> str:
        """Why a minimum at these parameters would be spurious; empty if it would not."""
        return ""


class GraphCost(Cost):
    """A cost that is one formula of some tables."""

    formula: CostGraph
    tables: Tables

    def __call__(self, params: Params) -> list[np.ndarray]:
        return self.formula.value_and_gradients(params, self.tables)

    def graph(self, params: Tensors) -> TensorVariable:
        return self.formula.graph(params, self.tables)


class Method(ABC):
    """An estimator, with its options.

    Attributes
    ----------
    name : str
    needs : tuple of Need
    bias : str
        How the estimate stays off the truth as N grows; empty if the method is consistent.
    """

    name: str
    needs: ClassVar[tuple[Need, ...]] = ()

    @property
    def bias(self) -> str:
        return ""

    def obstacle(self, observations: Observations) -> str:
        """Why the method does not apply; empty if it does."""
        return next(filter(None, (need(observations) for need in self.needs)), "")


class CostMethod(Method):
    """An estimator that minimises a cost.

    Attributes
    ----------
    is_convex : bool
        Whether the cost is convex in the natural parameters of an exponential family.
    in_nats : bool
        Whether the cost is on the scale of a log-likelihood, so that it can meet a prior.
    pilot : CostMethod or None
        An easier method, whose estimate starts the search.
    """

    @property
    def is_convex(self) -> bool:
        return False

    @property
    def in_nats(self) -> bool:
        return False

    @property
    def pilot(self) -> "CostMethod | None":
        return None

    def unit(self, observations: Observations) -> float:
        """About how much the cost changes for each nat of the log-likelihood."""
        return 1.0

    def check(self, observations: Observations, params: Params) -> None:
        """Raise if phi at these parameters breaks an assumption of the method."""

    def has_few_rows(self, n_rows: int, n_parameters: int) -> bool:
        return has_few_rows(n_rows, n_parameters)

    @abstractmethod
    def costs(
        self, observations: Observations, stencil: Stencil | None, rng: np.random.Generator
    ) -> Callable[[Observations], Cost]:
        """Settle every choice that rests on the data or on chance, such as a pool.

        Returns the cost as a function of observations of the same rows. ``stencil`` is at the
        pilot's estimate.
        """
