from collections import Counter

import networkx as nx
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from matplotlib import pyplot
from scipy import special, stats

from pymc_iscl.distributions import ergm
from pymc_iscl.distributions.ergm.nodes import Nodes, attribute_table
from pymc_iscl.distributions.ergm.summaries import summaries
from pymc_iscl.distributions.strauss import Strauss
from pymc_iscl.inference.results.goodness_of_fit import goodness_of_fit
from pymc_iscl.plots.goodness_of_fit import plot_goodness_of_fit


def posterior_at(**values):
    draws = {name: (("chain", "draw"), np.full((2, 5), value)) for name, value in values.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(draws)})


@pytest.mark.parametrize("directed", [False, True])
def test_summaries_agree_with_networkx(directed):
    graph = nx.gnp_random_graph(30, 0.08, seed=1, directed=directed)
    nodes = Nodes(attribute_table(graph), directed)
    found = summaries(nodes, np.array(graph.edges))
    lengths = nx.floyd_warshall_numpy(graph)[tuple(nodes.dyads().T)]
    partners = [sum(graph.has_edge(k, j) for k in graph[i]) for i, j in graph.edges]
    degrees = graph.in_degree if directed else graph.degree
    assert found["distance"].to_dict() == Counter(lengths)
    assert found["shared partners"].to_dict() == Counter(partners)
    assert found["in-degree" if directed else "degree"].to_dict() == Counter(dict(degrees).values())


def test_a_bernoulli_graph_misses_the_clustering_of_the_karate_club():
    p = 78 / 561
    a = (("chain", "draw", "term"), np.full((2, 5, 1), special.logit(p)))
    idata = xr.DataTree.from_dict({"posterior": xr.Dataset({"a": a}, {"term": ["edges"]})})
    with pm.Model(coords={"term": ["edges"]}):
        ergm.ERGM("y", pm.Normal("a", dims="term"), [ergm.edges()], observed=nx.karate_club_graph())
        table = goodness_of_fit(idata, random_seed=1)
    edges = table.loc["statistics", "edges"]
    assert edges["observed"] == 78
    assert edges["sd"] == pytest.approx(np.sqrt(78 * (1 - p)), rel=0.2)
    assert edges["p_value"] > 0.5
    degrees = table.loc["degree"]
    expected = 34 * stats.binom(33, p).pmf(degrees.index.to_numpy(float))
    np.testing.assert_allclose(degrees["mean"], expected, atol=0.6)
    assert table.loc[("shared partners", 0), "p_value"] < 0.02

    figure = plot_goodness_of_fit(table)
    assert [axes.get_xlabel() for axes in figure.axes[1:]] == [
        "degree",
        "shared partners",
        "distance",
    ]
    pyplot.close(figure)


def test_other_families_show_their_statistics(rng):
    with pm.Model():
        Strauss(
            "y",
            pm.HalfFlat("beta"),
            1,
            radius=0.1,
            window=[(0, 1)] * 2,
            observed=rng.random((9, 2)),
        )
        pm.Normal("z", observed=0.0)
        table = goodness_of_fit(posterior_at(beta=30.0), random_seed=1)
        with pytest.raises(ValueError, match=r"has \['y'\].*plot_ppc_dist"):
            goodness_of_fit(posterior_at(beta=30.0), "z")
    points = table.loc["statistics", "points"]
    assert (points["observed"], points["p_value"]) == (9, 0)
    assert points["mean"] == pytest.approx(30, abs=1.5)
