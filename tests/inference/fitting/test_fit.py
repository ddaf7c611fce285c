import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_iscl as iscl
from pymc_iscl.errors import NotIdentifiedError
from pymc_iscl.supports import Binary, Counts, Real
from tests.helpers import QUIET, model_of
from tests.kernels import KERNELS, normal_log_phi, quartic

NORMAL = KERNELS["Normal"]


def test_ga_is_the_mle_with_sandwich_errors(rng):
    data = rng.laplace(1, 2, 2000)
    estimate = iscl.fit(model=NORMAL.model(data), **QUIET)
    sd, n = data.std(), len(data)
    assert estimate.converged
    np.testing.assert_allclose(estimate.summary()["estimate"], [data.mean(), sd], rtol=1e-6)
    robust = [sd / np.sqrt(n), ((data - data.mean()) ** 2).std() / (2 * sd * np.sqrt(n))]
    np.testing.assert_allclose(estimate.summary()["stderr"], robust, rtol=1e-3)
    assert estimate.cov.loc["mu", "mu"] == pytest.approx(robust[0] ** 2, rel=1e-3)
    assert estimate.log_z == pytest.approx(np.log(sd * np.sqrt(2 * np.pi)), abs=1e-6)
    assert 0 < estimate.mcse_z["sigma"] < 1e-3 * robust[1]


def test_map_has_priors_and_no_jacobian():
    data = NORMAL.data(8)
    estimate = iscl.fit("map", model=NORMAL.model(data), **QUIET)
    mu, sigma = estimate.params["mu"], estimate.params["sigma"]
    assert (data - mu).sum() / sigma**2 == pytest.approx(mu / 25, abs=1e-4)
    assert ((data - mu) ** 2).sum() / sigma**3 == pytest.approx(8 / sigma + sigma / 9, abs=1e-4)


def test_missing_rows_are_integrated_out():
    data = np.r_[KERNELS["Gamma(0.2)"].data(300), np.nan, np.nan]
    with pytest.warns(pm.exceptions.ImputationWarning):
        model = KERNELS["Gamma(0.2)"].model(data)
    shape, _, scale = stats.gamma.fit(data[:-2], floc=0)
    estimate = iscl.fit(model=model, **QUIET)
    np.testing.assert_allclose(estimate.summary()["estimate"], [shape, 1 / scale], rtol=1e-4)
    assert iscl.fit("MAP", model=model, **QUIET).converged


@pytest.mark.parametrize("unit", [1.0, 1e4, 1e-4])
def test_units_of_a_covariate_change_only_its_slope(public_data, unit):
    freight = public_data("freight.csv")

    def priors():
        beta = pm.Normal("beta", 0, 1, shape=2)
        return beta[0] + beta[1] * unit * freight["transfers"].to_numpy(), pm.HalfNormal("nu")

    def log_phi(x, log_rate, nu):
        return x * log_rate - nu * pt.gammaln(x + 1)

    estimate = iscl.fit(model=model_of(priors, log_phi, Counts(), freight["broken"]), **QUIET)
    expected = [13.8247, 1.48382 / unit, 5.78182]
    np.testing.assert_allclose(estimate.summary()["estimate"], expected, rtol=1e-4)
    assert estimate.log_z.shape == (10,)


def ising_model(data):
    def priors():
        return pm.Normal("h", 0, 2, shape=3), pm.Normal("J", 0, 2, shape=3)

    def log_phi(x, h, coupling):
        return h @ x + coupling @ (x[[0, 0, 1]] * x[[1, 2, 2]])

    return model_of(priors, log_phi, Binary(3), data, signature="(d),(e)->(d)")


SPINS = np.repeat(Binary(3).states(), [30, 10, 8, 12, 9, 7, 6, 18], axis=0)


def test_enumerated_mle():
    estimate = iscl.fit(model=ising_model(SPINS), **QUIET)
    np.testing.assert_allclose(estimate.params["h"], [-1.1770, -1.2922, -1.0737], atol=1e-4)
    np.testing.assert_allclose(estimate.params["J"], [0.8342, 0.7744, 1.4401], atol=1e-4)
    assert not estimate.mcse_z["J"].any()


def test_estimate_at_infinity_is_named():
    estimate = iscl.fit(model=ising_model(SPINS * [1, 0, 1]), **QUIET)
    assert not estimate.converged and "h[1]" in estimate.message and "h[0]" not in estimate.message


def test_estimate_on_a_bound_is_not_converged(rng):
    def priors():
        return pm.Normal("a", 0, 5), pm.HalfNormal("b", 5)

    estimate = iscl.fit(model=model_of(priors, quartic, Real(), rng.laplace(size=500)), **QUIET)
    assert not estimate.converged and "bound or at infinity in b" in estimate.message


@pytest.mark.parametrize(
    ("location", "name"),
    [
        (lambda: pm.Normal("mu", pm.Normal("top"), 1), "top"),
        (lambda: pm.Normal("first") + pm.Normal("second"), "first, second"),
        (lambda: pm.Normal("mean") + pm.HalfNormal("spread") * pm.Normal("z"), "spread"),
    ],
)
def test_unidentified_variable_is_named(location, name):
    model = model_of(lambda: (location(), 2.0), normal_log_phi, Real(), NORMAL.data(50))
    with pytest.raises(NotIdentifiedError, match=f"{name}.*MAP"):
        iscl.fit(model=model, **QUIET)
    assert iscl.fit("MAP", model=model, **QUIET).params


def test_monte_carlo_error_of_a_given_pool_is_honest():
    data, scores = NORMAL.data(300), []
    for seed in range(30):
        pool = iscl.Pool.draw(pm.Normal.dist(1, 4), 2000, random_seed=seed)
        table = iscl.fit(model=NORMAL.model(data, pool=pool), **QUIET).summary()
        scores.append((table["estimate"] - [data.mean(), data.std()]) / table["mcse_z"])
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_unknown_method_lists_the_known():
    with pytest.raises(ValueError, match="GA"):
        iscl.fit("best", model=NORMAL.model(NORMAL.data(5)))
