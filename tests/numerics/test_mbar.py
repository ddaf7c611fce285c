import numpy as np
import pytest
from scipy.special import logsumexp

from pymc_iscl.numerics import mbar
from pymc_iscl.numerics.arrays import CHUNK_ELEMENTS


def gaussian_anchors(centres, precisions, n_points, rng):
    """Draws from each kernel, two chains apiece, and the kernels as a function of position."""
    centres, precisions = np.array(centres, float), np.array(precisions, float)
    chain_of = np.repeat(np.arange(2 * len(centres)), n_points)
    x = rng.normal(centres[chain_of // 2], precisions[chain_of // 2] ** -0.5)
    return x, chain_of, lambda at: -precisions[:, None] * (x[at] - centres[:, None]) ** 2 / 2


def joined(log_phi, chain_of):
    return mbar.join(log_phi, chain_of // 2, np.arange(len(chain_of)))


def test_normalisers_of_overlapping_kernels(rng):
    precisions = np.array([1.0, 4, 16, 50])
    _, chain_of, log_phi = gaussian_anchors([0, 1, 1.5, 1.6], precisions, 5000, rng)
    mixture = joined(log_phi, chain_of)
    np.testing.assert_allclose(mixture.log_z - mixture.log_z[0], -np.log(precisions) / 2, atol=0.04)
    assert not mixture.groups.any()


def test_kernels_that_do_not_overlap_are_never_joined(rng):
    _, chain_of, log_phi = gaussian_anchors([0, 0.5, 5], [10, 10, 1000], 2000, rng)
    mixture = joined(log_phi, chain_of)
    assert mixture.groups[0] == mixture.groups[1] != mixture.groups[2]
    assert mixture.log_z[1] == pytest.approx(mixture.log_z[0], abs=0.06)


def test_streaming_gives_the_cached_answer(rng):
    _, chain_of, log_phi = gaussian_anchors(np.linspace(0, 2, 128), np.ones(128), 100, rng)
    assert 128 * len(chain_of) > CHUNK_ELEMENTS
    streamed = mbar.join(log_phi, chain_of // 2, np.arange(len(chain_of)), memory=0)
    np.testing.assert_allclose(streamed.log_weights, joined(log_phi, chain_of).log_weights)
    np.testing.assert_allclose(streamed.log_z, streamed.log_z[0], atol=0.05)


def test_pairs_of_chains_give_the_error_of_a_ratio(rng):
    scores = []
    for _ in range(100):
        x, chain_of, log_phi = gaussian_anchors(np.linspace(0, 12, 16), np.ones(16), 30, rng)
        mixture = joined(log_phi, chain_of)
        terms = mixture.log_weights - (x - np.array([[1], [11]])) ** 2 / 2
        log_z = logsumexp(terms, axis=1)
        draws = chain_of // 2, chain_of, np.arange(len(x)), np.ones(len(x))
        arguments = log_phi(slice(None)), *draws, mixture.log_z
        errors = np.exp(terms - log_z[:, None]) @ mbar.perturbations(*arguments)
        scores.append((log_z[1] - log_z[0], np.linalg.norm(errors[1] - errors[0])))
    actual, reported = np.sqrt(np.mean(np.square(scores), axis=0))
    assert actual / reported == pytest.approx(1, abs=0.2)


def test_merging_equal_points_changes_nothing(rng):
    rates, chain_of = np.array([3.0, 4, 6]), np.repeat(np.arange(6), 200)
    x, boosts = rng.poisson(rates[chain_of // 2]), 1.0 + chain_of // 2

    def weights_and_errors(points, point_of):
        log_phi = np.outer(np.log(rates), points)
        mixture = mbar.join(lambda block: log_phi[:, block], chain_of // 2, point_of)
        changes = mbar.perturbations(
            log_phi, chain_of // 2, chain_of, point_of, boosts, mixture.log_z
        )
        return mixture.log_weights, (boosts * (x - np.average(x, weights=boosts))) @ changes[
            point_of
        ]

    merged = weights_and_errors(*np.unique(x, return_inverse=True))
    for ours, plain in zip(merged, weights_and_errors(x, np.arange(len(x))), strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-6)
