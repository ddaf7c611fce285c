"""The sum of exp(c' W c) over all indicator vectors c, as a few matrix products.

A site with L levels has L - 1 entries of c, of which at most one is 1. With the sites in three
blocks, the sum is the trace of a product of three tables, one for each pair of blocks. It takes
L^(2d/3) exponentials, where a plain sum takes L^d.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba import njit
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Variable
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.ops import Kernel, KernelOp
from pymc_iscl.numerics.fast_exp import exp_nonpositive

# Below this, the products have lost terms to underflow.
_SMALLEST_SUM = 1e-250


@njit(cache=True)
def _block_states(levels: np.ndarray, block: int) -> np.ndarray:
    """The vectors (states, size) that are 0 outside one block."""
    first, last = block * len(levels) // 3, (block + 1) * len(levels) // 3
    states = np.zeros((levels[first:last].prod(), levels.sum() - len(levels)))
    for row in range(len(states)):
        digits, place = row, levels[:first].sum() - first
        for n_levels in levels[first:last]:
            digits, level = divmod(digits, n_levels)
            if level:
                states[row, place + level - 1] = 1
            place += n_levels - 1
    return states


@njit(cache=True, fastmath={"contract", "reassoc"}, error_model="numpy")
def _scaled_exp(logs: np.ndarray) -> tuple[np.ndarray, float]:
    table, top = np.empty_like(logs), logs[0, 0]
    source, target = logs.ravel(), table.ravel()
    for value in source:
        top = value if value > top else top
    for i in range(len(source)):
        target[i] = exp_nonpositive(source[i] - top)
    return table, top


@njit(cache=True)
def _term_by_term(logs: list[np.ndarray], masses: list[np.ndarray]) -> float:
    """Fill in the masses without a product that could underflow. Returns their log scale."""
    top = -np.inf
    for summing in (False, True):
        for a, b, c in np.ndindex(len(logs[0]), len(logs[1]), len(logs[2])):
            value = logs[0][a, b] + logs[1][b, c] + logs[2][c, a]
            top = max(top, value)
            if summing:
                mass = np.exp(value - top)
                masses[0][a, b] += mass
                masses[1][b, c] += mass
                masses[2][c, a] += mass
    return top


@njit(cache=True, fastmath={"contract", "reassoc"}, error_model="numpy")
def _one_row(weights: np.ndarray, states: list[np.ndarray], moments: np.ndarray) -> float:
    logs, tables, masses = states.copy(), states.copy(), states.copy()
    scale, size = 0.0, len(weights)
    for k in range(3):
        pull = states[k] @ weights
        table = (2 * pull) @ states[(k + 1) % 3].T
        for i in range(len(table)):
            own = np.dot(pull[i], states[k][i])
            for j in range(table.shape[1]):
                table[i, j] += own
        logs[k] = table
        tables[k], top = _scaled_exp(table)
        scale += top
    for k in range(3):
        masses[k] = tables[k] * (tables[(k + 2) % 3].T @ tables[(k + 1) % 3].T)
    if masses[0].sum() < _SMALLEST_SUM:
        scale = _term_by_term(logs, masses)
    total = masses[0].sum()
    for k in range(3):
        partners = masses[k] @ states[(k + 1) % 3]
        for i in range(len(partners)):
            half = masses[k][i].sum() / 2
            for j in range(size):
                partners[i, j] += half * states[k][i, j]
        part = states[k].T @ partners
        for i, j in np.ndindex(size, size):
            moments[i, j] += (part[i, j] + part[j, i]) / total
    return scale + np.log(total)


@njit(cache=True, nogil=True)
def log_z_and_moments(weights: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log Z (R,) and the means of c c' (R, d, d), for symmetric W (R, d, d)."""
    n_rows, size, _ = weights.shape
    states = [_block_states(levels, block) for block in range(3)]
    log_z, moments = np.empty(n_rows), np.zeros_like(weights)
    for row in range(n_rows):
        # Rows of one group share their parameters.
        twin = 0
        while twin < row and not _are_equal(weights[twin], weights[row]):
            twin = twin + 1 if twin < 255 else row
        if twin < row:
            log_z[row] = log_z[twin]
            for i, j in np.ndindex(size, size):
                moments[row, i, j] = moments[twin, i, j]
        else:
            log_z[row] = _one_row(weights[row], states, moments[row])
    return log_z, moments


@njit(cache=True)
def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    for i, j in np.ndindex(first.shape):  # noqa: SIM110 (Numba has no generator expressions)
        if first[i, j] != second[i, j]:
            return False
    return True


def _plain_graph(weights: TensorVariable, levels: tuple[int, ...]) -> list[TensorVariable]:
    states = [_block_states(np.array(levels), block) for block in range(3)]
    pulls = [each @ weights for each in states]
    first, second, third = (
        2 * pulls[k] @ states[(k + 1) % 3].T + (pulls[k] * states[k]).sum(2, keepdims=True)
        for k in range(3)
    )
    log_z = pt.logsumexp(first[..., None] + second[:, None] + third.mT[:, :, None], axis=(1, 2, 3))
    slope = pt.grad(log_z.sum(), weights)
    return [log_z, (slope + slope.mT) / 2]


class QuadraticLogZ(KernelOp):
    """`log_z_and_moments` as a graph operation, differentiable any number of times."""

    __props__ = ("levels",)
    gufunc_signature = "(r,d,d)->(r),(r,d,d)"

    def __init__(self, levels: tuple[int, ...]) -> None:
        self.levels = levels

    def make_node(self, weights: TensorVariable) -> Apply:
        return Apply(
            self,
            [weights],
            [pt.tensor(dtype="float64", shape=weights.type.shape[:1]), weights.type()],
        )

    def kernel(self, jit: Callable[[Kernel], Kernel]) -> Kernel:
        levels = self.levels

        @jit
        def quadratic_log_z(weights: Any) -> Any:
            return log_z_and_moments(weights.copy(), np.array(levels))

        return quadratic_log_z

    def for_jax(self, *inputs: Variable) -> list[Variable]:
        return _plain_graph(inputs[0], self.levels)

    def infer_shape(self, node: Apply, shapes: list[tuple]) -> list[tuple]:
        return [shapes[0][:1], shapes[0]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        [weights], (of_log_z, of_moments), parts = inputs, cotangents, []
        if not isinstance(of_log_z.type, DisconnectedType):
            parts.append(of_log_z[:, None, None] * outputs[1])
        if not isinstance(of_moments.type, DisconnectedType):
            moments = _plain_graph(weights, self.levels)[1]
            parts.append(pt.grad(None, weights, known_grads={moments: of_moments}))
        return [pt.add(*parts) if len(parts) > 1 else parts[0]]
