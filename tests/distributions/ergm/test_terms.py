import numpy as np
import pytest

from pymc_iscl.distributions import ergm
from pymc_iscl.distributions.ergm.formula import Formula
from tests.distributions.ergm.recount import every_term, random_matrix, random_nodes, recount

both_kinds = pytest.mark.parametrize("directed", [False, True])


def shared_partners(network, i, j):
    return (network.adjacency[i] * network.adjacency[j]).sum()


# The largest is past the size at which sparse rows are walked instead of intersected.
@pytest.mark.parametrize("n, density", [(3, 0.5), (9, 0.2), (9, 0.8), (70, 0.1), (450, 0.007)])
@both_kinds
def test_statistics_and_changes_agree_with_a_recount(n, density, directed, rng):
    nodes = random_nodes(n, directed, rng)
    pairs = every_term(nodes, rng)
    formula = Formula([term for term, _ in pairs], nodes)
    matrix = random_matrix(nodes, density, rng)
    matrix[:6, :6] = random_matrix(nodes, 0.7, rng)[:6, :6]
    expected = recount(pairs, matrix)
    assert formula.names == list(expected.index)
    np.testing.assert_allclose(formula.statistics(matrix[None])[0], expected, atol=1e-8)

    size = min(n, 6 if n > 100 else 12)
    dyads = np.array([rng.choice(size, 2, replace=False) for _ in range(5 if n > 100 else 25)])
    for (i, j), change in zip(dyads, formula.changes(nodes.ties(matrix), dyads), strict=True):
        toggled = matrix.copy()
        toggled[i, j] ^= 1
        toggled[j, i] ^= not directed
        sign = 1 - 2 * matrix[i, j]
        np.testing.assert_allclose(sign * change, recount(pairs, toggled) - expected, atol=1e-7)


@both_kinds
def test_each_term_alone_has_the_value_that_it_has_among_the_others(directed, rng):
    nodes = random_nodes(10, directed, rng)
    matrix = random_matrix(nodes, 0.4, rng)
    ties, dyads, pairs = nodes.ties(matrix), nodes.dyads(), every_term(nodes, rng)
    alone = [Formula([term], nodes) for term, _ in pairs]
    together = Formula([term for term, _ in pairs], nodes)
    np.testing.assert_allclose(np.hstack([f.measure(ties) for f in alone]), together.measure(ties))
    np.testing.assert_allclose(
        np.hstack([f.changes(ties, dyads) for f in alone]), together.changes(ties, dyads)
    )


@pytest.mark.parametrize("n", [3, 11])
@both_kinds
def test_the_complete_graph_in_closed_form(n, directed, rng):
    nodes = random_nodes(n, directed, rng)
    pairs = every_term(nodes, rng)
    formula = Formula([term for term, _ in pairs], nodes)
    np.testing.assert_allclose(formula.complete(), recount(pairs, 1 - np.eye(n)), atol=1e-9)


def test_a_users_terms_match_the_built_in_ones(rng):
    def weighted_stars(network, i, j):
        total = 0.0
        for k in network.neighbours[i, : network.degree[i]]:
            total += network.adjacency[i, k]
        return total + network.in_degree[j] + network.values[i] + network.values[j]

    nodes = random_nodes(12, False, rng)
    mine = [ergm.term("t", shared_partners), ergm.term("s", weighted_stars, "x", empty=2)]
    formula = Formula([*mine, ergm.triangle(), ergm.kstar(2), ergm.nodecov("x")], nodes)
    ties = nodes.ties(random_matrix(nodes, 0.4, rng))
    formula.check_custom(ties)
    for rows, offset in ((formula.measure(ties), 2), (formula.changes(ties, nodes.dyads()), 0)):
        np.testing.assert_allclose(rows[:, 0], rows[:, 2])
        np.testing.assert_allclose(rows[:, 1], rows[:, 3] + rows[:, 4] + offset)


@pytest.mark.parametrize(
    "change, error, message",
    [
        (lambda network, i, j: network.degree[i], ValueError, "not that of any statistic"),
        (lambda network, i, j: network.degree[i + 100], ValueError, "out of bounds"),
        (lambda network, i, j: network.number_of_edges(), TypeError, "Numba cannot compile"),
    ],
)
def test_a_faulty_change_statistic_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        ergm.ERGM.dist([0.0], [ergm.term("mine", change)], nodes=8)
