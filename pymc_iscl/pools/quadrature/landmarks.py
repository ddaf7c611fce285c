"""What the graph of log phi says of where a narrow peak may stand, though no slope leads to it."""

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.backend.memory import memoised
from pymc_iscl.energy import Energy
from pymc_iscl.energy.trace import batched

_MAX_CONSTANTS = 256


def _scalar_op(var: Variable) -> ps.ScalarOp | None:
    return getattr(var.owner and var.owner.op, "scalar_op", None)


@memoised
def constants(energy: Energy) -> np.ndarray:
    """Events (n, *event) that the graph names; on a line, also those midway between them."""
    shape = energy.event_shape
    found = [np.empty((0, *shape))]
    for var in ancestors([energy.output]):
        if isinstance(var, pt.TensorConstant) and var.data.shape[var.ndim - len(shape) :] == shape:
            found.append(var.data.reshape(-1, *shape)[:_MAX_CONSTANTS])
    events = np.concatenate(found, dtype=float)
    events = np.unique(events[np.isfinite(events).all(tuple(range(1, events.ndim)))], axis=0)
    return events if shape else np.r_[events, (events[1:] + events[:-1]) / 2]


@memoised
def components(energy: Energy) -> ArrayFunction | None:
    """The logs (n, C) of the parts that phi may be a sum of, given n events and the parameters.

    A part is an exponential or a reciprocal. Alone, each has a slope that leads to its peak.
    """
    parts = []
    for var in ancestors([energy.output]):
        op = _scalar_op(var)
        is_exponential = isinstance(op, ps.Exp | ps.Softplus)
        if is_exponential or isinstance(op, ps.TrueDiv | ps.Reciprocal):
            inner = var.owner.inputs[-1]
            # A sum of exponentials subtracts its greatest term, which would flatten each peak.
            if isinstance(_scalar_op(inner), ps.Sub):
                term, shift = inner.owner.inputs
                inner = term if term in ancestors([shift]) else inner
            if energy.x in ancestors([inner]):
                # A power of the reciprocal has the same peak, and an integral.
                power = 3 + np.prod(energy.event_shape)
                parts.append((inner if is_exponential else -power * pt.log(abs(inner))).ravel())
    if not parts:
        return None
    x = batched(energy.x, None)
    values = energy.bind(pt.concatenate(parts), energy.params, {energy.x: x})
    return ArrayFunction([x, *energy.params], [values])
