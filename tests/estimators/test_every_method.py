"""What every method promises."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import optimize, stats

import pymc_iscl as iscl
from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.estimators import METHODS, Contrastive, DenoisingScoreMatching
from pymc_iscl.estimators.base import CostMethod
from pymc_iscl.inference.costs.problem import Problem
from pymc_iscl.inference.costs.search import search
from tests.estimators import gaussian
from tests.estimators.models import GAUSSIAN, QUARTIC, RING
from tests.helpers import QUIET

BINARY = ("pseudo-likelihood", "composite-likelihood", "ratio-matching")
NAMES = [method.name for method in METHODS]
REFERENCE_SD, NOISE_SD = 3.0, 0.8


def case(name, n_rows):
    """A method and a model for it, with the limit of its estimate."""
    [method] = (each for each in METHODS if each.name == name)
    if name == "denoising-score-matching":
        return DenoisingScoreMatching(NOISE_SD), GAUSSIAN, [np.hypot(1.5, NOISE_SD)]
    if not isinstance(method, Contrastive):
        known = RING if name in BINARY else QUARTIC
        return method, known, known.truth
    options = {"log_z": gaussian.log_z} if method.source == "exact" else {"noise_ratio": 2}
    if method.bias:
        points = REFERENCE_SD * np.random.default_rng(5).standard_normal(n_rows)
        options["reference"] = gaussian.normal_pool(points, REFERENCE_SD)
    return Contrastive(name, **options), GAUSSIAN, [limit_of(method.form) if method.bias else 1.5]


def limit_of(form):
    """The minimiser of the expected cost, with as many reference points as observations."""
    y = 1.5 * stats.norm.ppf(np.arange(0.5, 4000) / 4000)

    def cost(theta):
        mixture = stats.norm.pdf(y, 0, theta) + stats.norm.pdf(y, 0, REFERENCE_SD)
        return np.mean(form.cy * np.log(mixture) - form.c0 * stats.norm.logpdf(y, 0, theta))

    return optimize.minimize_scalar(cost, bounds=(0.5, 3)).x


@pytest.mark.parametrize("name", NAMES)
def test_it_tends_to_its_limit_and_repeats_for_a_seed(name):
    errors = []
    for n_rows in (5000, 200):
        method, known, limit = case(name, n_rows)
        model = known.simulated(n_rows, seed=1)
        estimate = iscl.fit(method, model=model, **QUIET)
        table = estimate.summary()
        assert estimate.converged and estimate.biased == bool(method.bias)
        np.testing.assert_array_less(np.abs(table["estimate"] - limit), 4 * table["stderr"])
        errors.append(table["stderr"])
    np.testing.assert_array_less(errors[0], errors[1] / 2.5)
    assert iscl.fit(method, model=model, **QUIET).summary().equals(table)


@pytest.mark.parametrize("name", [m.name for m in METHODS if isinstance(m, CostMethod)])
def test_its_gradient_and_its_graph_are_those_of_its_cost(name, rng):
    method, known, _ = case(name, 100)
    problem = Problem.of(known.simulated(100, seed=2))
    found = search(problem, method, problem.observations(), False, rng, is_pilot=True)
    criterion, point = found.criterion, found.optimum.point + 0.1
    steps = 1e-5 * np.eye(len(point))
    differences = [(criterion(point + h)[0] - criterion(point - h)[0]) / 2e-5 for h in steps]
    np.testing.assert_allclose(criterion(point)[1], differences, rtol=1e-5)

    [cost], [params] = criterion.costs, criterion.params_at(found.optimum.point + 0.01)
    inputs = [pt.as_tensor(param).type() for param in params]
    value = cost.graph(inputs)
    as_graph = ArrayFunction(inputs, [value, *pt.grad(value, inputs)], simplify=False)(*params)
    np.testing.assert_allclose(np.hstack(as_graph), np.hstack(cost(params)), rtol=1e-6)


def test_with_no_list_all_that_apply_are_compared():
    table = iscl.compare_estimates(model=RING.simulated(300, seed=0), **QUIET)
    smooth = {"score-matching", "denoising-score-matching", "KSD", "stein-density-ratio"}
    exact = {name for name in NAMES if name == "ML" or name.startswith("TrueZ")}
    assert set(table["method"]) == set(NAMES) - smooth - exact
    assert table[~table["biased"]]["converged"].all()


@pytest.mark.parametrize(
    ("name", "known", "match"),
    [
        ("KSD", RING, r"not continuous.*pseudo-likelihood"),
        ("pseudo-likelihood", GAUSSIAN, r"array of sites.*score-matching"),
    ],
)
def test_one_that_does_not_apply_lists_those_that_do(name, known, match):
    with pytest.raises(iscl.ISCLError, match=match):
        iscl.compare_estimates(["GA", name], model=known.simulated(50, seed=0))
