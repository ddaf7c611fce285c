"""A term as natural parameters and statistics, whether a family or written by hand."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.energy.trace import Params
from pymc_iscl.normalisers.base import Logp
from pymc_iscl.normalisers.bound import BoundTerm
from pymc_iscl.supports import FiniteSupport


class FamilyForm:
    """log phi = natural . statistics, as a family's parameters and records are."""

    def __init__(self, bound: BoundTerm) -> None:
        self.bound, self.centre = bound, np.zeros_like(bound.term.typical)
        self.size = self.centre.size

    def statistics(self, records: np.ndarray) -> np.ndarray:
        return np.asarray(records, dtype=float)

    def natural(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        """The natural parameters (B, K), and the part (B,) of log phi that is free of x."""
        return params[0], np.zeros(len(params[0]))

    def natural_graph(self, rows: Sequence[TensorVariable]) -> TensorVariable:
        return rows[0]

    def logp(
        self, value: TensorVariable, params: Sequence[TensorVariable], log_z: TensorVariable
    ) -> Logp:
        """The log-likelihood, given the log normaliser (R,) of natural . statistics."""
        return self.bound.logp(value, params, log_z)


class SplitForm(FamilyForm):
    """log phi = natural . statistics + base + offset, as its graph was found to be."""

    def __init__(self, bound: BoundTerm) -> None:
        assert bound.statistics is not None
        term, self.bound, self.evaluator = bound.term, bound, bound.statistics
        # About zero, the products of whole numbers stay counts.
        is_finite = isinstance(term.support, FiniteSupport)
        self.centre = (term.typical * (not is_finite)).astype(term.energy.x.dtype)
        self.size = self.evaluator.split.size

    def _centres(self, count: int) -> np.ndarray:
        return np.broadcast_to(self.centre, (count, *self.centre.shape))

    def statistics(self, records: np.ndarray) -> np.ndarray:
        return self.evaluator.statistics(records, self._centres(len(records)))[0]

    def natural(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        count = len(params[0])
        natural, offset = self.evaluator.natural(list(params), self._centres(count))
        return np.broadcast_to(natural, (count, self.size)), np.broadcast_to(offset, count)

    def _graphs(self, rows: Sequence[TensorVariable]) -> list[TensorVariable]:
        split, centre = self.evaluator.split, pt.constant(self.centre)
        graphs = [split.natural, split.offset]
        natural, offset = self.evaluator.energy.bind(graphs, rows, {split.centre: centre})
        return [pt.specify_shape(pt.atleast_2d(natural), (None, self.size)), offset]

    def natural_graph(self, rows: Sequence[TensorVariable]) -> TensorVariable:
        return self._graphs(rows)[0]

    def logp(
        self, value: TensorVariable, params: Sequence[TensorVariable], log_z: TensorVariable
    ) -> Logp:
        bound = self.bound
        natural, offset = self._graphs(bound.rows.select(params))
        pointwise, total = bound.logp(value, params, log_z + offset)
        if bound.is_all_data:
            centres = self._centres(bound.rows.n_rows)
            sums, base = self.evaluator.data_tables(bound.data, bound.data_rows, centres)
            total = (natural * sums).sum() + base.sum() - (bound.counts * log_z).sum()
            # The offset cancels from the likelihood, but carries log_phi's parameter checks.
            total += pt.switch(offset > -np.inf, 0.0, -np.inf).sum()
        return pointwise, total


def form_of(bound: BoundTerm) -> FamilyForm | None:
    """None unless the term is an exponential family."""
    if bound.term.family is not None:
        return FamilyForm(bound)
    return None if bound.statistics is None else SplitForm(bound)
