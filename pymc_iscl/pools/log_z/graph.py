"""log Zhat for any energy, as a plain graph."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable

from pymc_iscl.energy import Energy


def log_z_graph(
    energy: Energy,
    params: Sequence[TensorVariable],
    points: TensorVariable,
    log_weights: TensorVariable,
    careful: bool = True,
) -> TensorVariable:
    """log Zhat for a batch of parameters, from points ([R,] M, *event) and weights ([R,] M).

    It need not be ``careful`` if phi neither vanishes nor nears overflow on the pool, which halves
    the work.
    """
    event_ndim = energy.x.ndim
    cores = zip(params, energy.signature.param_ndims, strict=True)
    rows = [pt.expand_dims(param, param.ndim - ndim) for param, ndim in cores]
    terms = energy(points, rows) + log_weights
    if not careful:
        return pt.logsumexp(terms, axis=-1)
    terms = disconnected_grad(terms)
    top = terms.max(-1, keepdims=True)
    # Where phi is negligible its derivative may overflow, and 0 * inf is NaN. So the gradient is
    # taken with each such point replaced by the heaviest.
    dead = terms < top - 60
    best = terms.argmax(-1, keepdims=True)
    is_shared = points.ndim == event_ndim + 1
    heaviest = points[best] if is_shared else points[pt.arange(points.shape[0])[:, None], best]
    safe = pt.switch(pt.shape_padright(dead, event_ndim), heaviest, points)
    shifted = energy(safe, rows) + log_weights - top
    return top[..., 0] + pt.log(pt.exp(pt.switch(dead, -np.inf, shifted)).sum(-1))


def in_chunks(
    function: Callable[..., TensorVariable], rows: Sequence[TensorVariable], chunk_size: int
) -> TensorVariable:
    """``function(*rows)`` (R,), computed ``chunk_size`` rows at a time to bound its memory."""
    varying = [row for row in rows if not row.type.broadcastable[0]]
    n_rows = varying[0].shape[0]
    n_chunks = (n_rows + chunk_size - 1) // chunk_size
    index = pt.minimum(pt.arange(n_chunks * chunk_size), n_rows - 1).reshape((-1, chunk_size))

    def one_chunk(*pieces: TensorVariable) -> TensorVariable:
        piece_of = dict(zip(varying, pieces, strict=True))
        return function(*(piece_of.get(row, row) for row in rows))

    values = pytensor.scan(one_chunk, [row[index] for row in varying], return_updates=False)
    return values.ravel()[:n_rows]
