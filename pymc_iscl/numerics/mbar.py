"""Join draws from many anchors as one mixture (reverse logistic regression, or MBAR)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.numerics.newton import newton

# Two anchors overlap if they share the equivalent of this many points.
_LINK = 1.0

# Maps some of the distinct points, by position, to log phi at every anchor: (A, m).
type LogPhi = Callable[[slice], np.ndarray]


def softmax(values: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Normalised exponentials, made in place, and the log of their sum."""
    top = values.max(axis, keepdims=True)
    values -= top
    # Denormal numbers would slow the products that follow a hundredfold.
    np.exp(np.maximum(values, -300, out=values), out=values)
    total = values.sum(axis, keepdims=True)
    values /= total
    return values, (top + np.log(total)).squeeze(axis)


@dataclass(frozen=True, eq=False)
class Mixture:
    """The anchors' log Z (A,) and the draws' log weights (M,), both up to one constant.

    That holds within a group of anchors that overlap, and ``groups`` (A,) labels those. ``tree``
    (A - 1, 2) joins all the anchors by their closest pairs.
    """

    log_z: np.ndarray
    log_weights: np.ndarray
    groups: np.ndarray
    tree: np.ndarray


def _first_guess(mean_log_phi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log Z by the trapezoid rule along a tree; ``mean_log_phi[k, j]`` is over j's points."""
    rises = np.maximum(mean_log_phi - np.diag(mean_log_phi), -1e100)
    tree = csgraph.minimum_spanning_tree(1 + np.abs(rises + rises.T))
    order, parents = csgraph.breadth_first_order(tree, 0, directed=False)
    log_z = np.full(len(rises), mean_log_phi[0, 0])
    for child in order[1:]:
        parent = parents[child]
        log_z[child] = log_z[parent] + (rises[child, parent] - rises[parent, child]) / 2
    return log_z, np.c_[parents[order[1:]], order[1:]]


def _solve(overlap: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Apply the inverse Hessian. A trace of damping leaves alone what no overlap determines."""
    totals = overlap.sum(1)
    return np.linalg.solve(np.diag(totals * (1 + 1e-9) + 1e-9) - overlap, right)


def _groups(overlap: np.ndarray) -> np.ndarray:
    """Labels for sets of anchors. Many weak links between two sets count as one strong one."""
    groups = np.arange(len(overlap))
    for _ in range(len(overlap)):
        # Among many anchors with few points each, even a perfect overlap is spread thin.
        outward = overlap - np.diag(np.diag(overlap))
        is_best = (outward == outward.max(1, keepdims=True)) & (outward.sum(1) >= _LINK)[:, None]
        count, merged = csgraph.connected_components((outward >= _LINK) | is_best, directed=False)
        if count == len(overlap):
            break
        members = np.eye(count)[merged]
        groups, overlap = merged[groups], members.T @ overlap @ members
    return groups


def join(
    log_phi: LogPhi, anchor_of: np.ndarray, point_of: np.ndarray, memory: int = 2**24
) -> Mixture:
    """Solve for the anchors' normalisers, in memory that does not grow with A times M.

    Each of M draws comes from an anchor, and equals one of the distinct points. At most
    ``memory`` values of log phi are kept from step to step.
    """
    counts, copies = np.bincount(anchor_of), np.bincount(point_of)
    blocks = list(chunks(len(copies), len(counts)))
    cached = [log_phi(b) for b in blocks] if counts.size * copies.size <= memory else []

    def scan() -> Iterator[tuple[slice, np.ndarray]]:
        return zip(blocks, cached or map(log_phi, blocks), strict=True)

    def assess(log_z: np.ndarray) -> tuple[float, tuple[np.ndarray, np.ndarray]]:
        log_mixture, overlap = np.empty(len(copies)), np.zeros((len(counts),) * 2)
        for block, values in scan():
            shares, log_mixture[block] = softmax(values + (np.log(counts) - log_z)[:, None], 0)
            shares *= np.sqrt(copies[block])
            overlap += shares @ shares.T
        return copies @ log_mixture + counts @ log_z, (log_mixture, overlap)

    def direction(_: np.ndarray, state: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray]:
        slope = counts - state[1].sum(1)
        return slope, _solve(state[1], slope)

    members = sparse.csr_array((1 / counts[anchor_of], (point_of, anchor_of)))
    log_z, tree = _first_guess(reduce(np.add, (values @ members[b] for b, values in scan())))
    log_z, (log_mixture, overlap) = newton(assess, direction, log_z, 1e-3, 0.05, reach=2.0)
    return Mixture(log_z, -log_mixture[point_of], _groups(overlap), tree)


def perturbations(
    log_phi: np.ndarray,
    anchor_of: np.ndarray,
    chain_of: np.ndarray,
    point_of: np.ndarray,
    boosts: np.ndarray,
    log_z: np.ndarray,
) -> np.ndarray:
    """What each pair of chains reveals of its noise, as changes (points, pairs) in log weights.

    Chains 2 i and 2 i + 1 share an anchor. Giving one more weight, and the other less, changes
    any estimate by as much as their noise does. That includes the anchors' normalisers.
    Each draw stands for ``boosts`` (M,) of the pool's.
    """
    lengths = np.bincount(chain_of)
    signs = (1 - 2 * (chain_of % 2)) * np.sqrt(lengths[chain_of ^ 1] / lengths[chain_of])
    contrasts = sparse.csr_array((signs * boosts, (point_of, chain_of // 2)))
    masses, entries = np.bincount(point_of, boosts), contrasts.tocoo()
    shares = softmax(log_phi + (np.log(np.bincount(anchor_of, boosts)) - log_z)[:, None], 0)[0]
    changes = shares.T @ _solve((shares * masses) @ shares.T, shares @ contrasts)
    changes[entries.coords] += entries.data / masses[entries.row]
    return changes
