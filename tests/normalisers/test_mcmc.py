"""MCMC pools against exact answers, through the calls that users make."""

import networkx as nx
import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

import pymc_iscl as iscl
from pymc_iscl.errors import DegenerateError, NotPreparedError, PrecisionError
from pymc_iscl.inference.adaptation.anchors import cover
from pymc_iscl.inference.model.log_density import LogDensity
from tests.helpers import QUIET, adapted, assert_posterior, grid_posterior
from tests.strips import equal_pairs, potts_image, strip_log_z

OPTIONS = QUIET | {"cores": 1, "chains": 2, "quiet": True}
SHAPE, BETAS = (24, 6), np.linspace(0, 2, 401)


def potts_model(images, prior=lambda: pm.Uniform("beta", 0, 2), **kwargs):
    with pm.Model() as model:
        iscl.Potts("y", prior(), 2, observed=pm.Data("images", images), ndim=2, **kwargs)
    return model


def log_likelihood(image, beta):
    return beta * equal_pairs(image) - strip_log_z(SHAPE, beta)


@pytest.fixture(scope="module")
def strip():
    image = potts_image(SHAPE, 2, [0.8])
    model = potts_model(image)
    return image, model, iscl.sample(model=model, **OPTIONS | {"random_seed": 2})


def test_the_posterior_of_a_strip(strip):
    image, _, idata = strip
    assert_posterior(idata, ["beta"], *grid_posterior(lambda b: log_likelihood(image, b), BETAS))
    assert idata["iscl/pools/y"].attrs["route"] == "MCMC"
    assert iscl.diagnose(idata).ok


def test_the_pointwise_log_likelihood_carries_the_absolute_z(strip):
    image, model, idata = strip
    few = idata.isel(draw=slice(20))
    ours = pm.compute_log_likelihood(few, model=model, progressbar=False)["log_likelihood"]["y"]
    exact = log_likelihood(image, few["posterior"]["beta"].values)
    np.testing.assert_allclose(ours, exact, atol=0.15)


def test_the_evidence_of_a_strip(strip):
    image, _, idata = strip
    exact = logsumexp(log_likelihood(image, BETAS), b=1 / len(BETAS))
    evidence = iscl.log_evidence(idata, progressbar=False)
    assert abs(evidence.value - exact) < min(3 * evidence.se, 0.1)


def test_held_out_images_have_a_log_likelihood_and_no_gradient(strip):
    _, model, idata = strip
    other, model, few = potts_image(SHAPE, 2, [0.6]), model.copy(), idata.isel(draw=slice(5))
    pm.set_data({"images": other}, model=model)
    ours = pm.compute_log_likelihood(
        few, model=model, progressbar=False, extend_inferencedata=False
    )
    np.testing.assert_allclose(
        ours["y"], log_likelihood(other, few["posterior"]["beta"].values), atol=0.2
    )
    with pytest.raises(NotPreparedError, match=r"iscl\.prepare"):
        model.dlogp()
    with pytest.raises(ValueError, match="has changed"):
        iscl.log_evidence(idata, model=model)


def test_predictive_draws_are_fresh_and_have_the_exact_distribution(strip):
    _, model, idata = strip
    fixed = idata["posterior"].to_dataset().isel(draw=slice(300)) * 0 + 0.8
    draws = pm.sample_posterior_predictive(fixed, model, **QUIET)["posterior_predictive"]["y"]
    images = draws.values.reshape(-1, *SHAPE)
    assert len(np.unique(images, axis=0)) == len(images)
    # The tilted transfer matrix is the moment generating function of the number of equal pairs.
    pairs = np.array([equal_pairs(image) for image in images])
    log_z = strip_log_z(SHAPE, 0.8 + 1e-3 * np.array([-1, 0, 1]))
    mean, variance = (log_z[2] - log_z[0]) / 2e-3, (log_z[0] - 2 * log_z[1] + log_z[2]) / 1e-6
    assert abs(pairs.mean() - mean) < 4 * np.sqrt(variance / len(pairs))
    assert pairs.var() == pytest.approx(variance, rel=0.25)
    assert abs(np.corrcoef(pairs[1:], pairs[:-1])[0, 1]) < 0.16


def test_simulated_lattices_pass_a_test_against_enumeration():
    states = iscl.supports.Binary((2, 3)).states()
    chances = np.exp([0.7 * equal_pairs(state) for state in states])
    draws = iscl.simulate(iscl.Potts.dist(0.7, 2, shape=(2, 3)), draws=20_000, **QUIET)
    counts = np.bincount(draws.reshape(-1, 6) @ 2 ** np.arange(6)[::-1], minlength=64)
    assert stats.chisquare(counts, chances / chances.sum() * len(draws)).pvalue > 1e-3


def test_the_mle_its_errors_and_log_z(strip):
    image, model, _ = strip
    estimate, fine = iscl.fit(model=model, **QUIET), np.linspace(0.3, 1.5, 2401)
    values = log_likelihood(image, fine)
    best = values.argmax()
    stderr = (-np.diff(values, 2)[best] / 0.0005**2) ** -0.5
    assert abs(estimate.params["beta"] - fine[best]) < 4 * estimate.mcse_z["beta"] + 0.0005
    assert estimate.mcse_z["beta"] < 0.05 * stderr
    assert estimate.stderr["beta"] == pytest.approx(stderr, rel=0.08)
    assert estimate.log_z == pytest.approx(strip_log_z(SHAPE, estimate.params["beta"]), abs=0.15)
    assert iscl.fit(model=model, **QUIET).params == estimate.params


def test_a_prior_in_conflict_with_the_image(strip):
    objective, points = adapted(potts_model(strip[0], lambda: pm.Normal("beta", -0.5, 0.03)))
    betas = np.linspace(-0.7, 0, 141)
    ours = grid_posterior(lambda b: np.array([objective(x[None])[0] for x in b]), betas)
    exact = grid_posterior(
        lambda b: log_likelihood(strip[0], b) - ((b + 0.5) / 0.03) ** 2 / 2, betas
    )
    np.testing.assert_allclose(ours, exact, atol=0.1 * exact[1][0])
    assert abs(points[0] - exact[0]) < exact[1]


def test_too_many_observations_are_refused_with_a_forecast():
    model = potts_model(potts_image(SHAPE, 2, [0.8]))
    with pytest.raises(PrecisionError, match=r"independent draws.*CPU hours"):
        iscl.sample(model=model, tolerance=1e-5, **OPTIONS)


def test_a_clustered_graph_is_called_degenerate():
    graph = nx.planted_partition_graph(4, 30, 0.8, 0.048, seed=1)
    with pm.Model():
        terms = [iscl.ergm.edges(), iscl.ergm.triangle()]
        iscl.ERGM("y", pm.Normal("theta", 0, 10, shape=2), terms, observed=graph)
        with pytest.raises(DegenerateError, match="degenerate"):
            iscl.sample(**OPTIONS)


def test_the_complete_graph_cuts_the_posterior_though_no_chain_reaches_it():
    n = 200
    with pm.Model() as model:
        terms = [iscl.ergm.edges(), iscl.ergm.triangle()]
        graph = nx.gnp_random_graph(n, 0.018, seed=3)
        iscl.ERGM("y", pm.Normal("theta", 0, 10, shape=2), terms, observed=graph)
    rng = np.random.default_rng(0)
    cover(objective := LogDensity(model, "posterior", rng), rng)
    # At -4 and 0.07 the complete graph alone outweighs the sparse phase by 12,000 nats.
    dyads, triples = n * (n - 1) / 2, n * (n - 1) * (n - 2) / 6
    excess = -4 * dyads + 0.07 * triples - dyads * np.log1p(np.exp(-4))
    before, after = (objective(np.array([-4, triangle]))[0] for triangle in (0.05, 0.07))
    assert before - after == pytest.approx(excess, rel=0.01)


def test_the_diagnostic_plots_show_the_errors(strip):
    plt = pytest.importorskip("matplotlib.pyplot")
    idata = strip[2]
    row = iscl.summary(idata).loc["beta"]
    bars = [bar.get_width() for bar in iscl.plot_errors(idata).axes[0].patches]
    np.testing.assert_allclose(bars, row[["mcse_mean", "mcse_z"]].astype(float) / row["sd"])
    betas, errors = iscl.plot_coverage(idata).axes[0].collections[0].get_offsets().data.T
    distances = np.abs(betas - row["mean"]) / row["sd"]
    assert errors[distances < 2].max() < 0.2 < errors[distances > 6].max()
    plt.close("all")
