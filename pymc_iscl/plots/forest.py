"""A forest plot of several methods' estimates."""

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_PANELS, _COLUMNS = 24, 4
_STYLES: dict[str, dict[str, Any]] = {
    "consistent": {"color": "C0", "marker": "o"},
    "biased": {"color": "C3", "marker": "s"},
    "not converged": {"color": "0.4", "marker": "x"},
    "posterior": {"color": "black", "marker": "D"},
}


def _kind(row: pd.Series) -> str:
    if row["method"] == "posterior":
        return "posterior"
    return "not converged" if not row["converged"] else "biased" if row["biased"] else "consistent"


def _panel(axes: "Axes", rows: pd.DataFrame, methods: list[str]) -> None:
    # An estimate that ran off would squeeze the others into a line, so it is drawn at the edge.
    sound = rows[rows["converged"] & ~rows["biased"]]
    if len(sound):
        low, high = sound["lower"].min(), sound["upper"].max()
        shown = rows[rows["converged"]][["lower", "upper"]].clip(2 * low - high, 2 * high - low)
        low, high = shown["lower"].min(), shown["upper"].max()
        if low < high:
            axes.set_xlim(low - (high - low) / 15, high + (high - low) / 15)
    for _, row in rows.dropna(subset="estimate").iterrows():
        kind, height = _kind(row), methods.index(row["method"])
        style = dict(_STYLES[kind])
        place = np.clip(row["estimate"], *axes.get_xlim()) if len(sound) else row["estimate"]
        if place != row["estimate"]:
            style["marker"] = "<" if row["estimate"] < place else ">"
        axes.plot([row["lower"], row["upper"]], [height] * 2, color=style["color"])
        axes.plot(place, height, linestyle="", markersize=5, clip_on=False, **style)
        if kind == "posterior":
            axes.axvspan(row["lower"], row["upper"], color="0.9", zorder=0)
            axes.axvline(row["estimate"], color="0.6", linewidth=0.8, zorder=1)


def plot_estimates(table: pd.DataFrame, parameters: Sequence[str] | None = None) -> "Figure":
    """Each method's estimate and interval, over the posterior's if the table has it.

    Parameters
    ----------
    table : DataFrame
        From `compare_estimates`.
    parameters : list of str, optional
        Up to 24 variables, or entries such as ``"b[0]"``. By default all.
    """
    from matplotlib import pyplot
    from matplotlib.lines import Line2D

    if not isinstance(table, pd.DataFrame) or not {"method", "parameter"} <= set(table):
        raise TypeError("Expected the table that iscl.compare_estimates returns.")
    labels = list(table["parameter"].unique())
    if parameters is not None:
        wanted = set(np.atleast_1d(parameters).tolist())
        labels = [label for label in labels if {label, label.split("[")[0]} & wanted]
    if not 0 < len(labels) <= _MAX_PANELS:
        raise ValueError(
            f"Choose 1 to {_MAX_PANELS} of the table's parameters with parameters=; "
            f"{len(labels)} were chosen."
        )
    methods = list(table["method"].unique())
    n_columns = min(len(labels), _COLUMNS)
    n_rows = ceil(len(labels) / n_columns)
    size = (2 + 2.6 * n_columns, 0.4 + n_rows * (0.8 + 0.24 * len(methods)))
    figure, grid = pyplot.subplots(
        n_rows, n_columns, sharey=True, squeeze=False, figsize=size, layout="constrained"
    )
    for axes, label in zip(grid.flat, labels, strict=False):
        _panel(axes, table[table["parameter"] == label], methods)
        axes.set(title=label, ylim=(len(methods) - 0.5, -0.5))
        axes.set_yticks(range(len(methods)), methods)
    for axes in grid.flat[len(labels) :]:
        axes.set_visible(False)
    kinds = [kind for kind in _STYLES if kind in set(table.apply(_kind, axis=1))]
    handles = [Line2D([], [], label=kind, markersize=5, **_STYLES[kind]) for kind in kinds]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(kinds), frameon=False)
    return figure
