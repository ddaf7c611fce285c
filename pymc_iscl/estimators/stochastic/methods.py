"""Estimators that simulate from the model as they go."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, prod
from typing import Any

import numpy as np

from pymc_iscl.arguments import whole_number
from pymc_iscl.estimators.base import Method, Stencil
from pymc_iscl.estimators.chains import Chains
from pymc_iscl.estimators.observations import Observations
from pymc_iscl.estimators.stochastic.equations import (
    Draws,
    NewtonStep,
    read_contrasts,
    read_moments,
)

_DRAWS_PER_ROW, _FEWEST_DRAWS, _DRAWS_PER_PARAMETER = 25, 1000, 20
_AMPLE_DRAWS, _MAX_ENTRIES = 40_000, 2**25
_FEWEST_UPDATES, _MOST_UPDATES, _BATCHES = 100, 4000, 20

# Maps a shift from a point, and draws there, to the score of the data less that of the draws.
type Gradient = Callable[[np.ndarray, Callable[..., Draws]], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class SimulationMethod(Method):
    """An estimator that solves an equation between the data and simulations."""

    draws: int | None = None
    start: str | Method | None = None

    # Whether each observation has chains of its own, and whether one step is all that is taken.
    by_row = is_one_step = False

    def __post_init__(self) -> None:
        if self.draws is not None:
            whole_number("draws", self.draws, 16)

    def sizes(self, observations: Observations, n_parameters: int) -> tuple[int, int]:
        """The draws for a rough step, and for the estimate."""
        least = max(_FEWEST_DRAWS, _DRAWS_PER_PARAMETER * n_parameters)
        most = _MAX_ENTRIES // (n_parameters + prod(observations.term.support.shape))
        for_rows = _DRAWS_PER_ROW * len(observations)
        full = self.draws or max(least, min(max(for_rows, min(4 * for_rows, _AMPLE_DRAWS)), most))
        return min(least // 2, full), full

    @abstractmethod
    def read(self, chains: Chains, stencil: Stencil, size: int, is_last: bool) -> NewtonStep: ...


@dataclass(frozen=True, kw_only=True)
class Moments(SimulationMethod):
    """Match the means of some statistics under the model to those of the data.

    Parameters
    ----------
    statistics : callable, optional
        ``statistics(x)``, in PyTensor for one observation: a vector with at least as many entries
        as there are parameters. They are weighted by their inverse covariance. By default they are
        the derivatives of log phi in the parameters, which gives maximum likelihood.
    draws : int, optional
        Simulated events behind the estimate. By default 25 to 100 per observation, and at least
        1,000.
    start : str or Method, optional
        A method that minimises a cost. By default the cheapest that applies.
    """

    statistics: Callable[..., Any] | None = None

    name = "moments"

    def obstacle(self, observations: Observations) -> str:
        if self.statistics and observations.term.family:
            return "the chains of a ready-made family record only its own statistics"
        return ""

    def read(self, chains: Chains, stencil: Stencil, size: int, is_last: bool) -> NewtonStep:
        return read_moments(chains, stencil, size, self.statistics)


@dataclass(frozen=True, kw_only=True)
class OneStep(SimulationMethod):
    """One step of Fisher scoring from a consistent estimate. For the options, see `Moments`."""

    name = "one-step"
    is_one_step = True

    def read(self, chains: Chains, stencil: Stencil, size: int, is_last: bool) -> NewtonStep:
        return read_moments(chains, stencil, size)


@dataclass(frozen=True, kw_only=True)
class StochasticApproximation(SimulationMethod):
    """Robbins-Monro steps on persistent chains, with falling gains, and then their average.

    For the options, see `Moments`.
    """

    name = "stochastic-approximation"

    def read(self, chains: Chains, stencil: Stencil, size: int, is_last: bool) -> NewtonStep:
        return read_moments(chains, stencil, size)

    def sweeps(self, chains: Chains) -> int:
        return chains.spacing

    def gain(self, update: int) -> float:
        return 0.5 / (1 + update / 10) ** 0.6

    def average(
        self, chains: Chains, gradient: Gradient, size: int, n_free: int
    ) -> list[np.ndarray]:
        """The mean shift of the later iterates, and its Monte Carlo covariance.

        The coordinates are those in which the information is the identity.
        """
        sweeps, n_chains = self.sweeps(chains), len(chains.index)
        # The parameters must move more slowly than the chains can follow.
        pace = min(1.0, sweeps / chains.spacing)
        wanted = min(size, chains.affordable(chains.spacing)) / n_chains / pace
        least = _FEWEST_UPDATES * min(1 / pace, size / n_chains / _BATCHES)
        batch = ceil(np.clip(wanted, least, _MOST_UPDATES) / _BATCHES)
        # With few chains for its parameters, a step's noise would leave the quadratic's range.
        damping = pace / (1 + 4 * n_free / n_chains)

        def draws(params: Any) -> Draws:
            x = chains.run(params, 1, sweeps)
            return Draws(chains.observations, x, np.arange(chains.n_groups))

        shift, targets = np.zeros(n_free), []
        for update in range(batch * (_BATCHES + 4)):
            step = gradient(shift, draws)
            # Where a whole step would lead: its mean has none of the iterates' lag.
            targets.append(shift + step)
            shift = shift + damping * self.gain(update) * step
        means = np.reshape(targets, (-1, batch, n_free))[-_BATCHES:].mean(1)
        return [means.mean(0), np.atleast_2d(np.cov(means.T)) / _BATCHES]


@dataclass(frozen=True)
class ContrastiveDivergence(SimulationMethod):
    """CD-k: the point at which k sweeps from the observations leave the scores' mean unchanged.

    Parameters
    ----------
    k : int
        Sweeps of the term's Markov kernel for each update.
    draws, start : optional
        As for `Moments`.
    """

    k: int = 1

    name = "contrastive-divergence"
    by_row = True

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("k", self.k, 1)

    def read(self, chains: Chains, stencil: Stencil, size: int, is_last: bool) -> NewtonStep:
        return read_contrasts(chains, stencil, size, self.k, is_last)


@dataclass(frozen=True)
class PersistentContrastiveDivergence(StochasticApproximation):
    """Steps of a constant gain, on chains that advance k sweeps between them and never restart.

    The options are those of `ContrastiveDivergence`.
    """

    k: int = 1

    name = "persistent-contrastive-divergence"

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("k", self.k, 1)

    def sweeps(self, chains: Chains) -> int:
        return self.k

    def gain(self, update: int) -> float:
        return 0.25
