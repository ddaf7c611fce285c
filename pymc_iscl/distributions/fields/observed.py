"""Read and check the observations of a field."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph import Variable

from pymc_iscl.distributions.observed import as_floats
from pymc_iscl.graphs import evaluate, is_data


def read_values(name: str, observed: Any) -> np.ndarray | None:
    """The observations as floats, with NaN for the missing; None if they are not known yet."""
    if observed is None or (isinstance(observed, Variable) and not is_data(observed)):
        return None
    values = as_floats(name, evaluate(observed) if isinstance(observed, Variable) else observed)
    if values.ndim == 0 or np.isnan(values).all():
        raise ValueError(
            f"{name!r} needs an array of observations, with some that are not missing."
        )
    return values


def refuse_values(name: str, values: np.ndarray, allowed: Sequence[int], remedy: str) -> None:
    """Raise if an entry is neither allowed nor missing."""
    bad = ~(np.isin(values, allowed) | np.isnan(values))
    if bad.any():
        raise ValueError(
            f"{bad.sum()} entries of {name!r} have a wrong coding; the first is "
            f"{values[bad][0]:g} at index {np.argwhere(bad)[0].tolist()}. {remedy}"
        )


def with_gaps(values: np.ndarray) -> np.ndarray:
    """The values in the form from which PyMC imputes the missing ones."""
    missing = np.isnan(values)
    whole = np.nan_to_num(values).astype(np.int64)
    return np.ma.MaskedArray(whole, missing) if missing.any() else whole
