import networkx as nx
import numpy as np
import pymc as pm
import pytest

import pymc_iscl as iscl
from pymc_iscl import ergm
from pymc_iscl.errors import NotIdentifiedError
from pymc_iscl.inference.fitting.existence import refuse_recessions
from pymc_iscl.inference.model.log_density import LogDensity
from tests.distributions.ergm.recount import every_term, family_of, random_nodes

KARATE, RING, CAVES = nx.karate_club_graph(), nx.cycle_graph(20), nx.caveman_graph(2, 5)
CAVES.remove_edges_from([(0, 1), (5, 6)])
ARROWS = nx.gnp_random_graph(12, 0.3, seed=0, directed=True)


def check(terms, *graphs, tied=lambda theta: theta):
    with pm.Model() as model:
        theta = pm.Normal("theta", shape=len(ergm.names(terms, graphs[0])))
        for index, graph in enumerate(graphs):
            iscl.ERGM(f"y{index}", tied(theta), terms, observed=graph)
    refuse_recessions(LogDensity(model, "likelihood", np.random.default_rng(0)))


@pytest.mark.parametrize(
    "terms, graph, message",
    [
        ([ergm.triangle()], RING, "triangle is at its least"),
        ([ergm.degree(7)], KARATE, "degree7 is at its least"),
        ([ergm.triangle()], nx.complete_graph(9), "edges is at its greatest"),
        ([ergm.nodematch([0] * 5 + [1] * 5)], CAVES, "edges - nodematch is at its least"),
        ([ergm.kstar(1), ergm.gwesp(0.2)], KARATE, "collinear, because edges - 0.5 kstar1 is"),
        ([ergm.isolates(), ergm.degree(0)], KARATE, "collinear, because isolates - degree0"),
        ([ergm.nodecov([3] * 34)], KARATE, "collinear, because edges - 0.167 nodecov"),
        ([ergm.nodefactor("club", ["Officer", "Mr. Hi"])], KARATE, "collinear.*Officer"),
        ([ergm.edgecov(np.ones((34, 34)))], KARATE, "collinear, because edges - edgecov"),
        ([ergm.istar(1)], ARROWS, "collinear, because edges - istar1"),
    ],
)
def test_the_cause_is_named(terms, graph, message):
    with pytest.raises(NotIdentifiedError, match=message):
        check([ergm.edges(), *terms], graph)


def test_a_coefficient_that_is_fixed_or_informed_elsewhere_is_no_fault():
    terms = [ergm.edges(), ergm.triangle()]
    check(terms, RING, KARATE)
    check(terms, RING, tied=lambda theta: theta * [1, 0])
    with pytest.raises(NotIdentifiedError, match="triangle"):
        check(terms, RING, nx.path_graph(9))


@pytest.mark.parametrize("n, directed", [(6, False), (4, True)])
def test_every_direction_found_is_one_by_enumeration(n, directed, rng):
    nodes = random_nodes(n, directed, rng)
    family = family_of([term for term, _ in every_term(nodes, rng)], nodes)
    values = family.all_values()
    table, n_found = family.statistics(values), 0
    for index in rng.choice(len(values), 20):
        directions = family.recessions(values[index][None])
        assert ((table - table[index]) @ directions.T < 1e-6).all()
        n_found += len(directions)
    assert n_found > 20


def test_a_pattern_without_close_pairs():
    with pm.Model() as model:
        beta, gamma = pm.HalfFlat("beta"), pm.Uniform("gamma")
        iscl.Strauss("y", beta, gamma, radius=0.1, window=[(0, 1)] * 2, observed=np.eye(2))
    with pytest.raises(NotIdentifiedError, match="close_pairs is at its least"):
        refuse_recessions(LogDensity(model, "likelihood", np.random.default_rng(0)))
