import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats

import pymc_iscl as iscl
from pymc_iscl.distributions.fields.edges import lattice_edges
from pymc_iscl.distributions.fields.family import FieldFamily
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.normalisers import reduction
from pymc_iscl.numerics.span import Span
from pymc_iscl.pools.mcmc import offsets

LENGTH, WIDTH = 40, 3
SIZE = LENGTH * WIDTH
EDGES = lattice_edges(np.ones((LENGTH, WIDTH), bool), False)
ALONG = (np.ptp(EDGES, axis=1) > 1).astype(int)
X = np.random.default_rng(1).normal(size=(SIZE, 2))
YEAR, GROUP = 2000.0 + np.arange(SIZE) % 30, np.arange(SIZE) % 4
Y = (np.repeat(np.random.default_rng(2).normal(size=SIZE // 3), 3) + X @ [1, -0.5] > 0).astype(int)
QUIET = {"random_seed": 1, "progressbar": False}


def log_likelihood(theta, x=X):
    """By transfer matrix, at rows (B, 5) of the intercept, two slopes, and J across and along."""
    h, bits = theta[:, :1] + theta[:, 1:3] @ x.T, np.indices((2,) * WIDTH).reshape(WIDTH, -1)
    across = theta[:, 3:4] * (bits[1:] * bits[:-1]).sum(0)
    step = np.exp(theta[:, 4, None, None] * (bits.T @ bits))
    weights, log_z = np.eye(2**WIDTH)[[0] * len(theta)], 0
    for fields in h.reshape(-1, LENGTH, WIDTH).swapaxes(0, 1):
        weights = np.einsum("bi,bij->bj", weights, step) * np.exp(fields @ bits + across)
        log_z, weights = log_z + np.log(weights.sum(1)), weights / weights.sum(1, keepdims=True)
    return h @ Y + theta[:, 3:][:, ALONG] @ Y[EDGES].prod(1) - log_z


def exact_mode(x=X):
    return optimize.minimize(lambda theta: -log_likelihood(theta[None], x)[0], np.zeros(5)).x


def autologistic(by_hand=False):
    def log_phi(x, h, j):
        return h @ x + (j * x[EDGES[:, 0]] * x[EDGES[:, 1]]).sum()

    with pm.Model() as model:
        theta = pm.Normal("theta", shape=5)
        params = theta[0] + pm.Data("x", X) @ theta[1:3], theta[3:][ALONG]
        if by_hand:
            options = {"support": iscl.supports.Binary(SIZE), "signature": "(d),(e)->(d)"}
            iscl.Unnormalized("y", *params, log_phi=log_phi, observed=Y, **options)
        else:
            iscl.Ising("y", *params, edges=EDGES, observed=Y)
    return model


def normaliser_of(parameters, observed=Y):
    with pm.Model() as model:
        iscl.Ising("y", *parameters(), edges=EDGES, observed=observed)
    return LogDensity(model, "posterior", np.random.default_rng(0)).normalisers[0]


@pytest.mark.parametrize("by_hand", [False, True])
def test_covariates_and_grouped_couplings_against_a_transfer_matrix(by_hand, rng):
    model = autologistic(by_hand)
    idata = iscl.sample(model=model, cores=1, quiet=True, **QUIET)
    assert idata["iscl/pools/y"]["points"].shape[-1] == 5 + 1
    draws = idata["posterior"]["theta"].values.reshape(-1, 5)
    proposal = stats.multivariate_t(draws.mean(0), np.cov(draws.T), df=8, seed=rng)
    theta = proposal.rvs(8000)
    ratios = log_likelihood(theta) + stats.norm.logpdf(theta).sum(1) - proposal.logpdf(theta)
    mean = special.softmax(ratios) @ theta
    sd = np.sqrt(special.softmax(ratios) @ (theta - mean) ** 2)
    assert np.abs((draws.mean(0) - mean) / sd).max() < 0.12
    np.testing.assert_allclose(draws.std(0), sd, rtol=0.08)
    if not by_hand:
        evidence = iscl.log_evidence(idata, model=model, random_seed=1)
        assert evidence.value == pytest.approx(special.logsumexp(ratios) - np.log(8000), abs=0.15)
        some = idata.isel(draw=slice(5), missing_dims="ignore")
        pm.compute_log_likelihood(some, model=model, progressbar=False)
        exact = log_likelihood(some["posterior"]["theta"].values.reshape(-1, 5))
        np.testing.assert_allclose(some["log_likelihood"]["y"].values.ravel(), exact, atol=0.3)


def test_a_saved_pool_serves_the_same_covariates_and_no_others(tmp_path, monkeypatch):
    sweeps, run = [], FieldFamily.run

    def counted(self, states, params, n_records, spacing, *args):
        sweeps[-1] += len(states) * n_records * spacing
        return run(self, states, params, n_records, spacing, *args)

    def fit(model, x):
        sweeps.append(0)
        pm.set_data({"x": x}, model=model)
        estimate = iscl.fit(model=model, cores=1, random_seed=len(sweeps), progressbar=False)
        gaps = (estimate.params["theta"] - exact_mode(x)) / estimate.stderr["theta"]
        assert np.abs(gaps).max() < 0.15
        return estimate.mcse_z["theta"].mean()

    monkeypatch.setattr(FieldFamily, "run", counted)
    first, second = autologistic(), autologistic()
    alone = fit(first, X)
    iscl.save_pools(tmp_path / "pools.nc", model=first)
    iscl.load_pools(tmp_path / "pools.nc", model=second)
    helped = fit(second, X)
    assert helped**2 * sweeps[1] < 0.8 * alone**2 * sweeps[0]
    fit(second, np.c_[X[:, 0], X[::-1, 1]])


def normal(name="b", size=()):
    return pm.Normal(name, shape=size)


@pytest.mark.parametrize(
    ("field", "rank"),
    [
        (lambda: pt.exp(normal(size=4)[GROUP]), 4),
        (lambda: X * [1e8, 1e-8] @ normal(size=2), 2),
        (lambda: np.vander(YEAR, 3) @ normal(size=3), 3),
        (lambda: X[:, 0] + X[:, 1] / pm.HalfNormal("b"), 2),
        # No probe near the prior would find the second covariate.
        (lambda: X[:, 0] * (b := normal()) + pt.switch(b > 50, X[:, 1], 0), 2),
        (lambda: X @ (normal(size=2) * pm.Bernoulli("z", 1e-9, shape=2)), 2),
        (lambda: pt.switch(np.arange(SIZE) > pm.DiscreteUniform("k", 0, SIZE), normal(), 0), SIZE),
        (lambda: normal(size=2)[pm.Bernoulli("z", 1e-9, shape=SIZE)], SIZE),
        (lambda: pt.exp(X @ normal(size=2)), SIZE),
        (lambda: normal(size=SIZE), SIZE),
    ],
)
def test_the_statistics_follow_the_span_of_all_possible_fields(field, rank):
    assert len(normaliser_of(lambda: (field(), normal("J"))).term.typical) == rank + 1


@pytest.mark.parametrize(("size", "route"), [(12, "ExactNormaliser"), (25, "MCMCNormaliser")])
def test_covariates_leave_the_route_as_a_constant_field_has_it(size, route, rng):
    for field in (normal, lambda: X[:size] @ normal(size=2)):
        with pm.Model() as model:
            iscl.Ising(
                "y", field(), normal("J"), edges=EDGES[EDGES.max(1) < size], observed=Y[:size]
            )
        assert type(LogDensity(model, "posterior", rng).normalisers[0]).__name__ == route


def test_a_large_lattice_has_a_statistic_for_each_coefficient(rng):
    edges, x = lattice_edges(np.ones((50, 50), bool), False), rng.normal(size=(2500, 3))
    with pm.Model() as model:
        iscl.Ising("y", x @ normal(size=3), normal("J"), edges=edges, observed=x[:, 0] > 0)
    assert len(LogDensity(model, "posterior", rng).normalisers[0].term.typical) == 4


def test_observations_of_one_group_share_a_row():
    group = np.arange(30) % 2

    def parameters():
        return X @ normal(size=2), normal("J", (2, 2))[:, ALONG][group]

    normaliser = normaliser_of(parameters, np.tile(Y, (30, 1)))
    assert (normaliser.rows.n_rows, len(normaliser.term.typical)) == (2, 4)


def test_sampling_rows_by_group_takes_no_bridge_to_their_constants(monkeypatch):
    monkeypatch.setattr(offsets, "bridge", lambda *_: pytest.fail("A bridge was run."))
    with pm.Model():
        j = normal("J", 2)[np.arange(4) % 2, None]
        iscl.Ising("y", -1, j, edges=EDGES, observed=np.tile(Y, (4, 1)))
        idata = iscl.sample(draws=200, chains=2, cores=1, quiet=True, tolerance=None, **QUIET)
    assert idata["iscl/pools/y"].sizes["row"] == 2


@pytest.mark.parametrize("by_hand", [False, True])
def test_parameters_outside_the_span_are_refused(by_hand, monkeypatch):
    def too_small(draw, most):
        return Span.of(np.array([draw(True) for _ in range(4)]))

    monkeypatch.setattr(reduction, "find_span", too_small)
    with pytest.raises(UnsupportedError, match="left the span"):
        iscl.fit(model=autologistic(by_hand), **QUIET)
