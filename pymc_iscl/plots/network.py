"""The items of an Ising or ordinal model, with the edges for which there is evidence."""

import textwrap
from collections.abc import Mapping
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import xarray as xr
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from pymc_iscl.inference.model.networks import Network, networks
from pymc_iscl.inference.model.provenance import model_of
from pymc_iscl.plots.routes import route

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_PANELS, _MAX_ITEMS, _COLUMNS = 6, 400, 3
# The evidence for a dashed and for a solid edge, and what it is: with and without exact zeros.
_SPARSE = 0.5, 0.9, "P(not 0) > {:.3g}"
_CONTINUOUS = 0.95, 0.995, "{:.1%} interval excludes 0"
_POSITIVE, _NEGATIVE = "#2166ac", "#d6411f"
# The widest edge in points, also where it crosses a label; and the letters in a line of a label.
_WIDEST, _WIDEST_ON_LABEL, _LETTERS = 7.0, 2.0, 11


def _panels(
    idata: xr.DataTree, var_name: str | None, model: pm.Model
) -> tuple[Network, np.ndarray, dict[str, np.ndarray]]:
    """The network, the edges (E, 2) that have weights, and each panel's draws (draws, E)."""
    posterior, found = idata["posterior"].to_dataset(), networks(model)
    for network in found:
        if var_name == network.name or (var_name is None and len(found) == 1):
            if len(network.rows) > _MAX_PANELS:
                raise ValueError(
                    f"The rows of {network.name} have {len(network.rows)} different networks. Pass "
                    "as var_name a variable with an entry for each edge."
                )
            titles = [f"As in row {row}" for row in network.rows] if network.rows[-1] else [""]
            draws = network.couplings(posterior).swapaxes(0, 1)
            return network, network.edges, dict(zip(titles, draws, strict=True))
        if var_name in posterior and (edges := network.edges_of(model[var_name])) is not None:
            array = posterior[var_name].stack(sample=["chain", "draw"], create_index=False)
            panels = {}
            for place in np.ndindex(array.shape[:-2]):
                labels = (str(array[d].values[i]) for d, i in zip(array.dims, place, strict=False))
                panels[" ".join([str(var_name), *labels])] = array.values[place].T
            if len(panels) > _MAX_PANELS:
                raise ValueError(
                    f"{var_name} holds {len(panels)} networks. Choose up to {_MAX_PANELS}, with "
                    f"idata.isel({array.dims[0]}=[0, 1], missing_dims='ignore')."
                )
            return network, network.edges[edges], panels
    raise ValueError(
        "var_name must name an Ising or OrdinalMRF variable, or a variable with an entry for each "
        f"of its edges. The model's networks are {[network.name for network in found]}."
    )


def _layout(size: int, edges: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """Places (size, 2) near a spring layout's, but evenly spread so that no labels meet."""
    import networkx as nx

    # A weak pull between all items keeps those without edges in the picture.
    pulls = np.full((size, size), 0.1 / size)
    pulls[*edges.T] = pulls[*edges.T[::-1]] = 0.1 / size + size * strengths / (strengths.sum() or 1)
    wanted = np.array(list(nx.spring_layout(nx.Graph(pulls), iterations=300, seed=0).values()))
    turns = np.arange(size) + 0.5
    seats = np.sqrt(turns / size) * np.exp(1j * np.pi * (3 - 5**0.5) * turns)
    seats = np.column_stack([seats.real, seats.imag])
    return seats[linear_sum_assignment(cdist(wanted, seats, "sqeuclidean"))[1]]


def _draw_items(axes: "Axes", items: Any, places: np.ndarray) -> None:
    box = {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": "0.3"}
    for item, (x, y) in zip(items, places, strict=True):
        label = textwrap.fill(str(item), _LETTERS, max_lines=3, placeholder="…")
        axes.text(x, y, label, ha="center", va="center", size=8, bbox=box, parse_math=False)
    axes.update_datalim(places)
    axes.margins(0.07)
    axes.autoscale_view()
    axes.set_axis_off()


def _draw_edges(axes: "Axes", edges: np.ndarray, weights: Any, is_solid: Any) -> None:
    """``weights`` are shares of the greatest, and 0 for an edge that is not drawn."""
    from matplotlib.collections import LineCollection
    from matplotlib.colors import to_rgba
    from matplotlib.transforms import Affine2D

    shown = [i for i in np.lexsort([abs(weights), is_solid]) if weights[i]]
    edges, weights, is_solid = edges[shown], weights[shown], is_solid[shown]
    # Beyond about one edge for each item they fade, or the weak ones would hide the strong.
    full = np.sort(abs(weights))[-len(axes.texts) :].min(initial=1)
    opacity = (abs(weights) / full).clip(0.35, 1) ** 2 * np.where(is_solid, 0.85, 0.5)
    colours = list(map(to_rgba, np.where(weights > 0, _POSITIVE, _NEGATIVE), opacity))
    widths = 0.4 + _WIDEST * abs(weights)

    to_points = Affine2D().translate(*-axes.bbox.p0).scale(72 / axes.figure.dpi)
    to_data = (axes.transData + to_points).inverted().transform
    patches: list[Any] = [text.get_bbox_patch() for text in axes.texts]
    boxes = np.array([to_points.transform(p.get_window_extent().get_points()) for p in patches])
    routes = route(boxes, edges[::-1], widths[::-1], to_points.transform(axes.bbox.p1))[::-1]
    # Behind a label, an edge would read as two that end there. What cannot go round goes over it.
    whole = [(i, curve) for i, (curve, _) in enumerate(routes)]
    crossings = [(i, part) for i, (_, parts) in enumerate(routes) for part in parts]
    for pieces, zorder, widest in ((whole, 2, np.inf), (crossings, 4, _WIDEST_ON_LABEL)):
        lines = LineCollection(
            [to_data(curve) for _, curve in pieces],
            colors=[colours[i] for i, _ in pieces],
            linewidths=[min(widths[i], widest) for i, _ in pieces],
            linestyles=["solid" if is_solid[i] else "dashed" for i, _ in pieces] or "solid",
            zorder=zorder,
        )
        axes.add_collection(lines, autolim=False)


def plot_network(
    idata: xr.DataTree,
    var_name: str | None = None,
    *,
    threshold: float | None = None,
    pos: Mapping[Any, Any] | None = None,
    model: pm.Model | None = None,
) -> "Figure":
    """The items of an `Ising` or `OrdinalMRF`, with edges drawn by weight and by evidence.

    An edge's width is its posterior mean, and its colour the sign. Under `SpikeAndSlab` it is
    dashed if it is present with a probability above 0.5, and solid above 0.9. Under other priors
    it is dashed if its central 95% interval excludes 0, and solid if the 99.5% one does.
    An edge bends round the labels of other items, and is drawn over any that it cannot avoid.

    Parameters
    ----------
    idata : DataTree
    var_name : str, optional
        The variable of the items, for which each group of rows gets a panel; or one with an entry
        for each edge, such as a difference between groups.
    threshold : float, optional
        The evidence from which an edge is drawn, in place of 0.5 or 0.95.
    pos : dict, optional
        Each item's (x, y), as from a networkx layout.
    model : Model, optional
        Needed for a result of ``pm.sample``, and for one that was read from a file.
    """
    from matplotlib import pyplot
    from matplotlib.lines import Line2D

    if threshold is not None and not 0 <= threshold < 1:
        raise ValueError(f"threshold must be a probability below 1, got {threshold!r}.")
    network, edges, panels = _panels(idata, var_name, model_of(idata, model))
    if (size := len(network.items)) > _MAX_ITEMS:
        raise ValueError(f"plot_network draws up to {_MAX_ITEMS} items, but got {size:,}.")
    if pos is not None and (absent := [item for item in network.items if item not in pos]):
        raise ValueError(f"pos must place every item, but lacks {absent[:5]}.")
    draws = np.array(list(panels.values()))
    is_sparse = (draws == 0).any()
    evidence = (draws != 0).mean(1) if is_sparse else abs(np.sign(draws).mean(1))
    least, sure, words = _SPARSE if is_sparse else _CONTINUOUS
    least = least if threshold is None else threshold
    weights = draws.mean(1) * (evidence > least)
    if pos is None:
        places = _layout(size, edges, (weights**2).mean(0) ** 0.75)
    else:
        places = np.array([pos[item] for item in network.items], float)

    side, columns = 2 + 1.1 * size**0.5, min(len(panels), _COLUMNS)
    rows, greatest = ceil(len(panels) / columns), abs(weights).max() or 1
    figure = pyplot.figure(figsize=(side * columns, side * rows + 0.6), layout="constrained")
    for i, title in enumerate(panels):
        axes = figure.add_subplot(rows, columns, i + 1)
        _draw_items(axes, network.items, places)
        axes.set_title(title, parse_math=False)
    handles = [
        Line2D([], [], color=_POSITIVE, linewidth=_WIDEST + 0.4, label=f"+{greatest:.2g}"),
        Line2D([], [], color=_NEGATIVE, linewidth=_WIDEST / 2 + 0.4, label=f"{-greatest / 2:.2g}"),
        Line2D([], [], color="0.2", label=words.format(max(sure, least))),
        Line2D([], [], color="0.5", linestyle="dashed", label=words.format(least)),
    ]
    handles = handles[: 3 + (least < sure)]
    figure.legend(handles=handles, loc="outside lower center", ncols=2, frameon=False)
    figure.draw_without_rendering()  # The edges need the labels' final places and sizes.
    for i, axes in enumerate(figure.axes):
        _draw_edges(axes, edges, weights[i] / greatest, evidence[i] > sure)
    return figure
