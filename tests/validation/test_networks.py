"""ERGM and Strauss at default settings, against reference and exact answers."""

import networkx as nx
import numpy as np
import pymc as pm
import pytest
from scipy import special

import pymc_iscl as iscl
from pymc_iscl import ergm
from tests.distributions.ergm.cases import TERMS, TRIANGLES, build, network, reference
from tests.helpers import QUIET

pytestmark = pytest.mark.validation


def assert_posterior(idata, expected):
    table = iscl.summary(idata, round_to="none")
    shifts = (table["mean"] - expected["mean"]) / expected["sd"]
    np.testing.assert_allclose(shifts, 0, atol=0.15)
    np.testing.assert_allclose(table["sd"], expected["sd"], rtol=0.1)


@pytest.mark.parametrize("name", TERMS)
def test_reference_posteriors(name, public_data):
    with build(network(name, public_data), TERMS[name]):
        idata = iscl.sample(cores=1, **QUIET)
    assert_posterior(idata, reference(name)["posterior"])
    diagnosis = iscl.diagnose(idata)
    assert diagnosis.ok and diagnosis.ess_bulk > 1000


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


@pytest.mark.parametrize("seed", range(1, 5))
def test_a_mode_beyond_a_phase_transition_is_reached(seed):
    """At the maximum, chains from the data must reproduce its statistics."""
    graph, terms = nx.les_miserables_graph(), [ergm.edges(), ergm.gwesp(0.5), ergm.gwdegree(0.5)]
    with build(graph, terms):
        estimate = iscl.fit(random_seed=seed, progressbar=False)
        drawn = ergm.statistics(terms, iscl.simulate("y", estimate, 200, **QUIET))
    gaps = (drawn.mean() - ergm.statistics(terms, graph)) / drawn.std()
    np.testing.assert_allclose(gaps, 0, atol=0.3)


def test_the_log_likelihood_of_mesa_at_its_maximum(public_data):
    graph = network("mesa", public_data)
    with build(graph, TERMS["mesa"]):
        estimate = iscl.fit(**QUIET)
    value = ergm.statistics(TERMS["mesa"], graph) @ estimate.params["theta"] - estimate.log_z
    print(f"RESULT mesa log-likelihood {value:.2f}")
    assert value == pytest.approx(-867.1, abs=0.5)
