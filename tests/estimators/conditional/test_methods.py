import json
from itertools import product

import networkx as nx
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize
from scipy.special import expit

import pymc_iscl as iscl
from pymc_iscl.estimators import CompositeLikelihood
from pymc_iscl.supports import Binary, Discrete, Permutations
from tests.conftest import DATA
from tests.estimators.models import RING, ring
from tests.helpers import QUIET, model_of, value_of

SPINS = RING.draw(np.random.default_rng(0), 300)
NEIGHBOURS = np.roll(SPINS, 1, axis=1) + np.roll(SPINS, -1, axis=1)
EDGES = [(i, (i + 1) % 6) for i in range(6)]


def ring_model(kind):
    with pm.Model() as model:
        if kind == "family":
            iscl.Ising("y", *RING.priors(), edges=EDGES, observed=SPINS)
        else:
            log_phi = ring if kind == "split" else lambda *a: pt.arcsinh(pt.sinh(ring(*a)))
            iscl.Unnormalized(
                "y", *RING.priors(), log_phi=log_phi, support=Binary(6), observed=SPINS
            )
    return model


MODELS = {kind: ring_model(kind) for kind in ("family", "split", "general")}


def table_of(method, model):
    estimate = iscl.fit(method, model=model, **QUIET)
    assert estimate.converged, estimate.message
    return estimate.summary()


def logistic_regression(design):
    sm = pytest.importorskip("statsmodels.api")
    errors = {"groups": np.arange(len(SPINS)).repeat(6), "use_correction": False}
    logit = sm.Logit(SPINS.ravel(), np.column_stack([column.ravel() for column in design]))
    result = logit.fit(disp=0, cov_type="cluster", cov_kwds=errors)
    return np.column_stack([result.params, result.bse])


@pytest.mark.parametrize("kind", MODELS)
def test_pseudo_likelihood_is_logistic_regression_with_clustered_errors(kind):
    table = table_of("pseudo-likelihood", MODELS[kind])[["estimate", "stderr"]]
    np.testing.assert_allclose(
        table, logistic_regression([SPINS**0, NEIGHBOURS]), atol=1e-7, rtol=0
    )


@pytest.mark.parametrize("is_family", [True, False])
def test_a_field_that_depends_on_a_covariate(is_family, rng):
    t = rng.normal(size=len(SPINS))
    with pm.Model() as model:
        h, coupling = pm.Normal("slope") * t, pm.Normal("J")
        if is_family:
            iscl.Ising("y", h[:, None] * np.ones(6), coupling, edges=EDGES, observed=SPINS)
        else:
            iscl.Unnormalized("y", h, coupling, log_phi=ring, support=Binary(6), observed=SPINS)
    table = table_of("pseudo-likelihood", model)[["estimate", "stderr"]]
    np.testing.assert_allclose(
        table, logistic_regression([t.repeat(6), NEIGHBOURS]), atol=1e-7, rtol=0
    )


@pytest.mark.parametrize("kind", MODELS)
def test_ratio_matching_is_least_squares_on_the_conditionals(kind):
    def residuals(theta):
        return (SPINS - expit(theta[0] + theta[1] * NEIGHBOURS)).ravel()

    expected = optimize.least_squares(
        residuals, [0, 0], "3-point", ftol=1e-15, xtol=1e-15, gtol=1e-12
    ).x
    np.testing.assert_allclose(
        table_of("ratio-matching", MODELS[kind])["estimate"], expected, atol=1e-6
    )


@pytest.mark.parametrize("kind", MODELS)
def test_one_block_of_all_sites_is_the_likelihood(kind):
    table = table_of(CompositeLikelihood([range(6)]), MODELS[kind])
    np.testing.assert_allclose(
        table["estimate"], table_of("GA", MODELS["split"])["estimate"], atol=1e-5
    )


def test_blocks_of_unequal_size_and_weight(rng):
    def log_phi(x, beta):
        return beta * (x[0] * x[1] - x[1] * x[2] ** 2)

    data, blocks, weights = rng.integers(3, size=(5, 3)), [[2], [0, 1]], [2.0, 0.5]
    expected = 0.0
    for x, (block, weight) in product(data, zip(blocks, weights, strict=True)):
        others = [s for s in Discrete(3, 3).states() if (np.delete(s - x, block) == 0).all()]
        expected += weight * np.log(sum(np.exp(log_phi(s, 0.4) - log_phi(x, 0.4)) for s in others))
    method = CompositeLikelihood(blocks, weights)
    cost = iscl.cost(method, log_phi, np.float64(0.4), observed=data, support=Discrete(3, 3))
    assert value_of(cost) == pytest.approx(expected)


@pytest.mark.parametrize("method", ["pseudo-likelihood", "composite-likelihood", "CL"])
def test_rankings(method, rng):
    def log_phi(x, alpha):
        return -alpha * abs(x - np.arange(5)).sum(-1)

    states = Permutations(5).states()
    weights = np.exp(log_phi(states, 0.5))
    data = rng.choice(states, 800, p=weights / weights.sum())
    table = table_of(method, model_of(lambda: [pm.Normal("alpha")], log_phi, Permutations(5), data))
    assert abs(table["estimate"].item() - 0.5) < 3 * table["stderr"].item() < 0.06


@pytest.mark.parametrize("method", ["pseudo-likelihood", "composite-likelihood", "CL"])
def test_the_coding_of_spins_only_rescales_the_coupling(method):
    with pm.Model() as model:
        iscl.Ising("y", *RING.priors(), values=(-1, 1), edges=EDGES, observed=2 * SPINS - 1)
    signed, plain = (table_of(method, each).loc["J"] for each in (model, MODELS["family"]))
    assert 4 * signed["estimate"] == pytest.approx(
        plain["estimate"], abs=4 * plain["mcse_z"] + 1e-7
    )


def test_an_estimate_at_infinity_names_its_column():
    with pm.Model() as model:
        h = pm.Normal("h", shape=6)
        iscl.Ising("y", h, pm.Normal("J"), edges=EDGES, observed=SPINS * [1, 0, 1, 1, 1, 1])
    for method in ("pseudo-likelihood", "moments", "contrastive-divergence"):
        with pytest.raises(iscl.errors.NotIdentifiedError, match="column 1 is at its least"):
            iscl.fit(method, model=model, **QUIET)


@pytest.mark.parametrize("blocks", [[[0, 0]], [[6]], [[]], [[0.5]], [0, 1]])
def test_bad_blocks_are_explained(blocks):
    with pytest.raises(ValueError, match="from 0 to 5"):
        iscl.fit(CompositeLikelihood(blocks), model=MODELS["split"], **QUIET)


def florentine(read, name):
    nodes, graph = read(f"{name}_nodes.csv"), nx.Graph()
    graph.add_nodes_from((i, {"wealth": wealth}) for i, wealth in enumerate(nodes["wealth"]))
    graph.add_edges_from(read(f"{name}_edges.csv").to_numpy())
    return graph


def network(name, read):
    e = iscl.ergm
    if name == "karate":
        return nx.karate_club_graph(), [e.gwesp(0.2), e.gwdegree(0.8)]
    if name == "mesa":
        graph = pytest.importorskip("ergmx.datasets").load("faux.mesa.high", backend="networkx")
        return graph, [e.nodefactor("Sex"), e.nodematch("Grade"), e.nodematch("Race"), e.gwesp(0.5)]
    terms = {"flomarriage": [e.nodecov("wealth"), e.gwesp(0.5)], "flobusiness": [e.kstar(2)]}
    return florentine(read, name), terms[name]


@pytest.mark.parametrize(
    "name",
    ["karate", "flomarriage", "flobusiness", pytest.param("mesa", marks=pytest.mark.validation)],
)
def test_pseudo_likelihood_of_a_network(name, public_data):
    if not (path := DATA.parent / "reference" / "posteriors.json").exists():
        pytest.skip(f"{path} is absent")
    expected = json.loads(path.read_text())[name]["pseudo_likelihood_estimate"]
    graph, terms = network(name, public_data)
    with pm.Model() as model:
        theta = pm.Normal("theta", 0, 10, shape=len(expected))
        iscl.ERGM("y", theta, terms=[iscl.ergm.edges(), *terms], observed=graph)
    found = iscl.fit("pseudo-likelihood", model=model, **QUIET).params["theta"]
    assert [float(f"{value:.5g}") for value in found] == expected


def test_partly_missing_rows_are_refused():
    data = np.where(np.eye(*SPINS.shape), np.nan, SPINS)
    with pytest.warns(pm.exceptions.ImputationWarning):
        model = model_of(RING.priors, ring, Binary(6), data)
    with pytest.raises(iscl.ISCLError, match="missing entries y_unobserved"):
        iscl.fit("MAP", model=model, **QUIET)


@pytest.mark.parametrize(("n_items", "n_levels"), [(14, 2), (10, 5)])
def test_many_parameters_get_the_errors_of_independent_items(n_items, n_levels, rng):
    """At J = 0 each pair's estimate is a correlation over two sds, with the variance 1 / N."""
    x, n_pairs = rng.integers(n_levels, size=(170, n_items)), n_items * (n_items - 1) // 2
    x = x if n_levels == 2 else rng.integers(n_levels, size=(3000, n_items))
    with pm.Model():
        thresholds = pm.Flat("thresholds", shape=(n_items, n_levels - 1))
        iscl.OrdinalMRF("y", thresholds, pm.Flat("J", shape=n_pairs), observed=x)
        estimate = iscl.fit("pseudo-likelihood", random_seed=1)
    expected = 1 / x.var() / np.sqrt(len(x))
    # With few rows the fitted couplings are far from 0, which widens the errors.
    assert 0.95 < np.median(estimate.stderr["J"]) / expected < (1.4 if n_levels == 2 else 1.05)
    assert 0.75 < np.std(estimate.params["J"] / estimate.stderr["J"]) < 1.25
