import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.special import expit

import pymc_iscl as iscl
from pymc_iscl.estimators import ContrastiveDivergence, Moments, OneStep
from pymc_iscl.inference.costs.pilot import start_without_z
from pymc_iscl.supports import Interval, Real
from tests.estimators import gaussian
from tests.estimators.models import GAUSSIAN, QUARTIC, tilted_quartic
from tests.helpers import QUIET, model_of
from tests.kernels import normal_log_phi

LIKELIHOOD = [
    "persistent-contrastive-divergence",
    "stochastic-approximation",
    "moments",
    "one-step",
]


def table_of(method, model, **kwargs):
    estimate = iscl.fit(method, model=model, **QUIET | kwargs)
    assert estimate.converged, estimate.message
    return estimate.summary()


def assert_is_mle(table, exact):
    np.testing.assert_array_less(
        np.abs(table["estimate"] - exact["estimate"]), 4.5 * table["mcse_z"]
    )
    np.testing.assert_array_less(table["mcse_z"], 0.35 * table["stderr"])
    np.testing.assert_allclose(table["stderr"], exact["stderr"], rtol=0.15)


@pytest.mark.parametrize("method", [*LIKELIHOOD, ContrastiveDivergence(8)])
def test_it_finds_the_mle_of_a_regression_in_large_units(method, rng):
    t = rng.normal(size=300)
    y = 1e3 * (2 * t + rng.normal(size=300))
    model = model_of(lambda: (pm.Normal("b") * t, pm.HalfNormal("sd")), normal_log_phi, Real(), y)
    slope = t @ y / (t @ t)
    squares = (y - slope * t) ** 2
    sd = np.sqrt(squares.mean())
    errors = [np.sqrt(squares @ t**2) / (t @ t), squares.std() / (2 * sd * np.sqrt(300))]
    assert_is_mle(table_of(method, model), {"estimate": [slope, sd], "stderr": errors})


@pytest.fixture(scope="module")
def image():
    rows = np.add.outer(np.arange(4) // 2, np.arange(4) // 3) % 2
    with pm.Model() as model:
        iscl.Potts("y", pm.Normal("beta"), n_colors=2, observed=rows)
    return model


@pytest.mark.parametrize("method", [*LIKELIHOOD[:3], ContrastiveDivergence(20)])
def test_it_finds_the_mle_of_one_image(method, image):
    assert_is_mle(table_of(method, image), table_of("GA", image))


@pytest.mark.validation
@pytest.mark.parametrize(
    "method", ["moments", "stochastic-approximation", "contrastive-divergence"]
)
def test_the_monte_carlo_error_is_honest(method):
    model = GAUSSIAN.simulated(200, seed=0)
    runs = np.array([table_of(method, model, random_seed=seed).iloc[0] for seed in range(24)])
    assert 0.6 < runs[:, 0].std(ddof=1) / runs[:, 2].mean() < 1.5


def test_moments_of_the_users_choice():
    model = GAUSSIAN.simulated(500, seed=0)
    sizes = np.abs(model["data"].get_value()) * np.sqrt(np.pi / 2)
    exact = {"estimate": sizes.mean(), "stderr": sizes.std() / np.sqrt(500)}
    assert_is_mle(table_of(Moments(statistics=abs), model), exact)


def test_too_few_moments_identify_nothing():
    estimate = iscl.fit(Moments(statistics=abs), model=QUARTIC.simulated(200, seed=0), **QUIET)
    assert not estimate.converged and "not identified" in estimate.message


def test_the_weights_of_separate_modes_are_found(rng):
    x = np.linspace(-3, 3, 4001)
    weights = np.exp(tilted_quartic(x, 0.3, 16, 2))
    data = rng.choice(x, 300, p=weights / weights.sum())
    model = model_of(lambda: (pm.Normal("a"), 16.0, 2.0), tilted_quartic, Real(), data)
    assert_is_mle(table_of("moments", model), table_of("GA", model))


def test_bad_options_are_explained():
    with pytest.raises(ValueError, match="k must"):
        ContrastiveDivergence(0)
    with pytest.raises(iscl.ISCLError, match="cannot give the start"):
        iscl.fit(OneStep(start="moments"), model=gaussian.model_of([1.0, 2.0]), **QUIET)
    with pytest.raises(iscl.ISCLError, match="no cost"):
        iscl.sample(method="moments", model=gaussian.model_of([1.0, 2.0]))


def test_the_cheapest_start_needs_no_z(rng):
    model = GAUSSIAN.simulated(100, seed=0)
    [logit] = start_without_z(model, False, rng)
    assert 0.1 + 9.9 * expit(logit) == pytest.approx(
        np.sqrt(np.mean(model["data"].get_value() ** 2)), rel=1e-4
    )
    counts = model_of(
        lambda: [pm.Normal("a")], lambda x, a: a * x, iscl.supports.Counts(0, 5), [1, 2]
    )
    assert start_without_z(counts, False, rng) is None


def test_one_step_that_ends_far_from_the_maximum_is_flagged(rng):
    # The data are not gamma, so score matching aims at other values than the likelihood.
    model = model_of(
        lambda: (pm.HalfNormal("a"), pm.HalfNormal("b")),
        lambda x, a, b: (a - 1) * pt.log(x) - b * x,
        Interval(0, None),
        rng.lognormal(0, 0.8, 3000),
    )
    methods = ["GA", OneStep(start="score-matching")]
    table = iscl.compare_estimates(methods, model=model, **QUIET).query("parameter == 'a'")
    exact, one_step = table.itertuples()
    assert abs(one_step.estimate - exact.estimate) > 2 * exact.stderr
    assert not one_step.converged and "too far" in one_step.message
