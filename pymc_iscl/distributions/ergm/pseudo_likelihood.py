"""The pseudo-likelihood of a network, which is the likelihood where ties are independent."""

import numpy as np
from scipy import sparse

from pymc_iscl.distributions.ergm.formula import Formula
from pymc_iscl.distributions.ergm.nodes import Nodes
from pymc_iscl.numerics.arrays import tally
from pymc_iscl.simulation.family import Changes
from pymc_iscl.simulation.pseudo_likelihood import maximise_pseudo_likelihood

# Past this many dyads, the absent ties are represented by a weighted sample.
MAX_DYADS = 1_000_000
# Past this many kinds of pair, a pool gives a quicker gradient than the exact sum.
MAX_KINDS = 50_000


def _merged(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    leaders, totals = tally(rows, weights)
    return rows[leaders], totals


def _weighted_dyads(nodes: Nodes, ties: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Dyads (D, 2), and how many each stands for.

    The sample has three strata: ties, pairs within two steps, which are few and tell the most
    about clustering, and the rest.
    """
    if nodes.n_dyads <= limit:
        return nodes.dyads(), np.ones(nodes.n_dyads)
    n, rng = len(nodes), np.random.default_rng(0)
    tied = sparse.csr_array((np.ones(len(ties), bool), tuple(ties.T)), (n, n))
    either = tied + tied.T
    strata = np.zeros((n, n), np.int8)
    strata[(either @ either + either).nonzero()] = 1
    strata[(tied if nodes.directed else either).nonzero()] = 2
    strata[np.eye(n, dtype=bool) if nodes.directed else np.tri(n, dtype=bool)] = -1
    dyads, weights = [], []
    for stratum in range(3):
        members = np.flatnonzero(strata == stratum)
        chosen = rng.choice(members, min(len(members), limit // 2), replace=False, shuffle=False)
        dyads.append(np.column_stack(np.divmod(np.sort(chosen), n)))
        weights.append(np.full(len(chosen), len(members) / max(len(chosen), 1)))
    return np.concatenate(dyads), np.concatenate(weights)


def toggles(
    formula: Formula, networks: list[np.ndarray], columns: np.ndarray, limit: int = MAX_DYADS
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct changes (S, k) in some statistics when a dyad is toggled, and their counts."""
    rows, weights = [], []
    for ties in networks:
        dyads, counts = _weighted_dyads(formula.nodes, ties, limit)
        signs = 1 - 2 * formula.nodes.adjacency(ties)[dyads[:, 0], dyads[:, 1]]
        changes = formula.changes(ties, dyads, columns) * signs[:, None]
        changes, counts = _merged(changes, counts)
        rows.append(changes)
        weights.append(counts)
    return _merged(np.concatenate(rows), np.concatenate(weights))


def fit_independent(formula: Formula, networks: list[np.ndarray]) -> np.ndarray:
    """eta (K,) with the independent terms fitted to the networks, and the others at zero."""
    eta, columns = np.zeros(len(formula.names)), formula.independent
    if columns.any():
        rows, weights = toggles(formula, networks, columns, MAX_DYADS // 10)
        changes = Changes(sparse.csr_array(rows), np.zeros((len(rows), 1)), weights)
        eta[columns] = maximise_pseudo_likelihood(changes, eta[columns], pull=0.01)[0]
    return eta


def independent_pairs(formula: Formula) -> tuple[np.ndarray, np.ndarray] | None:
    """If pairs of nodes are independent, and of few kinds: how many are of each kind, (S,).

    They come after the statistics (S, V, K) that each kind adds in each of its V states.
    """
    nodes, at = formula.nodes, formula.features
    if np.delete(formula.tables, at.mutual, axis=0)[at.degree :].any():
        return None
    n, size = len(nodes), len(formula.names)
    rows, counts = np.empty((0, size * (1 + nodes.directed))), np.empty(0)
    for senders in np.array_split(np.arange(1, n), min(n - 1, 1 + n * n * size // MAX_DYADS // 8)):
        first, second = np.nonzero(senders[:, None] > np.arange(n))
        pairs = np.column_stack([senders[first], second])
        ways = (pairs, pairs[:, ::-1])[: 1 + nodes.directed]
        new = np.hstack([formula.changes(pairs[:0], dyads) for dyads in ways])
        rows, counts = _merged(np.vstack([rows, new]), np.r_[counts, np.ones(len(new))])
        if len(rows) > MAX_KINDS:
            return None
    states = [np.zeros((len(rows), size)), *np.hsplit(rows, 1 + nodes.directed)]
    if nodes.directed:
        states.append(states[1] + states[2] + formula.tables[at.mutual])
    return np.stack(states, 1), counts
