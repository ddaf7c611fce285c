"""The Ising model."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.evaluate import evaluate
from pymc_iscl.distributions.core.family import FamilyDistribution
from pymc_iscl.distributions.core.labels import (
    Labels,
    as_labels,
    follow,
    is_default,
    last_labels,
    rely_on_labels,
)
from pymc_iscl.distributions.core.observed import for_pymc, read_observed, refuse_values
from pymc_iscl.distributions.core.parameters import (
    as_float_tensor,
    current_shape,
    known_shape,
    side_by_side,
)
from pymc_iscl.distributions.fields.edges import as_edges
from pymc_iscl.distributions.fields.ising_family import IsingFamily
from pymc_iscl.simulation.colouring import Graph

_MAX_DENSE_ITEMS = 5_000


def _as_values(values: Any) -> tuple[int, int]:
    pair = np.asarray(values)
    if pair.shape != (2,) or pair.dtype.kind not in "biuf" or any(pair % 1) or pair[0] == pair[1]:
        raise ValueError(
            f"values must be two different whole numbers, as in (-1, 1); got {values}."
        )
    return int(pair.min()), int(pair.max())


def _by_item(
    h: Any, j: Any, items: Labels, size: int, pairs: np.ndarray, observed: Any
) -> tuple[Any, Any]:
    """h and J in the order of the items. If those have no labels, the parameters give them."""
    rows, columns = last_labels(j, 2)
    is_matrix = current_shape(as_float_tensor(j, 1))[-2:] == (size, size)
    [own] = last_labels(h) if as_float_tensor(h, 1).type.shape[-1] == size else [None]
    known = [items, own, *([rows, columns] if is_matrix else [])]
    for what, value, labels in (("h", h, own), ("J", j, columns)):
        if not (isinstance(value, TensorVariable) or is_default(labels)):
            rely_on_labels(observed, items, what)
    items = next((each for each in known if not is_default(each)), items)
    h = follow(h, observed, "h", [None if own is None else items])
    if is_matrix:
        return h, follow(j, observed, "J", [items, items])
    named = None
    if items is not None and columns is not None and isinstance(columns[0], tuple):
        # A pair may be labelled in either direction.
        ends = np.asarray(items)[pairs].tolist()
        named = as_labels((a, b) if (a, b) in columns else (b, a) for a, b in ends)
    return h, follow(j, observed, "J", [named])


def _count_items(h: TensorVariable, j: TensorVariable) -> int:
    """The number of items of a dense model, from its parameters alone."""
    n_fields, n_pairs = h.type.shape[-1], j.type.shape[-1]
    if n_fields == n_pairs == 1:
        raise ValueError("Ising needs the number of items: pass observed, shape, dims or edges.")
    if n_fields > 1:
        return n_fields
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


class Ising(FamilyDistribution):
    """Vectors of d binary items that interact in pairs.

    log phi = sum of h_i x_i + sum over pairs i < j of J_ij x_i x_j.

    Parameters
    ----------
    name : str
    h : tensor_like
        A scalar, or (..., d). Leading axes vary by row; (..., 1) is one value for each row.
    J : tensor_like
        A scalar, a symmetric matrix (..., d, d) whose diagonal is ignored, or (..., E) with one
        entry for each pair: in the order of ``edges``, or else of ``np.triu_indices(d, 1)``.
    values : pair of int
        The two values of an item, such as ``(0, 1)`` or ``(-1, 1)``.
    edges : array_like, sparse matrix or networkx graph, optional
        The pairs that interact, (E, 2), by position or by column name; or an adjacency matrix.
        By default all pairs do.
    **kwargs
        As for any PyMC distribution: ``observed`` (..., d), ``dims``, ``shape`` and so on.
    """

    def __new__(
        cls, name: str, h: Any, J: Any, values: Sequence[int] = (0, 1), *args: Any, **kwargs: Any
    ) -> TensorVariable:
        observed, pair = kwargs.get("observed"), _as_values(values)
        data, labels = read_observed(name, observed, kwargs.get("dims"))
        kwargs |= {"items": kwargs.get("items", labels[-1]), "source": observed}
        if data is not None:
            seen = np.unique(data[~np.isnan(data)])
            remedy = f"Items must be {pair[0]} or {pair[1]}: recode the data"
            if len(seen) == 2 and not any(seen % 1):
                remedy += f", or pass values={_as_values(seen)}"
            refuse_values(name, data, pair, f"{remedy}.")
            kwargs |= {
                "typical": np.nan_to_num(data, nan=pair[0]),
                "observed": for_pymc(observed, data),
            }
        return super().__new__(cls, name, h, J, values, *args, **kwargs)

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        h: Any,
        J: Any,
        values: Sequence[int] = (0, 1),
        edges: Any = None,
        *,
        items: Any = None,
        source: Any = None,
        typical: np.ndarray | None = None,
        **kwargs: Any,
    ) -> TensorVariable:
        """The distribution outside a model. ``items`` names the d items of the data ``source``."""
        items = items if items is None or isinstance(items, pd.Index) else as_labels(items)
        given = h, J
        h, j = (as_float_tensor(each, 1) for each in given)
        shape = known_shape(kwargs.get("shape")) if typical is None else typical.shape
        size = shape[-1] if shape else h.type.shape[-1] if h.type.shape[-1] > 1 else None
        if edges is not None:
            pairs, size, items = as_edges(edges, size, items, source)
        elif (size := size or _count_items(h, j)) > _MAX_DENSE_ITEMS:
            raise ValueError(
                f"Ising joins all pairs of at most {_MAX_DENSE_ITEMS:,} items, got {size:,}. Pass "
                "edges=, and check that the items lie along the last axis."
            )
        else:
            pairs = np.column_stack(np.triu_indices(size, 1))
        if not len(pairs):
            raise ValueError(
                f"Ising needs at least one pair of items, but got {size} item(s) and no edge. The "
                "items lie along the last axis; independent ones are a pm.Bernoulli."
            )
        if h.type.shape[-1] not in (1, size):
            raise ValueError(
                f"h has shape {h.type.shape}, but {size} items need a scalar or a last axis of "
                f"{size}. For one value in each row, pass h[:, None]."
            )
        h, j = (as_float_tensor(each, 1) for each in _by_item(*given, items, size, pairs, source))
        j = _per_edge(j, size, pairs)
        shared = h.type.shape[-1] < size, j.type.shape[-1] < len(pairs)
        names = range(size) if items is None else items.tolist()
        family = IsingFamily(Graph(size, pairs), _as_values(values), names, shared)
        event = family.support.interior_point
        if typical is not None:
            rows = typical.reshape(-1, size).astype(int)
            event = rows[np.argsort(rows.sum(1))[len(rows) // 2]]
        return super().dist(side_by_side(h, j), family=family, typical=event, **kwargs)
