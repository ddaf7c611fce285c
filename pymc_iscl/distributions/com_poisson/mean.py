"""The log rate at which the distribution has a given mean, as a graph operation."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Variable
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.across_rows import across_rows
from pymc_iscl.backend.ops import Dispatched, Kernel, KernelOp
from pymc_iscl.distributions.com_poisson.series import solve_log_rate
from pymc_iscl.normalisers.rows import EntrywiseOp

_STEP = 1e-4


class LogRate(KernelOp, EntrywiseOp, Dispatched):
    """Takes the log mean and nu. Gives the log rate, and its slopes in each."""

    __props__ = ()
    rules = ("vectorize",)

    def make_node(self, log_mean: TensorVariable, nu: TensorVariable) -> Apply:
        inputs = pt.broadcast_arrays(log_mean, nu)
        return Apply(self, inputs, [inputs[0].type() for _ in range(3)])

    def kernel(self, jit: Callable[[Kernel], Kernel]) -> Kernel:
        at_rows = across_rows(solve_log_rate, 3, jit=jit)

        @jit
        def log_rate(log_mean: Any, nu: Any) -> Any:
            shape, size = log_mean.shape, log_mean.size
            columns = np.vstack((log_mean.ravel(), nu.ravel()))
            result = np.empty((3, 0))
            if size:
                result = at_rows(columns, np.zeros(size, np.int64), size, ())
            return result[0].reshape(shape), result[1].reshape(shape), result[2].reshape(shape)

        return log_rate

    def for_jax(self, *inputs: Variable) -> None:
        from pytensor.link.jax.dispatch import jax_funcify  # Optional, and slow to import.

        jax_funcify.register(LogRate)(_as_callback)

    def infer_shape(self, node: Apply, shapes: list[tuple]) -> list[tuple]:
        return shapes[:1] * 3

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        log_mean, nu = inputs
        steps = [(_STEP, 0.0), (0.0, _STEP * nu)]

        def slope(output: int, wrt: int) -> TensorVariable:
            if output == 0:
                return outputs[1 + wrt]
            # Second derivatives are central differences of the exact first ones.
            ahead, behind = (
                self(log_mean + sign * steps[wrt][0], nu + sign * steps[wrt][1]) for sign in (1, -1)
            )
            return (ahead[output] - behind[output]) / (2 * steps[wrt][wrt])

        used = [i for i, c in enumerate(cotangents) if not isinstance(c.type, DisconnectedType)]
        return [sum(cotangents[i] * slope(i, wrt) for i in used) for wrt in range(2)]

    def vectorize(self, node: Apply, *inputs: TensorVariable) -> list[Variable]:
        return self.make_node(*inputs).outputs


def _as_callback(op: LogRate, **_: Any) -> Callable[..., Any]:
    import jax

    @jax.custom_jvp
    def log_rate(log_mean: Any, nu: Any) -> Any:
        types = (jax.ShapeDtypeStruct(nu.shape, nu.dtype),) * 3

        def on_host(*inputs: Any) -> Any:
            return op.kernel(lambda function: function)(*map(np.asarray, inputs))

        return jax.pure_callback(on_host, types, log_mean, nu, vmap_method="broadcast_all")

    @log_rate.defjvp
    def first_order(inputs: Any, changes: Any) -> Any:
        outputs = log_rate(*inputs)
        unknown = np.nan * outputs[0]
        return outputs, (outputs[1] * changes[0] + outputs[2] * changes[1], unknown, unknown)

    return log_rate
