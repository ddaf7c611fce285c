import numpy as np
import pymc as pm
import pytest
from pytensor.raise_op import Assert

from pymc_iscl.inference.model.variables import Variables
from pymc_iscl.inference.sampling.cached_nutpie import compile_density
from pymc_iscl.inference.sampling.metric import Whitening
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


def correlated_model(size=80, with_coin=False):
    """A normal posterior whose sds span a factor of 300, with a root of its covariance."""
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((size, size)))[0]
    root = axes * np.geomspace(0.01, 3, size)
    with pm.Model() as model:
        if with_coin:
            pm.Bernoulli("coin", 0.5)
        x = pm.Flat("x", shape=size)
        pm.Potential("likelihood", -((pm.Data("inverse", np.linalg.inv(root)) @ x) ** 2).sum() / 2)
    return model, root


@pytest.mark.parametrize("with_coin", [False, True], ids=["nutpie", "compound"])
def test_a_root_makes_trajectories_short(with_coin, rng):
    model, root = correlated_model(with_coin=with_coin)
    start = {"x": np.zeros(80)} | ({"coin": np.array(1)} if with_coin else {})
    options = {"draws": 300, "tune": 100, "chains": 1, "quiet": True}
    idata = run_nuts(model, start, rng, options, np.pad(root, [(int(with_coin), 0), (0, 0)]))
    assert idata["sample_stats"]["n_steps"].mean() < 16
    scores = np.linalg.solve(root, idata["posterior"]["x"].values[0].T)
    assert scores.std() == pytest.approx(1, abs=0.04) and np.abs(scores.mean(1)).max() < 0.25


@pytest.mark.parametrize("form", [np.tril, np.triu, np.array, lambda root: np.triu(root)[:, :4]])
@pytest.mark.parametrize("least", [1, 1e-9])
def test_whitening_keeps_the_covariance_and_the_gradient(form, least, rng):
    root = form(rng.uniform(1, 2, (6, 6))) * np.geomspace(1, least, 6)[: form(np.eye(6)).shape[1]]
    whitening, slope = Whitening(np.ones(6), root), rng.standard_normal(6)
    columns = whitening.points(np.eye(6)) - 1
    np.testing.assert_allclose(
        columns.T @ columns, root @ root.T + np.diag(~root.any(1)), atol=1e-5
    )
    value, gradient = whitening.pulled_back(lambda x: (x @ slope, slope))(np.arange(6.0))
    assert value == pytest.approx(whitening.points(np.arange(6.0)) @ slope, abs=1e-4)
    np.testing.assert_allclose(gradient, columns @ slope, atol=1e-5)


@pytest.mark.parametrize(("sd", "expected"), [(0.7, False), (1e-3, True)])
def test_a_root_from_a_kink_is_found_out(sd, expected):
    def density(x):
        return 0.0, -x - np.sign(x) * [0, 0, 1]

    assert Whitening(np.zeros(3), np.diag([1, 1, sd])).is_from_kink(density) == expected


def test_a_second_density_follows_new_data_without_compiling(rng, monkeypatch):
    model, _ = correlated_model()
    compile_density(Variables(model, rng))
    pm.set_data({"inverse": np.eye(80)}, model)
    monkeypatch.delattr(pm, "compile")
    assert compile_density(Variables(model, rng))(np.ones(80))[0] == pytest.approx(-40)
