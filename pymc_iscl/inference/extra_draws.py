"""More draws than usual, for a model whose pools cost far more than its gradients."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_iscl.inference.objective import Objective
from pymc_iscl.partition.paths import TunedPath

_FEW_PARAMETERS, _CHAINS = 32, 4
# Below this many effective draws for each draw, a run is repeated at up to _MAX_THINNING times
# the length, within _MAX_WORK entries of the pools.
_SLOW, _MAX_THINNING, _MAX_WORK = 0.3, 5, 1e10


def _is_cheap(objective: Objective) -> bool:
    tuned = [n for n in objective.simulated if isinstance(n.path, TunedPath)]
    is_small = objective.variables.continuous.all() and objective.free.sum() <= _FEW_PARAMETERS
    return bool(is_small) and 0 < len(tuned) == len(objective.model.observed_RVs)


def with_more_chains(objective: Objective, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of ``pm.sample``, with four chains if they are cheap and none were asked."""
    if kwargs.get("chains") or kwargs.get("initvals") or not _is_cheap(objective):
        return kwargs
    return kwargs | {"chains": max(_CHAINS, kwargs.get("cores") or 1)}


def thinning(objective: Objective, idata: xr.DataTree) -> int:
    """How many times longer a run should be, if it mixed slowly, as it does beside a wall."""
    if not _is_cheap(objective) or idata["posterior"].sizes["draw"] < 100:
        return 1
    import arviz as az  # Slow to import.

    names, steps = [rv.name for rv in objective.model.free_RVs], idata["sample_stats"]["n_steps"]
    with np.errstate(all="ignore"):
        sizes = az.ess(idata["posterior"].to_dataset()[names])
    share = min(float(size.min()) for size in sizes.values()) / steps.size
    work = int(steps.sum()) * sum(n.grid.points.size * n.rows.n_rows for n in objective.simulated)
    return int(np.clip(_MAX_WORK / work, 1, _MAX_THINNING)) if share < _SLOW else 1
