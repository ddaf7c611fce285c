"""Kernels without their normalisers give the built-ins' posteriors, through NUTS."""

import numpy as np
import pymc as pm
import pytest

import pymc_iscl as iscl
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.numerics.optimise import maximise
from tests.helpers import assert_posterior, moments
from tests.kernels import KERNELS, conflicting_prior, heteroscedastic

pytestmark = pytest.mark.validation
OPTIONS = {"chains": 2, "cores": 1, "random_seed": 1, "quiet": True}


def laplace_moments(model, start):
    """The posterior of so many observations is normal to within 0.01 sd."""
    rng = np.random.default_rng(0)
    objective = LogDensity(model, "posterior", rng)
    variables = objective.variables
    mode = maximise(objective, variables.flat(start), objective.free)
    assert mode.converged
    steps = np.vstack([mode.root.T, -mode.root.T]) * np.sqrt(len(mode.point))
    values = [variables.join(list(variables.natural(mode.point + s).values())) for s in steps]
    return np.mean(values, axis=0), np.std(values, axis=0)


def check(kernel, n):
    # Draws enough for the samplers' own noise to be well inside the limits.
    data, draws = kernel.data(n), {5: 10_000, 100_000: 1500}.get(n, 4000)
    idata, twin = iscl.sample(draws, model=kernel.model(data), **OPTIONS), kernel.model(data, True)
    names = [rv.name for rv in twin.free_RVs]
    if n >= 100_000:
        exact = laplace_moments(twin, {name: idata["iscl/start"][name].values for name in names})
    else:
        exact = moments(pm.sample(draws, model=twin, **OPTIONS), names)
    means, sds = moments(idata, names)
    print(
        f"RESULT means {np.abs((means - exact[0]) / exact[1]).max():.3f} sd, "
        f"sds {np.abs(sds / exact[1] - 1).max():.1%}, Zhat {idata['iscl'].attrs['worst_error']:.1g}"
    )
    assert_posterior(idata, names, *exact)


@pytest.mark.parametrize("n", [5, 500, 100_000])
@pytest.mark.parametrize("name", KERNELS)
def test_kernel(name, n):
    check(KERNELS[name], n)


def test_prior_in_conflict_with_the_data():
    check(conflicting_prior(), 50)


@pytest.mark.parametrize("n", [500, 2000])
def test_heteroscedastic_regression(n):
    check(heteroscedastic(n), n)
