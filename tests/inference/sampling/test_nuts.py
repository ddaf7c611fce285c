import numpy as np
import pymc as pm
import pytest
from pytensor.raise_op import Assert

from pymc_iscl.inference.model.variables import Variables
from pymc_iscl.inference.sampling.cached_nutpie import compile_density
from pymc_iscl.inference.sampling.nuts import run_nuts
from tests.helpers import adapted
from tests.kernels import KERNELS, heteroscedastic

SMALL = {"draws": 50, "tune": 50, "chains": 3, "quiet": True}


def labelled_model():
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        model.add_coord("row", length=3)
        scale = pm.HalfNormal("scale", dims="side")
        pm.Deterministic(
            "grid", pm.Data("x", np.arange(3.0))[:, None] * scale, dims=("row", "side")
        )
        pm.Normal("y", 0, scale, observed=np.ones((4, 2)))
    return model, {"scale": np.ones(2)}


def test_result_has_the_form_that_pm_sample_gives(rng):
    model, start = labelled_model()
    ours = run_nuts(model, start, rng, SMALL | {"cores": 2, "target_accept": 0.9})
    theirs = run_nuts(
        model, {"scale": np.full(2, 2.0)}, rng, SMALL | {"discard_tuned_samples": True}
    )
    assert set(ours.children) == set(theirs.children)
    for group in ours.children:
        layouts = [{n: (v.dims, v.shape) for n, v in i[group].items()} for i in (ours, theirs)]
        assert layouts[0] == layouts[1]
    posterior = ours["posterior"]
    np.testing.assert_allclose(posterior["grid"][:, :, 2], 2 * posterior["scale"])
    assert list(posterior["side"]) == ["left", "right"] and posterior.attrs["tuning_steps"] == 50


def test_draws_do_not_depend_on_the_number_of_cores():
    runs = [
        run_nuts(*labelled_model(), np.random.default_rng(1), SMALL | {"cores": cores})
        for cores in (1, 3)
    ]
    np.testing.assert_array_equal(*(run["posterior"]["scale"] for run in runs))


@pytest.mark.parametrize("kernel", [KERNELS["Gamma(5)"], heteroscedastic(60)], ids=["one", "rows"])
def test_cached_code_serves_other_data(kernel, rng):
    for seed in range(2):
        objective, points = adapted(kernel.model(kernel.data(60, seed)), seed)
        objective.install(points[-1])
        density = compile_density(objective.variables)
        for ours, expected in zip(density(points[1]), objective(points[1]), strict=True):
            np.testing.assert_allclose(ours, expected, rtol=1e-9)


def test_a_failure_inside_the_density_is_a_divergence(rng):
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("wall", Assert("too large")(x, x < 5))
    density = compile_density(Variables(model, rng))
    assert density(np.array([1.0]))[1] == 0 and np.isnan(density(np.array([6.0]))[0])


@pytest.mark.parametrize("bad", [{"chains": -1}, {"draws": 2.5}, {"target_accept": 1.5}])
def test_bad_sampler_arguments(bad, rng):
    with pytest.raises(ValueError, match=next(iter(bad))):
        run_nuts(*labelled_model(), rng, SMALL | bad)
