"""Which model a result came from."""

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.compile.sharedvalue import SharedVariable

from pymc_iscl.backend.evaluate import evaluate, is_data
from pymc_iscl.backend.memory import Memory


def remember(idata: xr.DataTree, model: pm.Model) -> None:
    """An encoding follows its variable through selections and copies, and no file keeps it."""
    for variable in idata["posterior"].data_vars.values():
        variable.encoding["iscl"] = Memory(model=model)


def model_of(idata: xr.DataTree, model: pm.Model | None) -> pm.Model:
    """The model given, or else the one that made the result, or else the one in context."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise TypeError("Expected the result of iscl.sample or pm.sample, with a posterior group.")
    memories = (var.encoding.get("iscl") for var in idata["posterior"].data_vars.values())
    model = model or next((memory["model"] for memory in memories if memory), None)
    if (model := model or pm.Model.get_context(error_if_none=False)) is None:
        raise ValueError(
            "This result is from plain pm.sample or from a file, so its model is needed. Pass "
            "model=, or make the call inside `with model:`."
        )
    if absent := [rv.name for rv in model.free_RVs if rv.name not in idata["posterior"]]:
        raise ValueError(f"The result has no draws of {', '.join(absent)}. Is it from this model?")
    return model


def check_result(idata: xr.DataTree, model: pm.Model) -> None:
    """Raise if the model's data are not those that the result records."""
    shared = {v.name: v for v in model.data_vars if isinstance(v, SharedVariable)}
    observed = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
    for group, variables in (("constant_data", shared), ("observed_data", observed)):
        for name, then in (idata[group].data_vars if group in idata.children else {}).items():
            if name in variables and is_data(variables[name]):
                now = evaluate(variables[name])
                if not np.array_equal(now.ravel(), then.values.ravel(), equal_nan=True):
                    raise ValueError(
                        f"{name} has changed since the result was sampled. Restore it with "
                        "pm.set_data, or sample again."
                    )
