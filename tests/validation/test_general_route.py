"""Energies written by hand, too large to sum over, against their exact posteriors."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.special import logsumexp

import pymc_iscl as iscl
from tests.helpers import QUIET, assert_posterior, grid_posterior
from tests.strips import equal_pairs, potts_image, strip_log_z

pytestmark = pytest.mark.validation
OPTIONS = QUIET | {"cores": 1, "chains": 4}


@pytest.mark.parametrize("n_rows", [1, 40])
def test_a_gaussian_field_of_fifty_sites(n_rows, rng):
    differences = np.diff(np.eye(50), axis=0)
    values, vectors = np.linalg.eigh(differences.T @ differences)
    data = rng.normal(size=(n_rows, 50)) / np.sqrt(0.5 + 3 * values) @ vectors.T

    def log_phi(x, a, b):
        return -a * (x**2).sum() / 2 - b * ((x[1:] - x[:-1]) ** 2).sum() / 2

    with pm.Model():
        a, b = pm.Gamma("a", 2, 1), pm.Gamma("b", 2, 0.5)
        support = iscl.supports.Real(50)
        iscl.Unnormalized("y", a, b, log_phi=log_phi, support=support, observed=data)
        idata = iscl.sample(**OPTIONS)

    def log_posterior(a, b):
        log_det = np.log(a[..., None] + b[..., None] * values).sum(-1)
        energy = a * (data**2).sum() + b * (np.diff(data) ** 2).sum()
        return (n_rows * log_det - energy) / 2 + np.log(a * b) - a - b / 2

    axes = np.linspace(1e-3, 5, 500), np.linspace(1e-3, 12, 500)
    assert_posterior(idata, ["a", "b"], *grid_posterior(log_posterior, *axes))


def test_a_binary_lattice(rng):
    shape = (30, 8)
    image = potts_image(shape, 2, [0.7, 0.03])

    def log_phi(x, beta, h):
        pairs = pt.eq(x[1:], x[:-1]).sum() + pt.eq(x[:, 1:], x[:, :-1]).sum()
        return beta * pairs + h * x.sum()

    with pm.Model():
        beta, h = pm.Uniform("beta", 0, 2), pm.Normal("h", 0, 0.5)
        support = iscl.supports.Binary(shape)
        iscl.Unnormalized("y", beta, h, log_phi=log_phi, support=support, observed=image)
        idata = iscl.sample(**OPTIONS)

    def log_posterior(beta, h):
        return beta * equal_pairs(image) + h * image.sum() - strip_log_z(shape, beta, h) - 2 * h**2

    axes = np.linspace(0.1, 1.3, 61), np.linspace(-0.5, 0.5, 81)
    assert_posterior(idata, ["beta", "h"], *grid_posterior(log_posterior, *axes))


def test_kendall_mallows_on_fifteen_items(rng):
    size, n_rows, (first, second) = 15, 50, np.triu_indices(15, 1)
    data = []
    for _ in range(n_rows):
        # Each item is inserted behind the others, and moves up by a truncated geometric number.
        order = []
        for item in range(size):
            chances = np.exp(-0.4 * np.arange(item + 1))
            order.insert(item - rng.choice(item + 1, p=chances / chances.sum()), item)
        data.append(order)
    data = np.array(data)

    with pm.Model():
        iscl.Unnormalized(
            "y",
            pm.Exponential("alpha", 1),
            log_phi=lambda x, alpha: -alpha * (x[first] > x[second]).sum(),
            support=iscl.supports.Permutations(size),
            observed=data,
        )
        idata = iscl.sample(**OPTIONS)

    def log_posterior(alpha):
        log_z = sum(logsumexp(-np.outer(alpha, range(k)), axis=1) for k in range(1, size + 1))
        return -alpha * ((data[:, first] > data[:, second]).sum() + 1) - n_rows * log_z

    assert_posterior(idata, ["alpha"], *grid_posterior(log_posterior, np.linspace(0.01, 1, 1000)))


def test_separated_modes_in_twenty_dimensions(rng):
    """The tilt changes the weights of the modes, which no plain chain can cross."""
    data = rng.normal(size=(30, 20)) + np.where(np.arange(30) < 20, 3, -3)[:, None]

    def log_phi(x, tilt):
        return pt.logaddexp(-((x - 3) ** 2).sum() / 2, -((x + 3) ** 2).sum() / 2) + tilt * x[0]

    with pm.Model():
        support, tilt = iscl.supports.Real(20), pm.Normal("tilt")
        iscl.Unnormalized("y", tilt, log_phi=log_phi, support=support, observed=data)
        idata = iscl.sample(**OPTIONS)

    def log_posterior(tilt):
        log_z = tilt**2 / 2 + np.logaddexp(3 * tilt, -3 * tilt)
        return tilt * data[:, 0].sum() - 30 * log_z - tilt**2 / 2

    assert_posterior(idata, ["tilt"], *grid_posterior(log_posterior, np.linspace(-1, 1, 2000)))
