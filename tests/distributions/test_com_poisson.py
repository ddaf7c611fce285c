import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_iscl as iscl
from pymc_iscl import COMPoisson
from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.distributions.com_poisson.mean import LogRate
from tests.helpers import QUIET, UNCOMPILED, adapted, assert_posterior, grid_posterior, value_of

REPEATED = np.repeat([4, 5, 6, 7, 8], [12, 48, 80, 48, 12])


def pmf(log_rate, nu, size=3000):
    x = np.arange(size)
    return special.softmax(np.multiply.outer(log_rate, x) - nu * special.gammaln(x + 1), axis=-1)


def logp(x, **params):
    return value_of(pm.logp(COMPoisson.dist(**params), x))


def log_likelihood(model, point):
    return value_of(pm.logp(pm.do(model, point)["y"], model.rvs_to_values[model["y"]])).sum()


@pytest.mark.parametrize(
    ("lam", "nu", "log_z"),
    [(1.9, 0.1, "66.176664"), (np.exp(5.25), 0.4, "200532.9673"), (0.5, 0, "0.693147")],
)
def test_log_z(lam, nu, log_z):
    assert round(-float(logp(0, lam=lam, nu=nu)), len(log_z.split(".")[1])) == float(log_z)


@pytest.mark.parametrize("name", ["lam", "mu"])
def test_poisson_far_from_zero(name):
    assert np.exp(logp(800, nu=1, **{name: 800})) == pytest.approx(0.014103, abs=5e-7)
    assert logp(-1, nu=1, **{name: 800}) == -np.inf


@pytest.mark.parametrize("nu", [0.0, 1e-4, 0.1, 1.0, 3.0, 25.0])
def test_mu_is_the_exact_mean_and_the_slopes_are_its_moments(nu):
    means = np.array([1e-30, 0.01, 1, 2.5, 23, 60, 900])
    log_rate, by_mean, by_nu = map(value_of, LogRate()(pt.log(means), pt.as_tensor(np.float64(nu))))
    x = np.arange(50_000)
    p, gaps = pmf(log_rate, nu, len(x)), x - means[:, None]
    variance = (p * gaps**2).sum(1)
    np.testing.assert_allclose(p @ x, means, rtol=1e-10)
    np.testing.assert_allclose(by_mean, means / variance, rtol=1e-8)
    covariance = (p * gaps) @ special.gammaln(x + 1)
    np.testing.assert_allclose(by_nu, covariance / variance, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.validation)])
def test_log_rate_of_many_rows_is_twice_differentiable(compiled, rng):
    theta, x = pt.vector(shape=(2,)), rng.normal(size=1000)
    total = LogRate()(1 + theta[0] * x, theta[1])[0].sum()
    gradient = pt.grad(total, theta)
    graphs = [total, gradient, pt.grad(gradient.sum(), theta)]
    function = (pytensor.function if compiled else ArrayFunction)([theta], graphs)
    at = np.array([0.6, 1.7])
    pairs = [(function(at + step), function(at - step)) for step in 1e-4 * np.eye(2)]
    _, slopes, curvature = function(at)
    np.testing.assert_allclose(slopes, [(a[0] - b[0]) / 2e-4 for a, b in pairs], rtol=1e-5)
    np.testing.assert_allclose(curvature, [sum(a[1] - b[1]) / 2e-4 for a, b in pairs], rtol=1e-5)


@pytest.mark.parametrize(
    ("lam", "nu"), [(1e-3, 2), (0.97, 0), (1, 0.01), (1.9, 0.1), (3, 1), (40, 0.5), (1e9, 12)]
)
def test_draws_follow_the_sum(lam, nu, rng):
    draws = pm.draw(COMPoisson.dist(lam, nu, size=50_000), random_seed=1, mode=UNCOMPILED)
    p = pmf(np.log(lam), nu)
    levels = p.cumsum()[draws] - rng.random(len(draws)) * p[draws]
    assert draws.dtype == "int64" and stats.kstest(levels, "uniform").pvalue > 0.002


def test_draws_by_mean_at_any_size():
    means = np.array([0.2, 7, 1e14])
    draws = pm.draw(COMPoisson.dist(mu=means, nu=0.5, size=(20_000, 3)), 1, 1, mode=UNCOMPILED)
    assert np.all(np.abs((draws - means).mean(0)) < 4 * draws.std(0) / np.sqrt(20_000))
    assert draws[:, 2].var() == pytest.approx(2e14, rel=0.05)


@pytest.mark.parametrize(("lam", "nu"), [(20, 0.01), (1.5, 0)])
def test_draws_too_large_to_hold_say_so(lam, nu):
    with pytest.raises(iscl.ISCLError, match="mu= in place of lam="):
        pm.draw(COMPoisson.dist(lam, nu), mode=UNCOMPILED)


@pytest.mark.parametrize("name", ["lam", "mu"])
def test_underdispersed_mle_and_its_predictions(name):
    with pm.Model() as model:
        location = {name: pt.exp(pm.Normal("a"))}
        COMPoisson("y", nu=pm.HalfNormal("nu"), observed=REPEATED, **location)
        estimate = iscl.fit(**QUIET).params
    expected = {"lam": 12.40342, "mu": np.log(6)}[name]
    np.testing.assert_allclose([estimate["a"], estimate["nu"]], [expected, 6.66421], atol=1e-4)
    assert log_likelihood(model, estimate) == pytest.approx(-279.94329, abs=1e-5)
    draws = pm.draw(pm.do(model, estimate)["y"], 100, random_seed=1, mode=UNCOMPILED)
    assert draws.mean() == pytest.approx(6, abs=0.025)


@pytest.mark.parametrize("unit", [1.0, 1e4])
def test_freight_regression(public_data, unit):
    freight = public_data("freight.csv")
    with pm.Model() as model:
        beta = pm.Normal("beta", shape=2)
        rate = pt.exp(beta[0] + beta[1] * unit * freight["transfers"].to_numpy())
        COMPoisson("y", rate, pm.HalfNormal("nu"), observed=freight["broken"])
        estimate = iscl.fit(**QUIET)
    expected = [13.8247, 1.48382 / unit, 5.78182]
    np.testing.assert_allclose(estimate.summary()["estimate"], expected, rtol=1e-4)
    assert log_likelihood(model, estimate.params) == pytest.approx(-18.64489, abs=1e-5)


def test_45000_poisson_rows(rng):
    linear_model = pytest.importorskip("statsmodels.discrete.discrete_model")
    x, group = rng.normal(size=45_000), rng.integers(6, size=45_000)
    y = rng.poisson(np.exp(0.3 * x + np.linspace(0, 1.5, 6)[group]))
    with pm.Model():
        rate = pt.exp(pm.Normal("slope") * x + pm.Normal("effect", shape=6)[group])
        COMPoisson("y", rate, pm.HalfNormal("nu"), observed=y)
        table = iscl.fit(**QUIET).summary()
    poisson = linear_model.Poisson(y, np.c_[x, np.eye(6)[group]]).fit(disp=False)
    assert np.all(np.abs(table["estimate"] - [*poisson.params, 1]) < 3 * table["stderr"])
    assert table.loc["nu", "stderr"] < 0.01


def test_posterior_by_mean():
    data = np.array([0, 1, 0, 7, 2, 0, 3, 12, 1, 0, 4, 2, 0, 5, 1])
    with pm.Model():
        log_mean, nu = pm.Normal("log_mean", 1, 1), pm.Gamma("nu", 2, 2)
        COMPoisson("y", mu=pt.exp(log_mean), nu=nu, observed=data)
        idata = iscl.sample(3000, **QUIET)

    # On a grid of the log rate, where the mean is a plain sum; with the Jacobian of that change.
    log_rates, nus, x = np.linspace(-2, 2, 400), np.linspace(0.004, 1.6, 200), np.arange(300)
    p = np.stack([pmf(log_rates, nu, len(x)) for nu in nus], axis=1)
    means = p @ x
    log_density = np.log(p[..., data] + 1e-300).sum(-1) + np.log((p @ x**2 - means**2) / means)
    log_density += stats.norm.logpdf(np.log(means), 1) + stats.gamma.logpdf(nus, 2, scale=0.5)
    values, weights = np.broadcast_arrays(np.log(means), nus), special.softmax(log_density)
    exact = np.array([(weights * v).sum() for v in values])
    sds = np.sqrt([(weights * v**2).sum() for v in values] - exact**2)
    assert_posterior(idata, ["log_mean", "nu"], exact, sds)


@pytest.mark.validation
def test_zero_inflation_by_mixture(rng):
    data = rng.poisson(4, 200) * (rng.random(200) < 0.7)
    with pm.Model():
        share, lam = pm.Beta("share", 1, 1), pm.Gamma("lam", 2, 0.5)
        parts = [pm.DiracDelta.dist(0), COMPoisson.dist(lam, 1.0)]
        pm.Mixture("y", [1 - share, share], parts, observed=data)
        idata = iscl.sample(2000, **QUIET)

    def log_density(share, lam):
        values, counts = np.unique(data, return_counts=True)
        terms = (np.log((1 - share) * (v == 0) + share * stats.poisson.pmf(v, lam)) for v in values)
        return sum(map(np.multiply, counts, terms)) + stats.gamma.logpdf(lam, 2, scale=2)

    exact = grid_posterior(log_density, np.linspace(0.4, 0.95, 200), np.linspace(3, 5.5, 200))
    assert_posterior(idata, ["share", "lam"], *exact)


def test_groups_share_their_rows_when_given_by_mean(rng):
    group = np.arange(300) % 5
    with pm.Model() as model:
        means, nus = (pm.LogNormal(name, shape=5)[group] for name in ("mu", "nu"))
        COMPoisson("y", mu=means, nu=nus, observed=rng.poisson(1 + group))
    [normaliser] = adapted(model)[0].normalisers
    assert normaliser.rows.n_rows == 5 and normaliser.summary().evaluator == "exponential family"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lam": 1}, "takes nu="),
        ({"nu": 1}, "one of lam="),
        ({"lam": 1, "mu": 1, "nu": 1}, "one of lam="),
        ({"lam": [1, -2], "nu": 1}, r"lam >= 0, but got -2"),
        ({"mu": np.nan, "nu": 1}, "finite mu"),
        ({"lam": 1, "nu": -1}, "nu >= 0"),
        ({"lam": 1, "nu": 1, "observed": [1, 2.5]}, "fractional"),
        ({"lam": 1, "nu": 1, "observed": [1, -2]}, "outside"),
    ],
)
def test_bad_arguments(arguments, message):
    with pm.Model(), pytest.raises((TypeError, ValueError), match=message):
        COMPoisson("y", **arguments)


def with_exposure(argument, link, exposure, counts):
    with pm.Model() as model:
        level, nu = pm.Normal("level"), pm.LogNormal("nu")
        with np.errstate(divide="ignore"):
            value = pt.exp(level + np.log(exposure)) if link else exposure * pt.exp(level)
        COMPoisson("y", nu=nu, observed=counts, **{argument: value})
    return model


@pytest.mark.parametrize(("argument", "link"), [("mu", False), ("lam", True)])
def test_a_row_without_exposure_has_no_count_and_no_say(argument, link, rng):
    exposure = np.tile([0.0, 1.0, 2.5], 40)
    counts, exposed = rng.poisson(2 * exposure), exposure > 0
    model = with_exposure(argument, link, exposure, counts)
    without = iscl.fit(model=with_exposure(argument, link, exposure[exposed], counts[exposed]))
    for name, value in iscl.fit(model=model).params.items():
        assert value == pytest.approx(without.params[name], abs=1e-4)
    assert logp(0, nu=0.7, **{argument: 0}) == pytest.approx(0, abs=1e-12)
    counts[0] = 3
    with pytest.raises(iscl.ISCLError, match="count of 3 where its rate or mean is 0"):
        iscl.fit(model=with_exposure(argument, link, exposure, counts))
