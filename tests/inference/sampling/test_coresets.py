"""Coresets for large pools, against sums over every state."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.special import logsumexp, softmax

import pymc_iscl as iscl
from pymc_iscl.normalisers.quadrature.normaliser import QuadratureNormaliser
from pymc_iscl.pools.log_z.coreset import CoresetBuilder
from tests.helpers import QUIET, assert_posterior, grid_posterior, model_of

SUPPORT = iscl.supports.Binary(14)
LOADINGS = np.random.default_rng(0).normal(size=(2, 14))
SCORES = SUPPORT.states() @ LOADINGS.T
ENERGIES = {
    "exponential family": lambda u, v, a, b, math: a * u + b * v,
    "general": lambda u, v, a, b, math: a * u + math.log1p(math.exp(b * v)),
}


@pytest.fixture
def sizes(monkeypatch):
    """The size of each coreset on which a sampler ran."""
    used, using = [], QuadratureNormaliser.using

    def recorded(self, tables):
        used.append(tables[2].size)
        return using(self, tables)

    monkeypatch.setattr(QuadratureNormaliser, "using", recorded)
    return used


def sample_and_check(path, rng):
    def energy(a, b):
        return ENERGIES[path](*SCORES.T, a, b, np)

    def log_phi(x, a, b):
        return ENERGIES[path](LOADINGS[0] @ x, LOADINGS[1] @ x, a, b, pt)

    @np.vectorize
    def log_posterior(a, b):
        return energy(a, b)[rows].sum() - len(rows) * logsumexp(energy(a, b)) - (a**2 + b**2) / 2

    rows = rng.choice(len(SCORES), 2000, p=softmax(energy(0.3, 1.0)))
    model = model_of(
        lambda: (pm.Normal("a"), pm.Normal("b", initval=1)),
        log_phi,
        SUPPORT,
        SUPPORT.states()[rows],
    )
    idata = iscl.sample(model=model, chains=2, cores=1, quiet=True, **QUIET)
    assert idata["iscl/pools/y"].attrs["path"] == path
    axes = np.linspace(0.1, 0.5, 31), np.linspace(0.7, 1.3, 31)
    assert_posterior(idata, ["a", "b"], *grid_posterior(log_posterior, *axes))
    # Afterwards the model holds the whole pool, which is exact far from the posterior too.
    far = model.compile_logp(model["y"])({"a": 3.0, "b": -2.0})
    assert far == pytest.approx(log_posterior(3.0, -2.0) + 6.5, rel=1e-9)
    return idata


@pytest.mark.parametrize("path", ENERGIES)
def test_a_coreset_gives_the_posterior_of_the_whole_pool(path, sizes, rng):
    idata = sample_and_check(path, rng)
    assert len(sizes) == 1 and sizes[0] < len(SCORES) / 4
    assert 0 < idata["iscl"].attrs["worst_error"] < 0.025


def test_coresets_that_fail_at_the_draws_give_way_to_the_whole_pool(sizes, rng, monkeypatch):
    monkeypatch.setattr(CoresetBuilder, "coreset", lambda *_: (slice(0, None, 7), 0.0))
    # Spoilt coresets pass their first check, around the mode, and meet the real one at the draws.
    build = QuadratureNormaliser.coreset
    monkeypatch.setattr(
        QuadratureNormaliser, "coreset", lambda n, probe, _, *rest: build(n, probe, np.inf, *rest)
    )
    assert sample_and_check("exponential family", rng)["iscl"].attrs["worst_error"] == 0
    assert len(sizes) == 2
