"""A quadratic form and its gradient, in one pass over half of the matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba import njit
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph import Apply, Variable
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.ops import Kernel, KernelOp


@njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
def _half_square(steps: np.ndarray, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, products = np.zeros(len(steps)), np.zeros(steps.shape)
    for row in range(len(steps)):
        step, product = steps[row], products[row]
        for i in range(matrices.shape[1]):
            line, own, total = matrices[row, i], step[i], 0.0
            for j in range(i):
                total += line[j] * step[j]
                product[j] += line[j] * own
            product[i] = total + line[i] * own
            values[row] += own * (total + line[i] * own / 2)
    return values, products


class HalfSquare(KernelOp):
    """d' Q d / 2 (R,) and Q d (R, K), for d (R, K) and Q (R, K, K), symmetric or else empty."""

    __props__ = ()
    gufunc_signature = "(r,k),(r,m,m)->(r),(r,k)"

    def make_node(self, steps: TensorVariable, matrices: TensorVariable) -> Apply:
        values = pt.tensor(dtype="float64", shape=steps.type.shape[:1])
        return Apply(self, [steps, matrices], [values, steps.type()])

    def kernel(self, jit: Callable[[Kernel], Kernel]) -> Kernel:
        @jit
        def half_square(steps: Any, matrices: Any) -> Any:
            return _half_square(np.ascontiguousarray(steps), np.ascontiguousarray(matrices))

        return half_square

    def for_jax(self, *inputs: Variable) -> list[Variable]:
        steps, matrices = inputs
        products = (matrices @ steps[..., None])[..., 0]
        return [(steps * products).sum(1) / 2, products]

    def infer_shape(self, node: Apply, shapes: list[tuple]) -> list[tuple]:
        return [shapes[0][:1], shapes[0]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, True], [False, False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        (of_values, of_products), parts = cotangents, []
        if not isinstance(of_values.type, DisconnectedType):
            parts.append(of_values[:, None] * outputs[1])
        if not isinstance(of_products.type, DisconnectedType):
            parts.append(self(of_products, inputs[1])[1])
        return [sum(parts[1:], parts[0]), disconnected_type()]
