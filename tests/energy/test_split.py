import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.energy import Energy, Signature, find_split
from tests.kernels import COVARIANCE, normal_log_phi, quartic, student_log_phi

PAIR, VECTOR, X = [0.5, 0.7], np.array([0.4, 1.1, 0.8]), np.array([0.3, 1.2, 0.6])
MATRIX = [VECTOR, COVARIANCE]
CHOLESKY = [VECTOR, np.linalg.cholesky(COVARIANCE)]


def logp_of(distribution):
    return lambda x, *params: pm.logp(distribution.dist(*params), x)


SEPARABLE = {
    "quartic": (quartic, 1.3, PAIR),
    "normal": (normal_log_phi, 1.3, PAIR),
    "pm.Normal": (logp_of(pm.Normal), 1.3, PAIR),
    "pm.Beta": (logp_of(pm.Beta), 0.3, PAIR),
    "scaled gamma": (lambda x, a, b: (a - 1) * pt.log(x / b) - x / b, 1.3, PAIR),
    "inverse Gaussian": (lambda x, a, b: -b * (x - a) ** 2 / (2 * a**2 * x) - pt.log(x), 1.3, PAIR),
    "torus": (lambda x, a, b: b * pt.cos(x[0] - a) + pt.sin(x[1] - a) * pt.sin(x[2] - b), X, PAIR),
    "precision": (lambda x, m, p: -(x - m) @ p @ (x - m) / 2, X, MATRIX),
    "covariance": (lambda x, m, c: -pt.dot(x - m, pt.linalg.solve(c, x - m)) / 2, X, MATRIX),
    "einsum": (lambda x, m, p: -pt.einsum("i,ij,j", x - m, p, x - m) / 2, X, MATRIX),
    "pm.MvNormal": (lambda x, m, c: pm.logp(pm.MvNormal.dist(m, chol=c), x), X, CHOLESKY),
    "polynomial": (lambda x, c: pt.dot(c, x ** np.arange(1, 4)), 1.3, [VECTOR]),
    "stack": (lambda x, m: pt.stack([m[0] * x, (x - m[1]) ** 2]).mean(), 1.3, [VECTOR]),
    "slices": (lambda x, m: ((x - m)[1:] * (x - m)[:-1] + pt.cumsum(x * m)[1:]).sum(), X, [VECTOR]),
    "lookup": (lambda x, h, j: h[x].sum() + j[x[:-1], x[1:]].sum(), np.array([0, 2, 1]), MATRIX),
    "branches": (lambda x, a, b: pt.switch(x > 0, a * pt.log(x), b * x), -1.3, PAIR),
}
INSEPARABLE = {
    "Student-t": (student_log_phi, 1.3, [3.0, *PAIR]),
    # Its kink is far from x, where a numerical test would not see it.
    "Huber": (lambda x, a: pt.switch(abs(x - a) < 50, -((x - a) ** 2), -abs(x - a)), 1.3, [0.5]),
    "Laplace": (lambda x, a, b: -abs(x - a) / b, 1.3, PAIR),
    "Weibull": (lambda x, a, b: -((x / b) ** a), 1.3, PAIR),
    "mixture": (lambda x, a, b: pt.logaddexp(-((x - a) ** 2), -((x - b) ** 2)), 1.3, PAIR),
}


def traced(log_phi, x, params, static=True):
    x, params = np.asarray(x), [np.asarray(param) for param in params]
    inputs = [pt.tensor(shape=p.shape if static else (None,) * p.ndim) for p in params]
    signature = Signature(tuple(param.ndim for param in params), x.ndim)
    return Energy(log_phi, inputs, signature, x.shape, x.dtype.name), x, params


def through_split(energy, x, centre, params):
    split = find_split(energy, params, np.asarray(centre)[None])
    graph = split.natural @ split.statistics + split.base + split.offset
    return ArrayFunction([energy.x, split.centre, *energy.params], [graph])(x, centre, *params)[0]


@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize("name", SEPARABLE)
def test_split_reproduces_log_phi(name, static):
    energy, x, params = traced(*SEPARABLE[name], static)
    direct = energy.evaluate(x[None, None], [param[None] for param in params]).item()
    centre = (0.6 * x).astype(x.dtype)
    assert through_split(energy, x, centre, params) == pytest.approx(direct, abs=1e-11)


@pytest.mark.parametrize("name", INSEPARABLE)
def test_other_energies_are_not_split(name):
    energy, x, params = traced(*INSEPARABLE[name])
    assert find_split(energy, params, x[None]) is None


def test_powers_keep_their_digits_far_from_zero():
    energy, x, params = traced(lambda x, mu: -((x - mu) ** 4), 1e8 + 2, [1e8 + 0.5])
    assert through_split(energy, x, 1e8, params) == pytest.approx(-(1.5**4), abs=1e-9)


def test_a_probe_outside_the_support_does_not_cost_the_split():
    steps = pt.as_tensor([0.0, 1.0, 3.0])
    energy, x, params = traced(lambda x, a: a * steps[(x - 100).astype("int64")], 102.5, [0.5])
    assert through_split(energy, x, 100.5, params) == pytest.approx(1.5)
