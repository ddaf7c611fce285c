"""The family against values computed independently, for six observations."""

import json

import numpy as np
import pytensor.tensor as pt
import pytest

import pymc_iscl as iscl
from pymc_iscl.backend.evaluate import ArrayFunction
from tests.conftest import DATA
from tests.estimators import gaussian
from tests.helpers import QUIET

PATH = DATA.parent / "reference" / "gaussian_costs.json"
if not PATH.exists():
    pytest.skip(f"{PATH} is absent", allow_module_level=True)
REFERENCE = json.loads(PATH.read_text())
GIVEN, METHODS = REFERENCE["data"], REFERENCE["methods"]
POOLS = {
    "reference": gaussian.normal_pool(GIVEN["x"], GIVEN["sigma_p"]),
    "auxiliary": gaussian.normal_pool(GIVEN["s"], GIVEN["sigma_2"]),
}
MODEL = gaussian.model_of(GIVEN["y"])
FIXED_Z = [name for name in METHODS if name != "CL"]


def options(name):
    return POOLS | {"log_z": gaussian.log_z if METHODS[name]["Z"] == "true" else None}


def costs_and_gradients(name, **kwargs):
    theta, support = pt.dscalar(), iscl.supports.Real()
    cost = iscl.cost(name, gaussian.log_phi, theta, observed=GIVEN["y"], support=support, **kwargs)
    function = ArrayFunction([theta], [cost, pt.grad(cost, theta)])
    return np.array([function(value) for value in REFERENCE["theta"]]).T


@pytest.mark.parametrize("name", FIXED_Z)
def test_cost_and_gradient(name):
    expected = [METHODS[name]["cost"], METHODS[name]["gradient"]]
    np.testing.assert_allclose(
        costs_and_gradients(name, **options(name)), expected, atol=1e-6, rtol=0
    )


@pytest.mark.parametrize("name", FIXED_Z)
def test_minimiser_and_sandwich(name):
    estimate = iscl.fit(name, model=MODEL, **options(name), **QUIET)
    assert estimate.converged
    assert estimate.params["theta"] == pytest.approx(METHODS[name]["minimiser"], abs=1e-6)
    assert estimate.stderr["theta"] == pytest.approx(METHODS[name]["sandwich_se"], abs=1e-6)
    assert estimate.biased == ("biased" in estimate.message) == name.endswith(("CL-3", "Mix-2"))
    assert 0 <= estimate.mcse_z["theta"] < estimate.stderr["theta"]
    assert (estimate.mcse_z["theta"] == 0) == (name in ("ML", "TrueZ-CL-3", "TrueZ-Mix-2"))


def test_cl_with_its_free_log_z():
    expected, estimate = METHODS["CL"], iscl.fit("nce", model=MODEL, **POOLS, **QUIET)
    found = [
        estimate.params["theta"],
        estimate.log_z,
        estimate.stderr["theta"],
        estimate.log_z_stderr,
    ]
    errors = np.sqrt(np.diag(expected["sandwich_cov_theta_logZ"]))
    wanted = [expected["minimiser"], expected["logZ_at_minimiser"], *errors]
    np.testing.assert_allclose(found, wanted, atol=1e-6, rtol=0)
    at_one = costs_and_gradients("CL", log_z=1.0, **POOLS)[0]
    np.testing.assert_allclose(at_one, expected["cost_at_logZ_1"], atol=1e-6, rtol=0)
    grid = iscl.evaluate_grid(estimate, {"theta": REFERENCE["theta"]})
    profile = np.subtract(expected["cost"], expected["cost_at_minimiser"])
    np.testing.assert_allclose(grid["cost"], profile, atol=1e-6, rtol=0)
    np.testing.assert_allclose(grid["log_z"], expected["profile_logZ"], atol=1e-6, rtol=0)
