"""A costly function of a row's parameters, for many rows, at about the cost of a few.

Where the rows of a frame differ in at most two parameters, the function is interpolated over
their present range. The series is fitted and checked afresh at every call, and the rows of a
frame in which it does not converge are evaluated one by one, in chunks.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph import Apply, Variable
from pytensor.link.numba.dispatch.basic import (
    numba_funcify_ensure_cache,
    numba_njit,
)
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.backend.ops import Kernel, KernelOp
from pymc_iscl.numerics.chebyshev import bounding_box, fit, interpolate, nodes

# With fewer rows, or more parameters to a row, a plain graph is as good.
MANY_ROWS, FEW_COLUMNS = 512, 16
_FEWEST_ROWS = 40
# Terms of Zhat to evaluate at a time: few enough for the cache.
CHUNK_TERMS = 2**16

# (columns (K, B), frames (B,), *tables) -> the value (B,) and its slopes (K, B)
type RowGraph = Callable[..., tuple[TensorVariable, TensorVariable]]


@numba.njit(cache=True, nogil=True)
def _by_frame(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows in order of frame, and where each frame starts and ends among them."""
    # These loops vectorise, where Numba's own max and arange do not.
    last, order = 0, np.empty(len(frames), np.int64)
    for row in range(len(frames)):
        last, order[row] = max(last, frames[row]), row
    edges = np.zeros(last + 3, np.int64)
    if last == 0:
        edges[1] = len(frames)
        return order, edges[:2]
    for frame in frames:
        edges[frame + 2] += 1
    for frame in range(2, len(edges)):
        edges[frame] += edges[frame - 1]
    for row, frame in enumerate(frames):
        order[edges[frame + 1]] = row
        edges[frame + 1] += 1
    return order, edges[:-1]


@numba.njit(cache=True, nogil=True)
def _gather(columns: np.ndarray, frames: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    chosen, their_frames = np.empty((len(columns), len(rows))), np.empty(len(rows), np.int64)
    for i, row in enumerate(rows):
        their_frames[i] = frames[row]
        for k in range(len(columns)):
            chosen[k, i] = columns[k, row]
    return chosen, their_frames


@numba.njit(cache=True, nogil=True)
def _scatter(values: np.ndarray, rows: np.ndarray, result: np.ndarray) -> None:
    for i, row in enumerate(rows):
        for s in range(len(result)):
            result[s, row] = values[s, i]


def across_rows(
    function: Callable[..., np.ndarray],
    n_outputs: int,
    interpolates: bool = True,
    jit: Callable[[Any], Any] = lambda function: function,
) -> Callable[..., np.ndarray]:
    """Extend ``function(columns (K, B), frames (B,), *tables)``, (n_outputs, B), to many rows.

    The result takes ``(columns, frames, chunk_rows, tables)``. Interpolation is within about 1e-10
    of the first output. Numba runs this same code, if ``jit`` compiles it.
    """

    @jit
    def exactly(columns: Any, frames: Any, rows: Any, chunk: int, tables: Any, result: Any) -> Any:
        for start in range(0, len(rows), chunk):
            block = rows[start : start + chunk]
            chosen, their_frames = _gather(columns, frames, block)
            _scatter(np.ascontiguousarray(function(chosen, their_frames, *tables)), block, result)
        return result

    @jit
    def at_rows(columns: Any, frames: Any, chunk: int, tables: Any) -> np.ndarray:
        result = np.empty((n_outputs, len(frames)))
        order, edges = _by_frame(frames)
        done = 0  # The rows before this, in order, have their results.
        for frame in range(len(edges) - 1 if interpolates else 0):
            rows = order[edges[frame] : edges[frame + 1]]
            if len(rows) < _FEWEST_ROWS:
                continue
            box, axes, sizes = bounding_box(columns, rows)
            budget = len(rows) // 2
            while sizes[0] * sizes[1] <= budget:
                count = sizes[0] * sizes[1]
                budget -= count
                grid, values = nodes(box, axes, sizes), np.empty((n_outputs, count))
                exactly(grid, np.full(count, frame), np.arange(count), chunk, tables, values)
                series, converged = fit(values, sizes)
                if converged:
                    exactly(columns, frames, order[done : edges[frame]], chunk, tables, result)
                    interpolate(series, box, axes, columns, rows, result)
                    done, budget = edges[frame + 1], 0
        return exactly(columns, frames, order[done:], chunk, tables, result)

    return at_rows


class AcrossRows(KernelOp):
    """`across_rows` as a graph operation, differentiable any number of times in the columns.

    Takes (columns (K, R), frames (R,), chunk_rows, *tables); gives the value and its slopes.
    """

    def __init__(
        self, graph: RowGraph, n_columns: int, tables: Sequence[Variable], interpolates: bool = True
    ) -> None:
        self.graph, self.n_columns, self.interpolates = graph, n_columns, interpolates
        inputs = [
            pt.tensor(dtype="float64", shape=(n_columns, None)),
            pt.lvector(),
            *(t.type() for t in tables),
        ]
        value, slopes = graph(*inputs)
        self.function = ArrayFunction(inputs, [pt.concatenate([value[None], slopes])])

    def make_node(self, columns: TensorVariable, frames: TensorVariable, *rest: Any) -> Apply:
        n_rows = frames.type.shape[0]
        outputs = [
            pt.tensor(dtype="float64", shape=(n_rows,)),
            pt.tensor(dtype="float64", shape=(self.n_columns, n_rows)),
        ]
        return Apply(self, [columns, frames, *map(pt.as_tensor, rest)], outputs)

    def kernel(self, jit: Callable[[Kernel], Kernel], inner: Kernel | None = None) -> Kernel:
        inner = inner or (lambda *args: self.function(*args)[0])
        at_rows = across_rows(inner, self.n_columns + 1, self.interpolates, jit)

        @jit
        def value_and_slopes(columns: Any, frames: Any, chunk_rows: Any, *tables: Any) -> Any:
            result = at_rows(
                np.ascontiguousarray(columns), frames.copy(), chunk_rows.item(), tables
            )
            return result[0], result[1:]

        return value_and_slopes

    def for_numba(self) -> tuple[Kernel, str | None]:
        graph = self.function.inputs, self.function.outputs
        rewritten = pm.compile(*graph, mode="NUMBA", on_unused_input="ignore").maker.fgraph
        inner, key = numba_funcify_ensure_cache(rewritten, squeeze_output=True)
        return self.kernel(numba_njit, inner), key

    def for_jax(self, *inputs: Variable) -> list[Variable]:
        columns, frames, _, *tables = inputs
        return list(self.graph(columns, frames, *tables))

    def infer_shape(self, node: Apply, shapes: list[tuple]) -> list[tuple]:
        return [shapes[1], shapes[0]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i == 0] * 2 for i in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        (columns, frames, _, *tables), (of_value, of_slopes) = inputs, cotangents
        parts = []
        if not isinstance(of_value.type, DisconnectedType):
            parts.append(of_value * outputs[1])
        if not isinstance(of_slopes.type, DisconnectedType):
            own = columns.copy()
            slopes = self.graph(own, frames, *tables)[1]
            parts.append(pt.grad(None, own, known_grads={slopes: of_slopes}))
        return [sum(parts[1:], parts[0]), *(disconnected_type() for _ in inputs[1:])]
