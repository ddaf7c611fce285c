"""The ordinal Markov random field."""

import logging
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_iscl.distributions.core.family import FamilyDistribution
from pymc_iscl.distributions.core.labels import Labels, find, is_numbering, last_labels
from pymc_iscl.distributions.core.observed import for_pymc
from pymc_iscl.distributions.core.parameters import as_float_tensor, current_shape, side_by_side
from pymc_iscl.distributions.fields.categories import codes_of, of_each_item, read_answers
from pymc_iscl.distributions.fields.items import ItemNetwork
from pymc_iscl.distributions.fields.missing import most_summable
from pymc_iscl.distributions.fields.ordinal_family import OrdinalFamily

_log = logging.getLogger("pymc.iscl")


def _upper_categories(thresholds: Any, longest: pd.Index) -> Labels:
    """What the last axis of the thresholds must follow; None if it only numbers them."""
    [own] = last_labels(thresholds)
    if own is None or len(own) != len(longest) - 1:
        return None
    is_count = is_numbering(own) or is_numbering(own, 1)
    if is_count and (find(own, longest[1:]) < 0).any():
        return pd.Index(sorted(own, key=float), name="id")
    return longest[1:]


def _with_gaps(name: str, data: np.ndarray, categories: list[pd.Index], are_alike: bool) -> dict:
    """The arguments for data with missing answers: summed out if that is quick, or imputed.

    Rows that ``are_alike`` have no parameters or coords of their own.
    """
    codes, n_missing = [codes_of(each) for each in categories], np.isnan(data).sum(-1)
    if are_alike and data.ndim == 2 and (is_empty := n_missing == len(codes)).any():
        _log.warning(
            f"{name}: {is_empty.sum()} of {len(data)} rows have no answer at all. They say nothing "
            "about the parameters, and are left out."
        )
        data, n_missing = data[~is_empty], n_missing[~is_empty]
    if not n_missing.any():
        return {"typical": data, "observed": data}
    if (most := most_summable(n_missing.ravel(), max(map(len, codes)))) < n_missing.max():
        _log.warning(
            f"{name}: the missing answers are imputed, which is slow, and rules out fit and LOO. "
            f"They would be summed out exactly without the {(n_missing > most).sum()} rows that "
            f"lack more than {most}: data.dropna(thresh={len(codes) - most})."
        )
        complete = np.where(np.isnan(data), [each[0] for each in codes], data)
        return {"typical": complete, "observed": for_pymc(data, data, complete)}
    missing = min(0, *map(min, codes)) - 1
    coded = np.nan_to_num(data, nan=missing)
    return {"typical": coded, "observed": coded, "missing": int(missing)}


class OrdinalMRF(FamilyDistribution):
    """Answers to d items with ordered categories, which interact in pairs.

    log phi = sum of thresholds[i, x_i - 1] over the items with x_i > 0, plus the sum over pairs
    i < j of J_ij x_i x_j, where x_i is the rank of the answer, from 0.

    Parameters
    ----------
    name : str
    thresholds : tensor_like
        (..., d, levels - 1), or (levels - 1,) if the items share them. An item with fewer levels
        than the others ignores its last entries. Leading axes vary by row.
    J : tensor_like
        As for `Ising`: a scalar, a symmetric matrix, or one entry for each pair.
    categories : sequence or dict, optional
        The possible answers from the lowest to the highest: one list, or one for each item. By
        default an ordered categorical's own, or else every whole number from the least answer in
        the data to the greatest. Draws hold whole numbers as they are, and other labels' ranks.
    edges : array_like, sparse matrix or networkx graph, optional
        As for `Ising`. By default all pairs interact.
    **kwargs
        As for any PyMC distribution: ``observed`` (..., d), ``dims``, ``shape`` and so on.
        Missing answers (NaN) are summed out of the likelihood, or imputed if rows lack many.
    """

    def __new__(
        cls, name: str, thresholds: Any, J: Any, categories: Any = None, *args: Any, **kwargs: Any
    ) -> TensorVariable:
        observed = kwargs.get("observed")
        data, items, categories = read_answers(name, observed, categories, kwargs.get("dims"))
        kwargs |= {"items": kwargs.get("items", items), "source": observed}
        if data is not None:
            kwargs |= {"typical": data, "observed": for_pymc(observed, data)}
        if data is not None and np.isnan(data).any() and not isinstance(observed, Variable):
            j = as_float_tensor(J, 1)
            j_ndim = 2 if current_shape(j)[-2:] == (len(categories),) * 2 else 1
            has_rows = as_float_tensor(thresholds, 2).ndim > 2 or j.ndim > j_ndim
            is_sized = any(kwargs.get(key) is not None for key in ("dims", "shape", "size"))
            kwargs |= _with_gaps(name, data, categories, not (has_rows or is_sized))
        return super().__new__(cls, name, thresholds, J, categories, *args, **kwargs)

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        thresholds: Any,
        J: Any,
        categories: Any = None,
        edges: Any = None,
        *,
        items: Any = None,
        source: Any = None,
        typical: np.ndarray | None = None,
        missing: int | None = None,
        **kwargs: Any,
    ) -> TensorVariable:
        """The distribution outside a model. ``items`` names the d items of the data ``source``."""
        if items is None and isinstance(categories, dict) and last_labels(thresholds, 2)[0] is None:
            items = list(categories)
        shape = kwargs.get("shape") if typical is None else typical.shape
        network = ItemNetwork(cls.__name__, thresholds, 2, J, edges, items, shape, source)
        size, given = network.size, as_float_tensor(thresholds, 2).type.shape[-2:]
        categories = range(given[1] + 1) if categories is None else categories
        each = of_each_item(categories, network.items, size)
        longest = max(each, key=len)
        if given[0] not in (1, size) or (given != (1, 1) and given[1] != len(longest) - 1):
            shown = longest.tolist() if len(longest) < 12 else f"{longest[0]} to {longest[-1]}"
            raise ValueError(
                f"thresholds has shape {given}, but {size} items with the categories {shown} need "
                f"{(size, len(longest) - 1)}. If those are not the categories, pass categories=, "
                "with those that nobody chose too, and replace codes for missing answers by NaN."
            )
        own = network.follow(thresholds, "thresholds", _upper_categories(thresholds, longest))
        shared = given[0] < size, network.shares_coupling
        family = OrdinalFamily(network.pairs, each, network.names, shared, typical, missing)
        # Each lowest category takes the 0 that is put before the thresholds.
        cells = np.arange(given[0])[:, None] * given[1] + np.arange(len(longest) - 1) % given[1]
        index = np.zeros(family.n_fields, dtype=int)
        is_upper = family.is_level[:, 1:]
        index[family.columns[:, 1:][is_upper]] = (
            1 + np.broadcast_to(cells, is_upper.shape)[is_upper]
        )
        fields = side_by_side(pt.zeros(1), pt.join_dims(own, own.ndim - 2, 2))[..., index]
        eta, event = side_by_side(fields, network.couplings), family.middle_event(typical)
        return super().dist(eta, family=family, typical=event, **kwargs)
