import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

import pymc_iscl as iscl
from tests.estimators import gaussian
from tests.helpers import QUIET

INITIAL = gaussian.normal_pool(4 * np.random.default_rng(0).standard_normal(50_000), 4)
NODES = [0.5, 1.0, 2.0]


def tilted(x, theta):
    return gaussian.log_phi(x, theta) - 10 * theta


@pytest.mark.parametrize("invariant", [True, False])
def test_the_density_is_the_root_of_the_summed_squares(invariant):
    pool = iscl.optimal_pool(
        tilted, NODES, initial=INITIAL, size=4000, invariant=invariant, random_seed=0
    )
    x = np.linspace(-12, 12, 4001)
    parts = [stats.norm(0, t).pdf(x) if invariant else np.exp(tilted(x, t)) for t in NODES]
    density = np.sqrt(np.square(parts).sum(0))
    density /= np.trapezoid(density, x)
    np.testing.assert_allclose(np.exp(pool.log_density(x)), density, rtol=0.03)
    cdf = np.cumsum(density) * (x[1] - x[0])
    assert stats.kstest(pool.points, lambda u: np.interp(u, x, cdf)).pvalue > 0.001


def test_it_beats_plain_draws_in_ten_dimensions(rng):
    def log_phi(x, scales):
        return -((x / scales) ** 2).sum(-1) / 2

    nodes, errors = rng.uniform(0.9, 1.1, (5, 10)), []
    initial = iscl.Pool.draw(pm.Normal.dist(0, 1.6, shape=10), 20_000, random_seed=0)
    for seed in range(20):
        best = iscl.optimal_pool(log_phi, nodes, initial=initial, size=200, random_seed=seed)
        plain = slice(200 * seed, 200 * seed + 200)
        pools = best, iscl.Pool(initial.points[plain], log_q=initial.log_q[plain])
        errors.append([logsumexp(log_phi(p.points, 1.0) + p.log_weights) for p in pools])
    best, plain = np.sqrt(np.mean((np.array(errors) - 5 * np.log(2 * np.pi)) ** 2, axis=0))
    assert best < plain / 3


@pytest.mark.parametrize(
    ("method", "role"), [("GA", "reference"), ("CL", "reference"), ("IS-CL-1", "auxiliary")]
)
def test_the_iterated_scheme_reaches_the_estimate_from_a_distant_region(method, role, rng):
    data = 1.5 * rng.standard_normal(300)
    scheme = iscl.OptimalProposal(3000, initial=INITIAL, region={"theta": (0.3, 0.5)})
    estimate = iscl.fit(method, **{role: scheme}, model=gaussian.model_of(data), **QUIET)
    assert estimate.ess > 1500
    assert estimate.params["theta"] == pytest.approx(np.sqrt(np.mean(data**2)), abs=0.1)


@pytest.mark.parametrize(
    ("error", "match", "nodes", "initial"),
    [
        (ValueError, "empty", [], INITIAL),
        (ValueError, "at the node", [np.nan], INITIAL),
        (TypeError, "iscl.Pool", NODES, pm.Normal.dist()),
    ],
)
def test_bad_arguments_are_explained(error, match, nodes, initial):
    with pytest.raises(error, match=match):
        iscl.optimal_pool(tilted, nodes, initial=initial, size=10)
