"""Which model a result came from."""

import weakref

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.compile.sharedvalue import SharedVariable

from pymc_iscl.backend.evaluate import evaluate, is_data
from pymc_iscl.distributions.core.fingerprint import digest

# By a digest of the draws, for as long as the result lives. A DataTree cannot hold a model.
_models: dict[str, dict[int, pm.Model]] = {}


def _key(idata: xr.DataTree) -> str:
    posterior = idata["posterior"].to_dataset()
    return "".join(digest(posterior[name].values[0, :20]) for name in sorted(posterior))


def _forget(key: str, owner: int) -> None:
    del _models[key][owner]
    if not _models[key]:
        del _models[key]


def remember(idata: xr.DataTree, model: pm.Model) -> None:
    _models.setdefault(key := _key(idata), {})[id(idata)] = model
    weakref.finalize(idata, _forget, key, id(idata))


def model_of(idata: xr.DataTree, model: pm.Model | None) -> pm.Model:
    """The model given, or else the one that made the result, or else the one in context."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise TypeError("Expected the result of iscl.sample or pm.sample, with a posterior group.")
    makers = _models.get(_key(idata), {})
    model = model or makers.get(id(idata)) or next(iter(makers.values()), None)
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
