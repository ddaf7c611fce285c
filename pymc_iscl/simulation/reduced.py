"""The members of a family whose natural parameters lie in a small linear span."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable
from scipy import sparse

from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.numerics.span import Span
from pymc_iscl.simulation.base import Extreme, HeavyState, Simulator, State
from pymc_iscl.simulation.family import Changes, Family


class ReducedFamily(Family):
    """Its eta (r,) stands for the ``whole`` family's ``eta @ basis``, and its T is ``basis @ T``.

    It only fills pools: draws and latent values come from the whole family.
    """

    def __init__(self, whole: Family, span: Span) -> None:
        self.whole, self.span, self.basis, self.support = whole, span, span.basis, whole.support
        self.names = [whole.names[pivot] for pivot in span.pivots]
        self.seconds_per_sweep, self.is_finite = whole.seconds_per_sweep, whole.is_finite
        self.is_thread_safe, self.is_vectorised = whole.is_thread_safe, whole.is_vectorised

    def statistics(self, values: np.ndarray) -> np.ndarray:
        blocks = chunks(len(values), self.basis.shape[1])
        return np.vstack([self.whole.statistics(values[block]) @ self.basis.T for block in blocks])

    def start(self, events: Sequence[Any]) -> list[State]:
        return self.whole.start(events)

    def events(self, states: Sequence[State]) -> list[Any]:
        return self.whole.events(states)

    def to_values(self, events: Sequence[Any]) -> np.ndarray:
        return self.whole.to_values(events)

    def to_events(self, values: np.ndarray) -> list[Any]:
        return self.whole.to_events(values)

    def run(
        self,
        states: Sequence[State],
        params: Sequence[np.ndarray],
        n_records: int,
        spacing: int,
        seed: int,
        tune: bool = False,
    ) -> tuple[list[State], np.ndarray]:
        rng, eta = np.random.default_rng(seed), params[0] @ self.basis
        records = np.empty((len(states), n_records, len(self.names)))
        for block in chunks(n_records, eta.size):
            count, seed = records[:, block].shape[1], int(rng.integers(2**62))
            states, whole = self.whole.run(states, [eta], count, spacing, seed, tune)
            records[:, block] = whole @ self.basis.T
        return list(states), records

    def averaged(self) -> Simulator | None:
        whole = self.whole.averaged()
        return ReducedFamily(whole, self.span) if isinstance(whole, Family) else None

    def base(self, events: Sequence[Any]) -> tuple[np.ndarray, float]:
        """Only a start: the span may hold no eta whose log Z is known, and `path` leaves it."""
        return np.linalg.lstsq(self.basis.T, self.whole.base(events)[0])[0], np.nan

    def path(self, params: Sequence[np.ndarray], events: Sequence[Any]) -> tuple[Simulator, float]:
        return self.whole.path([params[0] @ self.basis], events)

    def changes(self, events: Sequence[Any]) -> Changes | None:
        if (changes := self.whole.changes(events)) is None:
            return None
        return replace(changes, differences=changes.differences @ sparse.csr_array(self.basis.T))

    def extremes(self, rng: np.random.Generator) -> list[Extreme]:
        return [replace(e, record=self.basis @ e.record) for e in self.whole.extremes(rng)]

    def heavy_states(self, etas: np.ndarray, rng: np.random.Generator) -> list[HeavyState]:
        states = self.whole.heavy_states(etas @ self.basis, rng)
        return [replace(state, record=self.basis @ state.record) for state in states]

    def is_valid(self, eta: TensorVariable) -> TensorVariable | None:
        return self.whole.is_valid(eta @ self.basis)
