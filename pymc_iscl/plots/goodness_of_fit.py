"""Draw a table of goodness of fit."""

from math import ceil
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from xarray import DataTree

from pymc_iscl.inference.results.goodness_of_fit import goodness_of_fit, is_distribution

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_LABELS, _LABEL_LENGTH, _COLUMNS = 60, 32, 3
_COUNTED = {"distance": "pairs", "shared partners": "ties"} | dict.fromkeys(
    ["sum score", "extreme answers", "equal answers"], "rows"
)


def _label(axes: "Axes", name: str, scores: pd.Series) -> None:
    """Name each statistic; or if they are too many, the one that fits worst."""
    labels = [x if len(x) <= _LABEL_LENGTH else f"…{x[-_LABEL_LENGTH:]}" for x in scores.index]
    if len(scores) > _MAX_LABELS:
        axes.set_xticks([])
        worst = fill(f"Worst: {scores.abs().idxmax()}", 60)
        axes.set_xlabel(worst, fontsize="small", parse_math=False)
        name = f"{name} ({len(scores):,})"
    else:
        style: dict[str, Any] = {"rotation": 45, "ha": "right"}
        if len(scores) > 12:
            style = {"rotation": 90, "fontsize": min(10, 260 / len(scores))}
        axes.set_xticks(range(len(scores)), labels, parse_math=False, **style)
    axes.set_title(name, fontsize="medium", parse_math=False)


def _panel(axes: "Axes", name: str, rows: pd.DataFrame) -> None:
    shown = rows[["observed", "mean", "lower", "upper"]]
    if not is_distribution(rows):
        shown = shown.sub(rows["mean"], axis=0).div(rows["sd"].replace(0, 1), axis=0)
        places = np.arange(len(rows))
        _label(axes, name, shown["observed"])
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
        axes.set_xlabel(name, parse_math=False)
        axes.set_ylabel(_COUNTED.get(name, "nodes" if "degree" in name else "count"))
    size = float(np.clip(200 / max(len(shown), 1), 0.5, 5))
    axes.vlines(places, shown["lower"], shown["upper"], color="C0", alpha=0.4, linewidth=size)
    axes.plot(places, shown["mean"], "_", color="C0", markersize=size + 1, label="simulated")
    axes.plot(
        places, shown["observed"], "o", color="black", markersize=1 + 0.6 * size, label="observed"
    )


def plot_goodness_of_fit(
    result: DataTree | pd.DataFrame, var_name: str | None = None, **kwargs: Any
) -> "Figure":
    """Plot the table of `goodness_of_fit`, given that table or that function's arguments."""
    from matplotlib import pyplot

    is_table = isinstance(result, pd.DataFrame)
    table = result if is_table else goodness_of_fit(result, var_name, **kwargs)
    names = table.index.unique(0)
    n_rows = ceil(len(names) / (_COLUMNS + (len(names) == _COLUMNS + 1)))
    n_columns = ceil(len(names) / n_rows)
    figure = pyplot.figure(figsize=(1 + 4 * n_columns, 3.8 * n_rows), layout="constrained")
    grid = [figure.add_subplot(n_rows, n_columns, i + 1) for i in range(len(names))]
    for axes, name in zip(grid, names, strict=True):
        _panel(axes, name, table.loc[name])
    figure.legend(
        *grid[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False
    )
    return figure
