from itertools import product

import numpy as np
import pymc as pm
import pytest
from pymc.exceptions import ImputationWarning
from pymc.sampling.mcmc import assign_step_methods
from scipy import stats
from scipy.special import logsumexp, softmax

import pymc_iscl as iscl
from pymc_iscl.inference.steps.gibbs import Latent, LatentGibbs
from tests.helpers import QUIET, assert_posterior, grid_posterior
from tests.strips import equal_pairs

PIXELS = np.array([[0.1, -0.3, 1.2], [0.4, 0.2, 0.9], [1.7, 2.4, 2.1]])
MEANS = np.array([0.0, 1.0, 2.0])


def images(shape):
    every = np.array(list(product(range(3), repeat=np.prod(shape)))).reshape(-1, *shape)
    return every, np.array([equal_pairs(image) for image in every])


def test_a_hidden_potts_posterior_matches_enumeration():
    with pm.Model() as model:
        z = iscl.Potts("z", pm.Uniform("beta", 0, 2), 3, shape=(3, 3))
        pm.Normal("y", pm.math.constant(MEANS)[z], 0.6, observed=PIXELS)
        assert LatentGibbs in assign_step_methods(model)[1]
        idata = iscl.sample(2500, tune=300, chains=2, cores=1, **QUIET)
    every, pairs = images((3, 3))
    betas = np.linspace(0.005, 1.995, 200)
    log_prior = np.outer(betas, pairs) - logsumexp(np.outer(betas, pairs), axis=1, keepdims=True)
    joint = log_prior + stats.norm.logpdf(PIXELS, MEANS[every], 0.6).sum((1, 2))
    assert_posterior(idata, ["beta"], *grid_posterior(lambda _: logsumexp(joint, axis=1), betas))
    expected = np.tensordot(softmax(joint).sum(0), every, 1)
    np.testing.assert_allclose(idata["posterior"]["z"].mean(["chain", "draw"]), expected, atol=0.04)


EMISSIONS = {
    "rearranged": (lambda z: z.T.ravel()[[3, 0, 0, 2]], True),
    "two channels": (lambda z: z[..., None] * np.array([1, 0.5]), True),
    "blurred": (lambda z: (z + z[::-1]) / 2, False),
}


@pytest.mark.parametrize(("mean", "is_local"), EMISSIONS.values(), ids=EMISSIONS)
def test_the_step_leaves_the_conditional_invariant(mean, is_local, rng):
    every, pairs = images((2, 2))
    pixels = rng.normal(mean(every[50]), 0.5)
    with pm.Model() as model:
        z = iscl.Potts("z", 0.8, 3, shape=(2, 2))
        pm.Normal("y", mean(z), 0.7, observed=pixels)
    latent, point, draws, chances = Latent(model, z), model.initial_point(), [], []
    for i in range(3200):
        point, chance = latent.redraw(point, rng, tune=i < 200)
        draws.append(point["z"])
        chances.append(chance)
    assert (min(chances) == 1) == is_local
    fits = [stats.norm.logpdf(pixels, mean(image), 0.7).sum() for image in every]
    expected = np.tensordot(softmax(0.8 * pairs + fits), every[..., None] == range(3), 1)
    np.testing.assert_allclose(
        (np.array(draws)[..., None] == range(3)).mean(0), expected, atol=0.05
    )


def test_missing_ising_items_are_imputed(rng):
    every = np.array(list(product((-1, 1), repeat=3)))
    statistics = np.array([every.sum(1), (every.sum(1) ** 2 - 3) / 2])
    data = rng.choice(every, 60, p=softmax([0.2, 0.5] @ statistics)).astype(float)
    # Missing at random, given the first item: dropping these rows would bias h.
    data[(data[:, 0] > 0) & (rng.random(60) < 0.7), 1] = np.nan
    data[0] = np.nan
    with pm.Model(), pytest.warns(ImputationWarning):
        iscl.Ising("y", pm.Normal("h"), pm.Normal("J"), values=(-1, 1), observed=data)
        idata = iscl.sample(1500, tune=300, chains=2, cores=1, **QUIET)
    fits = ((data[:, None] == every) | np.isnan(data[:, None])).all(2)

    def log_posterior(h, j):
        chances = softmax(np.stack([h, j], axis=-1) @ statistics, axis=-1)
        return np.log(chances @ fits.T).sum(-1) - (h**2 + j**2) / 2

    axis = np.linspace(-1, 1.5, 150)
    assert_posterior(idata, ["h", "J"], *grid_posterior(log_posterior, axis, axis))
    assert set(np.unique(idata["posterior"]["y_unobserved"])) == {-1, 1}
