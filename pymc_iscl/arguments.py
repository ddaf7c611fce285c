"""Checks of the arguments that many public functions share."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from pymc.util import get_random_generator

DEFAULT_TOLERANCE = 0.05


def check_probability(prob: Any) -> None:
    if not (isinstance(prob, Real) and 0 < float(prob) < 1):
        raise ValueError(f"prob must be a number between 0 and 1; got {prob!r}.")


def generator(random_seed: Any) -> np.random.Generator:
    return get_random_generator(random_seed, copy=False)


def check_tolerance(tolerance: Any) -> None:
    if tolerance is not None and not (isinstance(tolerance, Real) and float(tolerance) > 0):
        raise ValueError(f"tolerance must be a positive number of sds, or None; got {tolerance!r}.")


def whole_number(name: str, value: Any, minimum: int) -> int:
    """An argument as an int, or an error that names it."""
    if not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")
    return int(value)


def as_shape(shape: Any) -> tuple[int, ...]:
    lengths = shape if np.iterable(shape) else [shape]
    return tuple(whole_number("Each length in shape", length, 1) for length in lengths)
