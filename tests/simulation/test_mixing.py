import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import special_ortho_group

from pymc_iscl.simulation.mixing import correlation_time, is_drifting


def autoregressions(times, shape, rng):
    """Stationary chains (*shape, D) with these correlation times, rotated, and a mean per pair."""
    noise = rng.normal(size=(len(times), shape[0], shape[1] + 500))
    series = [
        lfilter([1], [1, -np.exp(-2 / t)], e)[:, 500:] for t, e in zip(times, noise, strict=True)
    ]
    scaled = np.stack([each / each.std() * 10**i for i, each in enumerate(series)], axis=-1)
    means = np.repeat(rng.normal(0, 100, (shape[0] // 2, 1, len(times))), 2, axis=0)
    return scaled @ special_ortho_group.rvs(len(times), random_state=0) + means


@pytest.mark.parametrize("slowest", [2, 6, 20])
def test_the_slowest_direction_is_found_though_it_is_the_smallest(slowest, rng):
    chains = autoregressions([slowest, 1, 1], (64, 64), rng)
    assert correlation_time(chains) == pytest.approx(slowest, rel=0.35)
    assert not is_drifting(chains)


def test_chains_that_move_together_are_drifting(rng):
    chains = autoregressions([2, 2], (32, 16), rng)
    assert is_drifting(chains + np.linspace(0, 60, 16)[:, None])


def test_frozen_and_runaway_chains_have_no_time():
    assert np.isnan(correlation_time(np.ones((8, 12, 2))))
    assert np.isnan(correlation_time(np.full((8, 12, 2), np.nan)))
