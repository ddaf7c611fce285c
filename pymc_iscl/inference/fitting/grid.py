"""A cost, and log Zhat, over a grid around an estimate."""

from collections.abc import Mapping
from itertools import product
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import chdtri

from pymc_iscl.arguments import check_probability
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.inference.fitting.estimate import Estimate, element_labels, surface_of
from pymc_iscl.inference.fitting.surface import Surface
from pymc_iscl.numerics.optimise import ValueAndGradient, maximise

_MAX_CELLS = 10**6
_AXIS_POINTS, _AXIS_REACH = 41, 4.0
# A pool is trusted where it has this many effective points, and gives log Z within this error.
_TRUSTED_ESS, _TRUSTED_ERROR = 20, 0.1


def _default_axis(estimate: Estimate, label: str) -> np.ndarray:
    centre, error = estimate.summary().loc[label, ["estimate", "stderr"]]
    if not error > 0:
        raise ValueError(f"{label} has no standard error to set a range by. Give its values.")
    return centre + error * np.linspace(-_AXIS_REACH, _AXIS_REACH, _AXIS_POINTS)


def _axes(estimate: Estimate, grid: Any) -> dict[str, np.ndarray]:
    labels = list(estimate.cov.index)
    given = grid if isinstance(grid, Mapping) else dict.fromkeys(np.atleast_1d(grid).tolist())
    if not given or any(label not in labels for label in given):
        raise ValueError(f"The grid must name some of {labels[:20]}; got {list(given)}.")
    axes = {
        label: _default_axis(estimate, label) if values is None else np.asarray(values, float)
        for label, values in given.items()
    }
    if any(axis.ndim != 1 or not axis.size or np.isnan(axis).any() for axis in axes.values()):
        raise ValueError("Each axis of the grid must be a non-empty vector of numbers.")
    if (cells := prod(map(len, axes.values()))) > _MAX_CELLS:
        raise ValueError(f"The grid has {cells:,} cells, and the limit is {_MAX_CELLS:,}.")
    return axes


class _Section:
    """Points of a surface at which some entries of the variables take given values."""

    def __init__(self, surface: Surface, labels: list[str], profile: bool) -> None:
        self.variables = surface.variables
        self.point, root = surface.optimum.point, surface.optimum.root
        self.natural = self.variables.natural(self.point)
        known = element_labels(self.natural)
        places = [
            (n, index) for n, value in self.natural.items() for index in np.ndindex(value.shape)
        ]
        self.places = [places[known.index(label)] for label in labels]
        scales = np.abs(root).sum(1)
        self.free = scales > 0
        self.free[: len(self.variables.initial)] &= profile
        for label, (name, index) in zip(labels, self.places, strict=True):
            own = np.flatnonzero(self.variables.owner == list(self.natural).index(name))
            entry = list(np.ndindex(self.natural[name].shape)).index(index)
            position = own[min(entry, len(own) - 1)]
            nudged = self.point + 1e-3 * scales[position] * (np.arange(len(scales)) == position)
            moved = self.variables.natural(nudged)[name] != self.natural[name]
            if len(own) != moved.size or moved.sum() > 1:
                raise ValueError(
                    f"{label} cannot vary alone, because a constraint links the entries of {name}."
                )
            self.free[position] = False
        # The axes of the curvature among the free entries, which spare each climb its own.
        precision = np.linalg.pinv(root / np.where(scales > 0, scales, 1)[:, None])[:, self.free]
        _, values, vectors = np.linalg.svd(precision, full_matrices=False)
        self.root = np.zeros((len(self.point), self.free.sum()))
        self.root[self.free] = scales[self.free, None] * vectors.T / values

    def at(self, values: tuple[float, ...], function: ValueAndGradient) -> np.ndarray:
        natural = {name: value.copy() for name, value in self.natural.items()}
        for (name, index), value in zip(self.places, values, strict=True):
            natural[name][index] = value
        flat = self.variables.flat(natural)
        point = np.r_[flat, self.point[len(flat) :]]
        if self.free.any() and np.isfinite(point).all():
            return maximise(function, point, self.free, self.root).point
        return point


def _calibration(surface: Surface) -> float:
    """The factor that gives the cost, on average, the curvature that the errors imply."""
    if not np.isfinite(surface.covariance).all():
        return np.nan
    return float(1 / np.diag(surface.basis.T @ surface.covariance @ surface.basis).mean())


@np.errstate(all="ignore")
def evaluate_grid(
    estimate: Estimate,
    grid: Mapping[str, ArrayLike | None] | list[str] | str,
    *,
    profile: bool = False,
    prob: float = 0.9,
) -> xr.Dataset:
    """The cost of a fit, and log Zhat with its error, over a grid of parameter values.

    Parameters
    ----------
    estimate : Estimate
    grid : dict, list or str
        The values of each axis, by a label of ``estimate.summary()`` such as ``"b[0]"``. A label
        without values spans four standard errors on each side of the estimate.
    profile : bool
        Whether to minimise over the other parameters, or to hold them at the estimate.
    prob : float
        The probability of ``in_region``.

    Returns
    -------
    Dataset
        With a dimension for each axis. ``cost`` is measured from the minimum, and is NaN outside
        the priors' supports. ``deviance`` is twice the cost, scaled to the standard errors, and
        ``in_region`` says where that is below its chi-squared quantile. ``log_z`` (the mean over
        the observations, summed over the terms), ``log_z_stderr`` and ``ess`` describe the pool,
        and ``trusted`` says where it resolves phi.
    """
    surface, axes = surface_of(estimate), _axes(estimate, grid)
    check_probability(prob)
    function, partitions = surface.function, surface.partitions
    if function is None or partitions is None:
        raise UnsupportedError(f"{estimate.method} has no cost to evaluate. Fit another method.")
    section = _Section(surface, list(axes), profile)
    top, cells = function(surface.optimum.point)[0], []
    for values in product(*axes.values()):
        point = section.at(values, function)
        if not np.isfinite(point).all():
            cells.append([np.nan] * 4 + [False])
            continue
        found = list(partitions(point).values())
        log_z = sum(each.log_z.mean() for each in found) if found else np.nan
        error = np.hypot.reduce([each.stderr.mean() for each in found]) if found else np.nan
        ess = min((each.ess for each in found), default=np.nan)
        trusted = not found or (not ess < _TRUSTED_ESS and error <= _TRUSTED_ERROR)
        cells.append([top - function(point)[0], log_z, error, ess, trusted])
    shape = tuple(map(len, axes.values()))
    cost, log_z, error, ess, trusted = np.array(cells).T.reshape(-1, *shape)
    deviance, limit = 2 * cost * _calibration(surface), chdtri(len(axes), 1 - prob)
    arrays = {"cost": cost, "deviance": deviance, "in_region": deviance <= limit, "log_z": log_z}
    arrays |= {"log_z_stderr": error, "ess": ess, "trusted": trusted == 1}
    centre = estimate.summary()["estimate"][list(axes)].tolist()
    return xr.Dataset(
        {name: (list(axes), array) for name, array in arrays.items()},
        coords=axes,
        attrs={"method": estimate.method, "prob": prob, "limit": limit, "estimate": centre},
    )
