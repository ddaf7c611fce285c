"""Graphs on which a shortcut, or one of PyTensor's rewrites, could change the meaning."""

import itertools

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from scipy.special import gammaln, logsumexp

import pymc_iscl as iscl
from pymc_iscl.backend import numpy_ops
from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.energy import find_split, split
from pymc_iscl.supports import Counts, Discrete, Real
from tests.energy.test_split import traced
from tests.helpers import QUIET, assert_posterior, grid_posterior, model_of

RING = [(0, 1), (1, 2), (2, 3), (3, 0)]
STATES = np.array(list(itertools.product(range(3), repeat=4)))
AGREEMENTS = sum(STATES[:, i] == STATES[:, j] for i, j in RING)
COUNTS = np.random.default_rng(0).poisson(3.8, 200)


def values_of(log_phi, points, *params):
    energy, _, params = traced(log_phi, points[0], params)
    return energy.evaluate(points[None], [param[None] for param in params])[0]


def poisson(x, e):
    return e * x - pt.gammaln(x + 1)


def poisson_posterior():
    def log_density(e):
        log_z = logsumexp(e[:, None] * np.arange(31) - gammaln(np.arange(31) + 1), axis=1)
        return e * COUNTS.sum() - len(COUNTS) * log_z - e**2 / 8

    return grid_posterior(log_density, np.linspace(1, 1.7, 400))


def test_a_python_sum_of_comparisons_counts_them(rng):
    def log_phi(x, b):
        return b * sum(pt.eq(x[i], x[j]) for i, j in RING)

    weights = np.exp(0.7 * AGREEMENTS)
    rows = rng.choice(len(STATES), 500, p=weights / weights.sum())
    with model_of(lambda: [pm.Normal("b")], log_phi, Discrete(4, 3), STATES[rows]) as model:
        b = model["b"]
        pm.Deterministic("three", sum([b > -9, b > -8, b > -7]))
        pm.Deterministic("size", pytensor.ifelse(b > 0.7, b - 0.7, 0.7 - b))
        idata = iscl.sample(**QUIET)

    def log_density(b):
        return b * AGREEMENTS[rows].sum() - 500 * logsumexp(b[:, None] * AGREEMENTS, 1) - b**2 / 2

    assert_posterior(idata, ["b"], *grid_posterior(log_density, np.linspace(0.3, 1.1, 400)))
    assert (idata["posterior"]["three"] == 3).all()
    np.testing.assert_allclose(idata["posterior"]["size"], abs(idata["posterior"]["b"] - 0.7))


@pytest.mark.parametrize(
    ("log_phi", "expected"),
    [
        (lambda x, b: b * (pt.eq(x[0], x[1]) + pt.eq(x[1], x[2])), [2, 1]),
        (lambda x, b: b * ~(pt.eq(x[0], x[1]) + pt.eq(x[1], x[2])), [0, 0]),
        (lambda x, b: b * (1 + (x[0] > 0) - (x[2] > 1) - 1), [1, 0]),
        (lambda x, b: b * sum([(100 * x[0]).astype("int8")] * 3), [300, 300]),
        (lambda x, b: 1.0 * (x[2] * 2**40) * (x[2] * 2**40) + 0 * b, [2.0**80, 2.0**82]),
        (lambda x, b: pt.clip(x[2] * b, 1.5, 0.0), [1.5, 0]),
        (lambda x, b: b * x[x > 1].sum() + x[: x[2]].sum(), [1, 4]),
        (lambda x, b: pytensor.ifelse(x[2] > 1, b, b * x[x[2] + 1] + 4), [5, 1]),
    ],
)
def test_values_are_those_of_the_formula(log_phi, expected):
    np.testing.assert_allclose(values_of(log_phi, np.array([[1, 1, 1], [1, 1, 2]]), 1.0), expected)


@pytest.mark.parametrize(
    "log_phi",
    [
        lambda x, e: e * x - pt.log(pt.arange(1, x + 1)).sum(),
        lambda x, e: (e * pt.ones((x.astype("int64"),))).sum() - pt.gammaln(x + 1),
        lambda x, e: (e - pt.log(pt.arange(1, 31)))[: x.astype("int64")].sum(),
        lambda x, e: pytensor.ifelse(x > 0, poisson(x, e), 0 * e),
    ],
)
def test_lengths_and_branches_may_depend_on_the_event(log_phi):
    estimate = iscl.fit(model=model_of(lambda: [pm.Flat("e")], log_phi, Counts(0, 30), COUNTS))
    assert estimate.params["e"] == pytest.approx(np.log(COUNTS.mean()), abs=1e-4)


def test_an_array_that_grows_without_end_is_refused():
    with pytest.raises(ValueError, match="whose length depends on x"):
        values_of(lambda x, e: e * x - pt.log(pt.arange(1, x + 1)).sum(), np.array([3, 1e12]), 1.0)


@pytest.mark.parametrize("hold", [pm.Data, lambda name, values: pt.as_tensor(values)])
def test_comparisons_of_data_count_in_a_parameter(hold, rng):
    dose = rng.integers(3, size=len(COUNTS))

    def estimate(steps):
        def priors():
            return [pm.Normal("e", pm.Normal("mean")) * steps(hold("dose", dose))]

        return iscl.fit(model=model_of(priors, poisson, Counts(0, 30), COUNTS), method="MAP")

    ours, plain = estimate(lambda d: (d > 0) + (d > 1)), estimate(lambda d: d)
    assert ours.params["e"] == pytest.approx(plain.params["e"], abs=1e-5)


def joined(one):
    def log_phi(x, a, b):
        statistics = pt.stack([1, -(x**2) / 2, pt.cos(x)])
        return pt.concatenate([(a * x)[None], [one], b[None]]) @ statistics

    return log_phi


def score_matching(log_phi):
    data = np.random.default_rng(0).normal(1, 1, 500)
    model = model_of(lambda: [pm.Flat("a"), pm.Flat("b")], log_phi, Real(), data)
    slopes = np.c_[np.ones(len(data)), -np.sin(data)]
    exact = np.linalg.solve(slopes.T @ slopes, slopes.T @ data + [0, np.cos(data).sum()])
    estimate = iscl.fit(method="score-matching", model=model)
    np.testing.assert_allclose([estimate.params["a"], estimate.params["b"]], exact, atol=1e-4)


def test_whole_numbers_in_a_concatenation_are_pieces_like_the_others():
    energy, x, params = traced(joined(1), 1.3, [0.5, 0.7])
    assert find_split(energy, params, x[None]) is not None
    score_matching(joined(1))


def test_no_caller_gets_a_wrong_split(monkeypatch):
    def wrong(energy, example, expanded=split._expanded):
        found = expanded(energy, example)
        return type(found)(**vars(found) | {"natural": 1.01 * found.natural})

    monkeypatch.setattr(split, "_expanded", wrong)
    # At these values, the wrong split gives the right number.
    energy, x, params = traced(joined(1.0), 1.3, [0.0, 0.0])
    assert find_split(energy, params, x[None]) is None
    score_matching(joined(1.0))


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("assume_a", ["sym", "pos"])
def test_a_symmetric_solve_reads_one_triangle(assume_a, lower, rng):
    whole, points = np.array([[2.0, 0.6], [0.6, 1.0]]), rng.normal(size=(9, 2))

    def log_phi(x, matrix):
        return x @ pt.linalg.solve(matrix, x, assume_a=assume_a, lower=lower)

    ours = values_of(log_phi, points, np.tril(whole) if lower else np.triu(whole))
    np.testing.assert_allclose(ours, (points @ np.linalg.inv(whole) * points).sum(1))


def test_a_wrong_version_of_a_node_gives_way_to_pytensors(monkeypatch):
    monkeypatch.setitem(numpy_ops._ELEMENTWISE, ps.Clip, np.clip)
    x = pt.vector()
    [values] = ArrayFunction([x], [pt.clip(x, 1, 0)])([-1, 2])
    assert values.tolist() == [1, 0]


def test_an_energy_that_numpy_gets_wrong_goes_to_the_compiler(monkeypatch):
    monkeypatch.setitem(numpy_ops._ELEMENTWISE, ps.Add, lambda *terms: sum(terms) + 1)
    energy, _, params = traced(lambda x, a: pt.tanh(x + a), 0.0, [0.5])
    points = np.linspace(-1, 1, 9)
    ours = energy.evaluate(points[None], [params[0][None]])[0]
    np.testing.assert_allclose(ours, np.tanh(points + 0.5))
    x = pt.vector()
    [other] = ArrayFunction([x], [energy(x, [pt.constant(params[0])])])(points)
    np.testing.assert_allclose(other, ours)


def test_priors_may_come_from_pymc_dims():
    with pm.Model(coords={"group": ["a", "b"]}):
        e = pmd.Normal("e", 0, 2)
        pmd.Deterministic("twice", 2 * pmd.LogNormal("scale", 0, 1, dims="group"))
        iscl.Unnormalized("y", e, log_phi=poisson, support=Counts(0, 30), observed=COUNTS)
        idata, estimate = iscl.sample(**QUIET), iscl.fit(method="MAP")
    means, sds = poisson_posterior()
    assert_posterior(idata, ["e"], means, sds)
    assert estimate.params["e"] == pytest.approx(means[0], abs=sds[0])
    assert idata["posterior"]["twice"].dims == ("chain", "draw", "group")
    np.testing.assert_allclose(idata["posterior"]["twice"], 2 * idata["posterior"]["scale"])


def test_single_precision_is_quiet(rng, caplog):
    image = rng.integers(3, size=(12, 12))
    with pytensor.config.change_flags(floatX="float32"), pm.Model():
        iscl.Potts("y", pm.Uniform("beta", 0, 2), n_colors=3, observed=image)
        idata = iscl.sample(draws=200, **QUIET)
    assert "Rewrite failure" not in caplog.text
    assert idata["posterior"]["beta"].mean() < 0.3
