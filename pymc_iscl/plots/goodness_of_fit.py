"""Draw a table of goodness of fit."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from xarray import DataTree

from pymc_iscl.inference.results.goodness_of_fit import goodness_of_fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
_MAX_LABELS = 30


def _panel(axes: "Axes", name: str, rows: pd.DataFrame) -> None:
    shown = rows[["observed", "mean", "lower", "upper"]]
    if name == "statistics":
        shown = shown.sub(rows["mean"], axis=0).div(rows["sd"].replace(0, 1), axis=0)
        places, step = np.arange(len(rows)), 1 + len(rows) // _MAX_LABELS
        axes.set_xticks(places[::step], rows.index[::step], rotation=45, ha="right")
        axes.set(ylabel="sds from the simulated mean", xlim=(-0.5, len(rows) - 0.5))
    else:
        # Pairs that cannot reach each other would dwarf the rest, so they are given in words.
        if np.inf in shown.index:
            apart = shown.loc[np.inf]
            text = "no path: {observed:,.0f} ({lower:,.0f} to {upper:,.0f})".format(**apart)
            axes.set_title(text, fontsize="small")
        shown = shown[(shown.index != np.inf) & (shown[["observed", "upper"]] > 0).any(axis=1)]
        places = shown.index.to_numpy(float)
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        axes.set(
            xlabel=name, ylabel={"distance": "pairs", "shared partners": "ties"}.get(name, "nodes")
        )
    axes.vlines(places, shown["lower"], shown["upper"], color="C0", alpha=0.4, linewidth=5)
    axes.plot(places, shown["mean"], "_", color="C0", label="simulated")
    axes.plot(places, shown["observed"], "o", color="black", markersize=4, label="observed")


def plot_goodness_of_fit(
    result: DataTree | pd.DataFrame, var_name: str | None = None, **kwargs: Any
) -> "Figure":
    """Plot the table of `goodness_of_fit`, given that table or that function's arguments."""
    from matplotlib import pyplot

    is_table = isinstance(result, pd.DataFrame)
    table = result if is_table else goodness_of_fit(result, var_name, **kwargs)
    names = table.index.unique(0)
    size = (1 + 3.2 * len(names), 3.6)
    figure, [grid] = pyplot.subplots(
        1, len(names), squeeze=False, figsize=size, layout="constrained"
    )
    for axes, name in zip(grid, names, strict=True):
        _panel(axes, name, table.loc[name])
    figure.legend(
        *grid[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False
    )
    return figure
