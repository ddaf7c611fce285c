"""Ising and Potts posteriors at full size."""

import numpy as np
import pymc as pm
import pytest

import pymc_iscl as iscl
from tests.helpers import QUIET, assert_posterior, grid_posterior
from tests.strips import equal_pairs, potts_image, strip_log_z

pytestmark = pytest.mark.validation
OPTIONS = QUIET | {"cores": 1, "chains": 4}


def test_the_heather_strip(public_data):
    image = public_data("heather_coarse.csv", header=None).to_numpy()[:, :12]
    assert equal_pairs(image) == 4025
    with pm.Model():
        iscl.Potts("y", pm.Uniform("beta", 0, 2), observed=image)
        idata = iscl.sample(**OPTIONS)
    assert_posterior(idata, ["beta"], [0.9654], [0.0181])


def test_an_ising_strip_in_spins_with_a_field():
    shape = (25, 6)
    image = potts_image(shape, 2, [0.5, 0.1])
    sites = np.arange(image.size).reshape(shape)
    edges = [*zip(sites[1:].flat, sites[:-1].flat, strict=True)]
    edges += zip(sites[:, 1:].flat, sites[:, :-1].flat, strict=True)
    with pm.Model():
        h, j = pm.Normal("h", 0, 0.3), pm.Normal("J", 0, 0.3)
        iscl.Ising("y", h, j, values=(-1, 1), edges=edges, observed=2 * image.ravel() - 1)
        idata = iscl.sample(**OPTIONS)

    def log_posterior(h, j):
        log_phi = 2 * j * equal_pairs(image) + 2 * h * image.sum()
        return log_phi - strip_log_z(shape, 2 * j, 2 * h) - (h**2 + j**2) / 0.18

    axes = np.linspace(-0.5, 0.5, 101), np.linspace(-0.2, 0.7, 91)
    assert_posterior(idata, ["h", "J"], *grid_posterior(log_posterior, *axes))


@pytest.mark.parametrize("beta", [0.6, 0.9])
def test_a_hidden_field_of_64_by_64_recovers_beta(beta, rng):
    truth = potts_image((64, 64), 3, [beta])
    with pm.Model():
        z = iscl.Potts("z", pm.Uniform("beta", 0, 2), 3, shape=truth.shape)
        ordered = pm.distributions.transforms.ordered
        means = pm.Normal("means", 1, 2, shape=3, transform=ordered, initval=[0.5, 1, 1.5])
        pm.Normal("y", means[z], pm.HalfNormal("sd"), observed=rng.normal(truth, 0.4))
        idata = iscl.sample(
            500, tune=500, compute_convergence_checks=False, **OPTIONS | {"chains": 2}
        )
    row = iscl.summary(idata, var_names=["beta"], round_to="none").loc["beta"]
    assert abs(row["mean"] - beta) < 3 * row["sd"] < 0.12
    assert row["r_hat"] < 1.05
