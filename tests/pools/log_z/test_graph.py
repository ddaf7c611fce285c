import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_iscl as iscl
from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.pools.log_z.graph import in_chunks
from tests.helpers import value_of
from tests.kernels import normal_log_phi, quartic


@pytest.fixture(scope="module")
def pool():
    return iscl.Pool.draw(pm.Normal.dist(0, 3), 4000, random_seed=0)


def test_three_ways_to_give_the_density_agree(pool):
    density = stats.norm(0, 3).logpdf
    np.testing.assert_allclose(pool.log_q, density(pool.points))
    for log_q in (density, density(pool.points)):
        np.testing.assert_allclose(
            iscl.Pool(pool.points, log_q=log_q).log_weights, pool.log_weights
        )
    again = iscl.Pool.draw(pm.Normal.dist(0, 3), 4000, random_seed=0)
    np.testing.assert_array_equal(again.points, pool.points)


def test_value_is_the_importance_sum_for_a_batch_of_parameters(pool):
    mu, sigma = np.array([[-1.0], [0.5]]), np.array([0.5, 1.0, 2.0])
    log_z = value_of(iscl.log_partition(normal_log_phi, mu, sigma, pool=pool))
    terms = normal_log_phi(pool.points[:, None, None], mu, sigma).T - pool.log_q
    np.testing.assert_allclose(log_z, special.logsumexp(terms, -1, 1 / 4000).T)
    np.testing.assert_allclose(log_z, np.log(sigma * np.sqrt(2 * np.pi)) + 0 * mu, atol=0.06)


def test_gradient_and_hessian_are_the_moments_of_the_statistics(pool):
    theta, at = pt.vector(shape=(2,)), np.array([1.0, 0.5])
    log_z = iscl.log_partition(lambda x, t: quartic(x, *t), theta, pool=pool, signature="(k)->()")
    gradient = pt.grad(log_z, theta)
    graphs = [gradient, pt.stack([pt.grad(entry, theta) for entry in gradient])]
    statistics = np.array([pool.points**2, -(pool.points**4)])
    weights = special.softmax(at @ statistics - pool.log_q)
    mean, covariance = ArrayFunction([theta], graphs)(at)
    np.testing.assert_allclose(mean, statistics @ weights)
    np.testing.assert_allclose(covariance, np.cov(statistics, aweights=weights, ddof=0))


def test_neither_overflow_nor_a_dead_tail_spoils_the_gradient():
    pool = iscl.Pool.draw(pm.Cauchy.dist(0, 30), 20_000, random_seed=0)
    mu = pt.scalar()
    log_z = iscl.log_partition(lambda x, mu: 5000 * mu + mu - x - pt.exp(mu - x), mu, pool=pool)
    assert pool.points.min() < -1000
    value, slope = ArrayFunction([mu], [log_z, pt.grad(log_z, mu)])(1.0)
    assert value == pytest.approx(5000, abs=0.15) and slope == pytest.approx(5000, abs=0.15)


def test_four_times_the_pool_halves_the_error(rng):
    theta, points = 2.0, pt.matrix()

    def rms_error(size):
        pools = (iscl.Pool(rng.random((size, 2)), log_q=np.zeros(size)) for _ in range(60))
        graphs = [iscl.log_partition(lambda x, t: t * x[0], theta, pool=pool) for pool in pools]
        values = ArrayFunction([points], graphs, simplify=False)(np.zeros((1, 1)))
        return np.sqrt(np.mean((np.exp(values) - np.expm1(theta) / theta) ** 2))

    sd = np.sqrt(np.expm1(2 * theta) / (2 * theta) - (np.expm1(theta) / theta) ** 2)
    np.testing.assert_allclose([rms_error(100), rms_error(400)], [sd / 10, sd / 20], rtol=0.25)


@pytest.mark.parametrize("n_rows", [3, 8, 11])
def test_chunks_change_neither_value_nor_gradient(n_rows, rng):
    rows, shared, at = pt.vector(), pt.vector(shape=(1,)), rng.normal(size=n_rows)
    values = in_chunks(lambda a, b: pt.sin(a * b), [rows, shared], 4)
    function = ArrayFunction(
        [rows, shared], [values, *pt.grad(values.sum(), [rows, shared])], simplify=False
    )
    expected = [np.sin(2 * at), 2 * np.cos(2 * at), [at @ np.cos(2 * at)]]
    for ours, theirs in zip(function(at, [2.0]), expected, strict=True):
        np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: iscl.Pool([0.0, 1.0]), "proposal= or log_q="),
        (lambda: iscl.Pool([0.0, np.inf], log_q=[0, 0]), "finite"),
        (lambda: iscl.Pool([0.0, 1.0], log_q=[0.0]), "one value per point"),
        (lambda: iscl.Pool([-1.0, 1.0], pm.Exponential.dist(1)), "must be draws from q"),
        (lambda: iscl.Pool.draw(stats.norm(), 10), "PyMC distribution"),
        (lambda: iscl.Pool.draw(pm.Normal.dist(), 0), "size"),
        (lambda: iscl.log_partition(quartic, 1.0, 1.0, pool=np.zeros(9)), "iscl.Pool"),
    ],
)
def test_bad_pool(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
