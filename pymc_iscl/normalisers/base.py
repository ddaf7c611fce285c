"""What inference may ask of a term's estimate of Z, whatever its kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_iscl.errors import ISCLError
from pymc_iscl.normalisers.bound import BoundTerm
from pymc_iscl.normalisers.error import Probe, ZError
from pymc_iscl.normalisers.wall import Wall
from pymc_iscl.pools.base import Grid, Targets
from pymc_iscl.pools.log_z.evaluators import Tables
from pymc_iscl.pools.mcmc.offsets import OffsetOfRows, Offsets

# The pointwise log-likelihood, and its sum.
type Logp = tuple[TensorVariable, TensorVariable]


def describe_pool(route: str, size: int, evaluator: str) -> str:
    if route == "enumeration" and not size:
        return "exact log Z, with no pool"
    return f"{route} of {size:,} points, {evaluator} evaluator"


@dataclass(frozen=True, eq=False)
class PoolSummary:
    """The points that a gradient reads, out of ``n_drawn``, and how they are made and read."""

    route: str
    evaluator: str
    grid: Grid
    frame_of_row: np.ndarray
    n_drawn: int

    def __str__(self) -> str:
        return describe_pool(self.route, self.grid.size, self.evaluator)


@dataclass(frozen=True, eq=False)
class Coreset:
    """Tables that a sampler can use for a large pool's, and the shift (2, V) that they make."""

    tables: Tables
    shift: Callable[[Probe], np.ndarray]


class Normaliser(ABC):
    """log Zhat for each row of a term, with the means to measure its error and to lower it."""

    # Whether it is refined by Markov chains, which cost far more than a sampler's gradients.
    simulates = False
    # Whether it follows a posterior to any precision without them; whether it has no error at all.
    is_refinable = is_exact = False
    is_ready, may_have_wall = True, False
    # What makes log Zhat absolute, unless it is so already.
    offsets: Offsets | None = None
    # The variables on which `logp` stands. Its graphs hold for as long as these are the same.
    shared: Sequence[Any] = ()
    # The runs of a sampler after which an error that is still too large is final.
    max_runs = 4

    def __init__(self, bound: BoundTerm) -> None:
        self.bound, self.name, self.term = bound, bound.name, bound.term
        self.rows, self.counts = bound.rows, bound.counts

    @abstractmethod
    def logp(
        self,
        value: TensorVariable,
        params: Sequence[TensorVariable],
        nudge: TensorVariable | None = None,
    ) -> Logp:
        """The log-likelihood, without the `offsets`.

        With a ``nudge`` (R,), which is added to log Zhat, the graphs follow later refinements.
        Otherwise they keep the estimate as it is now.
        """

    @abstractmethod
    def log_z(self, targets: Targets) -> np.ndarray:
        """log Zhat (A, R), without the `offsets`."""

    @abstractmethod
    def standard_error(self, rng: np.random.Generator) -> Callable[[Targets], np.ndarray]:
        """Gives that of log Zhat (R,) at the first anchor of any targets."""

    @abstractmethod
    def error(self, probe: Probe, rng: np.random.Generator) -> ZError:
        """The effect on a posterior. It leaves the estimate as it is."""

    @abstractmethod
    def audit(self, probe: Probe, error: ZError, rng: np.random.Generator) -> float:
        """The shift, in sds, that fresh points reveal and ``error`` cannot explain.

        It may keep those points for the next `refine`.
        """

    @abstractmethod
    def refine(
        self, probe: Probe, goal: float, tolerance: float, strict: bool, rng: np.random.Generator
    ) -> ZError:
        """Lower the error toward a goal. If ``strict``, raise before work that has no hope."""

    @abstractmethod
    def remedy(self, error: ZError, missed: float, tolerance: float) -> str:
        """Why an error, or the shift that an audit found, is too large, and what would help."""

    @abstractmethod
    def summary(self) -> PoolSummary: ...

    def refit(  # noqa: B027
        self, targets: Targets, rng: np.random.Generator, margin: float | None = None
    ) -> None:
        """Start afresh at some targets, if that is cheap; with a ``margin``, at the data alone."""

    def copy(self) -> Self:
        """One whose `audit` leaves this as it is."""
        return self

    def wall(self, targets: Targets) -> Wall | None:
        """The wall that Z sets near a sample of the posterior, if it ``may_have_wall``."""
        return None

    def is_large(self, n_free: int) -> bool:
        """Whether a sampler of so many variables would gain by a `coreset`."""
        return False

    def coreset(
        self, probe: Probe, goal: float, n_free: int, rng: np.random.Generator
    ) -> Coreset | None:
        """The smallest that moves the posterior by less than the goal, if any does."""
        return None

    def using(self, tables: Tables) -> AbstractContextManager[None]:
        """Let graphs that are built meanwhile use the tables of its `wall` or its `coreset`."""
        return nullcontext()

    def absolute_logp(
        self, value: TensorVariable, params: Sequence[TensorVariable], in_sum: bool
    ) -> Logp:
        """`logp` with the offsets in the pointwise values, and perhaps in the sum too."""
        pointwise, total = self.logp(value, self.term.own_params(params, check=in_sum))
        if self.offsets is not None:
            pointwise -= self.rows.spread(OffsetOfRows(self.offsets)())
            if in_sum:
                total -= OffsetOfRows(self.offsets, folds=True)() @ self.counts
        return pointwise, total

    @contextmanager
    def named(self) -> Iterator[None]:
        """Say in any error which term it is about."""
        try:
            yield
        except ISCLError as error:
            error.args = (f"{self.name}: {error}",)
            raise
