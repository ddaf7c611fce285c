"""Where to propose new ties: blocks of dyads that the covariates make alike."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from pymc_iscl.distributions.ergm.formula import Formula
from pymc_iscl.numerics.random import below, inlined, uniform

MAX_CLASSES = 256
_BINS, _PROBES = 4, 8
# The share of proposals that ignores the covariates, since a block's dyads are only roughly alike.
_UNIFORM = 0.05


class DyadBlocks(NamedTuple):
    """Nodes in G classes. The block (a, b) holds the dyads from class a to class b."""

    classes: np.ndarray
    # The nodes of class a are members[bounds[a] : bounds[a + 1]].
    members: np.ndarray
    bounds: np.ndarray
    # The mean change statistics in an empty network, (G, G, K).
    changes: np.ndarray


class Weighted(NamedTuple):
    """A distribution over blocks: its alias table (G * G,), and each dyad's probability (G, G)."""

    threshold: np.ndarray
    alias: np.ndarray
    probability: np.ndarray


def stratify(formula: Formula) -> DyadBlocks:
    n = len(formula.nodes)
    # A table of G^2 blocks is built for each run, so it must cost no more than a few sweeps.
    limit = min(MAX_CLASSES, int(3 * np.sqrt(n)), n // 2)
    classes = np.zeros(n, np.int64)
    for field in ("match", "position", "sender", "receiver"):
        for values in (getattr(part, field) for part in formula.parts):
            if values is None:
                continue
            levels, codes = np.unique(values, return_inverse=True)
            if field != "match" and len(levels) > 2 * _BINS:
                codes = np.searchsorted(np.sort(values), values) * _BINS // n
            finer = np.unique(classes * n + codes, return_inverse=True)[1]
            classes = finer if finer.max() < limit else classes
    members, sizes = np.argsort(classes, kind="stable"), np.bincount(classes)
    bounds = np.concatenate([[0], np.cumsum(sizes)])

    size = len(sizes)
    pairs = np.moveaxis(np.indices((size, size, _PROBES))[:2], 0, -1)
    dyads = members[bounds[pairs] + np.random.default_rng(0).integers(sizes[pairs])]
    changes = np.zeros((size, size, len(formula.names)))
    for k in np.flatnonzero(formula.independent):
        probes = formula.changes(np.empty((0, 2), int), dyads.reshape(-1, 2), [k])
        changes[..., k] = probes.reshape(size, size, _PROBES).mean(-1)
    if not formula.nodes.directed:
        changes = (changes + changes.swapaxes(0, 1)) / 2
    return DyadBlocks(
        classes.astype(np.uint16), members.astype(np.uint16), bounds.astype(np.uint16), changes
    )


@njit(cache=True, nogil=True)
def weigh(blocks: DyadBlocks, eta: np.ndarray, directed: bool) -> Weighted:
    """Weigh each dyad by its odds under the independent terms, up to even odds."""
    size, n = len(blocks.changes), len(blocks.classes)
    sizes = blocks.bounds[1:] - blocks.bounds[:-1]
    probability, mass = np.empty((size, size)), np.empty(size * size)
    total = 0.0
    for a in range(size):
        for b in range(size):
            log_odds = 0.0
            for k in range(len(eta)):
                log_odds += blocks.changes[a, b, k] * eta[k]
            probability[a, b] = np.exp(max(-200.0, min(0.0, log_odds)))
            total += probability[a, b] * sizes[a] * sizes[b]
    for a in range(size):
        for b in range(size):
            ordered = (1 - _UNIFORM) * probability[a, b] / total + _UNIFORM / (n * n)
            mass[a * size + b] = ordered * sizes[a] * sizes[b] * len(mass)
            probability[a, b] = ordered if directed else 2 * ordered
    return Weighted(mass, _alias_table(mass), probability)


@njit(cache=True, nogil=True)
def _alias_table(mass: np.ndarray) -> np.ndarray:
    """Walker's aliases for weights of mean 1, which are turned into the thresholds in place."""
    alias, stack = np.arange(len(mass)), np.empty(len(mass), np.int64)
    light, heavy = 0, len(mass)
    for index in range(len(mass)):
        if mass[index] < 1:
            stack[light], light = index, light + 1
        else:
            heavy -= 1
            stack[heavy] = index
    while light > 0 and heavy < len(mass):
        small, large = stack[light - 1], stack[heavy]
        alias[small] = large
        mass[large] -= 1 - mass[small]
        if mass[large] < 1:
            stack[light - 1], heavy = large, heavy + 1
        else:
            light -= 1
    return alias


@inlined
def _member(blocks: DyadBlocks, index: int, stream: np.ndarray) -> Any:
    start, stop = np.int64(blocks.bounds[index]), np.int64(blocks.bounds[index + 1])
    return np.int64(blocks.members[np.uint64(start + below(stream, stop - start))])


@inlined
def draw_dyad(blocks: DyadBlocks, weighted: Weighted, stream: np.ndarray) -> tuple[Any, Any]:
    """Two nodes, which may be the same."""
    place = uniform(stream) * len(weighted.alias)
    block = int(place)
    alias, threshold = weighted.alias[np.uint64(block)], weighted.threshold[np.uint64(block)]
    block += (alias - block) * (place - block >= threshold)
    a, b = divmod(np.uint32(block), np.uint32(len(blocks.changes)))
    return _member(blocks, np.int64(a), stream), _member(blocks, np.int64(b), stream)
