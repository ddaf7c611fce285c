"""Draws of families at values where their chains cannot cross between phases."""

import networkx as nx
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_iscl as iscl
from pymc_iscl import ergm
from pymc_iscl.errors import DegenerateError
from pymc_iscl.pools.mcmc.frozen import Phases
from pymc_iscl.pools.mcmc.records import Recorder
from tests.helpers import QUIET, value_of


def network(theta, terms, n):
    return iscl.ERGM("y", theta, terms, observed=nx.path_graph(n))


def prior_networks():
    eta = pm.Normal("eta", 0, 5, shape=3)
    return network(eta, [ergm.edges(), ergm.kstar(2), ergm.triangle()], 6)


def prior_spins():
    eta = pm.Normal("eta", 0, 5, shape=55)
    return iscl.Ising("y", eta[:10], eta[10:], values=(-1, 1), observed=np.ones(10))


@pytest.mark.parametrize("build", [prior_networks, prior_spins])
def test_prior_predictive_draws_follow_the_enumerated_law(build, rng, caplog):
    with pm.Model():
        family = build().owner.op.term.family
        idata = pm.sample_prior_predictive(120, random_seed=1)
    etas, values = idata["prior"]["eta"].values[0], idata["prior_predictive"]["y"].values[0]
    energies = etas @ family.statistics(family.all_values()).T
    chances = special.softmax(energies, axis=1)
    gaps = energies - np.vecdot(etas, family.statistics(values))[:, None]
    below, tied = (chances * (gaps < -1e-6)).sum(1), (chances * (abs(gaps) <= 1e-6)).sum(1)
    assert (below + tied).min() > 1e-4
    assert stats.kstest(below + rng.random(120) * tied, "uniform").pvalue > 0.005
    assert "approximate" not in caplog.text


def test_the_empty_and_the_complete_graph_come_with_their_odds():
    # At an edge coefficient of -10 a graph and its complement are equally probable.
    with pm.Model():
        y = network(np.array([-10 + np.log(3) / 66, 1]), [ergm.edges(), ergm.kstar(2)], 12)
    densities = np.array([nx.density(g) for g in iscl.simulate(y, draws=600, **QUIET)])
    assert np.abs(densities - 0.5).min() > 0.45
    assert stats.binomtest((densities > 0.5).sum(), 600, 0.75).pvalue > 0.005


def test_the_phases_of_a_mean_field_model_come_with_their_weights():
    size, h, coupling = 40, -3.6, 0.185
    ones = np.arange(size + 1)
    exact = special.softmax(
        stats.binom.logpmf(ones, size, 0.5) + h * ones + coupling * ones * (ones - 1) / 2
    )
    x = iscl.simulate(iscl.Ising.dist(h, coupling, shape=size), draws=1000, **QUIET)
    assert stats.binomtest((x.sum(1) > 20).sum(), 1000, exact[21:].sum()).pvalue > 0.005


def test_a_frozen_potts_model_takes_each_colour_equally_often():
    images = iscl.simulate(iscl.Potts.dist(8.0, 4, shape=(12, 12)), draws=400, **QUIET)
    assert not np.ptp(images, axis=(1, 2)).any()
    assert stats.chisquare(np.bincount(images[:, 0, 0], minlength=4)).pvalue > 0.005


def test_a_dense_graph_without_triangles_is_any_of_the_even_bipartite_ones():
    with pm.Model():
        y = network(np.array([9.0, -9.0]), [ergm.edges(), ergm.triangle()], 16)
    graphs = iscl.simulate(y, draws=200, **QUIET)
    assert all(nx.is_bipartite(g) for g in graphs)
    assert np.mean([g.number_of_edges() == 64 for g in graphs]) > 0.95
    assert stats.binomtest(sum(g.has_edge(0, 1) for g in graphs), 200, 8 / 15).pvalue > 0.005


def test_a_glass_that_cannot_be_weighed_is_refused(rng):
    glass = iscl.Ising.dist(0.0, rng.normal(0, 5, 120 * 119 // 2), values=(-1, 1), shape=120)
    term, eta = glass.owner.op.term, value_of(glass.owner.inputs[-1])
    phases = Phases(term.family, Recorder(term.energy, 0 * eta), term.start, seconds=0)
    with pytest.raises(DegenerateError, match="frozen there"):
        phases.draw(eta, phases.race(eta, rng), 1, rng)
