import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_iscl as iscl
from pymc_iscl.backend.across_rows import AcrossRows, across_rows
from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.supports import Counts, Real
from tests.helpers import QUIET, adapted, model_of, shift_against_model
from tests.kernels import KERNELS, normal_log_phi


def smooth(columns, frames):
    return np.array(
        [np.exp(columns[0]) * np.cos(columns[1]) + columns[2] + frames, columns[0] ** 3]
    )


def evaluations(function, columns, frames):
    """How many points the driver asks for, after checking its result."""
    sizes = []

    def counted(columns, frames):
        sizes.append(len(frames))
        return function(columns, frames)

    result = across_rows(counted, 2)(columns, frames, 700, ())
    np.testing.assert_allclose(result, function(columns, frames), rtol=0, atol=1e-9)
    assert max(sizes) <= 700
    return sum(sizes)


@pytest.mark.parametrize(("n_varying", "most"), [(0, 40), (1, 200), (2, 2000), (3, 20_000)])
def test_cost_follows_the_number_of_varying_columns(n_varying, most, rng):
    columns, frames = np.full((3, 20_000), 0.3), rng.choice([0, 3, 4], 20_000)
    columns[3 - n_varying :] = rng.uniform(-2, 2, (n_varying, 20_000))
    frames[:30] = 2
    assert evaluations(smooth, columns, frames) <= most


@pytest.mark.parametrize(
    "rough", [np.abs, np.sign, np.log, lambda u: np.where(u > 1.99, np.inf, u)]
)
def test_a_rough_function_is_evaluated_at_every_row(rough, rng):
    with np.errstate(all="ignore"):
        columns, frames = rng.uniform(-1, 2, (1, 5000)), np.zeros(5000, int)
        assert 5000 <= evaluations(lambda c, _: np.vstack([rough(c), c]), columns, frames) <= 7500


def test_nan_in_one_row_stays_in_that_row(rng):
    columns = np.vstack([rng.random(1000), np.ones((2, 1000))])
    columns[0, 7] = np.nan
    assert evaluations(smooth, columns, np.zeros(1000, int)) == 1000


def test_op_is_twice_differentiable(rng):
    def graph(columns, frames):
        return pt.sin(columns[0]), pt.cos(columns)

    columns, at = pt.matrix(shape=(1, None)), rng.normal(size=(1, 600))
    value = AcrossRows(graph, 1, [])(columns, pt.as_tensor(np.zeros(600, int)), 100)[0]
    slopes = pt.grad(value.sum(), columns)
    results = ArrayFunction([columns], [slopes, pt.grad(slopes.sum(), columns)])(at)
    np.testing.assert_allclose(results, [np.cos(at), -np.sin(at)], atol=1e-9)


def negative_binomial_regression(rng):
    kernel, x = KERNELS["NegativeBinomial"], rng.normal(size=2000)
    data = rng.negative_binomial(3, 3 / (3 + np.exp(1 + 0.5 * x)))

    def priors():
        return pt.exp(pm.Normal("a") + pm.Normal("b") * x), pm.HalfNormal("alpha", 5)

    with pm.Model() as twin:
        kernel.builtin("y", *priors(), observed=data)
    return model_of(priors, kernel.log_phi, Counts(), data), twin


def test_compiled_general_path_is_the_builtin(rng):
    model, twin = negative_binomial_regression(rng)
    iscl.prepare(model=model, **QUIET)
    ours, theirs = (m.logp_dlogp_function(ravel_inputs=True) for m in (model, twin))
    for function in (ours, theirs):
        function.set_extra_values({})
    at = np.array([1.0, 0.5, 1.1])
    for a, b in zip(ours(at), theirs(at), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


def test_energy_that_hides_a_value_between_the_nodes(rng):
    code = rng.integers(100, size=3000) + np.where(np.arange(3000) < 30, 0, rng.random(3000))
    code[:30] = 37
    data = rng.normal(0, np.where(code == 37, 3.0, 1.0))

    def log_phi(x, code, sigma):
        return normal_log_phi(x, 0, pt.switch(pt.eq(code, 37), sigma, 1.0)) - 1e-9 * abs(x - sigma)

    model = model_of(lambda: (code, pm.HalfNormal("sigma", 5)), log_phi, Real(), data)
    with pm.Model() as twin:
        pm.Normal("y", 0, pt.switch(code == 37, pm.HalfNormal("sigma", 5), 1.0), observed=data)
    assert shift_against_model(model, twin) < 0.05
    assert not adapted(model)[0].normalisers[0].graph.evaluator.interpolates
