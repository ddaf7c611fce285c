"""The normaliser of a family whose log Z needs no pool."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.normalisers.quadrature.normaliser import Normaliser
from pymc_iscl.normalisers.rows import RowIndex
from pymc_iscl.pools.base import NoPlan, Plan, Targets
from pymc_iscl.pools.log_z.evaluators import GeneralEvaluator, Tables
from pymc_iscl.term import FamilyTerm


class ExactNormaliser(Normaliser):
    term: FamilyTerm
    _stand_in: Tables | None = None

    def __init__(
        self,
        name: str,
        term: FamilyTerm,
        rows: RowIndex,
        value: np.ndarray,
        observed: bool,
        example: list[np.ndarray],
    ) -> None:
        super().__init__(name, term, rows, term.reduce(value), observed, example)
        self.plan = NoPlan("enumeration", term.typical, rows.n_rows)
        self.level, self.grid, self.variant, self.shared = 0, self.plan.grid, (), []
        self.path = self._tuned or GeneralEvaluator(term.energy)
        self._means = np.zeros((rows.n_rows, len(term.typical)))
        np.add.at(self._means, self.data_rows, self.data / self.counts[self.data_rows, None])

    def load(self, plan: Plan, level: int, targets: Targets, rng: np.random.Generator) -> None:
        pass

    @property
    def census(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The statistics (K, M) and their log counts (M,), if Z is a sum over them."""
        has_formula = self.term.family.exact_log_z(self.term.energy.params[0][None]) is not None
        return None if has_formula else self.term._census

    @contextmanager
    def using(self, tables: Tables) -> Iterator[None]:
        self._stand_in = tables
        try:
            yield
        finally:
            self._stand_in = None

    def split_holds(self, targets: Targets, rng: np.random.Generator) -> bool:
        return True

    def log_z(
        self, targets: Targets, tables: Tables | None = None, plan: Plan | None = None
    ) -> np.ndarray:
        if tables is not None:
            return super().log_z(targets, tables)
        # One anchor at a time: an exact sum takes much memory for each.
        return np.array([self.term.exact_function(eta)[0] for eta in targets.params[0]])

    def logp(
        self,
        value: TensorVariable,
        params: Sequence[TensorVariable],
        nudge: TensorVariable | None = None,
    ) -> tuple[TensorVariable, TensorVariable]:
        term, rows = self.term, self.rows.select(params)
        log_z = pt.add(term.exact_log_z(rows), 0 if nudge is None else nudge)
        if self._stand_in is not None:
            tables = [pt.constant(t) for t in (*self._stand_in, 0 * self._means, np.zeros(1))]
            frames = pt.constant(self.plan.frame_of_row)
            log_z = self.path.graphs(tables, rows, frames, pt.constant(self.counts))[0]
        pointwise = term.energy(term.reduce(value), params) - self.rows.spread(log_z)
        if not len(self.data):
            return pointwise, pointwise.sum()
        return pointwise, (
            self.counts * (term.energy(pt.constant(self._means), rows) - log_z)
        ).sum()
