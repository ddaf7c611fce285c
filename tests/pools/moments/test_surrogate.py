"""The surrogate log Z and its kernel, against closed forms."""

from dataclasses import replace

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from pymc_iscl.normalisers.error import PosteriorSample
from pymc_iscl.normalisers.moments.error import _products
from pymc_iscl.pools.moments.moments import Moments
from pymc_iscl.pools.moments.quadratic import HalfSquare
from pymc_iscl.pools.moments.surrogate import fit_surrogate
from tests.helpers import UNCOMPILED


def poisson_moments(anchors, jumps, rates, draws=1e6):
    """The exact moments of Poisson numbers of some jumps."""
    rates = rates * np.exp(anchors @ jumps.T)
    means, covariance = rates @ jumps, jumps.T * rates.mean(0) @ jumps
    bounds = np.array([0 * means[0], 100 + 0 * means[0]])
    pairs, each = np.stack([means, means], 1), np.full(len(anchors), draws / len(anchors))
    return Moments(anchors, pairs, each, covariance, means.mean(0), bounds, int(draws))


def test_rare_counts_get_their_exact_cumulant_function(rng):
    jumps, rates = np.array([[1.0, 1, 0], [0, 1, 2], [0, 0, 1]]), np.array([0.05, 0.2, 1.0])
    anchors = 0.5 * rng.standard_normal((50, 3))
    surrogate = fit_surrogate(poisson_moments(anchors, jumps, rates), 1, is_spread=False)
    exact = np.exp(anchors @ jumps.T) @ rates
    np.testing.assert_allclose(surrogate(anchors) - exact, 0, atol=1e-9)


def test_least_squares_finds_a_rare_combination(rng):
    # The third count is the difference of two statistics, each of which is large.
    jumps, rates = np.array([[1.0, 1, 0], [0, 0, 1], [1, 0, 0]]), np.array([400, 30, 1.0])
    anchors = (rng.standard_normal((256, 3)) / np.sqrt(rates) * 0.7) @ np.linalg.inv(jumps).T
    moments = poisson_moments(anchors, jumps, rates)
    plain, fitted = (fit_surrogate(moments, 1, is_spread) for is_spread in (False, True))
    exact = np.exp(anchors @ jumps.T) @ rates
    assert np.std(fitted(anchors) - exact) < 0.02 < 0.1 < np.std(plain(anchors) - exact)


@pytest.mark.parametrize("mode", [UNCOMPILED, "NUMBA"])
def test_the_quadratic_form_and_two_derivatives(mode, rng):
    roots, values = rng.standard_normal((2, 5, 5)), rng.standard_normal((2, 5))
    matrices, steps = roots @ roots.mT, pt.dmatrix()
    half = HalfSquare()(steps, pt.as_tensor(matrices))[0]
    slope = pt.grad(half.sum(), steps)
    outputs = [half, slope, pt.grad(slope[:, 0].sum(), steps)]
    found = pytensor.function([steps], outputs, mode=mode)(values)
    products = np.einsum("rij,rj->ri", matrices, values)
    for ours, exact in zip(
        found, [(values * products).sum(1) / 2, products, matrices[:, 0]], strict=True
    ):
        np.testing.assert_allclose(ours, exact)


def test_mirrored_and_repeated_points_do_not_inflate_the_misfit(rng):
    # An error of unit variance in each of 200 directions, seen from fewer points than that.
    errors, half = rng.normal(size=(300, 200)), np.repeat(rng.normal(size=(96, 200)), 2, axis=0)
    points = np.vstack([0 * half[:1], half, -half])
    order = rng.permutation(len(points))
    points, ranks = points[order], np.r_[0, :192, :192][order]
    sample = replace(PosteriorSample.of_points(points), ranks=ranks)
    products = _products(np.array([errors @ points.T] * 2), points / len(points), sample)
    assert products.mean() == pytest.approx(1, abs=0.15)
