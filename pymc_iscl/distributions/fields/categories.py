"""The ordered categories of a questionnaire's items, and its answers as whole numbers."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_list_like
from pytensor.graph import Variable

from pymc_iscl.distributions.core.labels import (
    Labels,
    as_labels,
    as_pandas,
    check_distinct,
    find,
    match,
    transposed,
)
from pymc_iscl.distributions.core.observed import read_observed
from pymc_iscl.simulation.colouring import MAX_COLOURS
from pymc_iscl.supports import FiniteSupport

_NUMBERS = {"integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty"}


class Answers(FiniteSupport):
    """Vectors whose entry i is one of ``codes[i, :levels[i]]``. Further codes repeat the last.

    An observed entry may also be the code ``missing``.
    """

    def __init__(self, codes: np.ndarray, levels: np.ndarray, missing: int | None = None) -> None:
        self.shape, self._levels = (len(codes),), levels
        self.codes, self.missing = codes, missing
        # The values of any one entry, if the items have the same.
        self.values = np.unique(codes[0]) if (np.sort(codes) == np.sort(codes[0])).all() else None
        self.n_states = prod(int(n) ** int(k) for n, k in enumerate(np.bincount(levels)) if k)

    def __repr__(self) -> str:
        kinds = (" or ".join(map(str, dict.fromkeys(row))) for row in np.unique(self.codes, axis=0))
        return f"vectors of {self.shape[0]} entries, each {'; or '.join(kinds)}"

    @property
    def interior_point(self) -> np.ndarray:
        return self.codes[:, 0]

    def contains(self, x: Any) -> Any:
        codes = self.codes
        if self.missing is not None:
            codes = np.pad(codes, [(0, 0), (0, 1)], constant_values=self.missing)
        return (abs(x[..., None] - codes) <= 0).any(-1).all(-1)

    def states(self) -> np.ndarray:
        ranks = np.indices(self._levels.tolist()).reshape(self.shape[0], -1).T
        return self.codes[np.arange(self.shape[0]), ranks]


def codes_of(categories: pd.Index) -> np.ndarray:
    """What stands for each category inside PyMC: itself if all are whole numbers, or its rank."""
    is_whole = infer_dtype(categories) in _NUMBERS and not any(categories.astype(float) % 1)
    return categories.to_numpy(np.int64) if is_whole else np.arange(len(categories))


def _checked(categories: Any, what: str) -> pd.Index:
    if not is_list_like(categories, allow_sets=False):
        raise TypeError(
            f"The categories of {what} must be a list from the lowest to the highest, such as "
            f"range(1, 6) or ['never', 'sometimes', 'often']; got {categories!r}."
        )
    index = as_labels(categories)
    check_distinct(index, f"the categories of {what}")
    if not 2 <= len(index) <= MAX_COLOURS:
        raise ValueError(
            f"There are {len(index)} categories for {what}, where 2 to {MAX_COLOURS} are needed. "
            "Pass categories=, with those that nobody chose too."
        )
    return index


def of_each_item(categories: Any, items: Labels, size: int) -> list[pd.Index]:
    """``categories`` as one list for each item. It may be one for all, or a dict by item."""
    if isinstance(categories, Mapping):
        categories = pd.Series(list(categories.values()), as_labels(categories))
    if not (is_list_like(categories) and any(map(is_list_like, categories))):
        return [_checked(categories, "the items")] * size
    if isinstance(categories, pd.Series):
        categories = categories.iloc[match(categories.index, items, "categories", "the data")]
    if len(categories) != size:
        raise ValueError(f"categories has {len(categories)} lists, but there are {size} items.")
    names = range(size) if items is None else items.tolist()
    return [_checked(own, f"item {x!r}") for x, own in zip(names, categories, strict=True)]


def _inferred(name: str, table: pd.DataFrame) -> list[Any]:
    """An ordered categorical's own categories, or else the whole numbers that the data span."""
    own = [each.categories if getattr(each, "ordered", False) else None for each in table.dtypes]
    others = table.iloc[:, [each is None for each in own]]
    least, greatest = np.inf, -np.inf
    for item, column in others.items():
        seen = pd.Index(column.dropna().unique().tolist())
        if len(seen) and (infer_dtype(seen) not in _NUMBERS or any(seen.astype(float) % 1)):
            raise ValueError(
                f"Column {item!r} of {name!r} holds {seen[:5].tolist()}, which are not all whole "
                "numbers. Drop it if it is no item. Otherwise pass categories=[lowest, ..., "
                "highest], or make it an ordered categorical. A missing answer must be NaN."
            )
        least, greatest = min([least, *seen]), max([greatest, *seen])
    if others.shape[1] and not 0 < greatest - least < MAX_COLOURS:
        raise ValueError(
            f"The answers of {name!r} run from {least:g} to {greatest:g}, where 2 to {MAX_COLOURS} "
            "categories are needed. Drop any column that is no item, replace codes for missing "
            "answers by NaN, or pass categories=."
        )
    return [range(int(least), int(greatest) + 1) if each is None else each for each in own]


def read_answers(
    name: str, observed: Any, categories: Any, dims: Any
) -> tuple[np.ndarray | None, Labels, Any]:
    """The answers' codes, with NaN for the missing; the items' labels; and their categories."""
    held = as_pandas(transposed(observed, dims))
    is_frame = isinstance(held, pd.DataFrame)
    if is_frame:
        answers, numbers = held, held.notna().where(held.notna()).astype(float)
    elif held is not None and not isinstance(held, Variable) and _has_text(held):
        answers = np.asarray(held, dtype=object)
        numbers = np.where(pd.isna(answers), np.nan, 1.0)
        numbers = held.copy(data=numbers) if hasattr(held, "coords") else numbers
        numbers = pd.Series(numbers, held.index) if isinstance(held, pd.Series) else numbers
    else:
        answers, numbers = None, observed
    values, labels = read_observed(name, numbers, dims)
    if values is None:
        return None, labels[-1], categories
    if not (values.ndim and values.size):
        raise ValueError(f"{name!r} needs an array of observations, got shape {values.shape}.")
    items, size = labels[-1], values.shape[-1]
    if not is_frame:
        answers = pd.DataFrame((values if answers is None else answers).reshape(-1, size))
        answers = answers.astype(held.dtype) if isinstance(held, pd.Series) else answers
    answers = answers.set_axis(range(size) if items is None else items, axis=1)
    each = of_each_item(_inferred(name, answers) if categories is None else categories, items, size)
    codes = np.empty(answers.shape)
    for i, (item, column) in enumerate(answers.items()):
        places, seen = pd.factorize(column)
        ranks = find(seen.tolist(), each[i])
        if (ranks < 0).any():
            raise ValueError(
                f"Column {item!r} of {name!r} holds {seen[ranks < 0].tolist()[0]!r}, which is not "
                f"among its categories, {each[i].tolist()}. A missing answer must be NaN."
            )
        codes[:, i] = np.r_[codes_of(each[i])[ranks], np.nan][places]
    return codes.reshape(values.shape), items, each


def _has_text(data: Any) -> bool:
    return isinstance(data, pd.Series) or np.asarray(data).dtype.kind in "OUST"
