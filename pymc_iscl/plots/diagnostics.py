"""Where the pools can be trusted, and how their error compares with the sampler's."""

from collections.abc import Sequence
from itertools import combinations
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_iscl.arguments import generator
from pymc_iscl.errors import NotPreparedError
from pymc_iscl.inference.adaptation.check import draws_as_sample
from pymc_iscl.inference.fitting.estimate import element_labels
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.inference.model.provenance import model_of
from pymc_iscl.inference.results.diagnose import summary
from pymc_iscl.normalisers.error import PosteriorSample

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_ROWS, _MAX_ENTRIES = 40, 4
_STRETCHES = (1.5, 3.0)


def plot_errors(idata: xr.DataTree, **kwargs: Any) -> "Figure":
    """The standard errors that MCMC and Zhat add to each posterior mean, in posterior sds.

    Shows the 40 entries with the largest error. ``kwargs``, such as ``var_names``, go to `summary`.
    """
    import matplotlib.pyplot as plt

    table = summary(idata, **kwargs)
    errors = table[["mcse_mean", "mcse_z"]].div(table["sd"], axis=0).dropna()
    errors = errors[errors.sum(axis=1).rank(ascending=False, method="first") <= _MAX_ROWS]
    figure, axes = plt.subplots(figsize=(6, 1.4 + 0.35 * len(errors)), layout="constrained")
    errors.set_axis(["MCMC", "Zhat"], axis=1).plot.barh(ax=axes)
    if "iscl" in idata.children and np.isfinite(tolerance := idata["iscl"].attrs["tolerance"]):
        axes.axvline(tolerance, color="C1", linestyle="--", label="tolerance")
    axes.set(xlabel="standard error of the mean, in posterior sds")
    axes.invert_yaxis()
    axes.legend()
    return figure


def plot_coverage(
    idata: xr.DataTree,
    var_names: Sequence[str] | None = None,
    *,
    model: pm.Model | None = None,
    random_seed: Any = 0,
) -> "Figure":
    """The posterior draws, over the error of the log-likelihood among and around them.

    Parameters
    ----------
    idata : DataTree
    var_names : sequence of str, optional
        Free variables. Each pair of their first four entries gets a panel.
    model : Model, optional
        The prepared model, for a result of ``pm.sample``.
    random_seed : int or Generator, optional
    """
    import matplotlib.pyplot as plt
    from matplotlib.colors import LogNorm

    model, rng = model_of(idata, model), generator(random_seed)
    objective = LogDensity(model, "posterior", rng, reuse=True)
    if not all(marker.op.normaliser for marker in objective.markers):
        raise NotPreparedError("The model holds no pools for its present data. Use iscl.sample.")
    draws = draws_as_sample(objective, idata["posterior"].to_dataset(), rng).points
    steps = (draws - draws[0]) * objective.free
    sample = PosteriorSample.of_points(
        np.vstack([draws, *(draws[0] + k * steps for k in _STRETCHES)])
    )
    probes = objective.probes(sample)
    errors = np.hypot.reduce([n.error(probe, rng).pointwise for n, probe in probes], initial=0.0)

    names = list(var_names or [rv.name for rv in model.free_RVs if rv.dtype.startswith("float")])
    if unknown := set(names) - {rv.name for rv in model.free_RVs}:
        raise ValueError(f"var_names takes free variables; got {', '.join(sorted(unknown))}.")
    points = [
        {n: point[n] for n in names} for point in map(objective.variables.natural, sample.points)
    ]
    labels = element_labels(points[0])[:_MAX_ENTRIES]
    values = np.array([objective.variables.join(list(point.values())) for point in points])
    errors = np.nan_to_num(errors, nan=np.inf).clip(1e-2, 10)
    if len(labels) == 1:
        values, labels = np.c_[values, errors], [*labels, "error"]
    pairs = list(combinations(range(len(labels)), 2))
    shape = ceil(len(pairs) / 3), min(len(pairs), 3)
    size = 3.6 * shape[1] + 1.4, 3.3 * shape[0]
    figure, grid = plt.subplots(*shape, figsize=size, squeeze=False, layout="constrained")
    for axes, pair in zip(grid.flat, pairs, strict=True):
        x, y = values[:, pair].T
        # The smallest errors go on top, or points far out along other axes would hide them.
        order, norm = np.argsort(-errors), LogNorm(1e-2, 10)
        dots = axes.scatter(x[order], y[order], c=errors[order], s=22, cmap="RdYlBu_r", norm=norm)
        axes.plot(x[: len(draws)], y[: len(draws)], "k.", markersize=1.5, label="posterior draws")
        axes.set(xlabel=labels[pair[0]], ylabel=labels[pair[1]])
    grid.flat[0].legend(markerscale=4)
    figure.colorbar(dots, ax=grid, label="error of the log-likelihood, nats")
    return figure
