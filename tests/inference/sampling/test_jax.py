"""Prepared models under JAX, which is the way to numpyro and to a GPU."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_iscl as iscl
from pymc_iscl import COMPoisson
from tests.backend.test_across_rows import negative_binomial_regression
from tests.helpers import QUIET, adapted, assert_posterior
from tests.inference.sampling.test_sample import DATA, NAMES, NORMAL, exact_normal
from tests.kernels import KERNELS, heteroscedastic

pytest.importorskip("numpyro")


def kernel_model(kernel, n):
    return lambda rng: kernel.model(kernel.data(n))


def counts_by_mean(rng):
    x = rng.normal(size=600)
    with pm.Model() as model:
        mean = pt.exp(pm.Normal("a") + pm.Normal("b") * x)
        COMPoisson("y", mu=mean, nu=pm.LogNormal("nu"), observed=rng.poisson(np.exp(1 + x / 2)))
    return model


@pytest.mark.parametrize(
    "build",
    [
        kernel_model(KERNELS["StudentT"], 200),
        kernel_model(KERNELS["Dirichlet"], 200),
        kernel_model(heteroscedastic(600), 600),
        lambda rng: negative_binomial_regression(rng)[0],
        counts_by_mean,
    ],
    ids=["general", "vectors", "rows", "general rows", "COMPoisson"],
)
def test_jax_gives_the_same_density_and_gradient(build, rng):
    import jax
    from pymc.sampling.jax import get_jaxified_logp

    model = build(rng)
    objective, points = adapted(model)
    objective.install(points[-1])
    function = jax.jit(jax.value_and_grad(get_jaxified_logp(model)))
    value, gradients = function(objective.variables.split(points[1]))
    expected = objective(points[1])
    np.testing.assert_allclose(value, expected[0], atol=1e-6)
    np.testing.assert_allclose(objective.variables.join(gradients), expected[1], atol=1e-5)


@pytest.mark.parametrize("prepared", [False, True])
def test_numpyro(prepared):
    options = {"nuts_sampler": "numpyro", "chains": 1, "draws": 4000, **QUIET}
    with NORMAL.model(DATA):
        if prepared:
            iscl.prepare(**QUIET)
        idata = (pm.sample if prepared else iscl.sample)(**options)
    assert_posterior(idata, NAMES, *exact_normal(DATA))
