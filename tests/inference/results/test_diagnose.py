"""A verdict covers only what was checked, and a changed model is never served an old pool."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy.special import logsumexp

import pymc_iscl as iscl
from pymc_iscl.errors import NotPreparedError, PrecisionError, UnsupportedError
from pymc_iscl.supports import Real
from tests.helpers import QUIET, UNCOMPILED, assert_posterior, grid_posterior
from tests.strips import equal_pairs, potts_image, strip_log_z

DATA = np.random.default_rng(0).normal(1.0, 1.0, 200)


def kernel(x, mu):
    return mu * x - x**2 / 2


def potential_model(size, log_z=iscl.log_partition):
    pool = iscl.Pool.draw(pm.Normal.dist(1, 2), size, random_seed=2)
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 5)
        pm.Potential("y", kernel(DATA, mu).sum() - len(DATA) * log_z(kernel, mu, pool=pool))
    return model


def vectorised(log_phi, mu, pool):
    return pt.vectorize(lambda m: iscl.log_partition(log_phi, m, pool=pool), "()->()")(mu[None])[0]


@pytest.mark.parametrize("log_z", [iscl.log_partition, vectorised])
def test_the_error_of_a_bare_log_partition_is_measured(log_z):
    with pytest.raises(PrecisionError, match="needs a size") as caught:
        iscl.sample(300, model=potential_model(100, log_z), **QUIET)
    # For independent points it is about the root of the observations per effective point.
    assert 0.5 < iscl.diagnose(caught.value.idata).z_error < 3


def test_a_bare_log_partition_on_a_large_pool_gives_the_posterior():
    idata = iscl.sample(model=potential_model(200_000), **QUIET)
    assert_posterior(idata, ["mu"], [DATA.mean()], [len(DATA) ** -0.5])
    assert 0.005 < iscl.diagnose(idata).z_error < 0.05


def test_a_pool_whose_error_cannot_be_measured_is_refused():
    def in_scan(log_phi, mu, pool):
        def step(m):
            return iscl.log_partition(log_phi, m, pool=pool)

        return pytensor.scan(step, [pt.stack([mu, mu])], return_updates=False)[0]

    with pytest.raises(UnsupportedError, match="inside a scan"):
        iscl.sample(model=potential_model(100, in_scan), **QUIET)


def test_the_log_density_of_a_prepared_chain_pool_is_absolute():
    image, betas = potts_image((20, 5), 2, [0.6]), np.linspace(0, 2, 2001)
    with pm.Model():
        iscl.Potts("y", pm.Uniform("beta", 0, 2), 2, observed=image)
        iscl.prepare(**QUIET)
        idata = pm.sample_smc(1000, chains=1, cores=1, compute_convergence_checks=False, **QUIET)
    exact = betas * equal_pairs(image) - strip_log_z(image.shape, betas)
    found = np.hstack(idata["sample_stats"]["log_marginal_likelihood"].values.ravel())[-1]
    assert found == pytest.approx(logsumexp(exact, b=1 / len(betas)), abs=0.2)
    assert_posterior(idata, ["beta"], *grid_posterior(lambda _: exact, betas))


@pytest.fixture
def prepared():
    with pm.Model() as model:
        mu = pm.Normal("mu", pm.Normal("centre", pm.Data("prior", 0.0), 1), 1)
        iscl.Unnormalized("y", mu, log_phi=kernel, support=Real(), observed=pm.Data("data", DATA))
        pm.Normal("future", mu, 1)
        iscl.prepare(**QUIET)
    return model


def added(model, make):
    with model:
        make(model["mu"])
    return model


def with_data(model, data):
    pm.set_data(data, model=model)
    return model


@pytest.mark.parametrize(
    "change",
    [
        lambda model: added(model, lambda mu: pm.Normal("more", mu, 0.01, observed=9.0)),
        lambda model: added(model, lambda mu: pm.Potential("more", 1e3 * mu)),
        lambda model: added(model.copy(), lambda mu: pm.Potential("more", 1e3 * mu)),
        lambda model: pm.observe(model, {"future": 500.0}),
        lambda model: pm.do(model, {"centre": 500.0}),
        lambda model: with_data(model.copy(), {"prior": 500.0}),
    ],
)
def test_a_model_that_changed_after_prepare_is_refused(prepared, change):
    with pytest.raises(NotPreparedError, match="changed"):
        change(prepared).dlogp()


def test_a_new_free_variable_keeps_the_pool(prepared):
    before = prepared.compile_dlogp([prepared["mu"]], mode=UNCOMPILED)(prepared.initial_point())
    model = added(prepared, lambda mu: pm.Normal("forecast", 0, 1)).copy()
    after = model.compile_dlogp([model["mu"]], mode=UNCOMPILED)(model.initial_point())
    np.testing.assert_allclose(after, before)


@pytest.mark.parametrize("data", [DATA + 1, DATA[:50]])
def test_a_compiled_function_refuses_new_data(prepared, data):
    point, functions = prepared.initial_point(), [prepared.compile_logp(), prepared.compile_dlogp()]
    assert all(np.isfinite(function(point)).all() for function in functions)
    pm.set_data({"data": data}, model=prepared)
    for function in functions:
        with pytest.raises(NotPreparedError, match="data has changed"):
            function(point)


def test_draws_from_another_density_are_not_vouched_for(prepared):
    idata = pm.sample(200, model=prepared, **QUIET)
    assert iscl.diagnose(idata, model=prepared).z_error < 0.05
    added(prepared, lambda mu: pm.Potential("more", 10 * mu))
    iscl.prepare(model=prepared, **QUIET)
    with pytest.raises(NotPreparedError, match="another model"):
        iscl.diagnose(idata, model=prepared)


def result(a, **others):
    posterior = xr.Dataset(
        {k: (["chain", "draw", "i"][: v.ndim], v) for k, v in ({"a": a} | others).items()}
    )
    groups = {"posterior": posterior, "iscl/start": posterior[["a"]].isel(chain=0, draw=0)}
    groups["iscl"] = xr.Dataset(attrs={"tolerance": 0.05, "worst_error": 0.01})
    return xr.DataTree.from_dict(groups)


def test_the_verdict_on_the_chains(rng):
    good = rng.standard_normal((4, 1000))
    assert iscl.diagnose(result(good, constant=0 * good, undefined=np.nan * good)).ok
    assert iscl.diagnose(result(np.stack([good, 0 * good], -1))).ok
    for draws, cause in [
        (good + np.array([[0.5], [0], [0], [0]]), "disagree"),
        (np.repeat(good[:, :50], 20, axis=1), "ESS"),
        (good[:1], "2 or more chains"),
        (0 * good, "never moved"),
        (good * np.array([[0], [1], [1], [1]]), "never moved"),
        (np.where(good > 3, np.nan, good), "undefined"),
    ]:
        diagnosis = iscl.diagnose(result(draws))
        assert not diagnosis.ok and cause in str(diagnosis)


def test_diagnose_leaves_a_chain_pool_as_it_was():
    with pm.Model() as model:
        y = iscl.Potts("y", pm.Uniform("beta", 0, 2), 2, observed=potts_image((20, 5), 2, [0.6]))
        drawn = iscl.sample(200, **QUIET)
    plain = xr.DataTree.from_dict({"posterior": drawn["posterior"]})
    [(_, normaliser)], store = y.owner.op.prepared, y.owner.op.term.snapshots
    points, latest = normaliser.pool.points, store.latest
    first, second = (iscl.diagnose(plain, model=model) for _ in range(2))
    assert first == second and 0 < first.z_error < 0.05
    assert normaliser.pool.points is points and store.latest is latest


@pytest.mark.parametrize("worst", ["a", "b[y, 1]"])
def test_the_entry_that_mixes_worst_is_named(worst, rng):
    a, b = rng.normal(size=(2, 200)), rng.normal(size=(2, 200, 2, 3))
    b[..., 0, 0] = 0  # It has no r_hat.
    (a if worst == "a" else b[..., 1, 1])[0] += 3
    arrays = {"a": (["chain", "draw"], a), "b": (["chain", "draw", "item", "level"], b)}
    groups = {
        "posterior": xr.Dataset(arrays, {"item": ["x", "y"]}),
        "iscl": xr.Dataset(attrs={"tolerance": 0.05, "worst_error": 0.0}),
    }
    r_hat, ess = iscl.diagnose(xr.DataTree.from_dict(groups)).problems
    assert f"largest for {worst}." in r_hat and f"least for {worst}." in ess


def test_an_exact_term_is_not_said_to_have_no_points(rng):
    with pm.Model() as model:
        iscl.Ising("x", 0, pm.Normal("J"), observed=np.eye(3))
    posterior = xr.Dataset({"J": (["chain", "draw"], rng.normal(size=(2, 20)))})
    verdict = iscl.diagnose(xr.DataTree.from_dict({"posterior": posterior}), model=model)
    assert verdict.pools == ("x: exact log Z, with no pool",)
