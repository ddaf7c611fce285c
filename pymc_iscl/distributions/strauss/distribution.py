"""The Strauss process as a PyMC distribution."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.evaluate import evaluate, is_data
from pymc_iscl.distributions.core.family import FamilyDistribution
from pymc_iscl.distributions.core.labels import as_floats, as_pandas, last_labels
from pymc_iscl.distributions.strauss.family import PatternFamily
from pymc_iscl.energy.trace import as_parameter

MAX_POINTS = 1_000_000


class Strauss(FamilyDistribution):
    """The Strauss point process on a rectangle, with a free boundary.

    Its density against the unit-rate Poisson process is proportional to beta^n gamma^s, for n
    points of which s pairs are within ``radius`` of each other. Patterns vary in length, so its
    value inside PyMC is (n, s), of shape (2,); `pymc_iscl.simulate` gives the points.

    Parameters
    ----------
    name : str
    beta : tensor_like
        Positive: the intensity without interaction, in points per unit of area.
    gamma : tensor_like
        From 0, which forbids close pairs, to 1, which is the Poisson process.
    radius : float
    window : [(x0, x1), (y0, y1)]
    observed : array_like (n, 2), optional
        The points; a frame may have other columns beside "x" and "y". Or a list of patterns.
    **kwargs
        As for any PyMC distribution.
    """

    def __new__(
        cls,
        name: str,
        beta: Any,
        gamma: Any,
        *,
        radius: float,
        window: Any,
        observed: Any = None,
        **kwargs: Any,
    ) -> TensorVariable:
        if observed is not None:
            radius, window = _check_geometry(radius, window)
            is_list = isinstance(observed, list | tuple) and any(
                np.ndim(as_pandas(x)) == 2 for x in observed
            )
            is_list = is_list or (
                isinstance(observed, np.ndarray | xr.DataArray) and observed.ndim == 3
            )
            known = [_read_points(x, window) for x in (observed if is_list else [observed])]
            values = PatternFamily(radius, window, known, 0).to_values(known)
            observed, kwargs["known"] = values if is_list else values[0], known
        kwargs |= {"radius": radius, "window": window, "observed": observed}
        return super().__new__(cls, name, beta, gamma, **kwargs)

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        beta: Any,
        gamma: Any,
        *,
        radius: float,
        window: Any,
        known: list[np.ndarray] | None = None,
        **kwargs: Any,
    ) -> TensorVariable:
        """The distribution outside a model. ``known`` are patterns (n, 2) to start chains at."""
        radius, window = _check_geometry(radius, window)
        beta, gamma = (as_parameter(x).astype("float64") for x in (beta, gamma))
        area = np.diff(window).prod()
        expected = min(area / (np.pi * radius**2), 1000)
        if is_data(beta):
            if not (evaluate(beta) > 0).all():
                raise ValueError(f"beta must be positive, got {evaluate(beta)}.")
            expected = min(evaluate(beta).max() * area, MAX_POINTS)
        if is_data(gamma):
            if not (abs(evaluate(gamma) - 0.5) <= 0.5).all():
                raise ValueError(
                    f"gamma must be from 0 to 1, got {evaluate(gamma)}. Above 1 the Strauss "
                    "process does not exist, so it cannot describe clustering."
                )
            gamma = pt.maximum(gamma, np.finfo(float).tiny)
        typical = max(known, key=len) if known else np.empty((0, 2))
        size = len(typical) if known else int(expected)
        family = PatternFamily(radius, window, known or [typical], size)
        eta = pt.stack(pt.broadcast_arrays(pt.log(beta), pt.log(gamma)), axis=-1)
        return super().dist(eta, family=family, typical=typical, **kwargs)


def _check_geometry(radius: Any, window: Any) -> tuple[float, np.ndarray]:
    if not isinstance(radius, Real) or not 0 < float(radius) < np.inf:
        raise ValueError(
            f"radius must be a positive number, got {radius!r}. It is fixed, not estimated: "
            "compare values of it with iscl.log_evidence."
        )
    bounds = np.array(window, dtype=float)
    if bounds.shape != (2, 2) or not (np.isfinite(bounds).all() and np.diff(bounds).min() > 0):
        raise ValueError(
            f"window must be [(x0, x1), (y0, y1)], with finite x0 < x1 and y0 < y1; got {window}."
        )
    return float(radius), bounds


def _coordinates(pattern: Any) -> Any:
    """The columns x and y, in either case, of a pattern that names them."""
    [labels] = last_labels(pattern)
    names = [] if labels is None else [str(label).strip().lower() for label in labels]
    if not {"x", "y"} & set(names):
        return pattern
    if names.count("x") != 1 or names.count("y") != 1:
        raise ValueError(f"A pattern needs one column x and one column y, but has {names}.")
    table = pattern.to_pandas() if isinstance(pattern, xr.DataArray) else as_pandas(pattern)
    return pd.DataFrame(table).iloc[:, [names.index("x"), names.index("y")]]


def _read_points(pattern: Any, window: np.ndarray) -> np.ndarray:
    if isinstance(pattern, Variable):
        raise TypeError(
            "Strauss reduces its points to their statistics once, so they cannot be pm.Data. "
            "Pass the array itself."
        )
    points = as_floats("A pattern", _coordinates(pattern)).copy()
    points = points.reshape(0, 2) if points.size == 0 else points
    if points.shape[1:] != (2,) or len(points) > MAX_POINTS:
        raise ValueError(
            f"A pattern must have the shape (n, 2), a row of x and y for each of at most "
            f"{MAX_POINTS:,} points; got {points.shape}."
        )
    outside = ~((points >= window[:, 0]) & (points <= window[:, 1])).all(1)
    if outside.any():
        raise ValueError(
            f"{outside.sum()} point(s) are NaN or outside the window {window.tolist()}; the first "
            f"is {points[outside][0].tolist()} in row {outside.argmax()}. Drop them, or correct "
            "the window, which is [(x0, x1), (y0, y1)]."
        )
    return points
