"""Networks whose posteriors hidden phases cut off, at default settings."""

import networkx as nx
import numpy as np
import pytest
from scipy import special

import pymc_iscl as iscl
from pymc_iscl import ergm
from pymc_iscl.errors import DegenerateError
from tests.distributions.ergm.cases import TRIANGLES, build
from tests.helpers import adapted, assert_posterior, grid_posterior
from tests.normalisers.test_walls import sample

pytestmark = pytest.mark.validation


def test_no_shape_outweighs_z_at_any_draw_of_stars_and_triangles():
    n, terms = 40, [ergm.edges(), ergm.kstar([2, 3]), ergm.triangle()]
    idata, theta = sample(nx.gnm_random_graph(n, 60, seed=3), terms)
    shapes = [nx.complete_bipartite_graph(k, n - k) for k in range(1, 21)]
    shapes += [nx.caveman_graph(copies, k) for k in range(3, n + 1) for copies in {1, n // k}]
    shapes += [nx.turan_graph(n, parts) for parts in range(2, 8)]
    padded = [np.pad(nx.to_numpy_array(shape), (0, n - len(shape))) for shape in shapes]
    # The data's phase has a log Z of about 60 beyond the empty graph's, give or take 8.
    assert (theta @ ergm.statistics(terms, padded).to_numpy().T).max() < 100
    assert iscl.diagnose(idata).ok


def test_shared_partners_of_both_kinds_on_300_nodes():
    terms = [ergm.edges(), ergm.gwesp(0.5), ergm.gwdsp(0.5)]
    idata, theta = sample(nx.gnm_random_graph(300, 374, seed=3), terms)
    leads = theta @ ergm.statistics(terms, nx.star_graph(299)) + np.log(300)
    # The data's phase has a log Z of about 374 beyond the empty graph's, give or take 20.
    assert iscl.diagnose(idata).ok and leads.max() < 450


def test_magnolia_is_degenerate_under_triangles():
    graph = pytest.importorskip("ergmx.datasets").load("faux.magnolia.high", backend="networkx")
    with pytest.raises(DegenerateError, match="degenerate"):
        sample(graph, TRIANGLES)


def test_a_mode_far_beyond_a_wall_is_degenerate():
    with pytest.raises(DegenerateError, match="the complete graph far outweighs"):
        sample(nx.barabasi_albert_graph(200, 1, seed=1), [ergm.edges(), ergm.kstar(2)])


@pytest.mark.parametrize("seed", range(9, 19))
def test_no_seed_refuses_a_graph_without_triangles(seed):
    """Some anchors lie beyond a jump to the complete graph, and overlap none of the others."""
    objective, _ = adapted(build(nx.cycle_graph(20), TRIANGLES), seed)
    log_density = np.vectorize(lambda *theta: objective(np.array(theta))[0])
    means, sds = grid_posterior(log_density, np.linspace(-3.4, -0.5, 15), np.linspace(-40, 3, 100))
    # Far enough below zero the likelihood is flat, which leaves about half of the prior.
    assert -9.5 < means[1] < -8 and 5.5 < sds[1] < 6.5


@pytest.mark.parametrize("seed", range(1, 7))
def test_a_wall_that_chains_can_cross_has_its_exact_weight(seed):
    n, terms = 10, [ergm.edges(), ergm.istar(2)]
    graph, degrees = nx.gnm_random_graph(n, 14, seed=3, directed=True), np.arange(n)
    observed = ergm.statistics(terms, graph).to_numpy()

    def log_posterior(*theta):
        theta = np.stack(theta, -1)
        energies = theta @ [degrees, special.binom(degrees, 2)]
        log_z = n * special.logsumexp(energies, -1, special.binom(n - 1, degrees))
        return theta @ observed - log_z - (theta**2).sum(-1) / 50

    exact = grid_posterior(log_posterior, np.linspace(-6, 4, 500), np.linspace(-5, 1, 600))
    assert_posterior(sample(graph, terms, random_seed=seed)[0], ["theta"], *exact)
