import pickle

import numpy as np
import pytest
from scipy import special, stats

from pymc_iscl.backend.evaluate import evaluate
from pymc_iscl.distributions import ergm
from pymc_iscl.distributions.ergm import pseudo_likelihood as pseudo
from tests.distributions.ergm.recount import every_term, family_of, random_matrix, random_nodes
from tests.distributions.ergm.test_terms import shared_partners

NO_TIES = np.empty((0, 2), np.int32)


def assert_frequencies_match_enumeration(family, eta):
    """The last statistic must tell all graphs apart."""
    table = family.statistics(family.all_values())
    _, [records] = family.run([NO_TIES], [eta[None]], 100_000, 40, seed=1)
    codes = records[:, -1].round().astype(int)
    np.testing.assert_allclose(records, table[codes], atol=1e-7)
    expected = len(codes) * special.softmax(table @ eta)
    cells = np.where(expected > 5, np.arange(len(expected)), expected.argmin())
    seen, expected = (
        np.bincount(cells[codes], minlength=len(cells)),
        np.bincount(cells, expected, len(cells)),
    )
    assert stats.chisquare(seen[expected > 0], expected[expected > 0]).pvalue > 0.001


def identifier(nodes):
    powers, dyads = np.zeros((len(nodes), len(nodes))), nodes.dyads()
    powers[tuple(dyads.T)] = 2.0 ** np.arange(len(dyads))
    return ergm.edgecov(powers if nodes.directed else powers + powers.T, "id")


@pytest.mark.parametrize("n, directed", [(5, False), (3, True), (4, True)])
def test_frequencies_match_enumeration(n, directed, rng):
    nodes = random_nodes(n, directed, rng)
    family = family_of([*(term for term, _ in every_term(nodes, rng)), identifier(nodes)], nodes)
    eta = np.r_[rng.normal(0, 0.15, len(family.names) - 1), 0]
    assert_frequencies_match_enumeration(family, eta)


@pytest.mark.parametrize("n, directed", [(6, False), (4, True)])
def test_frequencies_match_enumeration_where_proposals_follow_covariates(n, directed, rng):
    nodes = random_nodes(n, directed, rng)
    terms = [ergm.edges(), ergm.nodefactor("g", ["a"]), ergm.gwesp(0.3), identifier(nodes)]
    family = family_of(terms, nodes)
    assert len(family.blocks.changes) == 2
    assert_frequencies_match_enumeration(family, np.array([-2.5, 1, 0.5, 0]))


def test_frequencies_match_enumeration_with_a_users_term(rng):
    nodes = random_nodes(5, False, rng)
    family = family_of([ergm.edges(), ergm.term("t", shared_partners), identifier(nodes)], nodes)
    assert_frequencies_match_enumeration(family, np.array([-0.7, 0.6, 0]))


@pytest.mark.parametrize("directed", [False, True])
def test_a_large_independent_model_has_its_exact_means(directed, rng):
    nodes = random_nodes(400, directed, rng)
    terms = [ergm.edges(), ergm.nodematch("g", True), ergm.nodecov("x"), ergm.gwesp(1)]
    family, eta = family_of(terms, nodes), np.array([-6, 1, 2, 0, 0.3, 0])
    rows = family.formula.changes(NO_TIES, nodes.dyads())[:, :-1]
    p = special.expit(rows @ eta[:-1])
    records = family.run([NO_TIES], [eta[None]], 410, 150, seed=0)[1][0, 10:, :-1]
    z = (records - p @ rows) / np.sqrt(p * (1 - p) @ rows**2)
    np.testing.assert_allclose(z.mean(0), 0, atol=0.2)
    np.testing.assert_allclose(z.std(0), 1, atol=0.15)


def test_a_seed_decides_the_run_and_states_are_left_alone(rng):
    nodes = random_nodes(20, False, rng)
    family = family_of([ergm.edges(), ergm.gwesp(0.5)], nodes)
    states = family.start([nodes.ties(random_matrix(nodes, 0.2, rng))] * 2)
    before, eta = states[0].copy(), [np.array([[-2, 0.3]] * 2)]
    ends, records = family.run(states, eta, 5, 3, seed=4)
    again = pickle.loads(pickle.dumps(family)).run(states, eta, 5, 3, seed=4)[1]
    np.testing.assert_array_equal(records, again)
    np.testing.assert_array_equal(states[0], before)
    assert not np.array_equal(records[0], records[1])
    np.testing.assert_allclose(family.statistics(family.to_values(ends)), records[:, -1])


def test_a_chain_that_heads_for_a_large_dense_graph_is_stopped(rng):
    family = family_of([ergm.edges(), ergm.triangle()], random_nodes(2000, False, rng))
    _, records = family.run([NO_TIES] * 2, [np.array([[-6, 4], [-7, 0]])], 10, 50, seed=0)
    assert np.isnan(records[0]).all()
    assert np.isfinite(records[1]).all()
    assert [extreme.event is None for extreme in family.extremes(rng)] == [False, True]


@pytest.mark.parametrize("n, directed", [(5, False), (4, True)])
def test_known_normalisers_match_enumeration(n, directed, rng):
    nodes = random_nodes(n, directed, rng)
    terms = [ergm.edges(), ergm.nodecov("x"), *[ergm.mutual()] * directed]
    family = family_of([*terms, ergm.triangle()], nodes)
    table, matrix = family.statistics(family.all_values()), random_matrix(nodes, 0.5, rng)
    eta, log_z = family.base([nodes.ties(matrix)])
    assert log_z == pytest.approx(special.logsumexp(table @ eta))
    means = special.softmax(table @ eta) @ table
    np.testing.assert_allclose(means[:2], family.statistics(matrix[None])[0, :2], atol=0.05)

    eta = rng.normal(size=(3, len(terms)))
    assert family.exact_log_z(eta) is None
    np.testing.assert_allclose(
        evaluate(family_of(terms, nodes).exact_log_z(eta)),
        special.logsumexp(table[:, :-1] @ eta.T, 0),
    )


@pytest.mark.parametrize("directed", [False, True])
def test_a_sample_of_dyads_stands_for_them_all(directed, rng):
    nodes = random_nodes(300, directed, rng)
    ties = nodes.ties(random_matrix(nodes, 0.01, rng))
    formula = family_of([ergm.edges(), ergm.nodematch("g"), ergm.gwesp(0.5)], nodes).formula
    (rows, weights), (few, counts) = (
        pseudo.toggles(formula, [ties], np.ones(3, bool), limit) for limit in (10**6, 30_000)
    )
    assert counts.sum() == pytest.approx(nodes.n_dyads)
    np.testing.assert_allclose(counts @ few, weights @ rows, rtol=0.03)
