"""mcse_z with many parameters, against the shift from enumeration."""

import numpy as np
import pymc as pm
import pytest

import pymc_iscl as iscl
from pymc_iscl.distributions.fields.enumeration import log_z_and_moments
from pymc_iscl.distributions.fields.ising_family import IsingFamily
from tests.helpers import QUIET

pytestmark = pytest.mark.validation


def posterior_mean(log_z, totals, count, sds, starts, root, n_steps, rng):
    """By Hamiltonian Monte Carlo on many chains at once. ``log_z`` gives values and gradients."""

    def density(x):
        value, slope = log_z(x)
        logp = x @ totals - count * value - ((x / sds) ** 2).sum(1) / 2
        return logp, (totals - count * slope - x / sds**2) @ root

    x, (logp, slope), total = starts, density(starts), 0
    for _ in range(n_steps):
        size, momentum = rng.uniform(0.25, 0.4, (len(x), 1)), rng.standard_normal(x.shape)
        energy, new, new_slope = logp - (momentum**2).sum(1) / 2, x, slope
        for _ in range(6):
            momentum = momentum + size / 2 * new_slope
            new = new + (size * momentum) @ root.T
            new_logp, new_slope = density(new)
            momentum = momentum + size / 2 * new_slope
        moves = -rng.exponential(size=len(x)) < new_logp - (momentum**2).sum(1) / 2 - energy
        x, slope = np.where(moves[:, None], new, x), np.where(moves[:, None], new_slope, slope)
        logp, total = np.where(moves, new_logp, logp), total + x.mean(0)
    return total / n_steps


@pytest.mark.parametrize(("n_items", "n_pairs", "n_seeds"), [(7, 18, 8), (18, 153, 4)])
def test_mcse_z_is_honest(n_items, n_pairs, n_seeds, public_data, monkeypatch, rng):
    monkeypatch.setattr(IsingFamily, "exact_seconds", 1.0)
    data = public_data("adhd.csv").drop(columns="group").to_numpy()[:, :n_items]
    left, right = np.array(np.triu_indices(n_items, 1))[:, :n_pairs]
    totals, items = np.r_[data.sum(0), (data.T @ data)[left, right]], np.arange(n_items)
    sds = np.r_[np.full(n_items, 3.0), np.ones(n_pairs)]

    def enumerated(eta):
        weights = np.zeros((len(eta), n_items, n_items))
        weights[:, left, right] = weights[:, right, left] = eta[:, n_items:] / 2
        weights[:, items, items] = eta[:, :n_items]
        log_z, means = log_z_and_moments(weights, np.full(n_items, 2))
        return log_z, np.c_[means[:, items, items], means[:, left, right]]

    exact, ratios = None, []
    for seed in range(n_seeds):
        with pm.Model():
            eta = pm.Normal("eta", 0, sds)
            y = iscl.Ising(
                "y", eta[:n_items], eta[n_items:], edges=np.c_[left, right], observed=data
            )
            idata = iscl.sample(**QUIET | {"random_seed": seed, "quiet": True})
        draws = idata["posterior"]["eta"].values.reshape(-1, len(sds))
        chains = totals, len(data), sds, draws[::10], np.linalg.cholesky(np.cov(draws.T))
        if exact is None:
            exact = posterior_mean(enumerated, *chains, 150, rng)
        ours = y.owner.op.prepared[0][1].parts[0].surrogate
        mean = posterior_mean(lambda x, s=ours: (s(x), s.gradient(x)), *chains, 150, rng)
        ratios.append((mean - exact) / idata["iscl/mcse_z"]["eta"].values)
    print(f"{len(sds)} parameters: rms {(rms := np.sqrt(np.mean(np.square(ratios)))):.2f}")
    assert 0.7 < rms < 1.4
