from itertools import combinations

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from matplotlib import pyplot

import pymc_iscl as iscl

ITEMS = ["$a", "$b^$", "c", "d"]


@pytest.fixture(autouse=True)
def close_figures():
    pyplot.switch_backend("Agg")
    yield
    pyplot.close("all")


def result(**draws):
    arrays = {
        name: (["chain", "draw", *(f"{name}_{k}" for k in range(x.ndim - 1))], x[None])
        for name, x in draws.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(arrays)})


def drawn(axes):
    """Each edge's two labels, with its width, whether it is solid, and whether it is blue."""
    names = {tuple(np.round(text.get_position(), 6)): text.get_text() for text in axes.texts}
    lines = axes.collections[0]
    styles = zip(lines.get_linewidths(), lines.get_linestyles(), lines.get_colors(), strict=False)
    return {
        tuple(names[tuple(end)] for end in curve[[0, -1]].round(6)): (width, not dash, c[2] > c[0])
        for curve, (width, (_, dash), c) in zip(lines.get_segments(), styles, strict=False)
    }


def test_edges_follow_weight_and_evidence_in_each_group(rng):
    data = pd.DataFrame(rng.integers(3, size=(6, 4)), columns=ITEMS)
    with pm.Model() as model:
        base = pm.Normal("base", shape=6)
        difference = iscl.SpikeAndSlab("D", pm.Normal.dist(), shape=6)
        couplings = base + np.repeat([0, 1], 3)[:, None] * difference
        iscl.OrdinalMRF("x", np.zeros((4, 2)), couplings, observed=data)
    included = np.arange(100)[:, None] < [0, 0, 0, 30, 70, 100]
    slab = np.tile([1.0, 1, 1, 1, 1, -2], (100, 1))
    base = np.array([3, 0, 0, 0, 0, 0]) + np.resize([-0.1, 0.1], (100, 1))
    idata = result(base=base, D_included=included * 1, D_slab=slab, D=included * slab)

    figure = iscl.plot_network(idata, "D", model=model)
    figure.canvas.draw()  # Read as mathematics, a label would raise.
    edges = drawn(figure.axes[0])
    assert {pair: edge[1:] for pair, edge in edges.items()} == {
        ("$b^$", "d"): (False, True),
        ("c", "d"): (True, False),
    }
    assert edges["c", "d"][0] > 2 * edges["$b^$", "d"][0]
    first, second = map(drawn, iscl.plot_network(idata, model=model).axes)
    assert set(first) == {("$a", "$b^$")} and set(second) == {("$a", "$b^$"), ("c", "d")}
    empty = iscl.plot_network(
        result(base=0 * base, D_included=0 * slab, D_slab=slab, D=0 * slab), "D", model=model
    )
    empty.canvas.draw()
    assert not drawn(empty.axes[0])
    with pytest.raises(ValueError, match=r"networks are \['x'\]"):
        iscl.plot_network(idata, "other", model=model)


def test_labels_of_57_items_do_not_meet(rng):
    data = pd.DataFrame(rng.integers(2, size=(5, 57))).add_prefix("question ")
    with pm.Model() as model:
        iscl.Ising("x", 0, pm.Normal("J", shape=1596), observed=data)
    weights = (rng.random(1596) < 0.05) + 0.1 * rng.standard_normal((50, 1596))
    figure = iscl.plot_network(result(J=weights), model=model)
    figure.canvas.draw()
    boxes = [text.get_bbox_patch().get_window_extent() for text in figure.axes[0].texts]
    assert len(boxes) == 57 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize(("gap", "can_avoid"), [(1, True), (0.01, False)])
def test_no_edge_hides_behind_a_third_label(gap, can_avoid):
    with pm.Model() as model:
        iscl.Ising("x", 0, pm.Normal("J", shape=6), observed=pd.DataFrame(np.eye(4), columns=ITEMS))
    pos = dict(zip(ITEMS, [(-gap, 0), (0, 0), (1, 0), (0, 1)], strict=True))
    idata = result(J=np.tile([0.0, 1, 0, 0, 0, 0], (10, 1)))
    figure = iscl.plot_network(idata, pos=pos, model=model)
    figure.canvas.draw()
    [axes] = figure.axes
    (edges, crossings), between = axes.collections, axes.texts[1]
    path = axes.transData.transform_path(edges.get_paths()[0])
    box = between.get_bbox_patch().get_window_extent()
    assert path.intersects_bbox(box.padded(3), filled=False) != can_avoid
    assert bool(crossings.get_paths()) != can_avoid and crossings.zorder > between.zorder
