"""Convert and check observations before PyMC casts them."""

from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import Variable

from pymc_iscl.graphs import evaluate, is_data
from pymc_iscl.supports import Support


def as_floats(name: str, observed: Any) -> np.ndarray:
    """The observations as floats, with NaN for each missing one."""
    try:
        if isinstance(observed, pd.Series | pd.DataFrame | pd.Index):
            return observed.to_numpy(dtype=float, na_value=np.nan)
        if np.iscomplexobj(observed):
            raise TypeError("they are complex")
        return np.ma.filled(np.ma.asarray(observed, dtype=float), np.nan)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"The observations of {name!r} must be a rectangular array of real numbers ({error})."
        ) from error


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


def convert_observed(name: str, observed: Any, support: Support) -> tuple[Any, np.ndarray]:
    """The observations in a form that PyMC takes unharmed, and a typical one of them."""
    if isinstance(observed, Variable):
        if not is_data(observed):
            return observed, support.interior_point
        values = evaluate(observed)
        missing = np.zeros(values.shape, dtype=bool)
    else:
        values = as_floats(name, observed)
        missing = np.isnan(values)
    complete = values
    if missing.any() and values.shape[values.ndim - len(support.shape) :] == support.shape:
        if missing.all():
            raise ValueError(f"Every observation of {name!r} is missing.")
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
    if not isinstance(observed, Variable):
        # As floats: PyMC would pass integers through int32.
        observed = np.ma.MaskedArray(complete, missing) if missing.any() else complete
    return observed, np.asarray(typical, dtype=support.dtype)
