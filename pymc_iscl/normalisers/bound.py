"""A term in one model: its rows of parameters, and its observations."""

from collections.abc import Sequence
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.energy.split import MAX_STATISTICS, Split
from pymc_iscl.normalisers.rows import RowIndex, flatten_data
from pymc_iscl.pools.base import Targets
from pymc_iscl.pools.log_z.evaluators import StatisticsEvaluator
from pymc_iscl.term import Term

_STARTS = 64


class BoundTerm:
    """``value`` is observed, or else a starting value. ``example`` is one value of each parameter.

    Attributes
    ----------
    counts : ndarray, (R,)
        The observations of each row.
    data, data_rows : ndarray
        What the energy takes of those in the support, and their rows. Empty unless ``observed``.
    """

    def __init__(
        self,
        name: str,
        term: Term,
        rows: RowIndex,
        value: np.ndarray,
        observed: bool,
        example: list[np.ndarray],
    ) -> None:
        self.name, self.term, self.rows, self.example = name, term, rows, example
        self.start_from(value)
        self.counts = np.bincount(self.value_rows, minlength=rows.n_rows).astype(float)
        # A component of a mixture sees data that may lie outside its own support.
        usable = term.support.contains(self.reduced) & observed
        self.is_all_data = bool(usable.all())
        self.data = self.reduced[usable].astype(term.support.argument_dtype, copy=False)
        self.data_rows = self.value_rows[usable]

    def start_from(self, value: np.ndarray) -> None:
        """Let a new value of a hidden variable stand where observations would."""
        term, row_of = self.term, self.rows.row_of
        self.values, self.value_rows = flatten_data(value, term.value_support.shape, row_of)
        self.reduced = term.reduce(self.values)
        self._events: dict[int, list[Any]] = {}

    def starts(self, row: int, count: int) -> list[Any]:
        """Events at which chains for a row can start: its observations, each one twice."""
        if row not in self._events:
            mine = np.flatnonzero(self.value_rows == row)
            self._events[row] = self.term.events(self.values[mine[:: ceil(len(mine) / _STARTS)]])
        events = self._events[row]
        return [events[i // 2 % len(events)] for i in range(count)]

    @cached_property
    def split(self) -> Split | None:
        events = self.data if len(self.data) else self.term.typical[None]
        return self.term.find_split(self.example, events)

    @cached_property
    def statistics(self) -> StatisticsEvaluator | None:
        """The energy as an exponential family, if it is one."""
        if self.split is None or self.split.size > MAX_STATISTICS:
            return None
        return StatisticsEvaluator(self.term.energy, self.split)

    def select(self, params: Sequence[TensorVariable]) -> list[TensorVariable]:
        """The rows of the term's parameters, given the model's. They raise outside its span."""
        return self.term.own_params(self.rows.select(params), check=True)

    @cached_property
    def means(self) -> np.ndarray:
        """A family's mean statistics in each row, (R, K)."""
        means = np.zeros((self.rows.n_rows, *self.term.support.shape))
        np.add.at(means, self.data_rows, self.data / self.counts[self.data_rows, None])
        return means

    def targets(self, params: Sequence[np.ndarray], n_anchors: int) -> Targets:
        """The densities of the rows, given parameters (A, R, *core)."""
        term, shape = self.term, (n_anchors, self.rows.n_rows)
        data = self.data, self.data_rows, int(self.counts.sum())
        return Targets(term.energy, term.support, tuple(params), shape, *data)

    def logp(
        self, value: TensorVariable, params: Sequence[TensorVariable], log_z: TensorVariable
    ) -> tuple[TensorVariable, TensorVariable]:
        """The pointwise log-likelihood and its sum, given each row's log Z."""
        term = self.term
        if not (term.family and self.is_all_data):
            pointwise = term.log_phi(term.reduce(value), params) - self.rows.spread(log_z)
            return pointwise, pointwise.sum()
        # A family's energy is linear in its statistics, so their means stand for the data.
        log_phi = term.energy(pt.constant(self.means), self.rows.select(params))
        pointwise = term.energy(term.reduce(value), params) - self.rows.spread(log_z)
        return pointwise, (self.counts * (log_phi - log_z)).sum()
