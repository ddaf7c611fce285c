import numpy as np

from pymc_iscl.numerics.newton import newton
from pymc_iscl.numerics.optimise import Optimum, falls


def test_newton_steps_that_overshoot_are_shortened():
    """From beyond 1.09, plain Newton steps on log cosh diverge."""

    def direction(x, _):
        return np.tanh(x), np.tanh(x) * np.cosh(x) ** 2

    found, _ = newton(lambda x: (np.log(np.cosh(x)).sum(), None), direction, np.r_[6.0, -2], 1e-12)
    np.testing.assert_allclose(found, 0, atol=1e-6)


def test_a_fall_beyond_floating_point_is_infinite_and_quiet():
    def cliff(x):
        return -np.exp(x[0]), -np.exp(x)

    shares = falls(cliff, Optimum(np.array([-1000.0]), np.array([[20_000.0]]), True))
    assert shares[0, 0] == np.inf and shares[1, 0] == 0
