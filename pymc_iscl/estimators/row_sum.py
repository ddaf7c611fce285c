"""A cost that is a sum of independent parts, evaluated a piece at a time."""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_iscl.energy.trace import Params
from pymc_iscl.estimators.base import Cost, Influence, Stencil
from pymc_iscl.estimators.observations import Observations, Tables, Tensors, take
from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.term import Term

# Entries of the tables, up to which they are kept between calls.
_KEPT_ENTRIES = 2**25


def _build(
    term: Term, params: Tensors, tables: Tables, of_parts: Callable[..., Any], *options: Hashable
) -> list[TensorVariable]:
    parts = of_parts(term, take(params, tables["owners"]), tables, *options)
    return [(parts * tables["counts"]).sum(), parts]


class RowSum(Cost):
    """Each observation has ``n_parts`` parts, whose work is about ``width`` entries each.

    ``tables_of(owners, parts)`` gives the tables of some parts, by their observation and their
    place in it. ``of_parts(term, params, tables, *options)`` gives their costs as a graph.
    """

    def __init__(
        self,
        observations: Observations,
        tables_of: Callable[[np.ndarray, np.ndarray], Tables],
        of_parts: Callable[..., Any],
        *options: Hashable,
        width: int,
        n_parts: int = 1,
    ) -> None:
        self.observations, self._tables_of = observations, tables_of
        self._kept, self._counts = observations.distinct()
        self._size, self._n_parts = len(self._kept) * n_parts, n_parts
        self._slices = list(chunks(self._size, 4 * width))
        self._pieces: list[Tables] = []
        if self._size * width <= _KEPT_ENTRIES:
            self._pieces = list(self.pieces())
        first = next(iter(self.pieces()))
        self.formula = observations.formula(_build, first, of_parts, *options)

    def _piece(self, parts: slice) -> Tables:
        rows, places = np.divmod(np.arange(*parts.indices(self._size)), self._n_parts)
        owners = self._kept[rows]
        own = {"owners": owners, "rows": rows, "counts": self._counts[rows]}
        return {**self._tables_of(owners, places), **own}

    def pieces(self) -> Iterable[Tables]:
        return self._pieces or map(self._piece, self._slices)

    def __call__(self, params: Params) -> list[np.ndarray]:
        results = (self.formula.value_and_gradients(params, piece) for piece in self.pieces())
        return [np.sum(each, axis=0) for each in zip(*results, strict=True)]

    def graph(self, params: Tensors) -> TensorVariable:
        return self.formula.graph(params, self._piece(slice(None)))

    def _parts(self, piece: Tables, params: Params) -> list[np.ndarray]:
        return self.formula.others(params, piece)

    def influences(self, stencil: Stencil) -> list[Influence]:
        scores = np.zeros((len(self._kept), len(stencil.neighbours)))
        for piece in self.pieces():
            [slopes] = stencil.slopes(partial(self._parts, piece))
            np.add.at(scores, piece["rows"], slopes)
        return [Influence(scores, self._counts)]
