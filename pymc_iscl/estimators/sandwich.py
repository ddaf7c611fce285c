"""The covariance of a cost's gradient, which is the filling of the sandwich."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from pymc_iscl.estimators.base import Influence

_MAX_LEVERAGE = 0.9


def left_out(influence: Influence, scale: float) -> Influence:
    """The jackknife's influences, for which each point meets the curvature of the others alone.

    The coordinates are those in which ``scale`` times the cost has the identity as its Hessian.
    """
    if influence.curvatures is None:
        return influence
    values, vectors = np.linalg.eigh(scale * influence.curvatures)
    along = np.einsum("npq,np->nq", vectors, influence.scores) / (
        1 - values.clip(max=_MAX_LEVERAGE)
    )
    scores = np.einsum("npq,nq->np", vectors, along) * np.sqrt(1 - 1 / influence.counts.sum())
    return replace(influence, scores=scores)


def filling(influences: Sequence[Influence], size: int) -> tuple[np.ndarray, np.ndarray]:
    """The parts (P, P) that are due to the data, and to the pools."""
    pools: dict[Hashable, Influence] = {}
    for each in influences:
        # A pool that serves twice is one sample, not two.
        if each.pool in pools:
            each = replace(each, scores=each.scores + pools[each.pool].scores)
        if each.pool is not None:
            pools[each.pool] = each
    zero = np.zeros((size, size))
    return (
        sum((each.scatter() for each in influences if each.pool is None), zero),
        sum((each.scatter() for each in pools.values()), zero),
    )
