import networkx as nx
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from pymc_iscl.distributions import ergm
from tests.distributions.ergm.recount import every_term, family_of, random_matrix, random_nodes


@pytest.mark.parametrize("directed", [False, True])
def test_missing_ties_follow_their_conditional_distribution(directed, rng):
    nodes = random_nodes(9, directed, rng)
    family = family_of([term for term, _ in every_term(nodes, rng)], nodes)
    eta, matrix = rng.normal(0, 0.1, len(family.names)), random_matrix(nodes, 0.4, rng)
    dyads = np.array([(0, 1), (1, 2), (2, 0), (3, 0)])
    free, options = nodes.adjacency(dyads) == 1, (np.arange(16)[:, None] >> np.arange(4) & 1) == 1
    states = np.array([matrix * ~free + nodes.adjacency(dyads[chosen]) for chosen in options])
    exact = special.softmax(family.statistics(states) @ eta)

    values = np.array([matrix] * 3000)
    drawn = family.redraw(values, np.array([free] * 3000), np.array([eta] * 3000), seed=0)
    counts = (drawn[:, None] == states).all((2, 3)).sum(0)
    assert counts.sum() == 3000
    assert (values == matrix).all()
    assert stats.chisquare(counts, 3000 * exact).pvalue > 0.001


def test_both_ways_to_mark_a_missing_tie():
    graph = nx.path_graph(4)
    graph.add_edge(0, 3, na=True)
    matrix = nx.to_numpy_array(graph)
    matrix[0, 3] = matrix[3, 0] = matrix[1, 1] = np.nan
    for observed in (graph, matrix):
        with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
            ergm.ERGM("y", [0.0], [ergm.edges()], observed=observed)
        assert model.initial_point()["y_unobserved"].tolist() == [0, 0]
