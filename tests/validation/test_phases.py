"""Networks whose posteriors hidden phases cut off, at default settings."""

import networkx as nx
import numpy as np
import pytest

import pymc_iscl as iscl
from pymc_iscl import ergm
from pymc_iscl.errors import DegenerateError
from tests.distributions.ergm.cases import TRIANGLES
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
