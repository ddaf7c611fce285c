"""The items of an Ising or ordinal model, their pairs, and parameters in their order."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.evaluate import evaluate
from pymc_iscl.distributions.core.labels import (
    Labels,
    as_labels,
    follow,
    is_default,
    last_labels,
    rely_on_labels,
)
from pymc_iscl.distributions.core.parameters import as_float_tensor, current_shape, known_shape
from pymc_iscl.distributions.fields.edges import as_edges

_MAX_DENSE_ITEMS = 5_000


def _count_items(kind: str, j: TensorVariable) -> int:
    """The number of items of a dense model, from its couplings alone."""
    if (n_pairs := j.type.shape[-1]) == 1:
        raise ValueError(f"{kind} needs the number of items: pass observed, shape, dims or edges.")
    is_square = current_shape(j)[-2:] == (n_pairs, n_pairs)
    return n_pairs if is_square else round(0.5 + (0.25 + 2 * n_pairs) ** 0.5)


def _refuse_asymmetry(matrix: TensorVariable) -> None:
    # A draw from the prior shows the form of a random matrix. A flat prior has no draws.
    with suppress(NotImplementedError):
        value = evaluate(matrix)
        if np.tril(value, -1).any() and not np.allclose(value, value.mT, equal_nan=True):
            raise ValueError(
                "J is a matrix, but is not symmetric. Pass (J + J.T) / 2, or better a vector with "
                "one entry for each pair, in the order of np.triu_indices(d, 1)."
            )


def _per_edge(j: TensorVariable, size: int, edges: np.ndarray) -> TensorVariable:
    """J as (..., E), or (..., 1) if the edges share it."""
    # The number of rows may change with the data, so it is looked at but not fixed.
    if j.ndim > 1 and current_shape(j)[-2:] == (size, size):
        _refuse_asymmetry(j)
        return j[..., edges.min(1), edges.max(1)]
    if j.type.shape[-1] not in (1, len(edges)):
        raise ValueError(
            f"J has shape {j.type.shape}, but {size} items with {len(edges)} pairs need a scalar, "
            f"a vector of {len(edges)} or a symmetric {size} x {size} matrix. For one value in "
            "each row, pass J[:, None]."
        )
    return j


class ItemNetwork:
    """The ``size`` items of the distribution ``kind``, with their ``pairs`` and ``couplings``.

    ``own`` is the parameter that has an entry for each item, along its axis ``-own_ndim``. If
    neither ``items`` nor ``edges`` labels the items of the data ``source``, the parameters do.
    """

    def __init__(
        self,
        kind: str,
        own: Any,
        own_ndim: int,
        j: Any,
        edges: Any,
        items: Any,
        shape: Any,
        source: Any,
    ) -> None:
        items = items if items is None or isinstance(items, pd.Index) else as_labels(items)
        length, tensor = as_float_tensor(own, own_ndim).type.shape[-own_ndim], as_float_tensor(j, 1)
        size = shape[-1] if (shape := known_shape(shape)) else length if length > 1 else None
        if edges is not None:
            pairs, size, items = as_edges(edges, size, items, source)
        elif (size := size or _count_items(kind, tensor)) > _MAX_DENSE_ITEMS:
            raise ValueError(
                f"{kind} joins all pairs of at most {_MAX_DENSE_ITEMS:,} items, got {size:,}. Pass "
                "edges=, and check that the items lie along the last axis."
            )
        else:
            pairs = np.column_stack(np.triu_indices(size, 1))
        if not len(pairs):
            raise ValueError(
                f"{kind} needs at least one pair of items, but got {size} item(s) and no edge. The "
                "items lie along the last axis; independent ones are a pm.Bernoulli or a "
                "pm.Categorical."
            )
        self.size, self.pairs, self._source, self._given = size, pairs, source, items
        self._own = last_labels(own, own_ndim)[0] if length == size else None
        rows, columns = last_labels(j, 2)
        is_matrix = current_shape(tensor)[-2:] == (size, size)
        known = [items, self._own, *([rows, columns] if is_matrix else [])]
        self.items: Labels = next((each for each in known if not is_default(each)), items)
        self.names = range(size) if items is None else items.tolist()
        last = [self.items] * 2 if is_matrix else [self._pair_labels(columns)]
        j = as_float_tensor(self._follow(j, "J", columns, last), 1)
        self.couplings = _per_edge(j, size, pairs)
        self.shares_coupling = self.couplings.type.shape[-1] < len(pairs)

    def _pair_labels(self, given: Labels) -> Labels:
        if self.items is None or given is None or not isinstance(given[0], tuple):
            return None
        # A pair may be labelled in either direction.
        ends = np.asarray(self.items)[self.pairs].tolist()
        return as_labels((a, b) if (a, b) in given else (b, a) for a, b in ends)

    def _follow(self, value: Any, what: str, own: Labels, last: list[Labels]) -> Any:
        if not (isinstance(value, TensorVariable) or is_default(own)):
            rely_on_labels(self._source, self._given, what)
        return follow(value, self._source, what, last)

    def follow(self, own: Any, what: str, *further: Labels) -> TensorVariable:
        """The items' own parameter in their order, and in that of its ``further`` axes."""
        last = [None if self._own is None else self.items, *further]
        return as_float_tensor(self._follow(own, what, self._own, last), len(last))
