"""Automatic pools against closed forms: each must move the posterior less than the tolerance."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_iscl as iscl
from pymc_iscl.supports import Counts, Interval, Permutations, Real, Sphere
from tests.helpers import model_of, shift_against_log_z, shift_against_model, value_of
from tests.kernels import (
    KERNELS,
    conflicting_prior,
    location_and_scale,
    normal_log_phi,
    student_log_phi,
    two_positive,
)

RNG = np.random.default_rng(0)
LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2


def flat():
    return pm.Flat("mu"), pm.HalfFlat("sigma")


def one_real():
    return (pm.Normal("a", 0, 20),)


def normal_log_z(mu, sigma):
    return np.log(sigma) + LOG_ROOT_TWO_PI


def spike(x, weight, mu):
    narrow = normal_log_phi(x, mu, 1e-4) - np.log(1e-4)
    return pt.logaddexp(pt.log1p(-weight) - x**2 / 2, pt.log(weight) + narrow)


def ring(x, radius, width):
    return normal_log_phi(pt.sqrt((x**2).sum()), radius, width)


ANGLES = RNG.uniform(0, 2 * np.pi, 1000)
# name: (priors, log_phi, support, data), log Z
CASES = {
    "far from zero": ((flat, normal_log_phi, Real(), RNG.normal(1e9, 0.01, 1000)), normal_log_z),
    "tiny": ((flat, normal_log_phi, Real(), RNG.normal(0, 1e-8, 1000)), normal_log_z),
    "huge, heavy tails": (
        (flat, lambda x, *p: student_log_phi(x, 1.0, *p), Real(), 1e8 * RNG.standard_cauchy(5000)),
        lambda mu, sigma: np.log(np.pi * sigma),
    ),
    "kink": (
        (location_and_scale, lambda x, m, s: -abs(x - m) / s, Real(), RNG.laplace(2, 3, 10_000)),
        lambda mu, sigma: np.log(2 * sigma),
    ),
    "overflow": (
        (flat, lambda x, m, s: (m - x) / s - pt.exp((m - x) / s), Real(), RNG.gumbel(2, 3, 1000)),
        lambda mu, sigma: np.log(sigma),
    ),
    "step": (
        (one_real, lambda x, a: a * (x < 0.3), Interval(0, 1), RNG.random(1000) ** 2),
        lambda a: np.log(0.3 * np.exp(a) + 0.7),
    ),
    "power law, improper at the start": (
        (one_real, lambda x, a: -a * pt.log(x), Interval(1, None), 1 + RNG.pareto(0.5, 5000)),
        lambda a: -np.log(a - 1),
    ),
    "a mode without data": (
        (
            lambda: (pm.LogNormal("k", 10, 3),),
            lambda x, k: -k * (x**2 - 1) ** 2,
            Real(),
            RNG.normal(1, 1e-3, 1000),
        ),
        lambda k: np.log(np.pi / 2 * (special.ive(-0.25, k / 2) + special.ive(0.25, k / 2))),
    ),
    "spike": (
        (
            lambda: (pm.Beta("weight", 1, 1), pm.Normal("mu", 0.5, 1e-4)),
            spike,
            Real(),
            np.r_[RNG.normal(size=5000), RNG.normal(0.5, 1e-4, 50)],
        ),
        lambda *_: LOG_ROOT_TWO_PI,
    ),
    "ring": (
        (
            two_positive,
            ring,
            Real(2),
            np.c_[np.cos(ANGLES), np.sin(ANGLES)] * RNG.normal(3, 0.3, (1000, 1)),
        ),
        lambda radius, width: np.log(2 * np.pi * radius) + normal_log_z(0, width),
    ),
    "antipodal caps": (
        (
            lambda: (pm.HalfNormal("a", 100),),
            lambda x, a: a * x[2] ** 2,
            Sphere(3),
            stats.vonmises_fisher([0, 0, 1], 100).rvs(300, random_state=RNG),
        ),
        lambda a: np.log(4 * np.pi * special.dawsn(np.sqrt(a)) / np.sqrt(a)) + a,
    ),
    "five dimensions": (
        (flat, lambda x, *p: normal_log_phi(x, *p).sum(), Real(5), RNG.normal(100, 3, (200, 5))),
        lambda *params: 5 * normal_log_z(*params),
    ),
    "large counts": (
        (one_real, lambda x, a: a * x - pt.gammaln(x + 1), Counts(), RNG.poisson(1e6, 1000)),
        np.exp,
    ),
    "Zipf": (
        (one_real, lambda x, a: -a * pt.log(x), Counts(1), RNG.zipf(1.6, 5000)),
        lambda a: np.log(special.zeta(a)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_hard_density(name):
    arguments, log_z = CASES[name]
    assert shift_against_log_z(model_of(*arguments), log_z) < 0.05


@pytest.mark.parametrize("name", [*KERNELS, "conflicting prior"])
def test_kernel_of_a_builtin(name):
    kernel = KERNELS.get(name) or conflicting_prior()
    data = kernel.data(500)
    assert shift_against_model(kernel.model(data), kernel.model(data, exact=True)) < 0.05


def log_z_of(log_phi, support, *params):
    """log Z as a user gets it outside a posterior: log phi less the normalised log density."""
    x = pt.as_tensor(support.interior_point)
    distribution = iscl.Unnormalized.dist(*params, log_phi=log_phi, support=support)
    return value_of(log_phi(x, *map(np.float64, params)) - pm.logp(distribution, x))


@pytest.mark.parametrize(
    ("params", "expected"), [((1.0, 1.0, -1.0), 4.246559), ((1000.0, 1000.0, 0.0), 1994.930372)]
)
def test_bivariate_von_mises(params, expected):
    def log_phi(x, k1, k2, r):
        return k1 * pt.cos(x[0]) + k2 * pt.cos(x[1]) + r * pt.sin(x[0]) * pt.sin(x[1])

    support = Interval(0, [2 * np.pi] * 2)
    assert log_z_of(log_phi, support, *params) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("centre", "z"), [(200.0, 40.710574), (700.0, 129.760836)])
def test_width_that_depends_on_x(centre, z):
    def log_phi(x, c):
        return normal_log_phi(x, c, 0.07 * x + 2)

    assert np.exp(log_z_of(log_phi, Interval(100, 1000), centre)) == pytest.approx(z, rel=1e-5)


def test_exponential_on_the_square():
    log_z = log_z_of(lambda x, theta: theta * x[0], Interval(0, [1, 1]), 2.0)
    assert log_z == pytest.approx(np.log(np.expm1(2) / 2), abs=1e-5)


def test_kernels_that_do_not_overlap():
    def log_phi(x, mu, precision):
        return -precision * (x - mu) ** 2 / 2

    log_z = log_z_of(log_phi, Real(), [0, 0.5, 5], [10, 10, 1000])
    assert log_z[2] - log_z[0] == pytest.approx(-2.302585, abs=1e-5)


def test_mallows_sum_is_exact():
    def log_phi(x, scale):
        return -scale * abs(x - np.arange(8)).sum()

    assert log_z_of(log_phi, Permutations(8), 3 / 8) == pytest.approx(4.690799, abs=1e-6)
