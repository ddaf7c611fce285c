import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from pymc_iscl.errors import UnsupportedError
from pymc_iscl.supports import (
    Binary,
    Counts,
    Discrete,
    Interval,
    Permutations,
    Real,
    Simplex,
    Sphere,
)
from tests.helpers import value_of

BOX = Interval([[0, -np.inf], [2, -np.inf]], [[1, 3], [np.inf, np.inf]])
CONTINUOUS = [Real(), Real((2, 2)), Interval(-1, 4), BOX, Simplex(2), Simplex(4)]
CONTINUOUS += [Sphere(2), Sphere(3), Sphere(5)]


@pytest.mark.parametrize("support", CONTINUOUS, ids=repr)
def test_chart_is_a_bijection_onto_the_support(support, rng):
    u = 2 * rng.standard_normal((50, 3, support.dimension))
    x, log_jacobian = support.from_chart(u)
    assert x.shape == (50, 3, *support.shape) and log_jacobian.shape == (50, 3)
    assert support.contains(x).all() and support.contains(support.interior_point)
    np.testing.assert_allclose(support.to_chart(x), u, atol=1e-6)


@pytest.mark.parametrize("support", CONTINUOUS, ids=repr)
def test_jacobian_is_the_volume_of_a_small_cell(support, rng):
    u, steps = rng.standard_normal(support.dimension), 1e-6 * np.eye(support.dimension)
    edges = (support.from_chart(u + steps)[0] - support.from_chart(u - steps)[0]) / 2e-6
    edges = edges.reshape(support.dimension, -1)
    edges = edges[:, :-1] if isinstance(support, Simplex) else edges
    expected = np.linalg.slogdet(edges @ edges.T)[1] / 2
    assert support.from_chart(u)[1] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("support", "volume"),
    [
        (Sphere(2), 2 * np.pi),
        (Sphere(3), 4 * np.pi),
        (Sphere(4), 2 * np.pi**2),
        (Simplex(4), 1 / 6),
    ],
    ids=repr,
)
def test_total_measure(support, volume, rng):
    u = special.logit(stats.qmc.Sobol(support.dimension, rng=rng).random(2**14))
    weights = np.exp(support.from_chart(u)[1] - stats.logistic.logpdf(u).sum(1))
    assert weights.mean() == pytest.approx(volume, rel=1e-3)


@pytest.mark.parametrize(
    ("support", "count"),
    [(Binary(4), 16), (Binary((2, 3)), 64), (Discrete((2, 2), 3), 81), (Permutations(5), 120)],
    ids=repr,
)
def test_enumeration_lists_each_state_once(support, count):
    states = support.states()
    assert states.shape == (count, *support.shape) and support.n_states == count
    assert len(np.unique(states, axis=0)) == count and support.contains(states).all()


@pytest.mark.parametrize(
    ("support", "inside", "outside"),
    [
        (Interval(0, 1), [0, 0.5, 1], [-1e-9, 1.1, np.nan]),
        (Interval(None, 2), [-1e300, 2], [2.1]),
        (Counts(), [0, 7, 1e12], [-1, 1.5, np.nan]),
        (Counts(-2, 3), [-2, 3], [-3, 4]),
        (Binary(2), [[0, 1]], [[0, 2], [-1, 1], [0.5, 1]]),
        (Permutations(3), [[2, 0, 1]], [[1, 2, 3], [0, 0, 1]]),
        (Simplex(2), [[0, 1], [0.3, 0.7]], [[0.3, 0.6], [-0.1, 1.1]]),
        (Sphere(2), [[0.6, -0.8]], [[0.6, 0.7], [0, 0]]),
    ],
)
def test_membership_of_arrays_and_tensors(support, inside, outside):
    x, expected = np.array(inside + outside, float), [True] * len(inside) + [False] * len(outside)
    np.testing.assert_array_equal(support.contains(x), expected)
    np.testing.assert_array_equal(value_of(support.contains(pt.as_tensor(x))), expected)


@pytest.mark.parametrize("support", [Interval(-1, 4), BOX, Simplex(3), Sphere(3)], ids=repr)
def test_transform_keeps_a_sampler_on_the_support(support, rng):
    transform = support.transform()
    free = value_of(transform.forward(pt.as_tensor(support.interior_point)))
    np.testing.assert_allclose(value_of(transform.backward(free)), support.interior_point)
    moved = pt.as_tensor(free + 3 * rng.standard_normal((20, *free.shape)))
    assert support.contains(value_of(transform.backward(moved))).all()


@pytest.mark.parametrize(
    "build",
    [
        lambda: Interval(1, 1),
        lambda: Interval([0, 2], 1),
        lambda: Interval(np.nan, 1),
        lambda: Counts(0.5),
        lambda: Counts(3, 2),
        lambda: Counts(-np.inf),
        lambda: Real(0),
        lambda: Binary(2.5),
        lambda: Discrete(3, 1),
        lambda: Sphere(1),
        lambda: Simplex(1),
        lambda: Permutations(1),
    ],
)
def test_impossible_support(build):
    with pytest.raises(ValueError, match=r"needs|must be"):
        build()


@pytest.mark.parametrize(
    "build",
    [lambda b: Interval(0, b), lambda b: Interval([0, b], 5), lambda b: Counts(b)],
)
def test_bounds_cannot_be_model_variables(build):
    with pytest.raises(UnsupportedError, match="depends on a model variable"):
        build(pt.scalar("bound"))
