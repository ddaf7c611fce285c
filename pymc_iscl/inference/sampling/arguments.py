"""The arguments that `sample` shares with ``pm.sample``."""

import inspect
import warnings
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pymc.initial_point import convert_str_to_rv_dict
from pymc.pytensorf import replace_vars_in_graphs
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import CompoundStep
from pymc.step_methods.hmc.base_hmc import BaseHMC
from pytensor.graph import Variable
from pytensor.tensor import as_tensor

from pymc_iscl.arguments import whole_number
from pymc_iscl.backend.evaluate import evaluate

type Start = dict[str, np.ndarray]


def _refuse_unknown(argument: str, names: Any, known: Any) -> None:
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"{argument} has {unknown}, but the model has only {sorted(known)}.")


def checked(model: pm.Model, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments in their present form. A mistake raises now, before any pool is fitted."""
    kwargs = kwargs.copy()
    if not kwargs.pop("return_inferencedata", True):
        raise ValueError("iscl.sample always returns a DataTree: leave out return_inferencedata.")
    if (nuts := kwargs.pop("nuts_sampler_kwargs", None)) is not None:
        warnings.warn("`nuts_sampler_kwargs` is deprecated. Use `nuts={...}`.", FutureWarning, 3)
        if "nuts" in kwargs:
            raise ValueError("Cannot pass both `nuts_sampler_kwargs` and `nuts=`. Use `nuts=`.")
        kwargs["nuts"] = nuts
    # PyMC hands what it does not know to its NUTS, or to the step method of that name.
    known = {key for f in (pm.sample, pm.NUTS, BaseHMC) for key in inspect.signature(f).parameters}
    if unknown := kwargs.keys() - known - {step.name for step in STEP_METHODS}:  # type: ignore[attr-defined]
        raise TypeError(f"Neither iscl.sample nor pm.sample takes {', '.join(sorted(unknown))}.")
    for name, least in {"draws": 1, "tune": 0, "chains": 1, "cores": 1}.items():
        if kwargs.get(name) is not None:
            whole_number(name, kwargs[name], least)
    if (names := kwargs.get("var_names")) is not None:
        kwargs["var_names"] = [names] if isinstance(names, str) else list(names)
        _refuse_unknown("var_names", kwargs["var_names"], {v.name for v in model.unobserved_RVs})
    for initvals in by_chain(kwargs.get("initvals")):
        names = [getattr(key, "name", key) for key in initvals]
        _refuse_unknown("initvals", names, {v.name for v in model.free_RVs + model.value_vars})
    return kwargs


def by_chain(initvals: Any) -> list[dict]:
    """One entry if all the chains share it."""
    return [each or {} for each in ([initvals] if isinstance(initvals, dict | None) else initvals)]


def overridden(model: pm.Model, start: Start, initvals: dict) -> Start:
    """Where a chain starts. A value that PyMC is to choose, such as ``"prior"``, is NaN."""
    start, given = start.copy(), convert_str_to_rv_dict(model, initvals)
    for rv in model.free_RVs:
        if (value := given.get(rv)) is None or rv.name not in start:
            continue
        if isinstance(value, Variable):
            parents = {model[name]: as_tensor(at) for name, at in start.items()}
            value = evaluate(replace_vars_in_graphs([value], parents)[0])
        value = np.nan if isinstance(value, str) else value
        start[rv.name] = np.broadcast_to(value, start[rv.name].shape)
    return start


def rebuilt(step: Any) -> Any:
    """PyMC's step methods, made anew: each keeps the pools and the data that it was made with."""
    if isinstance(step, partial):
        return step()
    if isinstance(step, CompoundStep | list | tuple):
        steps = [rebuilt(each) for each in getattr(step, "methods", step)]
        return CompoundStep(steps) if isinstance(step, CompoundStep) else steps
    if not type(step).__init__.__module__.startswith(("pymc.", "pymc_iscl.")):
        return step
    args, kwargs = step.__getnewargs_ex__()
    return type(step)(*args, **{k: v for k, v in kwargs.items() if k != "logp_dlogp_func"})
