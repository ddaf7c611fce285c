"""Results do not depend on the units of x, on remote bounds, or on where phi vanishes or spikes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats

import pymc_iscl as iscl
from pymc_iscl.supports import Counts, Interval, Real
from tests.helpers import QUIET, assert_posterior, grid_posterior, model_of, value_of
from tests.kernels import normal_log_phi

T = np.linspace(-1, 1, 2001)


def clipped(t, a, b, maximum=np.maximum):
    return maximum(1 + a * t + b * (2 * t**2 - 1), 0)


def clipped_model(seed, truth):
    rng = np.random.default_rng(seed)
    t = rng.uniform(-1, 1, 20000)
    t = t[clipped(T, *truth).max().clip(2) * rng.random(20000) < clipped(t, *truth)][:1000]

    def log_phi(x, a, b):
        return pt.log(clipped((x - 0.5) / 0.03, a, b, pt.maximum))

    @np.vectorize
    @np.errstate(divide="ignore")
    def log_likelihood(a, b):
        return np.log(clipped(t, a, b) / np.trapezoid(clipped(T, a, b), T)).sum()

    def priors():
        return pm.Normal("a", 0, 100), pm.Normal("b", 0, 100)

    return model_of(priors, log_phi, Interval(0.47, 0.53), 0.5 + 0.03 * t), log_likelihood


@pytest.mark.parametrize(
    ("seed", "truth"), [(0, (-0.5, -0.55)), (1, (-0.5, -0.55)), (2, (-0.5, -0.55)), (0, (0.2, 2))]
)
def test_fit_crosses_to_where_phi_vanishes_on_part_of_the_support(seed, truth):
    model, log_likelihood = clipped_model(seed, truth)
    estimate = iscl.fit(model=model, **QUIET)
    exact = optimize.minimize(lambda p: -log_likelihood(*p), truth, method="Nelder-Mead").x
    assert estimate.converged
    for name, value in zip("ab", exact, strict=True):
        assert abs(estimate.params[name] - value) < 0.02 * estimate.stderr[name]


def test_posterior_where_phi_vanishes_on_part_of_the_support():
    model, log_likelihood = clipped_model(0, (-0.5, -0.55))
    idata = iscl.sample(model=model, **QUIET)
    axes = np.linspace(-0.7, -0.2, 60), np.linspace(-0.85, -0.4, 60)
    assert_posterior(idata, ["a", "b"], *grid_posterior(log_likelihood, *axes))


@pytest.mark.parametrize("unit", [1e-150, 1e-43, 1e43, 1e75])
def test_a_luminosity_function_in_any_units(unit):
    x = np.random.default_rng(0).gamma(2, size=500)
    x = x[x > 0.01]

    def cost(p):
        log_z = p[1] + special.gammaln(p[0] + 1)
        log_z += np.log(special.gammaincc(p[0] + 1, 0.01 * np.exp(-p[1])))
        return -(p[0] * (np.log(x) - p[1]) - x * np.exp(-p[1]) - log_z).sum()

    model = model_of(
        lambda: (pm.Normal("a"), unit * pt.exp(pm.Normal("log_k"))),
        lambda x, a, k: a * pt.log(x / k) - x / k,
        Interval(0.01 * unit, None),
        unit * x,
    )
    estimate = iscl.fit(model=model, **QUIET)
    found = [estimate.params["a"], estimate.params["log_k"]]
    np.testing.assert_allclose(found, optimize.minimize(cost, [1, 0]).x, atol=2e-3)


def log_z_of(log_phi, support, *params):
    x = pt.as_tensor(support.interior_point)
    variable = iscl.Unnormalized.dist(*params, log_phi=log_phi, support=support)
    return value_of(log_phi(x, *map(np.float64, params)) - pm.logp(variable, x))


@pytest.mark.parametrize(
    ("support", "mu", "sigma"),
    [
        (Interval(-1e30, 1e20), 3.0, 0.5),
        (Interval(-1e18, None), -3.0, 0.5),
        (Interval(None, 1e18), 3.0, 0.5),
        (Interval(-2e6, 1e7), 1e6, 5e6),
        (Interval(1e41, None), 1e42, 1e42),
        (Real(), 1e60, 1e60),
    ],
)
def test_log_z_between_remote_bounds(support, mu, sigma):
    mass = np.diff(stats.norm.cdf([support.lower, support.upper], mu, sigma))[0]
    exact = np.log(np.sqrt(2 * np.pi) * sigma * mass)
    assert log_z_of(normal_log_phi, support, mu, sigma) == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize("bounds", [(-100, 100), (-1e30, 1e30), (-1e4, np.inf)])
def test_a_gaussian_in_twelve_dimensions_far_from_its_bounds(bounds):
    x = np.random.default_rng(0).normal(1, 2, (3, 12))
    model = model_of(
        lambda: (pm.Normal("mu", 0, 5), pm.HalfNormal("sigma", 5)),
        lambda x, *params: normal_log_phi(x, *params).sum(),
        Interval(*np.outer(bounds, np.ones(12))),
        x,
    )
    estimate = iscl.fit(model=model, **QUIET)
    for name, exact in ("mu", x.mean()), ("sigma", x.std()):
        assert abs(estimate.params[name] - exact) < 0.12 * estimate.stderr[name]


def line(z, width=1e-6):
    return pt.exp(-((z / width) ** 2).sum() / 2) / (width * np.sqrt(2 * np.pi)) ** z.size


# Each has a mass of 1 in a peak, and of sqrt(2 pi) for each dimension in the background.
PEAKS = {
    "at a constant": ((), lambda x, a: line(x - 1.2345)),
    "beside a parameter": ((), lambda x, a: line(x - a - 1.2345)),
    "on a warped axis": ((), lambda x, a: line(pt.sinh(x) - 2) * pt.cosh(x)),
    "Lorentzian": ((), lambda x, a: 1e-9 / np.pi / (1e-18 + (x - 3 * a) ** 2)),
    "box": ((), lambda x, a: 1e5 * ((x > 1.5) & (x < 1.50001))),
    "in three dimensions": ((3,), lambda x, a: line(x - a * np.array([1.0, -2, 3]), 1e-3)),
}


@pytest.mark.parametrize("name", PEAKS)
def test_a_narrow_peak_without_data_or_slope_is_found(name):
    shape, peak = PEAKS[name]
    support = Interval(np.full(shape, -10), 10)
    log_z = log_z_of(lambda x, a: pt.log(pt.exp(-(x**2).sum() / 2) + peak(x, a)), support, 0.7)
    assert log_z == pytest.approx(np.log(1 + (2 * np.pi) ** (support.dimension / 2)), abs=0.01)


@pytest.mark.parametrize(
    "peak",
    [
        lambda x, a: pt.switch(pt.eq(x, 999), 0, -np.inf),
        lambda x, a: pm.logp(pm.Poisson.dist(2e4 * a), x),
    ],
)
def test_a_remote_mode_of_counts_is_found(peak):
    def log_phi(x, a):
        return pt.logaddexp(pm.logp(pm.Poisson.dist(a), x), peak(x, a))

    assert log_z_of(log_phi, Counts(), 3.0) == pytest.approx(np.log(2), abs=0.01)
