"""Networks whose answers are known exactly."""

import networkx as nx
import numpy as np
import pymc as pm
import pytest

import pymc_iscl as iscl
from pymc_iscl import ergm
from tests.distributions.ergm.cases import TRIANGLES, build
from tests.helpers import QUIET


def test_two_joined_triangles():
    with build(nx.barbell_graph(3, 0), TRIANGLES):
        estimate = iscl.fit(**QUIET)
    np.testing.assert_allclose(estimate.params["theta"], [-0.10797, -0.02948], atol=1e-4)
    np.testing.assert_allclose(estimate.stderr["theta"], [0.9778, 0.9561], atol=1e-3)


@pytest.mark.parametrize(("n", "seed"), [(6, 1), (20, 1), (20, 3), (20, 4)])
def test_a_graph_without_triangles_has_a_posterior_but_no_estimate(n, seed):
    with build(nx.cycle_graph(n), TRIANGLES):
        with pytest.raises(iscl.ISCLError, match="triangle"):
            iscl.fit(**QUIET)
        idata = iscl.sample(cores=1, quiet=True, random_seed=seed)
    draws = idata["posterior"]["theta"].sel(term="triangle")
    assert iscl.diagnose(idata).ok
    # Far enough below zero the likelihood is flat, which leaves about half of the prior.
    assert -11 < draws.mean() < -7
    assert 5 < draws.std() < 7


def test_collinear_terms_are_named():
    terms = [ergm.edges(), ergm.kstar(1), ergm.gwesp(0.2)]
    with build(nx.karate_club_graph(), terms), pytest.raises(iscl.ISCLError, match="kstar1"):
        iscl.fit(**QUIET)


def test_the_likelihood_ratio_of_the_empty_directed_graph():
    def log_likelihood(coefficient):
        y = iscl.ERGM.dist([coefficient], [ergm.edges()], nodes=50, directed=True)
        return pm.logp(y, np.zeros((50, 50), np.int8)).eval()

    assert log_likelihood(-1.0) - log_likelihood(0.0) == pytest.approx(930.7195, abs=1e-4)
