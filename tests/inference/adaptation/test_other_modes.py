import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.exceptions import ImputationWarning
from scipy import stats
from scipy.special import expit, logsumexp

import pymc_iscl as iscl
from pymc_iscl.inference.adaptation import other_modes
from pymc_iscl.inference.adaptation.adapt import adapt
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.supports import Binary, Interval, Real
from tests.helpers import QUIET, assert_posterior, grid_posterior, model_of
from tests.kernels import normal_log_phi

TIMES = np.linspace(0, 10, 80)
DATA = np.random.default_rng(0).normal(4, 1, 50)


def adaptation_of(model, seed=0):
    rng = np.random.default_rng(seed)
    return adapt(LogDensity(model, "posterior", rng), 0.05, rng)


def wave(seed, sd=lambda: 0.5):
    y = np.random.default_rng(seed).normal(np.sin(2 * TIMES), 0.5)

    def priors():
        return pt.sin(pm.LogNormal("w", 0, 0.7) * TIMES), sd()

    return model_of(priors, normal_log_phi, Real(), y), y


def test_the_chains_leave_a_mode_that_does_not_matter():
    model, y = wave(0)
    idata = iscl.sample(model=model, **QUIET)

    def log_posterior(w):
        fit = stats.norm.logpdf(y, np.sin(np.outer(w, TIMES)), 0.5).sum(1)
        return fit + stats.lognorm.logpdf(w, 0.7)

    assert_posterior(idata, ["w"], *grid_posterior(log_posterior, np.linspace(0.01, 8, 8000)))
    assert iscl.diagnose(idata).ok


@pytest.mark.parametrize("seed", [1, 2])
def test_the_frequency_is_found_beside_an_unknown_noise(seed):
    found = adaptation_of(wave(seed, lambda: pm.HalfNormal("sd"))[0], seed)
    assert np.exp(found.optimum.point[0]) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("method", ["GA", "MAP"])
def test_fit_finds_the_highest_mode(method):
    model, y = wave(0)
    w = np.linspace(0.01, 8, 8000)
    least_squares = w[((y - np.sin(np.outer(w, TIMES))) ** 2).sum(1).argmin()]
    estimate = iscl.fit(method, model=model, **QUIET)
    assert estimate.converged and estimate.params["w"] == pytest.approx(least_squares, abs=0.002)


def test_modes_that_matter_each_get_a_chain_and_are_reported():
    model = model_of(lambda: (pm.Normal("a", 0.5, 1) ** 2, 1.0), normal_log_phi, Real(), DATA)
    idata = iscl.sample(200, tune=200, model=model, cores=1, **QUIET)
    means = idata["posterior"]["a"].mean("draw")
    np.testing.assert_allclose(means, np.sqrt(DATA.mean()) * np.array([1, -1]), atol=0.03)
    assert idata["iscl/start"]["a"].dims == ("chain",)
    # The likelihood is symmetric, so the prior alone shares out the mass.
    share = expit(np.sqrt(DATA.mean()))
    assert (
        f"2 modes, between which the chains do not move freely. One holds about {share:.0%}"
        in (iscl.diagnose(idata).problems[-1])
    )


@pytest.mark.parametrize("prior", [pm.VonMises, pm.Normal])
def test_the_turns_of_an_angle_are_one_mode(prior, rng):
    model = model_of(
        lambda: [prior("angle", 0, 3)],
        lambda x, angle: 3 * pt.cos(x - angle),
        Interval(-np.pi, np.pi),
        rng.vonmises(1, 3, 200),
    )
    assert not adaptation_of(model).modes


def wells(x, a):
    return a * x - (x**2 - 4) ** 2


@pytest.mark.parametrize(
    "support", [Real(), pytest.param(Interval(-4, 5), marks=pytest.mark.validation)]
)
def test_missing_values_cross_between_the_wells_of_phi(support, rng):
    seen = np.r_[rng.normal(-2, 0.18, 24), rng.normal(2, 0.18, 16)]
    with pytest.warns(ImputationWarning):
        model = model_of(lambda: [pm.Normal("a")], wells, support, np.r_[seen, [np.nan] * 12])
    idata, x = iscl.sample(600, tune=300, model=model, cores=1, **QUIET), np.linspace(-4, 4, 400)

    def log_posterior(a):
        return a * seen.sum() - 40 * logsumexp(wells(x, a[:, None]), axis=1) - a**2 / 2

    assert_posterior(idata, ["a"], *grid_posterior(log_posterior, np.linspace(-1, 1, 300)))
    right = (idata["posterior"]["y_unobserved"] > 0).mean(["chain", "draw"])
    np.testing.assert_allclose(right, 0.4, atol=0.08)


def test_a_unimodal_posterior_costs_no_second_search(monkeypatch):
    monkeypatch.setattr(other_modes, "find_mode", None)
    model = model_of(
        lambda: (pm.Normal("mu", 0, 100), pm.HalfCauchy("sd", 5)), normal_log_phi, Real(), DATA
    )
    assert not adaptation_of(model).modes


def test_a_chain_pool_moves_to_the_dominant_mode(rng):
    places = np.linspace(0, 10, 30)
    data = rng.random((20, 30)) < expit(np.sin(2 * places))
    model = model_of(
        lambda: [pt.sin(pm.LogNormal("w", 0, 0.7) * places)],
        lambda x, field: (x * field).sum(),
        Binary(30),
        data,
        signature="(d)->(d)",
    )
    assert np.exp(adaptation_of(model).optimum.point[0]) == pytest.approx(2, abs=0.08)
