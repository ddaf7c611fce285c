import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import softmax

import pymc_iscl as iscl
from pymc_iscl.inference.sampling.transport import scaled_effects

Y, SE, TAU = np.array([0.02, -0.15, 0.3, 4.0]), 0.1, 0.3


def horseshoe(form):
    """Y measures the effects plus an intercept, which a fifth observation of 0 measures alone."""
    with pm.Model() as model:
        intercept, lam = pm.Flat("intercept"), pm.HalfCauchy("lam", 1, shape=4)
        if form == "centred":
            b = pm.Normal("b", 0, TAU * lam, shape=4)
        else:
            b = pm.Deterministic("b", pm.Normal("z", shape=4) * TAU * lam)
        pm.Normal("y", intercept + b, SE, observed=Y)
        pm.Normal("control", intercept, SE, observed=0.0)
    return model


@pytest.mark.parametrize("form", ["centred", "non-centred"])
def test_horseshoe_matches_quadrature_without_divergences(form):
    idata = iscl.sample(model=horseshoe(form), chains=2, cores=1, random_seed=1, quiet=True)
    intercept = np.linspace(-0.6, 0.6, 121)[:, None, None]
    variance = (TAU * stats.halfcauchy.ppf((np.arange(4000) + 0.5) / 4000)) ** 2
    gap = Y[:, None] - intercept
    density = stats.norm.pdf(gap, 0, np.sqrt(variance + SE**2))
    means = np.average(gap * variance / (variance + SE**2), axis=2, weights=density)
    weights = softmax(np.log(density.mean(2)).sum(1) - (intercept.ravel() / SE) ** 2 / 2)
    draws = idata["posterior"]["b"]
    error = (draws.mean(["chain", "draw"]) - weights @ means) / az.mcse(draws)
    assert abs(error).max() < 4 and az.ess(draws).min() > 500
    assert not idata["sample_stats"]["diverging"].any()


def test_only_effects_with_an_unknown_scale_are_moved():
    with pm.Model() as model:
        tau = pm.HalfNormal("tau")
        fixed = pm.Normal("fixed", shape=3) * np.arange(3)
        log_scale = pm.Normal("log_scale", 0, tau, shape=3)
        nested = pm.Laplace("nested", 0, pm.math.exp(log_scale))
        divided = pm.Normal("divided", shape=3) / tau * np.arange(3)
        pm.Normal("y", fixed + nested + divided, observed=np.zeros(3))
    effects = scaled_effects(model)
    assert {each.value.name: each.is_local for each in effects} == {
        "nested": True,
        "divided": False,
    }
