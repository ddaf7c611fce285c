"""The normaliser for many parameters against exact answers, through the calls that users make."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp, softmax

import pymc_iscl as iscl
from pymc_iscl.distributions.fields.ising_family import IsingFamily
from pymc_iscl.errors import PrecisionError
from pymc_iscl.normalisers.moments.row import Row
from tests.helpers import QUIET, assert_posterior, moments

OPTIONS = QUIET | {"quiet": True}
COUNTS = np.array([0, 0, 1, 2, 3, 5, 8, 12, 20, 30, 45, 60, 80, 110, 150, 200])
LOG_RATES = np.linspace(-20, 7, 5401)[:, None]


def counts_model(counts, mixing):
    """One observation of Poisson counts, of which the library sees only linear combinations."""

    def simulate(eta, size, rng):
        return rng.poisson(np.exp(mixing @ eta), (size, len(eta))) @ mixing

    with pm.Model() as model:
        log_rates = pm.Normal("log_rates", 0, 3, shape=len(counts), initval=np.log(counts + 0.5))
        base = np.linalg.solve(mixing, np.log(counts + 0.5)), (counts + 0.5).sum()
        eta = np.linalg.inv(mixing) @ log_rates
        iscl.ExponentialFamily("y", eta, simulate=simulate, base=base, observed=counts @ mixing)
    return model


def test_one_observation_with_counts_of_zero():
    model = counts_model(COUNTS, np.triu(np.ones((16, 16))) * (np.arange(16) > 12) + np.eye(16))
    idata = iscl.sample(model=model, **OPTIONS)
    logs = COUNTS * LOG_RATES - np.exp(LOG_RATES) + stats.norm(0, 3).logpdf(LOG_RATES)
    means = (softmax(logs, axis=0) * LOG_RATES).sum(0)
    sds = np.sqrt((softmax(logs, axis=0) * (LOG_RATES - means) ** 2).sum(0))
    assert idata["iscl/pools/y"].attrs["route"] == "moments"
    assert_posterior(idata, ["log_rates"], means, sds)
    evidence = iscl.log_evidence(idata, progressbar=False)
    assert evidence.se < 0.3
    assert abs(evidence.value - logsumexp(logs, axis=0, b=0.005).sum()) < 3 * evidence.se


def test_the_estimate_and_its_errors():
    counts = COUNTS + 4
    estimate = iscl.fit(model=counts_model(counts, np.eye(16)), **QUIET)
    gaps = estimate.params["log_rates"] - np.log(counts)
    assert estimate.converged and np.abs(gaps * np.sqrt(counts)).max() < 0.12
    assert 0.5 < np.sqrt(np.mean((gaps / estimate.mcse_z["log_rates"]) ** 2)) < 1.6
    np.testing.assert_allclose(estimate.stderr["log_rates"], counts**-0.5, rtol=0.1)


def test_a_model_out_of_reach_says_so_with_its_misfit(rng):
    model = counts_model(np.full(140, 2), np.linalg.qr(rng.standard_normal((140, 140)))[0])
    with pytest.raises(PrecisionError, match=r"beyond the reach.*misfit is [\d.]+ sds"):
        iscl.sample(model=model, **OPTIONS)


def answers(n_rows, n_items, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(n_rows, 1)) + 1.5 * rng.normal(size=(n_rows, n_items)) > 0.3) * 1


def items_model(data, groups=None, edges=None):
    n_pairs = len(edges) if edges else data.shape[1] * (data.shape[1] - 1) // 2
    with pm.Model() as model:
        h = pm.Normal("h", 0, 2, shape=data.shape[1])
        if groups is not None:
            h = h + pm.Normal("shift", 0, 1) * groups[:, None]
        iscl.Ising("y", h, pm.Normal("J", 0, 1, shape=n_pairs), edges=edges, observed=data)
    return model


@pytest.mark.parametrize(
    "groups", [pytest.param(None, marks=pytest.mark.validation), np.arange(400) % 2]
)
def test_many_rows_against_enumeration(groups, monkeypatch):
    model = items_model(answers(400, 8), groups)
    exact = iscl.sample(2000, model=model, **OPTIONS)
    known = iscl.log_evidence(exact, progressbar=False)
    pm.compute_log_likelihood(exact, model=model, progressbar=False)
    monkeypatch.setattr(IsingFamily, "exact_seconds", 1.0)
    idata = iscl.sample(2000, model=model, **OPTIONS)
    assert [each["iscl/pools/y"].attrs["route"] for each in (exact, idata)] == [
        "enumeration",
        "moments",
    ]
    assert_posterior(idata, ["h", "J"], *moments(exact, ["h", "J"]))
    evidence = iscl.log_evidence(idata, progressbar=False)
    assert abs(evidence.value - known.value) < 3 * np.hypot(evidence.se, known.se) < 1
    pm.compute_log_likelihood(idata, model=model, progressbar=False)
    assert az.loo(idata).elpd == pytest.approx(az.loo(exact).elpd, abs=1)


def test_a_hand_written_energy_gives_the_family_s_estimate():
    data, (left, right) = answers(500, 21), (np.arange(20), np.arange(1, 21))
    exact = iscl.fit(model=items_model(data, edges=list(zip(left, right, strict=True))), **QUIET)
    with pm.Model():
        iscl.Unnormalized(
            "y",
            pm.Normal("h", 0, 2, shape=21),
            pm.Normal("J", 0, 1, shape=20),
            log_phi=lambda x, h, J: h @ x + J @ (x[left] * x[right]),
            support=iscl.supports.Binary(21),
            signature="(d),(e)->(d)",
            observed=data,
        )
        ours = iscl.fit(**QUIET).summary()
    gaps = (ours["estimate"] - exact.summary()["estimate"]) / ours["mcse_z"]
    assert (ours["mcse_z"] < 0.05 * ours["stderr"]).all() and 0.6 < gaps.std() < 1.5
    np.testing.assert_allclose(ours["stderr"], exact.summary()["stderr"], rtol=0.05)


def test_saved_moments_spare_the_simulation(tmp_path, monkeypatch):
    data, edges = answers(200, 28), [(i, (i + step) % 28) for i in range(28) for step in (1, 5)]
    draws, run = [], Row.run
    monkeypatch.setattr(Row, "run", lambda row, *args: draws.append(args[1]) or run(row, *args))
    with items_model(data, edges=edges):
        first = iscl.fit("MAP", **QUIET).summary()
        iscl.save_pools(tmp_path / "pools.nc")
    before = sum(draws)
    draws.clear()
    with items_model(data, edges=edges):
        iscl.load_pools(tmp_path / "pools.nc")
        second = iscl.fit("MAP", random_seed=2, progressbar=False).summary()
    assert xr.load_datatree(tmp_path / "pools.nc").attrs["format_version"] == 2
    assert sum(draws) < before / 3
    assert (abs(first["estimate"] - second["estimate"]) < 2 * first["mcse_z"]).all()


def test_moments_that_replace_an_exact_sum_are_saved(tmp_path, monkeypatch, rng):
    monkeypatch.setattr("pymc_iscl.normalisers.choose._SLOW_TO_FIT", 0)
    data, draws, run = rng.integers(2, size=(200, 6)), [], Row.run
    monkeypatch.setattr(Row, "run", lambda row, *args: draws.append(args[1]) or run(row, *args))
    with items_model(data):
        with pytest.raises(iscl.ISCLError, match=r"exact sum.*nothing to save"):
            iscl.save_pools(tmp_path / "pools.nc")
        iscl.fit("MAP", **QUIET)
        iscl.save_pools(tmp_path / "pools.nc")
    before = sum(draws)
    draws.clear()
    with items_model(data):
        iscl.load_pools(tmp_path / "pools.nc")
        iscl.fit("MAP", random_seed=2, progressbar=False)
    assert 0 < sum(draws) < before / 3
