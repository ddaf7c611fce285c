"""Look at a cost, and at log Zhat, around an estimate, before any sampling."""

from collections.abc import Mapping
from itertools import product
from math import prod
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import chdtri

from pymc_iscl.errors import ISCLError, UnsupportedError
from pymc_iscl.inference.estimate import Estimate, element_labels
from pymc_iscl.inference.optimise import ValueAndGradient, maximise
from pymc_iscl.inference.problem import model_digest
from pymc_iscl.inference.session import generator
from pymc_iscl.inference.surface import Surface
from pymc_iscl.supports.base import whole_number

_MAX_CELLS = 10**6
_AXIS_POINTS, _AXIS_REACH = 41, 4.0
# A pool is trusted where it has this many effective points, and gives log Z within this error.
_TRUSTED_ESS, _TRUSTED_ERROR = 20, 0.1


def check_probability(prob: Any) -> None:
    if not (isinstance(prob, Real) and 0 < float(prob) < 1):
        raise ValueError(f"prob must be a number between 0 and 1; got {prob!r}.")


def _surface(estimate: Estimate) -> Surface:
    if not isinstance(estimate, Estimate):
        raise TypeError(f"Expected the result of iscl.fit; got {estimate!r}.")
    if (surface := estimate.surface) is None:
        raise ISCLError("This estimate was pickled, and has lost its model. Call iscl.fit again.")
    if surface.data != model_digest(surface.variables.model):
        raise ISCLError("The model's data have changed since this estimate. Call iscl.fit again.")
    return surface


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
                    f"{label} cannot vary alone, because a constraint ties the entries of {name}."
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
    surface, axes = _surface(estimate), _axes(estimate, grid)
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


def high_probability_region(estimate: Estimate, prob: float = 0.9) -> pd.DataFrame:
    """The smallest box that holds the joint region of the Laplace approximation.

    Returns a row for each parameter, with ``lower`` and ``upper`` on the natural scale. The box
    suits the nodes of `optimal_pool`, a grid, or a bounded prior.
    """
    surface, labels = _regular(estimate), estimate.cov.index
    check_probability(prob)
    variables, root = surface.variables, surface.spread

    def natural(point: np.ndarray) -> np.ndarray:
        values = variables.natural(point)
        return variables.join([values[name] for name in estimate.params])

    centre = surface.optimum.point[: len(root)]
    slopes = np.array([natural(centre + 1e-4 * d) - natural(centre - 1e-4 * d) for d in root.T]).T
    lengths = np.linalg.norm(slopes, axis=1, keepdims=True).clip(1e-300)
    reach = np.sqrt(chdtri(root.shape[1], 1 - prob)) * (slopes / lengths) @ root.T
    ends = [[natural(centre + side * step)[i] for side in (-1, 1)] for i, step in enumerate(reach)]
    return pd.DataFrame(ends, labels, ["lower", "upper"])


def _regular(estimate: Estimate) -> Surface:
    surface = _surface(estimate)
    if not estimate.converged:
        raise ISCLError(f"The estimate has no Laplace approximation. {estimate.message}")
    return surface


def laplace(estimate: Estimate, draws: int = 4000, *, random_seed: Any = None) -> xr.DataTree:
    """Draws from the normal approximation around an estimate, as an ArviZ result.

    It is normal on the unconstrained scale, so the draws keep to the priors' supports, and it has
    the estimate's covariance, Monte Carlo part included. From ``fit("MAP")`` it approximates the
    posterior.

    Returns
    -------
    DataTree
        A ``posterior`` group with one chain, and the model's dims and coords.
    """
    import arviz as az  # Slow to import, and needed only here.

    surface, rng = _regular(estimate), generator(random_seed)
    root, variables = surface.spread, surface.variables
    scores = rng.standard_normal((whole_number("draws", draws, 1), root.shape[1]))
    points = [variables.natural(surface.optimum.point[: len(root)] + root @ s) for s in scores]
    posterior = {name: np.array([[point[name] for point in points]]) for name in estimate.params}
    model = variables.model
    coords = {dim: list(values) for dim, values in model.coords.items() if values is not None}
    dims = {name: list(dims) for name, dims in model.named_vars_to_dims.items() if all(dims)}
    idata = az.from_dict({"posterior": posterior}, coords=coords, dims=dims)
    idata["posterior"].attrs["approximation"] = f"Laplace, around the {estimate.method} estimate"
    return idata
