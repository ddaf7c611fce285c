"""Posteriors that another phase cuts off."""

import logging

import networkx as nx
import numpy as np
import pymc as pm
import pytest
from scipy import special

import pymc_iscl as iscl
from pymc_iscl import ergm
from pymc_iscl.errors import DegenerateError
from tests.distributions.ergm.cases import TRIANGLES, build
from tests.helpers import QUIET


def sample(graph, terms, **options):
    with pm.Model():
        theta = pm.Normal("theta", 0, 5, shape=len(ergm.names(terms, graph)))
        iscl.ERGM("y", theta, terms, observed=graph)
        idata = iscl.sample(cores=1, **QUIET | options)
    return idata, np.vstack(idata["posterior"]["theta"].values)


def test_the_first_model_of_statnets_tutorial(caplog):
    """Against the mean of -0.34 that a long run gave, which met the wall and diverged."""
    graph = nx.florentine_families_graph()
    graph.add_node("Pucci")
    with build(graph, TRIANGLES), caplog.at_level(logging.INFO, "pymc"):
        idata = iscl.sample(cores=1, **QUIET)
    triangle, wall = idata["posterior"]["theta"][..., 1], idata["iscl/pools/y"].attrs["wall"]
    assert triangle.shape == (4, 1000) and not idata["sample_stats"]["diverging"].any()
    assert float(triangle.mean()) == pytest.approx(-0.34, abs=0.06)
    assert "the complete graph" in wall and "other software" in wall
    assert caplog.messages.count(wall) == 1
    assert iscl.diagnose(idata).ok


def test_a_hub_cuts_the_posterior():
    graph, terms = nx.gnm_random_graph(500, 500, seed=3), [ergm.edges(), ergm.gwdsp(0.5)]
    idata, theta = sample(graph, terms)
    # The ties around a hub weigh about as much as the data's phase, so the star sets the wall.
    leads = theta @ ergm.statistics(terms, nx.star_graph(499)) + np.log(500)
    assert -50 < leads.max() < 30
    assert "a hub with 499 neighbours" in idata["iscl/pools/y"].attrs["wall"]
    assert not idata["sample_stats"]["diverging"].any()


@pytest.mark.parametrize("options", [{}, {"nuts_sampler": "pymc", "chains": 2}])
def test_rejection_leaves_the_exact_posterior(options):
    """Under in-stars each node's incoming ties are independent of the rest, which gives Z."""
    n, terms = 30, [ergm.edges(), ergm.istar(2)]
    graph = nx.gnm_random_graph(n, 45, seed=2, directed=True)
    grid, degrees = np.mgrid[-4.5:-1:0.01, -1.2:0.4:0.002].reshape(2, -1).T, np.arange(n)
    energies = grid @ [degrees, special.binom(degrees, 2)]
    log_z = n * special.logsumexp(energies, 1, special.binom(n - 1, degrees))
    log_likelihood = grid @ ergm.statistics(terms, graph).to_numpy() - log_z
    weights = special.softmax(log_likelihood - (grid**2).sum(1) / 50)
    mean = weights @ grid
    sd = np.sqrt(weights @ (grid - mean) ** 2)
    idata, theta = sample(graph, terms, **options)
    np.testing.assert_allclose((theta.mean(0) - mean) / sd, 0, atol=0.12)
    np.testing.assert_allclose(theta.std(0), sd, rtol=0.08)
    assert idata["iscl/pools/y"].attrs["wall"] and not idata["sample_stats"]["diverging"].any()


def test_a_large_sparse_graph_of_triangles_is_degenerate():
    graph = nx.disjoint_union(nx.caveman_graph(30, 4), nx.gnm_random_graph(500, 250, seed=1))
    with pytest.raises(DegenerateError, match="degenerate"):
        sample(graph, TRIANGLES)
