import pickle

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from pymc_iscl import supports
from pymc_iscl.errors import EnergyError
from tests.chains import assert_mean, draws_of, log_z_by_path, simulator_of
from tests.frequencies import repeated


@pytest.fixture(scope="module")
def gaussian():
    def log_phi(x, mean, precision):
        return -(x - mean) @ precision @ (x - mean) / 2

    return simulator_of(log_phi, [np.zeros(12), np.eye(12)], supports.Real(12), compiled=True)


def test_a_far_and_badly_conditioned_gaussian(gaussian, rng):
    sds = np.geomspace(1e-4, 1e3, 12)
    root = (
        np.linalg.cholesky(0.999 ** np.abs(np.subtract.outer(range(12), range(12)))) * sds[:, None]
    )
    mean, whitener = 30 * sds * rng.normal(size=12), np.linalg.inv(root)
    params = [mean, whitener.T @ whitener]
    x = draws_of(gaussian, [mean + 3 * sds], params)
    z = (x - mean) @ whitener.T
    assert_mean(z, 0, 0.02)
    assert_mean(z**2, 1, 0.035)
    log_z = 6 * np.log(2 * np.pi) + np.log(np.diag(root)).sum()
    assert log_z_by_path(gaussian, [x[0, -1]], params) == pytest.approx(log_z, abs=0.02)


def test_each_chain_keeps_to_its_own_parameters(gaussian):
    sds = np.geomspace(1e-3, 1e3, 32)
    params = [np.outer(5 * sds, np.ones(12)), np.eye(12) / sds[:, None, None] ** 2]
    states, _ = gaussian.run(gaussian.start(params[0]), params, 1, 1, seed=0, tune=True)
    z = gaussian.run(states, params, 400, 1, seed=1)[1] / sds[:, None, None] - 5
    np.testing.assert_allclose((z**2).mean((1, 2)), 1, atol=0.15)


def test_a_run_is_seeded_and_survives_pickling(gaussian):
    params = repeated([np.zeros(12), np.eye(12)], 4)
    states, _ = gaussian.run(gaussian.start(params[0]), params, 1, 1, seed=0, tune=True)
    first = gaussian.run(states, params, 3, 2, seed=1, tune=True)[1]
    copy, states = pickle.loads(pickle.dumps((gaussian, states)))
    np.testing.assert_array_equal(copy.run(states, params, 3, 2, seed=1, tune=True)[1], first)


def test_only_the_chains_without_a_normaliser_run_away(gaussian):
    precision = np.tile(np.eye(12), (16, 1, 1))
    precision[:4, 0, 0] = -0.1
    params = [np.zeros((16, 12)), precision]
    states, _ = gaussian.run(gaussian.start(params[0]), params, 1, 20, seed=0, tune=True)
    records = gaussian.run(states, params, 20, 1, seed=1)[1]
    np.testing.assert_array_equal(np.isnan(records).any((1, 2)), np.arange(16) < 4)


def test_many_coordinates():
    sds = np.geomspace(0.01, 100, 600)
    simulator = simulator_of(lambda x: -((x / sds) ** 2).sum() / 2, [], supports.Real(600))
    z = draws_of(simulator, [sds], [], n_chains=16, n_records=100) / sds
    assert_mean((z**2).mean(2), 1, 0.006)
    assert_mean(z[..., [0, -1]], 0, 0.06)


ALPHA = np.array([0.4, 1.0, 2.5, 8.0])
CASES = {
    "simplex": (
        lambda x: ((ALPHA - 1) * pt.log(x)).sum(),
        supports.Simplex(4),
        ALPHA / ALPHA.sum(),
        special.gammaln(ALPHA).sum() - special.gammaln(ALPHA.sum()),
    ),
    "sphere": (
        lambda x: 8 * x[0],
        supports.Sphere(5),
        np.eye(5)[0] * special.iv(2.5, 8) / special.iv(1.5, 8),
        np.log((2 * np.pi) ** 2.5 * special.iv(1.5, 8) / 8**1.5),
    ),
    "every kind of bound": (
        lambda x: -x[0] + x[1] + pt.log(x[2]) - x[3] ** 2 / 2,
        supports.Interval([0, -np.inf, 0, -np.inf], [np.inf, 1, 2, np.inf]),
        [1, 0, 4 / 3, 0],
        1 + np.log(2) + np.log(2 * np.pi) / 2,
    ),
    "a wall": (
        lambda x: pt.switch(x[0, 0] > 0, -(x**2).sum() / 2, -np.inf),
        supports.Real((2, 2)),
        [[stats.halfnorm.mean(), 0], [0, 0]],
        2 * np.log(2 * np.pi) - np.log(2),
    ),
}


@pytest.mark.parametrize(("log_phi", "support", "mean", "log_z"), CASES.values(), ids=CASES)
def test_means_and_normalisers_from_dispersed_starts(log_phi, support, mean, log_z, rng):
    simulator = simulator_of(log_phi, [], support)
    x = draws_of(simulator, [corner.event for corner in simulator.extremes(rng)], [], n_records=400)
    assert support.contains(x).all()
    assert_mean(x, mean, 0.03)
    assert log_z_by_path(simulator, list(x[:, -1]), []) == pytest.approx(log_z, abs=0.04)


def test_nan_inside_the_support_is_an_error():
    simulator = simulator_of(lambda x: pt.log(x) - x, [], supports.Real(), typical=1.0)
    with pytest.raises(EnergyError, match="Narrow the support"):
        draws_of(simulator, [1.0], [])


@pytest.fixture(scope="module")
def two_modes():
    def log_phi(x, odds):
        narrow = pt.log(odds) - ((x - 4) ** 2).sum() / 0.5 - 10 * np.log(0.5)
        return pt.logaddexp(narrow, -((x + 4) ** 2).sum() / 2)

    return simulator_of(log_phi, [1.0], supports.Real(10))


def test_tempering_weighs_separated_modes(two_modes):
    modes = [np.full(10, 4.0), np.full(10, -4.0)]
    assert (draws_of(two_modes, modes[:1], [0.25])[..., 0] > 0).all()
    x = draws_of(two_modes.tempered(modes), modes[:1], [0.25], n_chains=32)
    assert_mean(x[..., 0] > 0, 0.2, 0.015)
    log_z = 5 * np.log(2 * np.pi) + np.log(1.25)
    assert log_z_by_path(two_modes, list(x[:, -1]), [0.25]) == pytest.approx(log_z, abs=0.03)
