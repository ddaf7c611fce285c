import numpy as np
import pymc as pm
import pytest
from scipy.special import logsumexp

import pymc_iscl as iscl
from tests.distributions.fields.test_missing import marginal, with_gaps

pytestmark = pytest.mark.validation


def test_the_pointwise_likelihood_of_a_posterior_is_that_of_what_was_answered(rng):
    data = with_gaps(rng.integers(3, size=(40, 3)), rng, 0.15)
    data, thresholds = data[~np.isnan(data).all(1)], np.zeros((3, 2))
    with pm.Model():
        iscl.OrdinalMRF("y", thresholds, pm.Normal("J"), observed=data)
        idata = iscl.sample(300, tune=200, cores=1, random_seed=1, progressbar=False, quiet=True)
        pm.compute_log_likelihood(idata, progressbar=False)
    draws = idata["posterior"]["J"].to_numpy()
    expected = marginal(data, [3] * 3, thresholds, draws[0, 0])
    np.testing.assert_allclose(idata["log_likelihood"]["y"][0, 0], expected)
    grid = np.linspace(-1, 1, 201)
    logs = np.array([marginal(data, [3] * 3, thresholds, j).sum() for j in grid]) - grid**2 / 2
    assert abs(draws.mean() - np.exp(logs - logsumexp(logs)) @ grid) < 0.25 * draws.std()
