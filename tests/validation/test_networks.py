"""ERGM and Strauss at default settings, against reference and exact answers."""

import networkx as nx
import numpy as np
import pymc as pm
import pytest
from scipy import special

import pymc_iscl as iscl
from pymc_iscl import ergm
from tests.distributions.ergm.cases import TERMS, network, reference

pytestmark = pytest.mark.validation
QUIET = {"random_seed": 1, "progressbar": False}
TRIANGLES = [ergm.edges(), ergm.triangle()]


def build(graph, terms):
    with pm.Model(coords={"term": ergm.names(terms, graph)}) as model:
        iscl.ERGM("y", pm.Normal("theta", 0, 10, dims="term"), terms, observed=graph)
    return model


def assert_posterior(idata, expected):
    table = iscl.summary(idata, round_to="none")
    shifts = (table["mean"] - expected["mean"]) / expected["sd"]
    np.testing.assert_allclose(shifts, 0, atol=0.15)
    np.testing.assert_allclose(table["sd"], expected["sd"], rtol=0.1)


@pytest.mark.parametrize("name", TERMS)
def test_reference_posteriors(name, public_data):
    with build(network(name, public_data), TERMS[name]):
        assert_posterior(iscl.sample(cores=1, **QUIET), reference(name)["posterior"])


@pytest.mark.parametrize("name", TERMS)
def test_reference_estimates(name, public_data):
    with build(network(name, public_data), TERMS[name]):
        estimate, expected = iscl.fit(**QUIET), reference(name)["mle"]
    shifts = (estimate.params["theta"] - expected["coef"]) / expected["se"]
    np.testing.assert_allclose(shifts, 0, atol=0.15)
    np.testing.assert_allclose(estimate.stderr["theta"], expected["se"], rtol=0.1)


def test_the_swedish_pines(public_data):
    points, expected = public_data("swedishpines.csv"), reference("swedishpines")
    with pm.Model():
        beta = pm.math.exp(pm.Normal("log_beta", 0, 10))
        gamma = pm.math.exp(pm.TruncatedNormal("log_gamma", 0, 10, upper=0))
        iscl.Strauss("y", beta, gamma, radius=7, window=[(0, 96), (0, 100)], observed=points)
        assert_posterior(iscl.sample(cores=1, **QUIET), expected["posterior"])
        estimate = iscl.fit(**QUIET)
    found = np.array([estimate.params[name] for name in expected["parameters"]])
    np.testing.assert_allclose(
        (found - expected["mle"]["coef"]) / expected["mle"]["se"], 0, atol=0.15
    )


def test_two_joined_triangles():
    with build(nx.barbell_graph(3, 0), TRIANGLES):
        estimate = iscl.fit(**QUIET)
    np.testing.assert_allclose(estimate.params["theta"], [-0.10797, -0.02948], atol=1e-4)
    np.testing.assert_allclose(estimate.stderr["theta"], [0.9778, 0.9561], atol=1e-3)


@pytest.mark.parametrize("n", [6, 20])
def test_a_graph_without_triangles_has_a_posterior_but_no_estimate(n):
    with build(nx.cycle_graph(n), TRIANGLES):
        with pytest.raises(iscl.ISCLError, match="triangle"):
            iscl.fit(**QUIET)
        draws = iscl.sample(cores=1, **QUIET)["posterior"]["theta"].sel(term="triangle")
    # Far enough below zero the likelihood is flat, which leaves about half of the prior.
    assert -11 < draws.mean() < -7
    assert 5 < draws.std() < 7


def test_collinear_terms_are_named():
    terms = [ergm.edges(), ergm.kstar(1), ergm.gwesp(0.2)]
    with build(nx.karate_club_graph(), terms), pytest.raises(iscl.ISCLError, match="kstar1"):
        iscl.fit(**QUIET)


@pytest.mark.parametrize("method", [iscl.fit, iscl.sample])
def test_a_clustered_graph_is_degenerate_under_triangles(method):
    graph = nx.planted_partition_graph(4, 30, 0.7, 0.08, seed=0)
    with build(graph, TRIANGLES), pytest.raises(iscl.errors.DegenerateError, match="degenerate"):
        method(**QUIET)


def test_missing_ties_give_the_posterior_that_sums_over_them():
    terms, matrix = [ergm.edges(), ergm.gwesp(0.5)], nx.to_numpy_array(nx.barbell_graph(3, 0))
    matrix[[0, 1, 2, 3, 0, 5], [1, 0, 3, 2, 5, 0]] = np.nan
    family = iscl.ERGM.dist([0, 0], terms, nodes=6).owner.op.term.family
    values = family.all_values()
    table = family.statistics(values)
    fitting = table[((values == matrix) | np.isnan(matrix)).all((1, 2))]
    distinct, counts = np.unique(table.round(9), axis=0, return_counts=True)
    grid = np.mgrid[-6:6:0.1, -6:6:0.1].reshape(2, -1).T
    log_z = special.logsumexp(grid @ distinct.T, 1, counts)
    weights = special.softmax(special.logsumexp(grid @ fitting.T, 1) - log_z - (grid**2).sum(1) / 2)
    mean = weights @ grid
    with pm.Model(), pytest.warns(pm.exceptions.ImputationWarning):
        iscl.ERGM("y", pm.Normal("theta", shape=2), terms, observed=matrix)
        idata = iscl.sample(2000, cores=1, quiet=True, var_names=["theta"], **QUIET)
    assert_posterior(idata, {"mean": mean, "sd": np.sqrt(weights @ (grid - mean) ** 2)})


def test_the_likelihood_ratio_of_the_empty_directed_graph():
    def log_likelihood(coefficient):
        y = iscl.ERGM.dist([coefficient], [ergm.edges()], nodes=50, directed=True)
        return pm.logp(y, np.zeros((50, 50), np.int8)).eval()

    assert log_likelihood(-1.0) - log_likelihood(0.0) == pytest.approx(930.7195, abs=1e-4)
