"""Kernels of PyMC's own distributions, each with a twin model that uses the built-in."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_iscl as iscl
from pymc_iscl.supports import Counts, Interval, Real, Simplex, Support


@dataclass
class Kernel:
    log_phi: Callable
    support: Support
    builtin: Callable
    priors: Callable
    simulate: Callable
    signature: str | None = None

    def model(self, data, exact=False, **kwargs):
        with pm.Model() as model:
            params = self.priors()
            if exact:
                self.builtin("y", *params, observed=data)
            else:
                options = {"log_phi": self.log_phi, "support": self.support}
                iscl.Unnormalized(
                    "y", *params, signature=self.signature, observed=data, **options, **kwargs
                )
        return model

    def data(self, n, seed=0):
        return self.simulate(np.random.default_rng(seed), n)


def normal_log_phi(x, mu, sigma):
    return -0.5 * ((x - mu) / sigma) ** 2


def student_log_phi(x, nu, mu, sigma):
    return -(nu + 1) / 2 * pt.log1p(((x - mu) / sigma) ** 2 / nu)


def quartic(x, a, b):
    return a * x**2 - b * x**4


def location_and_scale():
    return pm.Normal("mu", 0, 5), pm.HalfNormal("sigma", 3)


def two_positive():
    return pm.Gamma("a", 2, 0.5), pm.Gamma("b", 2, 0.5)


def gamma(shape):
    return Kernel(
        lambda x, a, b: (a - 1) * pt.log(x) - b * x,
        Interval(0, np.inf),
        pm.Gamma,
        two_positive,
        lambda rng, n: rng.gamma(shape, 0.5, n),
    )


def mean_and_cholesky():
    chol, *_ = pm.LKJCholeskyCov(
        "L", n=3, eta=2, sd_dist=pm.HalfNormal.dist(2), store_in_trace=False
    )
    return pm.Normal("mu", 0, 5, shape=3), chol


def sloped_location_and_scale(covariate):
    def priors():
        beta, gamma = pm.Normal("beta", 0, 5, shape=2), pm.Normal("gamma", 0, 1, shape=2)
        return beta[0] + beta[1] * covariate, pt.exp(gamma[0] + gamma[1] * covariate)

    return priors


COVARIANCE = np.array([[1.0, 0.6, -0.3], [0.6, 2.0, 0.4], [-0.3, 0.4, 0.5]])

KERNELS = {
    "Normal": Kernel(
        normal_log_phi, Real(), pm.Normal, location_and_scale, lambda rng, n: rng.normal(1, 2, n)
    ),
    "Gamma(0.2)": gamma(0.2),
    "Gamma(5)": gamma(5.0),
    "Beta": Kernel(
        lambda x, a, b: (a - 1) * pt.log(x) + (b - 1) * pt.log1p(-x),
        Interval(0, 1),
        pm.Beta,
        two_positive,
        lambda rng, n: rng.beta(0.3, 0.4, n).clip(1e-300, 1 - 1e-16),
    ),
    "StudentT": Kernel(
        student_log_phi,
        Real(),
        lambda name, nu, mu, sigma, **kw: pm.StudentT(name, nu=nu, mu=mu, sigma=sigma, **kw),
        lambda: (pm.Gamma("nu", 4, 2), *location_and_scale()),
        lambda rng, n: 1 + 2 * rng.standard_t(1.5, n),
    ),
    "LogNormal": Kernel(
        lambda x, mu, sigma: normal_log_phi(pt.log(x), mu, sigma) - pt.log(x),
        Interval(0, np.inf),
        pm.LogNormal,
        location_and_scale,
        lambda rng, n: rng.lognormal(1, 1.5, n),
    ),
    "VonMises": Kernel(
        lambda x, mu, kappa: kappa * pt.cos(x - mu),
        Interval(-np.pi, np.pi),
        pm.VonMises,
        lambda: (pm.Normal("mu", 1, 1), pm.Gamma("kappa", 3, 0.7)),
        lambda rng, n: rng.vonmises(2, 3, n),
    ),
    "NegativeBinomial": Kernel(
        lambda x, mu, alpha: pt.gammaln(x + alpha) - pt.gammaln(x + 1) - x * pt.log1p(alpha / mu),
        Counts(),
        lambda name, mu, alpha, **kw: pm.NegativeBinomial(name, mu=mu, alpha=alpha, **kw),
        lambda: (pm.Gamma("mu", 2, 0.1), pm.Gamma("alpha", 2, 0.5)),
        lambda rng, n: rng.negative_binomial(2, 0.1, n),
    ),
    "Dirichlet": Kernel(
        lambda x, a: ((a - 1) * pt.log(x)).sum(),
        Simplex(3),
        pm.Dirichlet,
        lambda: (pm.Gamma("a", 2, 0.5, shape=3),),
        lambda rng, n: rng.dirichlet([0.6, 2, 5], n),
        "(k)->(k)",
    ),
    "MvNormal": Kernel(
        lambda x, mu, chol: (
            -0.5 * (pt.linalg.solve_triangular(chol, x - mu, lower=True) ** 2).sum()
        ),
        Real(3),
        lambda name, mu, chol, **kw: pm.MvNormal(name, mu, chol=chol, **kw),
        mean_and_cholesky,
        lambda rng, n: rng.multivariate_normal([1, -2, 3], COVARIANCE, n),
        "(d),(d,d)->(d)",
    ),
}


def conflicting_prior():
    """A Normal kernel whose priors sit many sds from the data."""
    return Kernel(
        normal_log_phi,
        Real(),
        pm.Normal,
        lambda: (pm.Normal("mu", 30, 0.1), pm.Gamma("sigma", 50, 100)),
        lambda rng, n: rng.normal(1, 2, n),
    )


def heteroscedastic(n):
    covariate = np.random.default_rng(1).uniform(-2, 2, n)
    return Kernel(
        normal_log_phi,
        Real(),
        pm.Normal,
        sloped_location_and_scale(covariate),
        lambda rng, n: rng.normal(1 + 3 * covariate, np.exp(-0.5 + 0.6 * covariate)),
    )
