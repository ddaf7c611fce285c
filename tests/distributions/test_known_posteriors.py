"""Posteriors of the families against sums that need no outside data.

Potts, COMPoisson and ExponentialFamily have theirs beside their other tests.
"""

from itertools import product

import networkx as nx
import numpy as np
import pymc as pm
from scipy.special import binom, gammaln, logsumexp

import pymc_iscl as iscl
from pymc_iscl import ergm
from tests.helpers import QUIET, assert_posterior, grid_posterior

OPTIONS = QUIET | {"cores": 1, "chains": 2, "quiet": True}


def exact(observed, states, log_counts, centre, power):
    """Under N(centre, 1) priors, where Z is a power of a sum over the statistics of ``states``."""

    def log_posterior(*grids):
        eta = np.stack(grids, axis=-1)
        log_z = power * logsumexp(eta @ states.T + log_counts, axis=-1)
        return eta @ observed - log_z - ((eta - centre) ** 2).sum(-1) / 2

    return grid_posterior(log_posterior, *(np.linspace(c - 4, c + 4, 300) for c in centre))


def test_a_network_whose_senders_are_independent():
    graph = nx.gnp_random_graph(15, 0.2, seed=0, directed=True)
    with pm.Model():
        theta = pm.Normal("theta", [-1, 0], shape=2)
        iscl.ERGM("y", theta, [ergm.edges(), ergm.odegree(2)], observed=graph)
        idata = iscl.sample(2000, **OPTIONS)
    degrees = np.arange(15)
    states = np.column_stack([degrees, degrees == 2])
    observed = states[[degree for _, degree in graph.out_degree]].sum(0)
    assert idata["iscl/pools/y"].attrs["route"] == "MCMC"
    answer = exact(observed, states, np.log(binom(14, degrees)), [-1, 0], power=15)
    assert_posterior(idata, ["theta"], *answer)


def test_items_on_a_graph(rng):
    def statistics(x):
        return np.column_stack([x.sum(1), sum(x[:, i] * x[:, j] for i, j in edges)])

    edges, data = list(nx.bull_graph().edges), rng.choice([-1, 1], (20, 5), p=[0.3, 0.7])
    with pm.Model():
        iscl.Ising("y", pm.Normal("h"), pm.Normal("J"), (-1, 1), edges, observed=data)
        idata = iscl.sample(2000, **OPTIONS)
    states = statistics(np.array(list(product((-1, 1), repeat=5))))
    assert_posterior(
        idata, ["h", "J"], *exact(statistics(data).sum(0), states, 0, [0, 0], power=20)
    )


def test_patterns_in_which_all_points_interact(rng):
    sizes = np.array([2, 3, 1, 4, 2, 3, 2, 0, 3, 2])
    with pm.Model():
        beta, gamma = pm.LogNormal("beta", 1), pm.Uniform("gamma")
        patterns = [rng.random((n, 2)) for n in sizes]
        iscl.Strauss("y", beta, gamma, radius=2, window=[(0, 1), (0, 1)], observed=patterns)
        idata = iscl.sample(2000, **OPTIONS)

    def log_posterior(log_beta, gamma):
        n = np.arange(60)
        log_phi = log_beta[..., None] * n + np.log(gamma)[..., None] * binom(n, 2)
        log_z = logsumexp(log_phi - gammaln(n + 1), axis=-1)
        return log_phi[..., sizes].sum(-1) - len(sizes) * log_z - (log_beta - 1) ** 2 / 2

    idata["posterior"]["log_beta"] = np.log(idata["posterior"]["beta"])
    axes = np.linspace(-1.5, 5, 200), (np.arange(200) + 0.5) / 200
    assert_posterior(idata, ["log_beta", "gamma"], *grid_posterior(log_posterior, *axes))
