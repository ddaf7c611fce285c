"""Convert and check observations before PyMC casts them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph import Variable

from pymc_iscl.backend.evaluate import is_data
from pymc_iscl.distributions.core.labels import (
    Labels,
    aligned,
    as_floats,
    axis_labels,
    labels_of,
    transposed,
)
from pymc_iscl.supports import Support


def read_observed(
    name: str, observed: Any, dims: Any = None, event_ndim: int = 1
) -> tuple[np.ndarray | None, list[Labels]]:
    """The observations as floats, with NaN for the missing, and the labels of their last axes.

    The values are None if they are not known yet. At least ``event_ndim`` axes have an entry.
    """
    what = f"The observations of {name!r}"
    observed = transposed(observed, dims)
    labels = labels_of(observed)
    if isinstance(observed, list | tuple) and observed and (labels := labels_of(observed[0])):
        observed = [transposed(x, getattr(observed[0], "dims", None)) for x in observed]
        observed = [
            aligned(x, labels, f"an observation of {name!r}", "the first") for x in observed
        ]
        observed = [as_floats(what, each) for each in observed]
    elif len(labels) == 2 and labels[1] is not None:
        # An empty column would be imputed, as one more item.
        for column in (x for x in labels[1] if isinstance(x, str) and x.startswith("Unnamed: ")):
            raise ValueError(
                f"{what} have the column {column!r}, which had no header in its file. Drop it, or "
                "pass index_col=0 to read_csv if it holds the names of the rows."
            )
    labels = axis_labels(name, labels, dims, event_ndim)
    if observed is None or (isinstance(observed, Variable) and not is_data(observed)):
        return None, labels
    values = as_floats(what, observed)
    if values.size and np.isnan(values).all():
        raise ValueError(f"Every observation of {name!r} is missing.")
    return values, labels


def refuse_values(name: str, values: np.ndarray, allowed: Sequence[int], remedy: str) -> None:
    """Raise unless there is an array, whose entries are allowed or missing."""
    if not (values.ndim and values.size):
        raise ValueError(f"{name!r} needs an array of observations, got shape {values.shape}.")
    bad = ~(np.isin(values, allowed) | np.isnan(values))
    if bad.any():
        raise ValueError(
            f"{bad.sum()} entries of {name!r} have a wrong coding; the first is "
            f"{values[bad][0]:g} at index {np.argwhere(bad)[0].tolist()}. {remedy}"
        )


def for_pymc(observed: Any, values: np.ndarray, complete: np.ndarray | None = None) -> Any:
    """The values in the form from which PyMC imputes the missing ones. ``pm.Data`` is kept."""
    if isinstance(observed, Variable):
        return observed
    # As floats: PyMC would pass integers through int32.
    missing = np.isnan(values)
    complete = np.nan_to_num(values) if complete is None else complete
    return np.ma.MaskedArray(complete, missing) if missing.any() else values


@np.errstate(invalid="ignore")
def check_events(name: str, values: np.ndarray, support: Support) -> None:
    """Raise unless ``values`` is a non-empty array of events of the support."""
    if values.size == 0:
        raise ValueError(
            f"The observations of {name!r} are empty. Leave out observed= to sample it."
        )
    if values.shape[max(0, values.ndim - len(support.shape)) :] != support.shape:
        raise ValueError(
            f"The observations of {name!r} have shape {values.shape}, but one event of "
            f"{support!r} has shape {support.shape}. The last axes must be those of an event."
        )
    fractional = (
        (values % 1 != 0) if support.dtype == "int64" and np.isfinite(values).all() else False
    )
    for bad, problem, remedy in (
        (np.isnan(values), "NaN", "pm.Data cannot hold missing values: pass the array itself"),
        (np.isinf(values), "infinite", "Remove them, or mark them as missing with NaN"),
        (fractional, "fractional", "Round them, or use a continuous support"),
        (~support.contains(values), f"outside {support!r}", "Correct the data or the support"),
    ):
        if np.any(bad):
            first = tuple(np.argwhere(np.atleast_1d(bad))[0].tolist()) if np.ndim(bad) else ()
            raise ValueError(
                f"{np.sum(bad)} observation(s) of {name!r} are {problem}; the first is "
                f"{values[first]} at index {list(first)}. {remedy}."
            )


def convert_observed(
    name: str, observed: Any, support: Support, dims: Any = None
) -> tuple[Any, np.ndarray]:
    """The observations in a form that PyMC takes unharmed, and a typical one of them."""
    values, _ = read_observed(name, observed, dims, len(support.shape))
    if values is None:
        return observed, support.interior_point
    missing = np.isnan(values) & (not isinstance(observed, Variable))
    complete = values
    if missing.any() and values.shape[values.ndim - len(support.shape) :] == support.shape:
        gaps = missing.any(support.event_axes, keepdims=True)
        if support.transform() is not None and not np.array_equal(gaps & ~missing, missing & False):
            raise ValueError(
                f"Some observations of {name!r} are partly missing, which cannot be imputed on "
                f"{support!r}. Mark the whole observation as missing, or drop it."
            )
        complete = support.complete(values)
    check_events(name, complete, support)

    events = complete.reshape(-1, *support.shape)
    present = events[~np.broadcast_to(missing, values.shape).reshape(len(events), -1).any(1)]
    events = present if len(present) else events
    typical = events[np.argsort(events.reshape(len(events), -1)[:, 0])[len(events) // 2]]
    if support.transform() is not None and not support.headroom(typical[None])[0] > 0:
        typical = support.interior_point
    return for_pymc(observed, values, complete), np.asarray(typical, dtype=support.dtype)
