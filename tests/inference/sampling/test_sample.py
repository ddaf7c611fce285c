import logging

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import pymc_iscl as iscl
from pymc_iscl.errors import NotIntegrableError, NotPreparedError, PrecisionError
from pymc_iscl.supports import Interval, Real
from tests.helpers import QUIET, assert_posterior, grid_posterior, model_of, moments
from tests.kernels import KERNELS, normal_log_phi, quartic

NORMAL = KERNELS["Normal"]
DATA = NORMAL.data(200)
NAMES = ["mu", "sigma"]


def exact_normal(data):
    def log_density(mu, sigma):
        prior = stats.norm.logpdf(mu, 0, 5) + stats.norm.logpdf(sigma, 0, 3)
        squares = ((data - data.mean()) ** 2).sum() + len(data) * (data.mean() - mu) ** 2
        return prior - len(data) * np.log(sigma) - squares / sigma**2 / 2

    return grid_posterior(log_density, np.linspace(-15, 15, 1500), np.linspace(0.02, 15, 1500))


@pytest.fixture(scope="module")
def sampled():
    model = NORMAL.model(DATA)
    return model, iscl.sample(2000, model=model, **QUIET)


def test_posterior_is_exact(sampled):
    assert_posterior(sampled[1], NAMES, *exact_normal(DATA))


def test_result_records_pool_error_and_start(sampled):
    group = sampled[1]["iscl"]
    assert group["pools/y"].attrs["path"] == "exponential family"
    assert group["pools/y"]["points"].shape == (1, group["pools/y"].attrs["size"])
    assert 0 < group.attrs["worst_error"] <= group.attrs["tolerance"] == 0.05
    assert group["start"]["mu"] == pytest.approx(DATA.mean(), abs=0.01)


def test_summary_and_diagnosis_survive_netcdf(sampled, tmp_path):
    sampled[1].to_netcdf(tmp_path / "result.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "result.nc", engine="h5netcdf") as idata:
        table = iscl.summary(idata)
        assert list(table.index) == NAMES
        assert ((table["mcse_z"] > 0) & (table["mcse_z"] < 0.05 * table["sd"])).all()
        assert iscl.diagnose(idata).ok
        assert "NOT OK" in str(iscl.diagnose(idata, tolerance=1e-15))


def test_same_seed_gives_same_draws(sampled):
    again = iscl.sample(2000, model=NORMAL.model(DATA), **QUIET)
    xr.testing.assert_equal(again["posterior"].to_dataset(), sampled[1]["posterior"].to_dataset())


def test_log_likelihood_is_the_builtins(sampled):
    model, idata = sampled
    few = idata.isel(draw=slice(20))
    ours = pm.compute_log_likelihood(
        few, model=model, extend_inferencedata=False, progressbar=False
    )
    mu, sigma = (few["posterior"][name].values[..., None] for name in NAMES)
    np.testing.assert_allclose(ours["y"], stats.norm.logpdf(DATA, mu, sigma), atol=1e-5)


def test_predictive_draws_are_fresh_and_follow_the_model(sampled):
    model, idata = sampled
    few = idata.isel(draw=slice(30))
    y = pm.sample_posterior_predictive(few, model=model, **QUIET)["posterior_predictive"][
        "y"
    ].values
    mu, sigma = (few["posterior"][name].values[..., None] for name in NAMES)
    assert stats.kstest(((y - mu) / sigma).ravel(), "norm").pvalue > 0.01
    assert len(np.unique(y)) > 0.999 * y.size


def test_pymc_nuts_in_spawned_processes(caplog):
    model = cloudpickle.loads(cloudpickle.dumps(NORMAL.model(DATA)))
    with caplog.at_level(logging.INFO, logger="pymc"):
        idata = iscl.sample(model=model, nuts_sampler="pymc", mp_ctx="spawn", cores=2, **QUIET)
    assert_posterior(idata, NAMES, *exact_normal(DATA))
    assert "using adapt_diag" in caplog.text


def test_five_observations():
    data = NORMAL.data(5)
    idata = iscl.sample(4000, model=NORMAL.model(data), target_accept=0.9, **QUIET)
    assert_posterior(idata, NAMES, *exact_normal(data))


def test_convergence_checks_run_under_nutpie_and_var_names_are_kept(caplog):
    model = NORMAL.model(DATA)
    crawling = {"target_accept": 0.999, "nuts": {"max_treedepth": 1}}
    idata = iscl.sample(100, chains=4, model=model, var_names=["mu"], **crawling, **QUIET)
    assert "rhat" in caplog.text or "effective sample size" in caplog.text
    assert list(idata["posterior"].data_vars) == ["mu"]


def test_plain_pymc_after_prepare():
    with NORMAL.model(DATA):
        iscl.prepare(**QUIET)
        idata = pm.sample(2000, **QUIET)
        assert iscl.diagnose(idata).ok
        assert (iscl.summary(idata)["mcse_z"] < 1e-3).all()
        mode = pm.find_MAP(jitter=False, return_inferencedata=True, progressbar=False)
    assert_posterior(idata, NAMES, *exact_normal(DATA))
    assert mode["posterior"]["mu"].item() == pytest.approx(DATA.mean(), abs=0.01)


def test_advi_after_prepare():
    with NORMAL.model(DATA):
        iscl.prepare(**QUIET)
        approximation = pm.fit(15000, **QUIET)
    assert approximation.mean.eval()[0] == pytest.approx(DATA.mean(), abs=0.1)


def mutable_model():
    with pm.Model() as model:
        x, y = pm.Data("x", np.linspace(0, 1, 40)), pm.Data("data", DATA[:40])
        slope = pm.Normal("slope", pm.Data("centre", 0.0), 5)
        iscl.Unnormalized(
            "y", slope * x, 2.0, log_phi=normal_log_phi, support=Real(), observed=y, shape=x.shape
        )
    return model


def is_prepared(model):
    try:
        model.dlogp()
    except NotPreparedError:
        return False
    return True


@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_unprepared_model_refuses_nuts(sampler):
    with pytest.raises(iscl.ISCLError, match=r"iscl\.sample.*iscl\.prepare"):
        pm.sample(model=NORMAL.model(DATA), nuts_sampler=sampler, **QUIET)


@pytest.mark.parametrize(
    "change",
    [
        {"data": DATA[:40] + 1},
        {"x": np.linspace(0, 2, 40)},
        {"centre": 100.0},
        {"x": np.ones(7), "data": DATA[:7]},
    ],
)
def test_changed_data_makes_the_pool_stale(change):
    with mutable_model() as model:
        iscl.prepare(**QUIET)
        assert is_prepared(model)
        pm.set_data(change)
        with pytest.raises(iscl.ISCLError, match=r"changed.*iscl\.sample.*iscl\.prepare"):
            pm.sample(**QUIET)


def test_copies_do_not_spoil_each_other():
    model = mutable_model()
    early = model.copy()
    iscl.prepare(model=model, **QUIET)
    late = model.copy()
    assert is_prepared(late) and not is_prepared(early)
    assert is_prepared(cloudpickle.loads(cloudpickle.dumps(model)))
    assert is_prepared(pm.model.transform.optimization.freeze_dims_and_data(model))
    assert not is_prepared(pm.do(model, {"x": np.full(40, 3.0)}))
    before = model.compile_logp()({"slope": 1.0})
    late.set_data("data", DATA[:40] + 500)
    iscl.prepare(model=late, **QUIET)
    assert is_prepared(model) and model.compile_logp()({"slope": 1.0}) == before


def test_held_out_log_likelihood_with_new_covariates():
    slopes = np.array([[0.5, 1.0, 4.0]])
    x, y = np.array([-30.0, 2.0, 80.0]), np.array([-20.0, 1.0, 70.0])
    with mutable_model():
        iscl.prepare(**QUIET)
        pm.set_data({"x": x, "data": y})
        posterior = xr.Dataset(
            {"slope": (["chain", "draw"], slopes)}, {"chain": [0], "draw": [0, 1, 2]}
        )
        idata = pm.compute_log_likelihood(
            xr.DataTree.from_dict({"posterior": posterior}), progressbar=False
        )
    expected = stats.norm.logpdf(y, slopes[..., None] * x, 2)
    np.testing.assert_allclose(idata["log_likelihood"]["y"], expected, atol=1e-4)


def test_gradient_free_sampler_is_right_without_prepare():
    with NORMAL.model(DATA):
        idata = pm.sample(5000, step=pm.Metropolis(), chains=1, quiet=True, **QUIET)
    assert_posterior(idata, NAMES, *exact_normal(DATA))


def quartic_priors():
    return pm.Normal("a", 0, 5), pm.HalfNormal("b", 5)


def two_humps(n, scale=1.0):
    rng = np.random.default_rng(3)
    return scale * (rng.choice([-1.0, 1.0], n) + 0.5 * rng.standard_normal(n))


@pytest.mark.parametrize(
    ("sd", "scale", "remedy"),
    [
        (3, 1, "needs a size of about"),
        (10, 1, "needs a size of about"),
        (30, 1, "needs a size of about"),
        (0.4, 1, "pool"),
        (1, 30, "pool"),
    ],
)
def test_inadequate_given_pool_raises_with_its_draws(sd, scale, remedy):
    pool = iscl.Pool.draw(pm.Normal.dist(0, sd), 10_000, random_seed=2)
    model = model_of(quartic_priors, quartic, Real(), two_humps(1000, scale), pool=pool)
    with pytest.raises(PrecisionError, match=remedy) as caught:
        iscl.sample(150, tune=150, nuts={"max_treedepth": 6}, model=model, **QUIET)
    assert caught.value.idata["posterior"].sizes["draw"] == 150


def test_no_tolerance_reports_the_error_of_a_given_pool():
    pool = iscl.Pool.draw(pm.Normal.dist(0, 10), 2000, random_seed=2)
    with model_of(quartic_priors, quartic, Real(), two_humps(1000), pool=pool):
        plain = pm.sample(300, **QUIET)
        assert "needs a size" in str(iscl.diagnose(plain))
        idata = iscl.sample(300, tolerance=None, **QUIET)
    table = iscl.summary(idata)
    assert (table["mcse_z"] > table["sd"]).all() and not iscl.diagnose(idata).ok
    np.testing.assert_array_equal(idata["iscl/pools/y"]["points"][0], pool.points)


def test_mode_where_phi_is_not_integrable_is_named_and_model_is_untouched(rng):
    def priors():
        return pm.Normal("a", 0, 5), pm.Normal("b", 0, 5)

    model = model_of(priors, quartic, Real(), rng.standard_t(8, 1000))
    with pytest.raises(NotIntegrableError, match=r"b = -0\.0"):
        iscl.sample(model=model, **QUIET)
    assert not is_prepared(model)


def test_pole_beyond_floating_point_raises(rng):
    data = rng.beta(0.3, 0.1, 10_000).clip(0, 1 - 1e-16)
    with pytest.raises(PrecisionError, match="floating point"):
        iscl.sample(model=KERNELS["Beta"].model(data), **QUIET)


def test_hopeless_precision_is_refused_before_sampling(rng):
    def priors():
        return (pm.HalfNormal("scale", 5, shape=12),)

    def log_phi(x, scale):
        return normal_log_phi(x, 0, scale).sum()

    model = model_of(
        priors, log_phi, Real(12), rng.normal(size=(200_000, 12)), signature="(d)->(d)"
    )
    with pytest.raises(PrecisionError, match="CPU hours") as caught:
        iscl.sample(model=model, tolerance=0.005, **QUIET)
    assert caught.value.idata is None


def test_pool_is_refined_when_the_draws_leave_it():
    # The Laplace approximation sees only the mode near 0.05; half the mass lies near 20.
    with pm.Model():
        components = [pm.LogNormal.dist(-3, 0.05), pm.LogNormal.dist(0, 3)]
        sigma = pm.Mixture("sigma", [0.3, 0.7], components, initval=0.05)
        iscl.Unnormalized("y", 0, sigma, log_phi=normal_log_phi, support=Real(), observed=[0.05])
        idata = iscl.sample(6000, target_accept=0.9, **QUIET)
    assert idata["iscl"].attrs["runs"] > 1

    def log_density(t):
        prior = np.log(0.3 * stats.norm.pdf(t, -3, 0.05) + 0.7 * stats.norm.pdf(t, 0, 3))
        return prior + stats.norm.logpdf(0.05, 0, np.exp(t))

    [mean], [sd] = grid_posterior(log_density, np.linspace(-8, 8, 4000))
    assert np.log(idata["posterior"]["sigma"]).mean() == pytest.approx(mean, abs=0.15 * sd)


def test_centred_hierarchy_with_mixture_and_missing_values(rng):
    group = np.arange(60) % 6
    # Groups that are alike would make a funnel, in which chains stick under either model.
    counts = rng.gamma(3, np.exp(np.linspace(-1, 1, 6))[group])
    counts[[3, 17]] = np.nan
    humps = two_humps(80)

    def build(exact):
        def gamma(rate):
            if exact:
                return pm.Gamma("y", 3, rate, observed=counts)
            options = {
                "log_phi": lambda x, r: 2 * pt.log(x) - r * x,
                "support": Interval(0, np.inf),
            }
            return iscl.Unnormalized("y", rate, observed=counts, **options)

        with pm.Model(coords={"group": list("abcdef")}) as model:
            effect = pm.Normal("effect", pm.Normal("mean"), pm.HalfNormal("spread"), dims="group")
            with pytest.warns(pm.exceptions.ImputationWarning):
                gamma(pt.exp(effect)[group])
            centres = pm.Normal("centres", [-1, 1], 0.3)
            options = {"log_phi": normal_log_phi, "support": Real()}
            parts = (
                pm.Normal.dist(centres, 0.5)
                if exact
                else iscl.Unnormalized.dist(centres, 0.5, **options)
            )
            pm.Mixture("z", pm.Dirichlet("w", [2, 2]), parts, observed=humps)
        return model

    names = ["effect", "spread", "centres", "w", "y_unobserved"]
    idata = iscl.sample(4000, model=build(False), **QUIET)
    assert_posterior(idata, names, *moments(pm.sample(4000, model=build(True), **QUIET), names))
    assert idata["iscl/pools/y_observed"].sizes["row"] == 6
    assert iscl.summary(idata).loc["effect[c]", "mcse_z"] > 0


def test_as_a_prior_with_a_hyperparameter():
    with pm.Model():
        rate = pm.Gamma("rate", 5, 2)
        options = {"log_phi": lambda x, r: 2 * pt.log(x) - r * x, "support": Interval(0, np.inf)}
        iscl.Unnormalized("x", rate, **options)
        idata = iscl.sample(4000, **QUIET)
    assert_posterior(idata, ["rate"], 2.5, np.sqrt(5) / 2)
    scaled = (idata["posterior"]["x"] * idata["posterior"]["rate"]).values
    distance = stats.kstest(scaled.ravel(), stats.gamma(3).cdf).statistic
    assert stats.kstwo.sf(distance, int(az.ess(scaled))) > 0.01


def test_as_a_fixed_prior_on_the_sphere_under_plain_sample():
    with pm.Model():
        options = {"log_phi": lambda x, k: k * x[2], "support": iscl.supports.Sphere(3)}
        iscl.Unnormalized("x", 2.0, **options)
        idata = pm.sample(4000, **QUIET)
    assert idata["posterior"]["x"][..., 2].mean() == pytest.approx(1 / np.tanh(2) - 0.5, abs=0.03)


@pytest.mark.parametrize("tolerance", [0, -1, "small", np.nan])
def test_bad_tolerance(tolerance):
    with pytest.raises(ValueError, match="tolerance"):
        iscl.sample(model=NORMAL.model(DATA), tolerance=tolerance)
