"""The search for networks that outweigh the data's phase."""

import networkx as nx
import numpy as np
import pytest
from scipy import special

import pymc_iscl as iscl
from pymc_iscl import ergm
from pymc_iscl.distributions.ergm.shapes import Catalogue, Motifs

UNDIRECTED = [ergm.kstar([2, 3]), ergm.gwdegree(0.3), ergm.degree([0, 1])]
DIRECTED = [ergm.mutual(), ergm.istar(2), ergm.ostar(3), ergm.idegree(0)]
EITHER = [ergm.edges(), ergm.triangle(), ergm.gwesp(0.5), ergm.gwdsp(0.7), ergm.isolates()]


def family_of(terms, nodes, directed=False):
    theta = np.zeros(
        len(ergm.names(terms, nx.empty_graph(nodes, nx.DiGraph if directed else None)))
    )
    return iscl.ERGM.dist(theta, terms, nodes=nodes, directed=directed).owner.op.term.family


def heaviest(family, eta, rng):
    states = family.heavy_states(np.array([eta]), rng)
    masses = [state.record @ eta + state.log_multiplicity for state in states]
    return states[np.argmax(masses)], max(masses)


@pytest.mark.parametrize("directed", [False, True])
def test_the_closed_forms_are_the_statistics_of_the_shapes(directed, rng):
    formula = family_of(EITHER + (DIRECTED if directed else UNDIRECTED), 13, directed).formula
    catalogue = Catalogue(formula, formula.complete(), 0.2)
    for index, record in enumerate(catalogue.records):
        shapes, s = catalogue[index]
        count = 1 if isinstance(shapes, Motifs) else 60
        built = np.vstack([formula.measure(shapes.ties(s, directed, rng)) for _ in range(count)])
        errors = 5 * built.std(0) / np.sqrt(count) + (1e-9 if count == 1 else 0.2)
        assert np.all(abs(built.mean(0) - record) <= errors), shapes.label(s)


def test_the_labellings_are_counted(rng):
    formula = family_of([ergm.edges()], 6).formula
    catalogue = Catalogue(formula, formula.complete(), 0.2)
    for index in np.flatnonzero(catalogue.kinds != "random"):
        shapes, s = catalogue[index]
        seen = {formula.nodes.adjacency(shapes.ties(s, False, rng)).tobytes() for _ in range(700)}
        assert len(seen) == round(np.exp(catalogue.log_counts[index])), shapes.label(s)


@pytest.mark.parametrize(
    ("terms", "eta", "graph"),
    [
        ([ergm.gwdsp(0.5)], [-5.5, 0.2], nx.star_graph(199)),
        ([ergm.kstar(2), ergm.triangle()], [-5, 0.06, -3], nx.complete_bipartite_graph(100, 100)),
        ([ergm.kstar(2), ergm.triangle()], [-5, -1, 4], nx.complete_graph(200)),
        ([ergm.kstar(3), ergm.triangle()], [-5, -0.1, 5], nx.caveman_graph(10, 20)),
    ],
    ids=["a hub", "a bipartite block", "one clique", "many cliques"],
)
def test_the_search_does_as_well_as_a_shape_made_by_hand(terms, eta, graph, rng):
    terms = [ergm.edges(), *terms]
    by_hand = ergm.statistics(terms, graph) @ eta
    assert by_hand > 1000
    assert heaviest(family_of(terms, 200), eta, rng)[1] > by_hand - 1e-6


def test_a_clique_is_found_within_a_group(rng):
    graph = nx.empty_graph(150)
    nx.set_node_attributes(graph, dict(enumerate(rng.permutation(150) // 30)), "club")
    terms, eta = [ergm.edges(), ergm.nodematch("club"), ergm.triangle()], [-60, 55, 1]
    family = iscl.ERGM.dist(eta, terms, nodes=graph).owner.op.term.family
    assert heaviest(family, eta, rng)[1] > -5 * 435 + 4060 - 1e-6


def test_a_state_weighs_as_much_as_its_phase(rng):
    """With ties that are independent, the sum over the graphs around any one is known."""
    _, mass = heaviest(family_of([ergm.edges()], 60), [0.5], rng)
    assert mass == pytest.approx(1770 * np.logaddexp(0, 0.5), abs=1e-6)


def test_no_state_outweighs_z(rng):
    family = family_of([ergm.edges(), ergm.kstar(2), ergm.triangle()], 6)
    table, etas = family.statistics(family.all_values()), rng.normal(0, 1.5, (60, 3))
    log_z = special.logsumexp(etas @ table.T, 1)
    states = [state for eta in etas for state in family.heavy_states(eta[None], rng)]
    masses = np.array([etas @ state.record + state.log_multiplicity for state in states])
    # The bound is random: it is k nats too high with a probability below exp(-k).
    assert len(states) > 100 and np.all(masses < log_z + 4)
    assert np.median(log_z - masses.max(0)) < 0.5


def test_the_tail_of_the_datas_phase_is_no_heavy_state(rng):
    """Taken for another phase, it would cut the pool's own points away."""
    terms = [ergm.edges(), ergm.gwesp(0.5), ergm.gwdsp(0.5)]
    ties = np.array(nx.gnm_random_graph(300, 374, seed=3).edges, np.int32)
    family = iscl.ERGM.dist(np.zeros(3), terms, nodes=300, typical=ties).owner.op.term.family
    for _ in range(5):
        etas = rng.normal([-4.5, 0, -0.01], [0.1, 0.3, 0.002], (50, 3))
        assert not [s.label for s in family.heavy_states(etas, rng) if "density" in s.label]
