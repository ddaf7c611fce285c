import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_iscl as iscl
from pymc_iscl.errors import NotIntegrableError
from pymc_iscl.supports import Binary, Interval, Real, Sphere
from tests.helpers import QUIET, UNCOMPILED, model_of
from tests.kernels import KERNELS, normal_log_phi


def draws_of(log_phi, support, *params, size=3000, **kwargs):
    variable = iscl.Unnormalized.dist(
        *params, log_phi=log_phi, support=support, size=size, **kwargs
    )
    return pm.draw(variable, random_seed=1, mode=UNCOMPILED)


def draws_of_kernel(name, *params, **kwargs):
    kernel = KERNELS[name]
    return draws_of(kernel.log_phi, kernel.support, *params, signature=kernel.signature, **kwargs)


@pytest.mark.parametrize(
    ("name", "params", "exact"),
    [
        ("Normal", (1e6, 1e-3), stats.norm(1e6, 1e-3)),
        ("Gamma(5)", (0.2, 2.0), stats.gamma(0.2, scale=0.5)),
        ("Beta", (0.3, 0.4), stats.beta(0.3, 0.4)),
        ("StudentT", (1.5, 1.0, 2.0), stats.t(1.5, 1, 2)),
    ],
)
def test_continuous_draws(name, params, exact):
    draws = draws_of_kernel(name, *params)
    assert stats.kstest(draws, exact.cdf).pvalue > 0.005
    assert len(np.unique(draws)) > 0.99 * len(draws)


@pytest.mark.parametrize("mean", [3.0, 1e6])
def test_count_draws(mean, rng):
    draws, exact = draws_of_kernel("NegativeBinomial", mean, 2.0), stats.nbinom(2, 2 / (2 + mean))
    assert draws.dtype == "int64"
    levels = exact.cdf(draws) - rng.random(len(draws)) * exact.pmf(draws)
    assert stats.kstest(levels, "uniform").pvalue > 0.005


def test_draws_of_vectors():
    shares = draws_of_kernel("Dirichlet", np.array([0.6, 2, 5]))
    assert stats.kstest(shares[:, 0], stats.beta(0.6, 7).cdf).pvalue > 0.005
    directions = draws_of(lambda x, k: k * x[2], Sphere(3), 4.0)
    np.testing.assert_allclose(np.linalg.norm(directions, axis=1), 1)
    assert stats.kstest(4 * (1 - directions[:, 2]), stats.truncexpon(8).cdf).pvalue > 0.005
    ones = draws_of(lambda x, h: h * x.sum(), Binary((2, 2)), np.log(3)).sum((1, 2))
    assert stats.chisquare(np.bincount(ones), 3000 * stats.binom.pmf(range(5), 4, 0.75))[1] > 0.005


def test_each_row_is_drawn_at_its_own_parameters(rng):
    mu, sigma = rng.normal(0, 100, 300), rng.lognormal(0, 2, 300)
    draws = draws_of_kernel("Normal", mu, sigma, size=(10, 300))
    assert stats.kstest(((draws - mu) / sigma).ravel(), "norm").pvalue > 0.005


def test_prior_predictive_needs_no_prepare():
    def priors():
        return pm.Normal("mu", 0, 100), pm.LogNormal("sigma", 0, 2)

    model = model_of(priors, normal_log_phi, Real(), np.zeros(40))
    first, second = (pm.sample_prior_predictive(50, model=model, random_seed=1) for _ in range(2))
    y, prior = first["prior_predictive"]["y"], first["prior"]
    assert y.shape == (1, 50, 40) and y.equals(second["prior_predictive"]["y"])
    assert stats.kstest(((y - prior["mu"]) / prior["sigma"]).values.ravel(), "norm").pvalue > 0.005


def test_draw_where_phi_is_not_integrable_names_the_parameters():
    with pytest.raises(NotIntegrableError, match=r"parameters \(0\.5\)"):
        draws_of(lambda x, a: -a * pt.log(x), Interval(1, None), 0.5)


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("Gamma(5)", lambda a, b: stats.gamma(a, scale=1 / b)),
        ("NegativeBinomial", lambda mu, alpha: stats.nbinom(alpha, alpha / (alpha + mu))),
    ],
)
def test_loo_and_predictions_are_the_builtins(name, exact, rng):
    kernel = KERNELS[name]
    model, twin = (kernel.model(kernel.data(300), exact=each) for each in (False, True))
    idata = iscl.sample(500, model=model, **QUIET)
    ours, theirs = (
        az.loo(pm.compute_log_likelihood(idata.copy(), model=each, progressbar=False)).elpd
        for each in (model, twin)
    )
    assert ours == pytest.approx(theirs, abs=0.01)

    few = idata.isel(draw=slice(20))
    y = pm.sample_posterior_predictive(few, model=model, **QUIET)["posterior_predictive"][
        "y"
    ].values
    fitted = exact(*(few["posterior"][rv.name].values[..., None] for rv in model.free_RVs))
    levels = fitted.cdf(y) - (rng.random(y.shape) * fitted.pmf(y) if y.dtype == int else 0)
    assert stats.kstest(levels.ravel(), "uniform").pvalue > 0.005
