"""Find the jumps and kinks of an energy, which automatic derivatives pass over in silence."""

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.traversal import ancestors

from pymc_iscl.energy.trace import Params
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.estimators.observations import Observations

_ROUGH = (
    *(ps.Abs, ps.Sign, ps.Clip, ps.Maximum, ps.Minimum, ps.LogicalComparison),
    *(ps.Floor, ps.Ceil, ps.Mod, ps.IntDiv, ps.Cast, ps.Sqrt),
)
_SEGMENTS, _POINTS, _ZOOMS = 24, 129, 2


def _may_be_rough(observations: Observations) -> bool:
    energy = observations.term.energy
    nodes = (var.owner for var in ancestors([energy.output]) if var.owner)
    return any(
        isinstance(getattr(node.op, "scalar_op", None), _ROUGH)
        and energy.x in ancestors(node.inputs)
        for node in nodes
    )


@np.errstate(all="ignore")
def check_smooth(observations: Observations, params: Params, allow_kinks: bool) -> None:
    """Raise if log phi jumps, or has a kink, on lines between observations.

    Zooming in on the sharpest bend of a line flattens it if log phi is smooth, keeps it at a kink,
    and sharpens it at a jump.
    """
    if not observations.once("rough", lambda: _may_be_rough(observations)):
        return
    values, lines = observations.values, np.arange(_SEGMENTS)
    order = np.argsort(values.reshape(len(values), -1)[:, 0])
    pairs = np.random.default_rng(0).integers(len(values), size=(2, _SEGMENTS))
    pairs[:, 0] = order[[0, -1]]
    starts, ends = values[pairs][:, :, None]
    rows = [param[pairs[0] if len(param) > 1 else 0 * lines] for param in params]
    # Short of the ends, where a pole on the boundary would look like a jump.
    low, high, bends = np.full(_SEGMENTS, 0.02), np.full(_SEGMENTS, 0.98), []
    for _ in range(1 + _ZOOMS):
        times = np.linspace(low, high, _POINTS, axis=1)
        x = starts + times.reshape(times.shape + (1,) * (values.ndim - 1)) * (ends - starts)
        energy = observations.term.energy.evaluate(x, rows)
        step = (high - low) / (_POINTS - 1)
        changes = np.abs(np.diff(energy, 2)) - 1e-13 * np.abs(energy).max(1, keepdims=True)
        changes = np.where(changes > 0, changes, 0) / step[:, None]
        sharpest = changes.argmax(1)
        bends.append(changes[lines, sharpest])
        low, high = times[lines, sharpest], times[lines, sharpest + 2]
    growth = np.where(bends[0] > 0, bends[-1] / bends[0], 0)
    for line in np.flatnonzero(growth > (300 if allow_kinks else 0.1))[:1]:
        fault = "jump" if growth[line] > 300 else "kink"
        place = np.array2string(x[line, sharpest[line] + 1], precision=4, threshold=8)
        others = "GA or CL" if fault == "jump" else "GA, CL or KSD"
        raise UnsupportedError(
            f"{observations.name}: log_phi has a {fault} near x = {place}, which this method's "
            f"derivatives would miss. Use {others}."
        )
