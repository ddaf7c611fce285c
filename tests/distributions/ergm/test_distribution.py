import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import optimize, sparse, special

from pymc_iscl.backend.evaluate import evaluate
from pymc_iscl.distributions import ergm
from pymc_iscl.distributions.ergm import ERGM
from tests.distributions.ergm.cases import TERMS, network, reference

EDGES = [ergm.edges()]


@pytest.fixture
def graph():
    graph = nx.relabel_nodes(nx.barbell_graph(3, 0), dict(enumerate("fedcba")))
    nx.set_node_attributes(graph, dict(zip("abcdef", [1, 1, 2, 2, 3, 5], strict=True)), "age")
    return graph


@pytest.mark.parametrize("name", TERMS)
def test_reference_statistics_and_pseudo_likelihood(name, public_data):
    graph, expected = network(name, public_data), reference(name)
    found = ergm.statistics(TERMS[name], graph)
    assert list(found.index) == ergm.names(TERMS[name], graph) == expected["parameters"]
    np.testing.assert_allclose(found, expected["observed_statistics"], rtol=0, atol=1e-8)

    with pm.Model():
        term = ERGM("y", np.zeros(len(found)), TERMS[name], observed=graph).owner.op.term
    changes = term.family.changes([term.start])
    rows = changes.differences.toarray()
    root = optimize.root(lambda x: changes.weights * special.expit(rows @ x) @ rows, 0 * rows[0])
    np.testing.assert_allclose(root.x, expected["pseudo_likelihood_estimate"], rtol=1e-4)


def test_the_log_likelihood_of_two_joined_triangles(graph):
    with pm.Model() as model:
        ERGM("y", [-0.10797, -0.02948], [ergm.edges(), ergm.triangle()], observed=graph)
    assert evaluate(model.observedlogp) == pytest.approx(-10.36337, abs=1e-5)


def test_every_form_of_a_network_gives_the_same_statistics(graph):
    terms = [ergm.edges(), ergm.triangle(), ergm.nodecov("age"), ergm.edgecov(graph, "self")]
    frame, ages = nx.to_pandas_adjacency(graph), pd.Series(dict(graph.nodes("age")))
    assert ergm.statistics(terms, graph).tolist() == [7, 2, 32, 7]
    shuffled = ergm.statistics(terms, frame[sorted(frame)], nodes={"age": ages.sort_index()})
    assert shuffled.tolist() == [7, 2, 32, 7]
    matrix = frame.to_numpy()
    terms[-1] = ergm.edgecov(sparse.csr_array(matrix))
    for form in (matrix > 0, matrix.tolist(), sparse.csr_array(matrix), xr.DataArray(matrix)):
        assert ergm.statistics(terms, form, nodes={"age": list(ages)}).tolist() == [7, 2, 32, 7]
    assert ergm.statistics(EDGES, [graph, nx.create_empty_copy(graph)]).edges.tolist() == [7, 0]
    assert ergm.statistics(EDGES, matrix, directed=True).edges == 14
    assert ergm.statistics([*EDGES, ergm.mutual()], np.triu(matrix)).tolist() == [7, 0]


def test_a_draw_is_presented_with_its_labels_and_attributes(graph):
    with pm.Model():
        term = ERGM("y", [0.0], EDGES, observed=graph).owner.op.term
    shown = term.family.present(term.start)
    assert dict(shown.nodes(data=True)) == dict(graph.nodes(data=True))
    assert nx.utils.edges_equal(shown.edges, graph.edges)


@pytest.mark.parametrize(
    "terms, observed, message",
    [
        (EDGES, nx.Graph([(0, 1), (1, 1)]), "self-loop.*node 1"),
        (EDGES, np.ones((3, 3)), "self-loop.*diagonal"),
        (EDGES, 2 - 2 * np.eye(3), "Weights"),
        (EDGES, nx.MultiGraph([(0, 1), (0, 1)]), "repeated ties"),
        (EDGES, [(0, 1), (1, 2), (2, 3)], "list of ties"),
        (EDGES, nx.empty_graph(1), "from 2 to"),
        (EDGES, nx.empty_graph(30_000), "20,000 nodes"),
        (EDGES, [nx.path_graph(3), nx.path_graph(4)], "ERGM of its own"),
        ([ergm.nodematch("grade")], nx.karate_club_graph(), r"no attribute 'grade'.*\['club'\]"),
        ([ergm.nodecov("club")], nx.karate_club_graph(), "needs numbers.*nodefactor"),
        ([ergm.nodefactor("club", ["x"])], nx.karate_club_graph(), "levels of 'club'"),
        ([ergm.nodecov([1, None, 2])], nx.path_graph(3), "missing for 1 node"),
        ([ergm.nodecov([1, 2])], nx.path_graph(3), "3 nodes.*2 values"),
        ([ergm.nodefactor([1, 1, 1])], nx.path_graph(3), "only one level"),
        ([ergm.edgecov(np.tri(3))], nx.path_graph(3), "symmetric"),
        ([ergm.mutual()], nx.path_graph(3), "needs a directed network"),
        ([ergm.kstar(2)], nx.DiGraph([(0, 1)]), "istar or ostar"),
        (EDGES * 2, nx.path_graph(3), "collinear"),
        ([ergm.edges], nx.path_graph(3), "each term called"),
    ],
)
def test_bad_input_names_its_cause(terms, observed, message):
    with pm.Model(), pytest.raises((ValueError, TypeError), match=message):
        ERGM("y", np.zeros(len(terms)), terms, observed=observed)


def test_bad_arguments_name_their_cause(graph):
    with pm.Model():
        with pytest.raises(ValueError, match=r"2 statistics \(edges, triangle\)"):
            ERGM("y", [0.0], [ergm.edges(), ergm.triangle()], observed=graph)
        with pytest.raises(ValueError, match="symmetric"):
            ERGM("y", [0.0], EDGES, observed=np.tri(3, k=-1), directed=False)
        with pytest.raises(TypeError, match="needs nodes="):
            ERGM("y", [0.0], EDGES)
        with pytest.raises(ValueError, match="fixed, not estimated"):
            ergm.gwesp(pm.HalfNormal("decay"))
