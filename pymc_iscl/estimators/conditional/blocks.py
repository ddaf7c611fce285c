"""Blocks of sites, and the events that differ from an observation within one."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, permutations
from math import factorial, prod

import numpy as np

from pymc_iscl.estimators.proposals.reference import site_labels
from pymc_iscl.supports import Discrete, Permutations, Support

_MAX_ALTERNATIVES = 2**12
_ALL_PAIRS = 12

type Sites = Sequence[Sequence[int]]


def default_blocks(support: Support, extra: int) -> Sites:
    """The smallest blocks that can change, with ``extra`` more sites in each."""
    n_sites = prod(support.shape)
    size = min(n_sites, 1 + extra + isinstance(support, Permutations))
    if size == 2 and n_sites <= _ALL_PAIRS:
        return list(combinations(range(n_sites), 2))
    return np.lib.stride_tricks.sliding_window_view(np.arange(n_sites), size).tolist()


def _check(blocks: Sites, support: Support) -> None:
    n_sites, least = prod(support.shape), 1 + isinstance(support, Permutations)
    labels = site_labels(support)
    for block in blocks:
        sites = np.asarray(block)
        valid = sites.ndim == 1 and sites.dtype.kind in "iu" and len(set(block)) == len(sites)
        if not (valid and len(sites) >= least and sites.min() >= 0 and sites.max() < n_sites):
            raise ValueError(
                f"A block is a list of {least} or more different sites from 0 to {n_sites - 1}, "
                f"counted along the flattened observation; got {block!r}."
            )
        count = factorial(len(sites)) if labels is None else len(labels) ** len(sites)
        if count > _MAX_ALTERNATIVES:
            raise ValueError(
                f"A block of {len(sites)} sites has {count:,} states, and up to "
                f"{_MAX_ALTERNATIVES:,} are summed. Use smaller blocks."
            )


@dataclass(frozen=True, eq=False)
class Blocks:
    """B blocks, padded to b sites and to V alternatives each.

    Alternative v of a block gives its ``sites`` (B, b) the colours at ``sources`` (B, V, b),
    plus ``shifts``. ``offsets`` (B, V) is -inf for the padding. Colour c stands for ``labels[c]``.
    """

    sites: np.ndarray
    sources: np.ndarray
    shifts: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, blocks: Sites, weights: np.ndarray, support: Support) -> "Blocks":
        _check(blocks, support)
        moves, labels = {}, site_labels(support)
        for size in set(map(len, blocks)):
            if labels is not None:
                shifts = Discrete(size, len(labels)).states()[1:]
                moves[size] = 0 * shifts + np.arange(size), shifts
            else:
                orders = np.array(list(permutations(range(size)))[1:])
                moves[size] = orders, 0 * orders
        count, width = moves[max(moves)][0].shape
        parts = []
        for block in map(np.asarray, blocks):
            orders, shifts = moves[len(block)]
            rows, columns = np.arange(count), np.arange(width) % len(block)
            padded = np.ix_(rows % len(orders), columns)
            offsets = np.where(rows < len(orders), 0.0, -np.inf)
            parts.append((block[columns], block[orders[padded]], shifts[padded], offsets))
        labels = support.interior_point if labels is None else labels
        sites, sources, shifts, offsets = map(np.array, zip(*parts, strict=True))
        return cls(sites, sources, shifts, offsets, weights, labels)

    def around(self, events: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """Each of n events and then its alternatives in one block: (n, 1 + V, *event)."""
        flat = events.reshape(len(events), 1, -1)
        colours = np.searchsorted(self.labels, np.take_along_axis(flat, self.sources[blocks], 2))
        moved = self.labels[(colours + self.shifts[blocks]) % len(self.labels)]
        result = flat.repeat(1 + moved.shape[1], axis=1)
        np.put_along_axis(result[:, 1:], self.sites[blocks, None], moved, 2)
        return result.reshape(*result.shape[:2], *events.shape[1:])
