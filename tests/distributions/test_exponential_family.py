import numpy as np
import pymc as pm
import pytest
from scipy import signal, stats

import pymc_iscl as iscl
from pymc_iscl.distributions.exponential_family import ExponentialFamily
from pymc_iscl.errors import UnsupportedError
from tests.helpers import QUIET, assert_posterior, grid_posterior, value_of

DATA = np.random.default_rng(0).normal(1, 0.8, 12)


def statistics(x):
    return np.column_stack([x, -(x**2) / 2])


def slow_chain(eta, size, rng):
    """Normal draws with an autocorrelation of 0.8, from a start off centre."""
    z = signal.lfilter([0.6], [1, -0.8], rng.normal(size=size), zi=[3.0])[0]
    return statistics(eta[0] / eta[1] + z / np.sqrt(eta[1]))


def normal_model(**kwargs):
    options = {"statistics": statistics, "simulate": slow_chain, "observed": DATA} | kwargs
    with pm.Model() as model:
        ExponentialFamily("y", [pm.Normal("shift", 0, 3), pm.Gamma("precision", 4, 2)], **options)
    return model


def test_an_outside_chain_gives_the_exact_posterior():
    idata = iscl.sample(model=normal_model(), chains=4, cores=1, **QUIET)

    def log_posterior(shift, precision):
        fit = stats.norm.logpdf(DATA[:, None, None], shift / precision, precision**-0.5).sum(0)
        return fit - shift**2 / 18 + 3 * np.log(precision) - 2 * precision

    axes = np.linspace(-2, 9, 200), np.linspace(0.05, 9, 200)
    assert_posterior(idata, ["shift", "precision"], *grid_posterior(log_posterior, *axes))


def test_only_a_base_gives_the_absolute_density():
    options = {"eta": [1.0, 2.0], "simulate": slow_chain}
    rv = ExponentialFamily.dist(base=([0, 1], np.log(2 * np.pi) / 2), **options)
    expected = stats.norm.logpdf(DATA, 0.5, 0.5**0.5)
    np.testing.assert_allclose(value_of(pm.logp(rv, statistics(DATA))), expected, atol=0.06)
    with pytest.raises(UnsupportedError, match="base="):
        value_of(pm.logp(ExponentialFamily.dist(**options), statistics(DATA)))


def test_draws_are_statistics_of_the_right_law():
    rv = ExponentialFamily.dist(np.log(3), simulate=lambda eta, n, rng: rng.poisson(np.exp(eta), n))
    draws = iscl.simulate(rv, draws=2000, **QUIET)
    assert draws.shape == (2000, 1)
    np.testing.assert_allclose([draws.mean(), draws.var()], 3, rtol=0.1)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"statistics": None}, r"gave shape \(12,\), but eta has 2"),
        ({"statistics": lambda x: statistics(x) * np.inf}, "NaN or infinite"),
        ({"simulate": lambda eta: eta}, r"simulate\(eta, size, rng\) must"),
        ({"simulate": lambda eta, size, rng: eta}, r"it gave shape \(2,\)"),
        ({"simulate": lambda eta, size, rng: np.full((size, 2), np.nan)}, "at eta = .* NaN"),
        ({"base": (0.0, 0.0)}, "2 entries in eta"),
        ({"names": ["mean"]}, "1 statistics"),
    ],
)
def test_bad_arguments_are_named(kwargs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        iscl.prepare(model=normal_model(**kwargs), **QUIET)
