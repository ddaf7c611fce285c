"""What a Markov chain sampler provides, so that it can fill a pool."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# One chain: whatever a simulator needs to continue it. It can be pickled, and is never changed.
type State = Any


@dataclass(frozen=True, eq=False)
class Extreme:
    """A far corner of a sample space, at which a second phase may hide.

    ``record`` is what a chain there records. ``event`` starts such a chain, and is None where
    that would take too long. ``multiplicity`` events share the record; 0 if that is not known.
    A chain from a corner that ``is_dear`` costs too much to weigh its phase.
    """

    label: str
    record: np.ndarray
    event: Any = None
    multiplicity: int = 0
    is_dear: bool = False


@dataclass(frozen=True, eq=False)
class HeavyState:
    """Events whose mean record is ``record``: Z is at least phi(record) exp(log_multiplicity).

    The count may be an estimate, a nat or two too high. ``event`` is one of them, or None if it
    is too large to build. If ``is_phase``, they include those around it, and stand for its phase.
    """

    label: str
    record: np.ndarray
    log_multiplicity: float
    event: Any = None
    is_phase: bool = True


class Simulator(ABC):
    """Markov chains that leave phi(. | params) invariant.

    A chain records events, or their statistics. A sweep is a fixed number of moves, about enough
    to touch each part of an event once; it never depends on the state of a chain.
    """

    # A nominal figure from a formula, never a timing, so that a seed decides the result.
    seconds_per_sweep: float
    # Whether `run` may be called from several threads at once.
    is_thread_safe = False
    # Whether a call costs much the same for a few chains as for dozens.
    is_vectorised = True
    # Whether log phi = eta . T, where eta is the one parameter and T is what a chain records.
    records_statistics = False
    # Whether Z is a finite sum, so that a chain that runs away has only met another phase.
    is_finite = False

    @abstractmethod
    def start(self, events: Sequence[Any]) -> list[State]:
        """A chain at each event."""

    @abstractmethod
    def run(
        self,
        states: Sequence[State],
        params: Sequence[np.ndarray],
        n_records: int,
        spacing: int,
        seed: int,
        tune: bool = False,
    ) -> tuple[list[State], np.ndarray]:
        """Advance C chains, each at its own parameters (C, *core).

        Returns their new states, and a record after every ``spacing`` sweeps: (C, n_records, ...).
        The records of a chain that runs away are NaN. Only with ``tune`` may the moves adapt.
        """

    @abstractmethod
    def events(self, states: Sequence[State]) -> list[Any]:
        """Where the chains are, in the form that `start` takes."""

    @abstractmethod
    def path(
        self, params: Sequence[np.ndarray], events: Sequence[Any]
    ) -> tuple["Simulator", float]:
        """The way from a base density q, fitted to some typical events, to phi at one value.

        Returns a simulator of q^(1 - t) phi^t and the log normaliser of q. That simulator takes
        the one parameter t, (C, 1), and records log phi - log q, (C, n_records, 1).
        """

    def extremes(self, rng: np.random.Generator) -> list[Extreme]:
        """Starts that lie as far apart as the space allows."""
        return []

    def heavy_states(self, etas: np.ndarray, rng: np.random.Generator) -> list[HeavyState]:
        """States that a search finds to hold much of Z at some of ``etas`` (B, K).

        Each bounds Z from below at every eta. Some may overlap, or lie in the data's own phase.
        Only a simulator that ``records_statistics`` is asked.
        """
        return []

    def tempered(self, events: Sequence[Any]) -> "Simulator | None":
        """A dearer simulator that crosses between modes, given events from those known."""
        return None
