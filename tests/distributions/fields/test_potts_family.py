import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax

from pymc_iscl.distributions.fields.edges import as_edges, lattice_edges
from pymc_iscl.distributions.fields.ising_family import IsingFamily
from pymc_iscl.distributions.fields.potts_family import PottsFamily
from tests.frequencies import assert_frequencies, assert_pseudo_likelihood, last_events


def potts(mask, n_colours, field=False, periodic=False):
    mask = np.ones(mask, bool) if isinstance(mask, tuple) else np.array(mask, bool)
    return PottsFamily(mask, lattice_edges(mask, periodic), n_colours, field)


CASES = {
    "two colours": (potts((2, 3), 2), [1.2]),
    "field": (potts((2, 2), 3, field=True), [0.9, 0.5, -0.4]),
    "repelling": (potts((5,), 3, field=True, periodic=True), [-1.1, 0.3, -0.2]),
    "volume": (potts((2, 2, 2), 2, field=True), [0.4, -0.3]),
    "mask": (potts([[1, 1, 0], [0, 1, 1]], 4), [0.8]),
}


@pytest.mark.parametrize(("family", "eta"), CASES.values(), ids=CASES)
def test_frequencies_match_enumeration(family, eta):
    values = family.all_values()
    draws = last_events(family, values[0], [eta], n_chains=30_000, n_sweeps=15)
    assert_frequencies(draws, values, softmax(family.statistics(values) @ eta))


@pytest.mark.parametrize(("family", "eta"), CASES.values(), ids=CASES)
def test_changes_give_the_pseudo_likelihood(family, eta, rng):
    assert_pseudo_likelihood(family, list(rng.choice(family.all_values(), 3)), np.array(eta))


@pytest.mark.parametrize(("family", "eta"), CASES.values(), ids=CASES)
def test_base_has_the_log_z_that_it_states(family, eta):
    values = family.all_values()
    origin, log_z = family.base([values[5]])
    assert log_z == pytest.approx(logsumexp(family.statistics(values) @ origin))


def test_three_by_three():
    family = potts((3, 3), 3)
    pairs = family.statistics(family.all_values())[:, 0]
    assert logsumexp(0.7 * pairs) == pytest.approx(13.415808, abs=1e-6)
    _, records = family.run(
        family.start([np.zeros((3, 3))] * 4), [np.full((4, 1), 0.7)], 50_000, 1, 0
    )
    assert records.mean() == pytest.approx(6.234979, abs=0.03)


def test_cluster_moves_cross_between_ordered_phases():
    family = potts((30, 30), 2, field=True)
    _, records = family.run(family.start([np.zeros((30, 30))]), [np.array([[1.5, 0]])], 400, 1, 0)
    assert (records[0, :, 1] > 450).mean() == pytest.approx(0.5, abs=0.1)


def test_a_run_is_seeded_and_leaves_its_states_alone(rng):
    family, eta = potts((4, 5), 3, field=True), rng.normal(size=(3, 3))
    events = [extreme.event for extreme in family.extremes(rng)[1:]]
    states = family.start(events)
    (after, first), (_, second) = (family.run(states, [eta], 5, 2, seed=1) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(family.events(states), events)
    np.testing.assert_array_equal(family.statistics(family.events(after)), first[:, -1])


@pytest.mark.parametrize("periodic", [False, True, (True, False, True)])
def test_lattice_edges_match_networkx(periodic):
    shape = (3, 2, 4)
    expected = nx.grid_graph(shape[::-1], periodic=np.broadcast_to(periodic, 3)[::-1].tolist())
    sites = list(np.ndindex(shape))
    edges = lattice_edges(np.ones(shape, bool), periodic)
    assert len(edges) == expected.number_of_edges()
    assert all(expected.has_edge(sites[i], sites[j]) for i, j in edges)


def test_every_form_of_a_graph_gives_the_same_edges():
    graph = nx.Graph([(2, 0), (0, 1), (3, 1)])
    adjacency = nx.to_scipy_sparse_array(graph, range(4))
    named = nx.relabel_nodes(graph, dict(enumerate("abcd")))
    for form in (
        graph,
        list(graph.edges),
        adjacency,
        adjacency.toarray(),
        named,
        list(named.edges),
    ):
        pairs, n_sites, _ = as_edges(form, None, pd.Index(list("abcd")))
        assert (sorted(np.sort(pairs).tolist()), n_sites) == ([[0, 1], [0, 2], [1, 3]], 4)


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([(0, 1), (1, 0)], "repeated"),
        ([(1, 1)], "self-loop"),
        ([(0, 4)], "0 to 3"),
        ([0, 1, 2], "pairs"),
        (np.triu(np.ones((4, 4)), 1), "symmetric"),
        (nx.path_graph(3), "3 nodes"),
    ],
)
def test_bad_edges_are_named(edges, message):
    with pytest.raises(ValueError, match=message):
        as_edges(edges, 4)


@pytest.mark.parametrize(("n_colours", "shape"), [(2, (12, 12)), (3, (6, 6))])
def test_annealing_finds_a_checkerboard(n_colours, shape, rng):
    family = potts(shape, n_colours)
    [state] = family.heavy_states(rng.normal(-1, 0.1, (20, 1)), rng)
    assert state.record == family.statistics(state.event[None]) == 0


def test_annealing_finds_the_ground_states_of_a_frustrated_ising_model(rng):
    edges = np.argwhere(np.triu(np.ones((12, 12)), 1))
    family = IsingFamily(edges, [-1, 1], range(12), (False, False))
    etas = rng.normal(0, 0.5, (2, len(family.names)))
    found = np.array([state.record for state in family.heavy_states(etas, rng)])
    every = family.statistics(family.all_values())
    np.testing.assert_allclose((found @ etas.T).max(0), (every @ etas.T).max(0))
