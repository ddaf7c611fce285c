import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_iscl as iscl
from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.estimators import KSD, SteinDensityRatio
from pymc_iscl.supports import Interval, Real, Sphere
from tests.estimators import gaussian
from tests.estimators.models import GAUSSIAN, QUARTIC, tilted_quartic
from tests.helpers import QUIET, model_of, value_of
from tests.kernels import KERNELS, normal_log_phi


def table_of(method, model, **kwargs):
    estimate = iscl.fit(method, model=model, **QUIET, **kwargs)
    assert estimate.converged, estimate.message
    return estimate.summary()


def assert_covers(table, truth):
    np.testing.assert_array_less(np.abs(table["estimate"] - truth), 3.5 * table["stderr"])
    np.testing.assert_array_less(table["stderr"], 0.15 * np.abs(truth).max())


@pytest.mark.parametrize("unit", [1.0, 1e4, 1e-4])
def test_score_matching_of_a_normal_gives_its_moments(unit, rng):
    data = unit * rng.laplace(3, 2, 500)
    table, sd = table_of("score-matching", KERNELS["Normal"].model(data)), data.std()
    np.testing.assert_allclose(table["estimate"], [data.mean(), sd], rtol=1e-7)
    left_out = [(rest.mean(), rest.std()) for rest in (np.delete(data, i) for i in range(500))]
    np.testing.assert_allclose(table["stderr"], np.std(left_out, axis=0) * np.sqrt(499), rtol=0.03)


@pytest.mark.parametrize("is_split", [True, False])
def test_score_matching_of_a_quartic_solves_a_linear_system(is_split, rng):
    y = QUARTIC.draw(rng, 400)
    log_phi = tilted_quartic if is_split else lambda *a: pt.arcsinh(pt.sinh(tilted_quartic(*a)))
    first, second = np.array([y**0, 2 * y, -4 * y**3]), np.array([0 * y, 2 + 0 * y, -12 * y**2])

    def solved(rows):
        return -np.linalg.solve(first[:, rows] @ first[:, rows].T, second[:, rows].sum(1))

    table = table_of("score-matching", model_of(QUARTIC.priors, log_phi, Real(), y))
    np.testing.assert_allclose(table["estimate"], solved(slice(None)), atol=1e-7, rtol=0)
    left_out = [solved(np.arange(400) != i) for i in range(400)]
    np.testing.assert_allclose(table["stderr"], np.std(left_out, axis=0) * np.sqrt(399), rtol=1e-5)


def test_score_matching_of_a_regression_is_least_squares(rng):
    design = rng.normal(size=(300, 2))
    y = design @ [1, -2] + rng.normal(size=300)

    def priors():
        return design @ pm.Normal("beta", shape=2), pm.HalfNormal("sd")

    table = table_of("score-matching", model_of(priors, normal_log_phi, Real(), y))
    beta, squares, *_ = np.linalg.lstsq(design, y)
    np.testing.assert_allclose(table["estimate"], [*beta, *np.sqrt(squares / 300)], atol=1e-7)


@pytest.mark.parametrize("side", [1, -1])
def test_an_exponential_rate_on_a_half_line(side, rng):
    distances = rng.exponential(1 / 2.5, 3000)
    support = Interval(3, None) if side == 1 else Interval(None, 3)
    model = model_of(
        lambda: [pm.HalfNormal("rate")], lambda x, r: -side * r * x, support, 3 + side * distances
    )
    table = table_of("score-matching", model)
    assert table["estimate"].item() == pytest.approx(2 * distances.sum() / (distances**2).sum())
    assert_covers(table, [2.5])


def sphere_model(rng):
    data = stats.vonmises_fisher([0.6, 0, 0.8], 5).rvs(1500, rng)
    options = {"signature": "(d)->(d)"}
    return model_of(lambda: [pm.Normal("m", shape=3)], pt.dot, Sphere(3), data, **options), [
        3,
        0,
        4,
    ]


def kernel_model(name, truth):
    return lambda rng: (KERNELS[name].model(KERNELS[name].data(1500)), truth)


@pytest.mark.parametrize(
    "build",
    [sphere_model, kernel_model("Beta", [0.3, 0.4]), kernel_model("Dirichlet", [0.6, 2, 5])],
)
def test_boxes_spheres_and_simplices(build, rng):
    model, truth = build(rng)
    for method in ("score-matching", KSD(block_size=100), "stein-density-ratio"):
        assert_covers(table_of(method, model), truth)


@pytest.mark.parametrize("support", [Real(2), Sphere(2)])
def test_ksd_is_the_u_statistic(support, rng):
    y = stats.uniform_direction(2).rvs(7, rng) * (
        1 if isinstance(support, Sphere) else rng.random((7, 1))
    )
    u, v, mean = pt.dvector(), pt.dvector(), np.array([0.3, -1.0])
    on_sphere = float(isinstance(support, Sphere))

    def stein(f, x, j):
        field = np.eye(2)[j] - on_sphere * x[j] * x
        return field @ pt.grad(f, x) + f * (field @ (mean - x) - on_sphere * x[j])

    kernel = (1 + ((u - v) ** 2).sum() / 0.49) ** -0.5
    pair = ArrayFunction([u, v], [sum(stein(stein(kernel, u, j), v, j) for j in (0, 1))])
    expected = sum(pair(a, b)[0] for a in y for b in y if (a != b).any()) / 6
    options = {"observed": y, "support": support, "signature": "(d)->(d)"}
    cost = iscl.cost(KSD(0.7), lambda x, m: -((x - m) ** 2).sum() / 2, mean, **options)
    assert value_of(cost) == pytest.approx(expected, rel=1e-9)


@pytest.mark.validation
def test_the_errors_of_ksd_are_the_jackknifes(rng):
    y = rng.normal(0, 1.5, 120)
    model = gaussian.model_of(y)
    error, left_out = table_of(KSD(1.0), model)["stderr"].item(), []
    for i in range(len(y)):
        pm.set_data({"data": np.delete(y, i)}, model=model)
        left_out.append(table_of(KSD(1.0), model)["estimate"].item())
    assert error == pytest.approx(np.std(left_out) * np.sqrt(len(y) - 1), rel=0.05)


def test_one_stein_feature_gives_its_moment_equation():
    model = GAUSSIAN.simulated(300, seed=0)
    y = model["data"].get_value()
    table = table_of(SteinDensityRatio(lambda x: x**4), model)
    assert table["estimate"].item() == pytest.approx(np.sqrt((y**4).sum() / (3 * y**2).sum()))


def test_a_kink_is_refused_where_it_would_mislead(rng):
    def priors():
        return pm.HalfNormal("a"), pm.HalfNormal("b")

    data = rng.laplace(size=40_000)
    data = data[rng.random(len(data)) < np.exp(-(data**2) / 4)][:3000]
    model = model_of(priors, lambda x, a, b: -a * abs(x) - b * x**2, Real(), data)
    with pytest.raises(UnsupportedError, match=r"kink near.*KSD"):
        iscl.fit("score-matching", model=model, **QUIET)
    assert_covers(table_of("KSD", model), [1, 0.25])


def test_a_switch_between_smooth_pieces_is_no_kink(rng):
    def huber(x, mu):
        return -pt.switch(abs(x - mu) < 1, (x - mu) ** 2 / 2, abs(x - mu) - 0.5)

    model = model_of(lambda: [pm.Normal("mu")], huber, Real(), 2 + rng.logistic(0, 0.7, 2000))
    iscl.fit("score-matching", model=model, **QUIET)
    stepped = model_of(
        lambda: [pm.Normal("mu")],
        lambda x, mu: huber(x, mu) + (x > 2),
        Real(),
        rng.normal(2, 1, 99),
    )
    with pytest.raises(UnsupportedError, match="jump near"):
        iscl.fit("KSD", model=stepped, **QUIET)


@pytest.mark.parametrize("unit", [1.0, 1e3])
def test_a_prior_meets_the_cost_on_the_scale_of_a_likelihood(unit, rng):
    data = rng.normal(1, 1, 400)

    def priors():
        return pm.Normal("mu", 0, 0.05 * unit), data.std() * unit

    table = table_of(
        "score-matching", model_of(priors, normal_log_phi, Real(), unit * data), priors=True
    )
    precision = 400 / data.var()
    expected = [data.mean() * precision / (precision + 400), (precision + 400) ** -0.5]
    np.testing.assert_allclose(table.iloc[0, :2] / unit, expected, rtol=1e-3)
