"""A sampler's flat points as the ``posterior`` group of a result."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import coords_and_dims_for_inferencedata, dict_to_dataset

from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.inference.model.variables import Variables


def posterior_at(variables: Variables, points: np.ndarray, names: Any) -> xr.Dataset:
    """The free and the deterministic variables at flat points (chains, draws, P)."""
    model, flat = variables.model, points.reshape(-1, points.shape[-1])
    visible = {var.name for var in model.unobserved_RVs if names is None or var.name in names}
    outputs = [var for var in model.unobserved_value_vars if var.name in visible]
    # A Deterministic is any graph of the user's, and nothing checks it afterwards.
    compiled = any(var.name in visible for var in model.deterministics)
    function = ArrayFunction(variables.inputs, outputs, compiled=compiled)
    examples = function(*variables.split(variables.initial))
    arrays = [np.empty((len(flat), *each.shape), each.dtype) for each in examples]
    for draw, point in enumerate(flat):
        for array, value in zip(arrays, function(*variables.split(point)), strict=True):
            array[draw] = value
    draws = {
        var.name: array.reshape(points.shape[:2] + array.shape[1:])
        for var, array in zip(outputs, arrays, strict=True)
    }
    coords, dims = coords_and_dims_for_inferencedata(model)
    return dict_to_dataset(draws, inference_library=pm, coords=coords, dims=dims)
