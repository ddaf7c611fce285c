"""Profiles and contours of a cost and of log Zhat."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TITLES = {"cost": "cost, above its minimum", "log_z": r"$\log \hat Z$"}
_DOUBT: dict[str, Any] = {"facecolor": "none", "edgecolor": "C3", "hatch": "//", "linewidth": 0}


def _curve(axes: "Axes", grid: xr.Dataset, name: str) -> None:
    [dim] = grid[name].dims
    x, y = grid[dim].values, grid[name].values
    axes.plot(x, y, color="C0")
    if name == "log_z":
        error = 2 * grid["log_z_stderr"].values
        axes.fill_between(x, y - error, y + error, color="C0", alpha=0.25, linewidth=0)
    edges = np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]]
    shadings = (
        (grid["in_region"], {"color": "C1", "alpha": 0.2, "linewidth": 0}),
        (~grid["trusted"] & grid["cost"].notnull(), _DOUBT),
    )
    for where, style in shadings:
        ends = np.flatnonzero(np.diff(np.r_[0, where.values, 0])).reshape(-1, 2)
        for first, last in ends:
            axes.axvspan(edges[first], edges[last], **style)
    axes.axvline(grid.attrs["estimate"][0], color="black", linewidth=0.8)
    axes.set(xlabel=dim, title=_TITLES[name] + (" with two standard errors" * (name == "log_z")))


def _contours(axes: "Axes", grid: xr.Dataset, name: str) -> None:
    dims = grid[name].dims
    x, y = (grid[dim].values for dim in dims)
    values = np.ma.masked_invalid(grid[name].values.T)
    levels: Any = 12
    if name == "cost":
        # Spaced as squares, so that a quadratic bowl has even rings.
        lowest = min(0.0, values.min())
        levels = (
            lowest + (np.quantile(values.compressed(), 0.9) - lowest) * np.linspace(0, 1, 11) ** 2
        )
    filled = axes.contourf(x, y, values, levels, cmap="Blues", extend="max")
    axes.figure.colorbar(filled, ax=axes, format="%.3g")
    if grid["in_region"].any():
        axes.contour(x, y, grid["deviance"].values.T, [grid.attrs["limit"]], colors="C1")
    doubtful = (~grid["trusted"] & grid["cost"].notnull()).values.T
    if doubtful.any():
        hatched = axes.contourf(x, y, doubtful, [0.5, 1.5], colors="none", hatches=["//"])
        hatched.set(edgecolor="C3", linewidth=0)
    axes.plot(*grid.attrs["estimate"], "k+", markersize=9)
    axes.set(xlabel=dims[0], ylabel=dims[1], title=_TITLES[name])


def plot_grid(grid: xr.Dataset) -> "Figure":
    """The cost and log Zhat of `evaluate_grid`: curves for one axis, and contours for two.

    The high-probability region is orange. Hatching marks where the pool is not to be trusted.
    """
    from matplotlib import pyplot
    from matplotlib.patches import Patch

    if not isinstance(grid, xr.Dataset) or "trusted" not in grid:
        raise TypeError("Expected the Dataset that iscl.evaluate_grid returns.")
    if grid["cost"].ndim > 2 or min(grid["cost"].shape) < 2 or grid["cost"].isnull().all():
        raise ValueError(
            "A plot needs one or two axes, each with several values inside the priors' supports; "
            f"the grid has {dict(grid.sizes)}."
        )
    grid = grid.sortby(list(grid["cost"].dims))
    names = [name for name in _TITLES if grid[name].notnull().any()]
    figure, panels = pyplot.subplots(
        1, len(names), squeeze=False, figsize=(5 * len(names), 4.2), layout="constrained"
    )
    for axes, name in zip(panels.flat, names, strict=True):
        (_curve if grid["cost"].ndim == 1 else _contours)(axes, grid, name)
    handles = [Patch(color="C1", alpha=0.5, label=f"{grid.attrs['prob']:.0%} region")]
    if (~grid["trusted"] & grid["cost"].notnull()).any():
        handles.append(Patch(label="pool not to be trusted", **_DOUBT))
    figure.legend(handles=handles, loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle(grid.attrs["method"])
    return figure
