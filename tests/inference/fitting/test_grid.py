import pickle

import matplotlib
import numpy as np
import pymc as pm
import pytest
from matplotlib import pyplot
from scipy import stats

import pymc_iscl as iscl
from tests.estimators import gaussian
from tests.helpers import QUIET
from tests.kernels import KERNELS

matplotlib.use("agg")
DATA = KERNELS["Normal"].data(300)
MODEL = KERNELS["Normal"].model(DATA)


@pytest.fixture(scope="module")
def mle():
    return iscl.fit(model=MODEL, **QUIET)


def test_grid_of_the_likelihood(mle):
    grid = iscl.evaluate_grid(mle, {"mu": [0.9, 1.1, 1.3], "sigma": [-1, 1.8, 2.0]})
    mu, sigma = np.meshgrid(grid["mu"], grid["sigma"][1:], indexing="ij")
    best = stats.norm(DATA.mean(), DATA.std()).logpdf(DATA).sum()
    cost = best - stats.norm(mu, sigma).logpdf(DATA[:, None, None]).sum(0)
    np.testing.assert_allclose(grid["cost"][:, 1:], cost, atol=1e-3)
    np.testing.assert_allclose(grid["log_z"][:, 1:], np.log(np.sqrt(2 * np.pi) * sigma), atol=1e-5)
    assert grid["trusted"][:, 1:].all() and grid["cost"][:, 0].isnull().all()
    assert len(iscl.plot_grid(grid).axes) == 4
    pyplot.close("all")


def test_profile_minimises_over_the_rest(mle):
    grid = iscl.evaluate_grid(mle, "mu", profile=True)
    shifts = (grid["mu"].values - DATA.mean()) / DATA.std()
    np.testing.assert_allclose(grid["cost"], 150 * np.log1p(shifts**2), atol=1e-3)
    inside = np.abs(shifts[grid["in_region"].values]).max() * np.sqrt(300)
    assert inside == pytest.approx(1.645, abs=0.25)


def test_a_pool_is_marked_where_it_fails(rng):
    pool = gaussian.normal_pool(2 * rng.standard_normal(2000), 2)
    model = gaussian.model_of(1.5 * rng.standard_normal(100))
    estimate = iscl.fit("IS-Rec-CL-2", reference=pool, model=model, **QUIET)
    grid = iscl.evaluate_grid(estimate, {"theta": [0.5, 1.5, 2.5, 9.5]})
    errors = np.abs(grid["log_z"] - np.log(np.sqrt(2 * np.pi) * grid["theta"]))
    assert (errors < 3 * grid["log_z_stderr"])[:3].all() and errors[3] > 0.2
    assert grid["trusted"].values.tolist() == [True, True, True, False]
    assert "pool not to be trusted" in [t.get_text() for t in iscl.plot_grid(grid).legends[0].texts]
    pyplot.close("all")
    pm.set_data({"data": [1.0, 2.0]}, model=model)
    with pytest.raises(iscl.ISCLError, match="data have changed"):
        iscl.laplace(estimate)


@pytest.mark.parametrize("method", ["GA", "CL"])
def test_laplace_and_the_region_have_the_estimates_spread(method):
    estimate = iscl.fit(method, model=MODEL, **QUIET)
    table, posterior = estimate.summary(), iscl.laplace(estimate, random_seed=0)["posterior"]
    draws = np.vstack([posterior[name].values for name in table.index])
    np.testing.assert_allclose(draws.mean(1), table["estimate"], atol=0.1 * table["stderr"].min())
    np.testing.assert_allclose(draws.std(1), table["stderr"], rtol=0.05)
    box = iscl.high_probability_region(estimate, 0.95)
    half = np.sqrt(stats.chi2.ppf(0.95, 2)) * table["stderr"]
    np.testing.assert_allclose(box["upper"] - box["lower"], 2 * half, rtol=0.01)


def test_an_estimate_pickles_without_its_model(mle):
    copy = pickle.loads(pickle.dumps(mle))
    assert copy.summary().equals(mle.summary())
    with pytest.raises(iscl.ISCLError, match="pickled"):
        iscl.evaluate_grid(copy, "mu")


def test_an_unknown_axis_lists_the_known(mle):
    with pytest.raises(ValueError, match="sigma"):
        iscl.evaluate_grid(mle, {"scale": [1.0]})


def test_comparison_beside_a_posterior(mle):
    idata = iscl.laplace(mle, random_seed=0)
    table = iscl.compare_estimates(
        [mle, "cl", "IS-Rec-CL-3", "CL"], idata=idata, model=MODEL, **QUIET
    )
    assert list(table["method"].unique()) == ["posterior", "GA", "CL", "IS-Rec-CL-3", "CL (2)"]
    wide = table.set_index(["method", "parameter"])
    assert wide.loc["CL", "estimate"].equals(wide.loc["CL (2)", "estimate"])
    ends = ["lower", "upper"]
    np.testing.assert_allclose(wide.loc["posterior", ends], wide.loc["GA", ends], atol=0.02)
    assert list(table[table["biased"]]["method"]) == ["IS-Rec-CL-3"] * 2
    assert (wide.loc["CL", "seconds"] > 0).all()
    assert [axes.get_title() for axes in iscl.plot_estimates(table).axes] == ["mu", "sigma"]
    pyplot.close("all")


def test_grid_on_a_pool_from_markov_chains(rng):
    spins = (rng.random(120) < 0.25).cumsum() % 2
    with pm.Model() as model:
        iscl.Potts("y", pm.Normal("beta"), n_colors=2, observed=spins[None])
    grid = iscl.evaluate_grid(iscl.fit(model=model, **QUIET), "beta")
    exact = np.log(2) + 119 * np.log1p(np.exp(grid["beta"]))
    np.testing.assert_allclose(grid["log_z"][grid["in_region"]], exact[grid["in_region"]], atol=0.3)
    assert grid["trusted"][grid["in_region"]].all()
