"""Simulation-based calibration: the rank of the truth among the draws is uniform."""

from functools import cache
from itertools import combinations

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_iscl as iscl
from tests.kernels import quartic
from tests.strips import potts_image

pytestmark = pytest.mark.validation
RUNS, DRAWS, THINNING = 200, 500, 10


def from_grid(grid, log_phi, size, rng):
    return grid[rng.choice(len(grid), size, p=special.softmax(log_phi))]


def continuous(theta, truth, rng):
    x = np.linspace(-8, 8, 32_001)
    data = from_grid(x, quartic(x, truth[0], np.exp(truth[1])), 50, rng)
    support = iscl.supports.Real()
    iscl.Unnormalized(
        "y", theta[0], pm.math.exp(theta[1]), log_phi=quartic, support=support, observed=data
    )


def com_poisson(theta, truth, rng):
    y = np.arange(500)
    data = from_grid(y, y * truth[0] - np.exp(truth[1]) * special.gammaln(y + 1), 50, rng)
    iscl.COMPoisson("y", lam=pm.math.exp(theta[0]), nu=pm.math.exp(theta[1]), observed=data)


def potts(theta, truth, rng):
    family = iscl.Potts.dist(0.0, 3, shape=(6, 6)).owner.op.term.family
    start = family.start([potts_image((6, 6), 3, [0.0])])
    [image] = family.events(family.run(start, [truth[None]], 1, 2000, int(rng.integers(2**60)))[0])
    iscl.Potts("y", theta[0], 3, observed=image)


@cache
def all_graphs():
    ties = np.zeros((2**15, 6, 6), int)
    ties[:, *np.transpose(list(combinations(range(6), 2)))] = iscl.supports.Binary(15).states()
    return ties + ties.mT, np.c_[ties.sum((1, 2)), (ties @ ties * ties).sum((1, 2))]


def network(theta, truth, rng):
    graphs, statistics = all_graphs()
    graph = from_grid(graphs, statistics @ truth, None, rng)
    iscl.ERGM("y", theta, [iscl.ergm.edges(), iscl.ergm.triangle()], observed=graph)


# A model, and the means and sds of its normal prior.
CASES = {
    "continuous": (continuous, [0, -0.5], [1, 0.4]),
    "COM-Poisson": (com_poisson, [1, 0], [0.4, 0.2]),
    "Potts": (potts, [0.6], [0.4]),
    "ERGM": (network, [-0.5, 0], [1, 0.5]),
}


@pytest.mark.parametrize("case", CASES)
def test_ranks_are_uniform(case):
    observe, means, sds = CASES[case]
    ranks = []
    for run in range(RUNS):
        rng = np.random.default_rng(run)
        truth = rng.normal(means, sds)
        with pm.Model():
            observe(pm.Normal("theta", means, sds), truth, rng)
            idata = iscl.sample(
                DRAWS - THINNING, chains=1, random_seed=rng, progressbar=False, quiet=True
            )
        ranks.append((idata["posterior"]["theta"].values[0, ::THINNING] < truth).sum(0))
    bins = np.transpose(ranks) * 10 // (DRAWS // THINNING)
    p_values = [stats.chisquare(np.bincount(each, minlength=10)).pvalue for each in bins]
    print(f"{case}: chi-square p-values {np.round(p_values, 3)}")
    assert min(p_values) > 0.005
