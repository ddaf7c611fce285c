"""mcse_z against the true shift of the posterior, which quadrature gives without MCMC error."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

import pymc_iscl as iscl
from pymc_iscl.supports import Counts, Real
from tests.helpers import QUIET, adapted, assert_posterior, grid_posterior, model_of
from tests.inference.sampling.test_sample import quartic_priors, two_humps
from tests.kernels import KERNELS, location_and_scale, normal_log_phi, quartic

pytestmark = pytest.mark.validation
RNG = np.random.default_rng(0)
KINKED, VECTORS = RNG.laplace(2, 3, 10_000), RNG.normal(1, 2, (300, 5))
COUNTS = RNG.zipf(1.8, 5000)
X = np.linspace(-8, 8, 1601)


def quartic_log_z(a, b):
    return special.logsumexp(quartic(X, a[..., None], b[..., None]), axis=-1, b=0.01)


def normal_log_z(mu, sigma):
    return np.log(sigma * np.sqrt(2 * np.pi))


def given_pool(seed):
    pool = iscl.Pool.draw(pm.Normal.dist(0, 2), 4000, random_seed=seed)
    return model_of(quartic_priors, quartic, Real(), two_humps(300), pool=pool)


# route: a model for a seed, and its log Z
MODELS = {
    "given pool": (given_pool, quartic_log_z),
    "lattice": (
        lambda _: model_of(location_and_scale, lambda x, m, s: -abs(x - m) / s, Real(), KINKED),
        lambda mu, sigma: np.log(2 * sigma),
    ),
    "Sobol": (
        lambda _: model_of(
            location_and_scale, lambda x, *p: normal_log_phi(x, *p).sum(), Real(5), VECTORS
        ),
        lambda *params: 5 * normal_log_z(*params),
    ),
    "count window": (
        lambda _: model_of(
            lambda: (pm.Normal("a", 2, 1),), lambda x, a: -a * pt.log(x), Counts(1), COUNTS
        ),
        lambda a: np.log(special.zeta(a)),
    ),
}


def shifts_and_errors(model, log_z, seed):
    """The true shift of each posterior mean, its mcse_z, and its sd."""
    objective, points = adapted(model, seed)
    objective.install(points[-1])
    [normaliser], size = objective.normalisers, points.shape[1]
    scores = np.reshape(np.meshgrid(*[np.linspace(-3.6, 3.6, 25)] * size), (size, -1))
    grid = points[0] + (np.linalg.cholesky(np.atleast_2d(np.cov(points.T))) @ scores).T
    [targets] = objective.targets(grid)
    values = [param[:, 0] for param in targets.params]
    ours = np.array([objective(point)[0] for point in grid])
    exact = ours + normaliser.counts[0] * (normaliser.log_z(targets)[:, 0] - log_z(*values))
    shifts = values @ (special.softmax(ours) - special.softmax(exact))

    drawn = np.random.default_rng(seed).choice(len(grid), (2, 1000), p=special.softmax(ours))
    names = [rv.name for rv in model.free_RVs]
    draws = {name: (["chain", "draw"], v[drawn]) for name, v in zip(names, values, strict=True)}
    idata = xr.DataTree.from_dict({"posterior": xr.Dataset(draws)})
    table = iscl.summary(idata, model=model, random_seed=seed + 1000, kind="stats")
    return shifts, table["mcse_z"].to_numpy(), table["sd"].to_numpy(), normaliser.plan.route


@pytest.mark.parametrize("route", MODELS)
def test_mcse_z_is_honest(route):
    build, log_z = MODELS[route]
    *columns, routes = zip(
        *(shifts_and_errors(build(seed), log_z, seed) for seed in range(50)), strict=True
    )
    shifts, errors, sds = map(np.array, columns)
    ratio = np.sqrt(np.mean((shifts / errors) ** 2))
    print(f"RESULT rms shift / mcse_z {ratio:.2f}; rms shift {np.std(shifts / sds):.2g} sd")
    assert set(routes) == {route} and 0.7 < ratio < 1.4


def test_stratified_pool_is_right_or_raises():
    data, points = two_humps(1000), stats.norm(0, 3).ppf((np.arange(1000) + 0.5) / 1000)
    pool = iscl.Pool(points, proposal=pm.Normal.dist(0, 3))
    try:
        idata = iscl.sample(
            4000, model=model_of(quartic_priors, quartic, Real(), data, pool=pool), **QUIET
        )
    except iscl.ISCLError as error:
        # Its error is judged as that of independent points, which errs on the safe side.
        assert "needs a size of about" in str(error)
        idata = error.idata

    def log_density(a, b):
        log_prior = -(a**2 + b**2) / 50
        return log_prior + a * (data**2).sum() - b * (data**4).sum() - 1000 * quartic_log_z(a, b)

    exact = grid_posterior(log_density, np.linspace(0.2, 2, 90), np.linspace(0.15, 0.8, 90))
    assert_posterior(idata, ["a", "b"], *exact)


def test_given_pool_does_not_hide_an_infinite_z():
    pool = iscl.Pool.draw(pm.Normal.dist(0, 3), 10_000, random_seed=2)

    def priors():
        return pm.Normal("a", 0, 5), pm.Normal("b", 0, 5)

    model = model_of(priors, quartic, Real(), KERNELS["Normal"].data(1000) / 2 - 0.5, pool=pool)
    with pytest.raises(iscl.errors.NotIntegrableError, match=r", -0\.00\d+\): it does not"):
        iscl.sample(model=model, **QUIET)
