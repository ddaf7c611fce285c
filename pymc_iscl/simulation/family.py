"""Exponential families that bring their own statistics and sampler."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable
from scipy import sparse

from pymc_iscl.simulation.base import Simulator, State
from pymc_iscl.supports import Support


@dataclass(frozen=True, eq=False)
class Changes:
    """What happens to the statistics when one site of an observation takes another value.

    ``differences`` (S * V, K) has V rows for each of S sites, one for each other value. The log
    pseudo-likelihood is -sum(weights * log(1 + sum over V of exp(differences @ eta + offsets))).
    ``offsets`` is (S, V), and ``weights`` (S,) counts the sites that are alike.
    """

    differences: sparse.csr_array
    offsets: np.ndarray
    weights: np.ndarray


class Family(Simulator):
    """log phi = eta . T(x). Its chains take the one parameter eta, (C, K), and record T.

    A value is the array, on ``support``, that stands for an event inside PyMC. An event is where
    a chain is: a list of edges, say, whose value is an adjacency matrix.
    """

    names: Sequence[str]
    support: Support
    is_thread_safe = records_statistics = True
    is_vectorised = False
    # Whether `simulate` returns what `present` makes of events, and not their values.
    has_objects = False
    # Whether `redraw` is written. If not, latent and missing entries move by Metropolis's rule.
    can_redraw = False
    # The values (V,) that any one entry may take, if `redraw` accepts evidence about them.
    labels: np.ndarray | None = None
    # Nominal seconds for one gradient of `exact_log_z`. If they are many, chains may be quicker.
    exact_seconds = 0.0
    # The code of a missing entry, if `sum_missing` sums those out. `statistics` fills them in.
    missing: int | None = None
    # What a saved pool must share with this family, and its statistics would not reveal.
    settings = ""

    @abstractmethod
    def statistics(self, values: np.ndarray) -> np.ndarray:
        """T (n, K) of values (n, *support.shape)."""

    def start(self, events: Sequence[Any]) -> list[State]:
        return list(events)

    def events(self, states: Sequence[State]) -> list[Any]:
        return list(states)

    def to_values(self, events: Sequence[Any]) -> np.ndarray:
        """The values (n, *support.shape) of events."""
        return np.array(events)

    def to_events(self, values: np.ndarray) -> list[Any]:
        """An event for each value, or one that resembles it, at which a chain can start."""
        return list(values)

    def present(self, event: Any) -> Any:
        """An event as `simulate` returns it."""
        return event

    @abstractmethod
    def base(self, events: Sequence[Any]) -> tuple[np.ndarray, float]:
        """An eta (K,) whose log Z is known, with draws as near the events as can be; and log Z."""

    def redraw(
        self,
        values: np.ndarray,
        free: np.ndarray,
        eta: np.ndarray,
        seed: int,
        evidence: np.ndarray | None = None,
    ) -> np.ndarray:
        """Values (N, *shape) after a reversible move of their ``free`` entries, at eta (N, K).

        ``evidence`` (N, *shape, V) is added to log phi where an entry takes each of ``labels``.
        """
        raise NotImplementedError(f"{type(self).__name__} sets can_redraw, but has no redraw.")

    def sum_missing(
        self, values: np.ndarray, eta: TensorVariable, rows: np.ndarray
    ) -> Iterable[tuple[np.ndarray, TensorVariable]]:
        """Indices of values (n, *shape) with ``missing`` entries, and what the sum adds to log phi.

        The values' natural parameters are the ``rows`` (n,) of ``eta`` (R, K).
        """
        return ()

    def summaries(self, values: np.ndarray) -> dict[str, pd.Series]:
        """Further panels for `goodness_of_fit`, by title, from the data set (n, *support.shape).

        Entries with the same label are summed, and a label that is absent counts as 0.
        """
        return {}

    def averaged(self) -> Simulator | None:
        """Chains with the same states, which record the mean of T since their last record."""
        return None

    def network(self) -> tuple[Sequence[Any], np.ndarray, np.ndarray] | None:
        """For `plot_network`: the items, their edges (E, 2), and each edge's place in eta (E,)."""
        return None

    def relabel(self, event: Any, eta: np.ndarray, rng: np.random.Generator) -> Any:
        """The event after a move among its symmetric copies, which frozen chains cannot make."""
        return event

    def changes(self, events: Sequence[Any]) -> Changes | None:
        """The terms of the events' pseudo-likelihood, if the family has one."""
        return None

    def recessions(self, values: np.ndarray) -> np.ndarray:
        """Directions d (D, K) for which no value has a greater d . T than any of ``values``."""
        return np.empty((0, len(self.names)))

    def is_valid(self, eta: TensorVariable) -> TensorVariable | None:
        """The condition on one eta (K,) under which Z is finite, if it is not always."""
        return None

    def all_values(self) -> np.ndarray | None:
        """Every value, (n, *support.shape), if there are few enough to sum over."""
        return None

    def exact_log_z(self, eta: TensorVariable) -> TensorVariable | None:
        """log Z (R,) at eta (R, K), if the family has a faster way than a sum over `all_values`."""
        return None

    def path(self, params: Sequence[np.ndarray], events: Sequence[Any]) -> tuple[Simulator, float]:
        origin, log_z = self.base(events)
        return _Line(self, origin, params[0] - origin), log_z


class _Line(Simulator):
    """A family's members along a straight line."""

    def __init__(self, family: Family, origin: np.ndarray, direction: np.ndarray) -> None:
        self.family, self.origin, self.direction = family, origin, direction
        # With hundreds of statistics, a record costs more than the sweep before it.
        self.seconds_per_sweep = family.seconds_per_sweep + 4e-9 * len(direction)
        self.is_thread_safe, self.is_vectorised = family.is_thread_safe, family.is_vectorised

    def start(self, events: Sequence[Any]) -> list[State]:
        return self.family.start(events)

    def run(
        self,
        states: Sequence[State],
        params: Sequence[np.ndarray],
        n_records: int,
        spacing: int,
        seed: int,
        tune: bool = False,
    ) -> tuple[list[State], np.ndarray]:
        eta = self.origin + params[0] * self.direction
        states, records = self.family.run(states, [eta], n_records, spacing, seed, tune)
        return states, records @ self.direction[:, None]

    def events(self, states: Sequence[State]) -> list[Any]:
        return self.family.events(states)

    def path(self, params: Sequence[np.ndarray], events: Sequence[Any]) -> tuple[Simulator, float]:
        return self.family.path([self.origin + params[0] * self.direction], events)
