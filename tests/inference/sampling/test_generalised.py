import numpy as np
import pymc as pm
import pytest

import pymc_iscl as iscl
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.supports import Real
from tests.estimators import gaussian
from tests.helpers import QUIET, moments
from tests.kernels import normal_log_phi

SMALL = {"chains": 2, "cores": 1, "quiet": True} | QUIET
DATA = np.random.default_rng(0).normal(1, 2, 300)


def test_a_calibrated_cost_has_the_widths_of_the_sandwich():
    pool = iscl.Pool.draw(pm.Normal.dist(0, 4), 300, random_seed=0)
    with pm.Model(coords={"row": range(300)}) as model:
        mu, sigma = pm.Normal("mu", pm.Normal("top"), 10), pm.HalfNormal("sigma", 10)
        pm.Deterministic("variance", sigma**2)
        options = {"log_phi": normal_log_phi, "support": Real(), "observed": DATA}
        iscl.Unnormalized("y", mu, sigma, dims="row", **options)
        idata = iscl.sample(2000, method="CL", reference=pool, **SMALL)
    with pm.Model():
        iscl.Unnormalized("y", pm.Flat("mu"), pm.HalfFlat("sigma"), **options)
        table = iscl.fit("CL", reference=pool, **QUIET).summary()
    means, sds = moments(idata, ["mu", "sigma"])
    np.testing.assert_allclose(sds, table["stderr"], rtol=0.1)
    # The posterior of sigma is skewed, so its mean is not its mode.
    assert means[0] == pytest.approx(table["estimate"]["mu"], abs=0.15 * sds[0])
    assert set(idata["posterior"]) == {"top", "mu", "sigma", "variance"}
    assert idata["iscl"].attrs["posterior"] == "generalised" and not model.potentials
    assert idata["observed_data"]["y"].dims == ("row",)
    assert iscl.diagnose(idata).ok
    np.testing.assert_allclose(
        iscl.summary(idata)["mcse_z"][table.index], table["mcse_z"], rtol=1e-4
    )


@pytest.mark.parametrize("method", ["IS-Rec-CL-3", "IS-Mix-2"])
def test_a_biased_cost_is_never_a_likelihood(method):
    with pytest.raises(UnsupportedError, match="not consistent"):
        iscl.sample(method=method, model=gaussian.model_of(DATA))


def test_a_cost_without_a_minimum_cannot_be_calibrated():
    with pytest.raises(UnsupportedError, match="at a bound"):
        iscl.sample(method="CL", model=gaussian.model_of(100 * DATA), **SMALL)
