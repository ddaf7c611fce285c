import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special

from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.pools.log_z.fused import FusedLogZ, log_z_and_mean


def problem(rng, n_points, scale=1.0):
    tables = rng.normal(size=(2, 3, n_points)), rng.normal(size=(2, n_points))
    return scale * rng.normal(size=(4, 3)), *tables, np.array([1, 0, 0, 1])


def terms_of(natural, statistics, log_weights, frames):
    return np.einsum("rk,rkm->rm", natural, statistics[frames]) + log_weights[frames]


@pytest.mark.parametrize("n_points", [1, 7, 1024, 2500])
@pytest.mark.parametrize("scale", [1.0, 1e4])
def test_kernel_is_logsumexp_and_softmax(n_points, scale, rng):
    inputs = _, statistics, log_weights, frames = problem(rng, n_points, scale)
    log_weights[0, : n_points // 2] = -np.inf
    terms = terms_of(*inputs)
    log_z, mean = log_z_and_mean(*inputs)
    np.testing.assert_allclose(log_z, special.logsumexp(terms, 1), rtol=1e-12)
    expected = np.einsum("rm,rkm->rk", special.softmax(terms, 1), statistics[frames])
    np.testing.assert_allclose(mean, expected, atol=1e-10)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_term_reaches_the_result(bad, rng):
    inputs = problem(rng, 2000)
    inputs[2][0, 5] = bad
    np.testing.assert_array_equal(np.isfinite(log_z_and_mean(*inputs)[0]), inputs[3] == 1)


@pytest.mark.parametrize("compiled", [False, True])
def test_op_is_twice_differentiable(compiled, rng):
    at, *tables = problem(rng, 50)
    natural, direction = pt.matrix(), rng.normal(size=at.shape)
    gradient = pt.grad(FusedLogZ()(natural, *map(pt.as_tensor, tables))[0].sum(), natural)
    graph = pt.grad((gradient * direction).sum(), natural)
    [product] = (pytensor.function if compiled else ArrayFunction)([natural], [graph])(at)
    ahead, behind = (log_z_and_mean(at + h * direction, *tables)[1] for h in (1e-6, -1e-6))
    np.testing.assert_allclose(product, (ahead - behind) / 2e-6, atol=1e-7)
