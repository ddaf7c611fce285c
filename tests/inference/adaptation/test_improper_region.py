"""Where a prior allows values at which Z is infinite, the likelihood there is zero."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

import pymc_iscl as iscl
from pymc_iscl.supports import Counts, Interval
from tests.helpers import QUIET, assert_posterior, grid_posterior, model_of


def wide():
    return (pm.Normal("a", 0, 5),)


def test_natural_parameter_of_an_exponential():
    data = np.array([0.4, 2.2, 1.1, 5.0, 0.7])
    model = model_of(wide, lambda x, a: a * x, Interval(0, None), data)
    idata = iscl.sample(4000, model=model, **QUIET)
    exact = grid_posterior(
        lambda a: stats.norm.logpdf(a, 0, 5) + a * data.sum() + 5 * np.log(-a),
        np.linspace(-5, -1e-6, 5000),
    )
    assert idata["posterior"]["a"].max() < 0
    assert_posterior(idata, ["a"], *exact)


def test_exponent_of_a_power_law():
    data = np.array([1, 1, 2, 1, 7, 3, 1, 1, 19, 2, 1, 1, 4, 1, 1])
    model = model_of(wide, lambda x, a: -a * pt.log(x), Counts(1), data)
    idata = iscl.sample(4000, model=model, **QUIET)
    exact = grid_posterior(
        lambda a: (
            stats.norm.logpdf(a, 0, 5) - a * np.log(data).sum() - 15 * np.log(special.zeta(a))
        ),
        np.linspace(1 + 1e-6, 6, 5000),
    )
    assert idata["posterior"]["a"].min() > 1
    assert_posterior(idata, ["a"], *exact)
