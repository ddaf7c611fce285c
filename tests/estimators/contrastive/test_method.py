import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import pymc_iscl as iscl
from benchmarks.estimators import MODELS
from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.errors import NotIdentifiedError, UnsupportedError
from pymc_iscl.estimators import Contrastive
from pymc_iscl.estimators.proposals.reference import fit_reference
from pymc_iscl.supports import Counts, Discrete, Interval, Permutations, Real, Simplex, Sphere
from tests.estimators import gaussian
from tests.helpers import QUIET, model_of
from tests.kernels import KERNELS, normal_log_phi, quartic

DATA = 1.5 * np.random.default_rng(3).standard_normal(200)
MODEL = gaussian.model_of(DATA)
TILTED = gaussian.model_of(DATA, lambda x, t: gaussian.log_phi(x, t) - 40 * t + 25 * pt.sin(3 * t))
ESTIMATED = ["GA-S", "CL", "IS-Rec-CL-1", "IS-CL-2", "IS-Rec-CL-3", "IS-Rec-Mix-1", "IS-Mix-2"]


def table_of(*args, **kwargs):
    estimate = iscl.fit(*args, **QUIET | kwargs)
    assert estimate.converged, estimate.message
    return estimate.summary()


def assert_near(table, expected):
    """Within four of the Monte Carlo errors, and a little for the method's own inefficiency."""
    allowed = 4 * table["mcse_z"] + 1.5 * table["stderr"]
    np.testing.assert_array_less(np.abs(table["estimate"] - expected), allowed)


@pytest.mark.parametrize(
    "method", [*ESTIMATED, Contrastive("IS-Rec-CL-2", reference=iscl.OptimalProposal(300))]
)
def test_a_factor_of_theta_changes_nothing(method):
    plain, tilted = (table_of(method, model=model) for model in (MODEL, TILTED))
    np.testing.assert_allclose(tilted, plain, rtol=1e-5)


@pytest.mark.parametrize("name", [name for name in KERNELS if name != "MvNormal"])
def test_automatic_reference_serves_every_kernel(name):
    model = KERNELS[name].model(KERNELS[name].data(400))
    assert_near(table_of("CL", model=model), table_of("GA", model=model)["estimate"])


@pytest.mark.parametrize(
    ("support", "data", "volume"),
    [
        (Interval([0, 1], [2, 4]), lambda rng: [0, 1] + rng.beta(2, 3, (900, 2)) * [2, 3], 6),
        (Simplex(3), lambda rng: rng.dirichlet([1, 2, 1], 200), 1 / 2),
        (Sphere(3), lambda rng: stats.uniform_direction(3).rvs(200, rng), 4 * np.pi),
        (Counts(2, 9), lambda rng: rng.integers(2, 10, 200), 8),
        (Discrete((2, 2), 3), lambda rng: rng.integers(3, size=(200, 2, 2)), 81),
        (Permutations(4), lambda rng: np.argsort(rng.normal(range(4), 3, (200, 4))), 24),
    ],
)
def test_reference_draws_follow_its_density(support, data, volume, rng):
    pool = fit_reference(support, data(rng), rng).pool(100_000, rng)
    terms = np.where(support.contains(pool.points), pool.log_weights, -np.inf)
    assert np.exp(logsumexp(terms)) == pytest.approx(volume, rel=0.03)


@pytest.mark.parametrize("loss", ["squared", "exponential", lambda p: (1 - p) ** 2])
def test_any_proper_loss_is_minimised(loss):
    pool = iscl.Pool.draw(pm.Normal.dist(0, 2.5), 600, random_seed=0)
    estimate = iscl.fit(Contrastive("CL", loss=loss, reference=pool), model=MODEL, **QUIET)
    v = (lambda p: np.sqrt((1 - p) / p)) if loss == "exponential" else (lambda p: (1 - p) ** 2)

    def cost(theta, log_z):
        def eta(u):
            psi = np.exp(gaussian.log_phi(u, theta) - log_z)
            return psi / (psi + 3 * stats.norm(0, 2.5).pdf(u))

        return v(eta(DATA)).sum() + v(1 - eta(pool.points)).sum()

    best = np.array([estimate.params["theta"], estimate.log_z])
    assert all(cost(*best) < cost(*best + h) for h in 1e-4 * np.vstack([np.eye(2), -np.eye(2)]))


def test_a_proposal_that_follows_phi_makes_z_exact():
    noise = iscl.Pool.draw(pm.Normal.dist(), 20, random_seed=0)
    moving = iscl.MovingProposal(noise, lambda noise, theta: theta * noise)
    estimate = iscl.fit("GA-S", auxiliary=moving, model=MODEL, **QUIET)
    assert estimate.params["theta"] == pytest.approx(np.sqrt(np.mean(DATA**2)), abs=1e-7)
    assert estimate.log_z == pytest.approx(np.log(np.sqrt(2 * np.pi) * estimate.params["theta"]))
    assert estimate.mcse_z["theta"] < 1e-6


def test_a_moving_proposal_for_vectors_and_covariates(rng):
    t, noise = rng.normal(size=150), iscl.Pool.draw(pm.Normal.dist(shape=2), 50, random_seed=0)
    data = np.outer(t, [1, 1]) + 0.5 * rng.normal(size=(150, 2))
    model = model_of(
        lambda: (pm.Normal("slope") * t, pm.HalfNormal("sd")),
        lambda x, mean, sd: normal_log_phi(x, mean, sd).sum(),
        Real(2),
        data,
    )
    moving = iscl.MovingProposal(noise, lambda noise, mean, sd: mean + sd * noise[::-1])
    slope = t @ data.mean(1) / (t @ t)
    table = table_of("GA-S", auxiliary=moving, model=model)
    sd = np.sqrt(np.mean((data - slope * t[:, None]) ** 2))
    np.testing.assert_allclose(table["estimate"], [slope, sd], atol=1e-7)


@pytest.mark.parametrize("method", ["IS-Rec-CL-1", "IS-CL-2"])
def test_parameters_that_differ_by_row(method, rng):
    group = rng.integers(3, size=600)
    data = np.array([-1.0, 0, 2])[group] + rng.normal(size=600)
    model = model_of(
        lambda: (pm.Normal("mu", shape=3)[group], pm.HalfNormal("sd")), normal_log_phi, Real(), data
    )
    means = np.bincount(group, data) / np.bincount(group)
    table = table_of(method, model=model)
    assert_near(table, [*means, (data - means[group]).std()])
    np.testing.assert_allclose(table["stderr"][:3], 1 / np.sqrt(200), rtol=0.3)
    with pytest.raises(UnsupportedError, match=r"one free log Z.*IS-Rec-CL-1"):
        iscl.fit("CL", model=model)


def test_other_likelihoods_and_priors_join_the_cost(rng):
    first, second = rng.normal(1, 1, 150), rng.normal(1, 1, 100)
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 0.1)
        iscl.Unnormalized("y", mu, 1.0, log_phi=normal_log_phi, support=Real(), observed=first)
        pm.Normal("z", mu, 1, observed=second)
    for priors, precision in ((False, 250), (True, 350)):
        table = table_of("ML", log_z=lambda mu, sd: pt.log(sd), priors=priors, model=model)
        assert table["estimate"].item() == pytest.approx((first.sum() + second.sum()) / precision)
        scatter = precision + 150 * (first.var() - 1)
        assert table["stderr"].item() == pytest.approx(np.sqrt(scatter) / precision)


def test_few_observations_take_their_errors_from_the_model():
    data = np.array([-1.4, 1.5, 1.6, -1.5, 1.5, -1.45, 1.55, 1.5])
    table = table_of("IS-Rec-CL-2", noise_ratio=200, model=gaussian.model_of(data))
    assert table["stderr"].item() == pytest.approx(1.5 / np.sqrt(16), rel=0.15)


def test_data_in_any_units():
    data = 3e4 + 1e3 * DATA
    model = KERNELS["Normal"].model(data)
    for method in ("CL", "IS-Rec-CL-1", "IS-Mix-1"):
        assert_near(table_of(method, model=model), [data.mean(), data.std()])


@pytest.mark.parametrize("method", ["CL", "IS-Rec-CL-2"])
def test_a_minimum_on_a_bound_is_not_converged(method, rng):
    def priors():
        return pm.Normal("a", 0, 5), pm.HalfNormal("b", 5)

    with pm.Model() as model:
        data = rng.standard_t(3, 500).clip(-9.9, 9.9)
        iscl.Unnormalized("y", *priors(), log_phi=quartic, support=Interval(-10, 10), observed=data)
    estimate = iscl.fit(method, model=model, **QUIET)
    assert not estimate.converged and "bound or at infinity in b" in estimate.message
    assert np.isnan(estimate.stderr["a"])


def test_the_lowest_of_several_minima_is_found():
    data = np.r_[np.linspace(-0.3, 0.3, 10), np.linspace(2.7, 3.3, 30)]
    model = model_of(lambda: [pm.Normal("mu")], lambda x, mu: -8 * (x - mu) ** 2, Real(), data)
    pool = iscl.Pool.draw(pm.Normal.dist(1, 3), 200, random_seed=0)
    method = Contrastive("TrueZ-CL-1", loss="squared", log_z=lambda mu: np.log(np.pi / 8) / 2)
    assert table_of(method, reference=pool, model=model)["estimate"].item() > 2.5


def test_an_unidentified_variable_is_named():
    def priors():
        return pm.Normal("first") + pm.Normal("second"), 1.5

    with pytest.raises(NotIdentifiedError, match="first, second"):
        iscl.fit("CL", model=model_of(priors, normal_log_phi, Real(), DATA), **QUIET)


def test_new_data_and_a_new_pool_build_nothing(monkeypatch):
    model = gaussian.model_of(DATA)
    for method in ("CL", "IS-CL-2"):
        iscl.fit(method, model=model, **QUIET)
    pool = gaussian.normal_pool(4 * np.random.default_rng(0).standard_normal(9000), 4)
    pm.set_data({"data": 2 * DATA[:150]}, model=model)
    original = ArrayFunction.__init__

    def only_unsimplified(self, inputs, outputs, simplify=True):
        assert not simplify
        original(self, inputs, outputs, simplify)

    monkeypatch.setattr(ArrayFunction, "__init__", only_unsimplified)
    monkeypatch.setattr(pytensor, "function", None)
    for method in ("CL", "IS-CL-2"):
        table = table_of(method, reference=pool, model=model)
        assert_near(table, 2 * np.sqrt(np.mean(DATA[:150] ** 2)))


def test_a_mixture_lists_the_methods_that_apply():
    with pm.Model() as model:
        parts = [
            iscl.Unnormalized.dist(pm.HalfNormal("sd"), log_phi=gaussian.log_phi, support=Real()),
            pm.Normal.dist(0, 5),
        ]
        pm.Mixture("y", [0.5, 0.5], parts, observed=DATA)
    with pytest.raises(UnsupportedError, match=r"mixture. These methods do: MAP, GA\.$"):
        iscl.fit("CL", model=model)


@pytest.mark.parametrize(
    ("error", "match", "call"),
    [
        (ValueError, "proper", lambda: Contrastive("CL", loss=lambda p: 1 - p)),
        (ValueError, "Only CL", lambda: Contrastive("IS-CL-2", loss="squared")),
        (ValueError, "positive", lambda: iscl.fit("CL", noise_ratio=0)),
        (TypeError, "iscl.Pool", lambda: iscl.fit("CL", reference=DATA)),
        (UnsupportedError, "log_z=", lambda: iscl.fit("TrueZ-CL-2")),
        (TypeError, "PyTensor", lambda: iscl.fit("ML", log_z=lambda: 0)),
        (ValueError, "GA-S", lambda: iscl.fit(auxiliary=gaussian.normal_pool(DATA, 1))),
        (
            ValueError,
            "own points",
            lambda: iscl.fit("CL", reference=iscl.Pool(DATA, log_q=0 * DATA)),
        ),
        (
            ValueError,
            "no density at",
            lambda: iscl.fit("CL", reference=iscl.Pool.draw(pm.Uniform.dist(-1, 1), 9)),
        ),
        (
            ValueError,
            "shape",
            lambda: iscl.fit("CL", reference=iscl.Pool.draw(pm.Normal.dist(shape=2), 9)),
        ),
    ],
)
def test_bad_arguments_are_explained(error, match, call):
    with MODEL, pytest.raises(error, match=match):
        call()


def test_a_cost_that_runs_off_is_not_blamed_on_the_model():
    log_phi, statistics, support, states, truth = MODELS["Ising model, 15 parameters"]
    rows = np.random.default_rng(0).choice(32, 1000, p=softmax(statistics(states) @ truth))
    model = model_of(
        lambda: [pm.Normal("theta", 1, 100, shape=15)],
        log_phi,
        support,
        states[rows],
        signature="(k)->(d)",
    )
    estimate = iscl.fit("IS-Rec-Mix-2", model=model, random_seed=0, progressbar=False)
    assert not estimate.converged and "at infinity" in estimate.message
