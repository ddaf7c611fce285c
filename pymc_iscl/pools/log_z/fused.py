"""log Zhat and its gradient for an exponential family, in one compiled pass."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph import Apply, Variable
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.across_rows import FEW_COLUMNS, MANY_ROWS, AcrossRows, across_rows
from pymc_iscl.backend.ops import Kernel, KernelOp
from pymc_iscl.numerics.fast_exp import exp_nonpositive

# No "nnan" or "ninf": a NaN or an infinity must reach the result.
_FAST = {"contract", "reassoc", "nsz"}
_BLOCK = 1024
_FEW_ROWS, _CACHED = 8, 2**16


@numba.njit(cache=True, fastmath=_FAST, error_model="numpy", nogil=True)
def log_z_and_mean(
    natural: np.ndarray, statistics: np.ndarray, log_weights: np.ndarray, frames: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """log Zhat (R,) and the mean statistics (R, K).

    Takes ``natural`` (R, K), ``statistics`` (P, K, M), ``log_weights`` (P, M), ``frames`` (R,).
    """
    n_rows, n_statistics = natural.shape
    n_points = log_weights.shape[1]
    log_z, mean = np.empty(n_rows), np.zeros((n_rows, n_statistics))
    terms = np.empty(min(n_points, _BLOCK))
    for row in range(n_rows):
        frame, top, total = frames[row], -1e308, 0.0
        # In blocks, so that the statistics are still in cache for their second use.
        for start in range(0, n_points, _BLOCK):
            size = min(_BLOCK, n_points - start)
            weights = log_weights[frame, start : start + size]
            for m in range(size):
                terms[m] = weights[m]
            for k in range(n_statistics):
                column, coefficient = statistics[frame, k, start : start + size], natural[row, k]
                for m in range(size):
                    terms[m] += coefficient * column[m]
            previous = top
            for m in range(size):
                top = terms[m] if terms[m] > top else top
            for m in range(size):
                terms[m] = exp_nonpositive(terms[m] - top)
            rescale = exp_nonpositive(previous - top)
            total *= rescale
            for m in range(size):
                total += terms[m]
            for k in range(n_statistics):
                column, moment = statistics[frame, k, start : start + size], 0.0
                for m in range(size):
                    moment += terms[m] * column[m]
                mean[row, k] = mean[row, k] * rescale + moment
        log_z[row] = top + np.log(total)
        for k in range(n_statistics):
            mean[row, k] /= total
    return log_z, mean


def _terms(
    natural: Variable, statistics: Variable, log_weights: Variable, frames: Variable
) -> TensorVariable:
    return (natural[:, :, None] * statistics[frames]).sum(1) + log_weights[frames]


class FusedLogZ(KernelOp):
    """`log_z_and_mean` as a graph operation, differentiable any number of times in ``natural``."""

    __props__ = ()
    gufunc_signature = "(r,k),(p,k,m),(p,m),(r)->(r),(r,k)"

    def make_node(self, *inputs: TensorVariable) -> Apply:
        natural = inputs[0]
        return Apply(
            self, inputs, [pt.tensor(dtype="float64", shape=natural.type.shape[:1]), natural.type()]
        )

    def kernel(self, jit: Callable[[Kernel], Kernel]) -> Kernel:
        @jit
        def fused_log_z(natural: Any, statistics: Any, log_weights: Any, frames: Any) -> Any:
            return log_z_and_mean(
                np.ascontiguousarray(natural),
                np.ascontiguousarray(statistics),
                np.ascontiguousarray(log_weights),
                np.ascontiguousarray(frames),
            )

        return fused_log_z

    def for_jax(self, *inputs: Variable) -> list[Variable]:
        terms = _terms(*inputs)
        log_z = pt.logsumexp(terms, axis=1)
        return [log_z, (pt.exp(terms - log_z[:, None])[:, None] * inputs[1][inputs[3]]).sum(2)]

    def infer_shape(self, node: Apply, shapes: list[tuple]) -> list[tuple]:
        return [shapes[0][:1], shapes[0]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, True]] + [[False, False]] * 3

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        (log_z, mean), (of_log_z, of_mean) = outputs, cotangents
        parts = []
        if not isinstance(of_log_z.type, DisconnectedType):
            parts.append(of_log_z[:, None] * mean)
        if not isinstance(of_mean.type, DisconnectedType):
            centred = inputs[1][inputs[3]] - mean[:, :, None]
            weighted = pt.exp(_terms(*inputs) - log_z[:, None])[:, None] * centred
            parts.append((centred * (of_mean[:, :, None] * weighted).sum(1)[:, None]).sum(2))
        return [sum(parts[1:], parts[0]), *(disconnected_type() for _ in range(3))]


def log_z_of_rows(
    natural: np.ndarray, statistics: np.ndarray, log_weights: np.ndarray, frames: np.ndarray
) -> np.ndarray:
    """The log Zhat of `log_z_and_mean`, interpolated across the rows if they are many.

    It is convex and analytic in ``natural``, so nothing can hide between the nodes.
    """
    if (
        _FEW_ROWS < len(natural) < MANY_ROWS
        and statistics[0].size > _CACHED
        and statistics.shape[2] > _BLOCK
    ):
        # Every row takes its turn at a part of the pool while that is in the cache.
        halves = zip(
            *(np.array_split(t, 2, axis=-1) for t in (statistics, log_weights)), strict=True
        )
        return np.logaddexp(*(log_z_of_rows(natural, t, w, frames) for t, w in halves))
    statistics, log_weights = np.ascontiguousarray(statistics), np.ascontiguousarray(log_weights)
    if len(natural) < MANY_ROWS or natural.shape[1] > FEW_COLUMNS:
        return log_z_and_mean(natural, statistics, log_weights, frames)[0]

    def exactly(columns: np.ndarray, frames: np.ndarray) -> np.ndarray:
        return log_z_and_mean(columns.T.copy(), statistics, log_weights, frames)[0][None]

    return across_rows(exactly, 1)(natural.T.copy(), frames, len(frames), ())[0]


def log_z_graph_of_rows(
    natural: TensorVariable, statistics: Variable, log_weights: Variable, frames: Variable
) -> TensorVariable:
    """`log_z_of_rows` as a graph."""
    n_rows, size, tables = frames.type.shape[0], natural.type.shape[1], (statistics, log_weights)
    if (n_rows or 0) < MANY_ROWS or size is None or size > FEW_COLUMNS:
        return FusedLogZ()(natural, *tables, frames)[0]

    def graph(columns: TensorVariable, frames: Variable, *tables: Variable) -> tuple:
        log_z, mean = FusedLogZ()(columns.T, *tables, frames)
        return log_z, mean.T

    return AcrossRows(graph, size, tables)(natural.T, frames, n_rows, *tables)[0]
