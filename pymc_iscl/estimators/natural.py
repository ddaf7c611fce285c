"""Costs of an exponential family, which depend on its natural parameters alone."""

from abc import abstractmethod

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.energy import Split
from pymc_iscl.energy.trace import Params
from pymc_iscl.estimators.base import Cost, Influence, Stencil
from pymc_iscl.estimators.observations import Observations, Tables, Tensors
from pymc_iscl.term import Term


def _natural(term: Term, params: Tensors, centre: TensorVariable, split: Split | None) -> Tensors:
    if split is None:
        return params[0].ravel()
    return term.energy.bind(split.natural, [param[0] for param in params], {split.centre: centre})


def _build(term: Term, params: Tensors, tables: Tables, split: Split | None) -> Tensors:
    natural = _natural(term, params, tables["centre"], split)
    return [(natural * tables["slope"]).sum(), natural]


def statistics(
    term: Term, split: Split, x: TensorVariable, centre: TensorVariable
) -> TensorVariable:
    """T and then the base measure, (..., K + 1), so that log phi is linear in (eta, 1)."""
    places = {term.energy.x: x, split.centre: centre}
    table, base = term.energy.bind([split.statistics, split.base], term.energy.params, places)
    column = pt.zeros_like(table[..., 0]) + base
    return pt.concatenate([table, column[..., None]], axis=-1)


class NaturalCost(Cost):
    """For a ready-made family, with a natural parameter for each row; or for shared parameters."""

    def __init__(self, observations: Observations) -> None:
        term, values = observations.term, observations.values
        self.observations, self.split = observations, None if term.family else observations.split
        # Whole numbers are measured from zero, which keeps their change statistics sparse.
        self.centre = np.median(values, axis=0) if values.dtype.kind == "f" else 0 * values[0]
        self._tables = {"centre": self.centre, "slope": np.zeros(0)}
        self._formula = observations.formula(_build, self._tables, self.split)

    @abstractmethod
    def at_natural(self, natural: np.ndarray) -> tuple[float, np.ndarray]:
        """The value, and its gradient (K,)."""

    @abstractmethod
    def graph_of_natural(self, natural: TensorVariable) -> TensorVariable: ...

    @abstractmethod
    def influence(self, natural: np.ndarray, slopes: np.ndarray) -> Influence:
        """Of the data, given the derivatives (K, P) of the natural parameters."""

    def _natural(self, params: Params) -> list[np.ndarray]:
        return self._formula.others(params, self._tables)

    def __call__(self, params: Params) -> list[np.ndarray]:
        value, slope = self.at_natural(*self._natural(params))
        gradients = self._formula.value_and_gradients(params, self._tables | {"slope": slope})[1:]
        return [np.asarray(value), *gradients]

    def graph(self, params: Tensors) -> TensorVariable:
        term, centre = self.observations.term, pt.constant(self.centre)
        return self.graph_of_natural(_natural(term, params, centre, self.split))

    def influences(self, stencil: Stencil) -> list[Influence]:
        return [self.influence(*self._natural(stencil.params), *stencil.slopes(self._natural))]
