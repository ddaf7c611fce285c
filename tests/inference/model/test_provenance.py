"""A result carries its model, and the library itself keeps none."""

import gc
import pickle
import weakref

import cloudpickle
import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_iscl as iscl
from pymc_iscl.inference.costs.problem import Problem
from pymc_iscl.inference.model.provenance import model_of, remember
from tests.helpers import QUIET
from tests.kernels import KERNELS


def result_and_model():
    with pm.Model() as model:
        pm.Normal("a")
    posterior = xr.Dataset({"a": (("chain", "draw"), np.zeros((2, 30)))})
    remember(idata := xr.DataTree.from_dict({"posterior": posterior}), model)
    return idata, model


def test_selections_and_copies_keep_the_model_though_another_result_has_the_same_draws():
    (idata, model), _ = result_and_model(), result_and_model()
    for other in (idata, idata.copy(deep=True), idata.isel(draw=slice(5, None))):
        assert model_of(other, None) is model


def test_a_saved_result_holds_no_model(tmp_path):
    idata, _ = result_and_model()
    idata.to_netcdf(tmp_path / "result.nc")
    assert b"pymc" not in pickle.dumps(idata)
    for other in (pickle.loads(pickle.dumps(idata)), xr.load_datatree(tmp_path / "result.nc")):
        with pytest.raises(ValueError, match="its model is needed"):
            model_of(other, None)


def test_a_fitted_model_is_scanned_once_pickled_without_that_and_then_freed():
    model = KERNELS["Normal"].model(KERNELS["Normal"].data(50))
    iscl.fit("score-matching", model=model, **QUIET)
    assert Problem.of(model) is Problem.of(model)
    assert b"Problem" not in cloudpickle.dumps(model)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
