"""An exponential for compiled loops."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic


@intrinsic
def _float_from_bits(context: Any, bits: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(numba.float64))

    return numba.float64(numba.int64), build


@numba.njit(fastmath={"contract"}, inline="always", error_model="numpy")
def exp_nonpositive(x: float) -> float:
    """exp to 1e-14, as straight-line code that vectorises; libm's does not."""
    clipped = x if x > -700.0 else -700.0
    twos = np.floor(clipped * 1.4426950408889634 + 0.5)
    r = clipped - twos * 0.6931471805599453
    series = 1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r / 39916800)))
    series = 1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * series)))
    value = (1 + r * (1 + r * (0.5 + r * series))) * _float_from_bits((np.int32(twos) + 1023) << 52)
    return value if x > -700.0 else (0.0 if x == x else x)
