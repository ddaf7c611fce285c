from itertools import permutations, product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.exceptions import ImputationWarning
from pymc.sampling.mcmc import assign_step_methods
from scipy import stats
from scipy.special import logsumexp, softmax

import pymc_iscl as iscl
from pymc_iscl.supports import Binary, Counts, Discrete, Permutations, Real
from tests.helpers import QUIET, assert_posterior, grid_posterior, value_of

SMALL = {"tune": 300, "chains": 2, "cores": 1} | QUIET
ORDERS = np.array(list(permutations(range(5))))


def footrule(x, alpha, rho=None):
    return -alpha / 5 * abs(x - (np.arange(5) if rho is None else rho)).sum(-1)


def kendall(x, alpha, rho):
    discordant = pt.lt((x[:, None] - x) * (rho[:, None] - rho), 0).sum() / 2
    return -alpha / x.type.shape[0] * discordant


def uniform_order(n, **kwargs):
    return iscl.Unnormalized("rho", log_phi=lambda x: 0.0, support=Permutations(n), **kwargs)


@pytest.mark.parametrize("gaps", [np.s_[:10], np.s_[:25, 1:4]], ids=["whole", "partial"])
def test_missing_rankings_integrate_out(gaps, rng):
    data = rng.choice(ORDERS, 40, p=softmax(footrule(ORDERS, 2.5))).astype(float)
    data[gaps] = np.nan
    with pm.Model(), pytest.warns(ImputationWarning):
        alpha = pm.HalfNormal("alpha", 5)
        iscl.Unnormalized("y", alpha, log_phi=footrule, support=Permutations(5), observed=data)
        idata = iscl.sample(1000, **SMALL)
    fits = ((data[:, None] == ORDERS) | np.isnan(data[:, None])).all(2)

    def log_posterior(alpha):
        chances = softmax(footrule(ORDERS, alpha[:, None]), axis=1)
        return np.log(chances @ fits.T).sum(1) - alpha**2 / 50

    assert_posterior(idata, ["alpha"], *grid_posterior(log_posterior, np.linspace(0, 6, 300)))


def tilted(x, alpha, rho):
    """Its Z depends on the consensus."""
    return footrule(x, alpha, rho) + 0.8 * x[0]


@pytest.mark.parametrize("log_phi", [footrule, pytest.param(tilted, marks=pytest.mark.validation)])
def test_a_latent_consensus_matches_enumeration(log_phi, rng):
    data = rng.choice(ORDERS, 6, p=softmax(footrule(ORDERS, 3, ORDERS[77])))
    with pm.Model():
        params = pm.HalfNormal("alpha", 5), uniform_order(5)
        options = {"support": Permutations(5), "signature": "(),(n)->(n)", "observed": data}
        y = iscl.Unnormalized("y", *params, log_phi=log_phi, **options)
        idata = iscl.sample(1500, **SMALL)
    assert bool(y.owner.op.term.standard) == (log_phi is footrule)
    alphas, tilt = np.linspace(0.02, 10, 250), 0.8 * (log_phi is tilted)

    def table(x):
        return footrule(x, alphas[:, None, None], ORDERS[:, None]) + tilt * x[:, 0]

    joint = table(data).sum(2) - 6 * logsumexp(table(ORDERS), 2) - alphas[:, None] ** 2 / 50
    assert_posterior(idata, ["alpha"], *grid_posterior(lambda _: logsumexp(joint, 1), alphas))
    ranks = idata["posterior"]["rho"].mean(["chain", "draw"])
    np.testing.assert_allclose(ranks, softmax(joint).sum(0) @ ORDERS, atol=0.12)


def test_a_consensus_may_also_relabel_the_values_of_orderings():
    def log_phi(x, alpha, rho):
        return footrule(pt.argsort(x), alpha, pt.argsort(rho))

    with pm.Model() as model:
        options = {"support": Permutations(5), "signature": "(),(n)->(n)", "observed": ORDERS[50]}
        y = iscl.Unnormalized("y", 2.0, uniform_order(5), log_phi=log_phi, **options)
    assert y.owner.op.term.standard[0].of_values
    every = footrule(ORDERS.argsort(), 2, ORDERS[33].argsort())
    found = model.logp([y]).eval(
        {model.rvs_to_values[model["rho"]]: ORDERS[33]}, mode="FAST_COMPILE"
    )
    assert found == pytest.approx(every[50] - logsumexp(every))


@pytest.mark.validation
def test_the_consensus_of_twenty_potatoes(public_data):
    ranks = public_data("potato_visual.csv") - 1
    with pm.Model():
        params = pm.Gamma("alpha", 1, 0.1), uniform_order(20)
        options = {"support": Permutations(20), "signature": "(),(n)->(n)", "observed": ranks}
        iscl.Unnormalized("y", *params, log_phi=kendall, **options)
        idata = iscl.sample(cores=1, **QUIET)
    assert_posterior(idata, ["alpha"], np.array([16.3]), np.array([1.2]))
    assert iscl.diagnose(idata).ok


def locked(x):
    return 4.0 * pt.eq(x[1:], x[:-1]).sum() + 0.3 * x[0]


# A latent variable's support, its events, its log phi, and the means of its three children.
LATENTS = {
    "two modes": (Binary(4), list(product((0, 1), repeat=4)), locked, lambda z: z.sum(-1) / 8),
    "tied rows": (
        Discrete(2, 3),
        list(product(range(3), repeat=2)),
        lambda x: 0.4 * x.prod(),
        lambda z: z[..., 0] + z[..., ::-1, 1],
    ),
    "counts": (
        Counts(0, 1000),
        range(0, 1001, 20),
        lambda x: -(((x - 600) / 100) ** 2) / 2,
        lambda z: z / 300,
    ),
}


@pytest.mark.parametrize(("support", "events", "log_phi", "mean"), LATENTS.values(), ids=LATENTS)
def test_the_step_draws_from_the_conditional(support, events, log_phi, mean):
    pixels, events = np.array([0.3, 1.0, 2.5]), np.array(events)
    with pm.Model() as model:
        z = iscl.Unnormalized("z", log_phi=log_phi, support=support, shape=(3, *support.shape))
        pm.Normal("y", mean(z), 0.7, observed=pixels)
        assert list(assign_step_methods(model)[1]) == [iscl.LatentGibbs]
        step, point, draws = iscl.LatentGibbs([z], rng=1), model.initial_point(), []
    for i in range(3200):
        step.tune, point = i < 200, step.step(point)[0]
        draws.append(point["z"])
    own = np.array([value_of(log_phi(pt.constant(x).astype("int64"))) for x in events])
    every = np.indices([len(events)] * 3).reshape(3, -1).T
    fits = stats.norm.logpdf(pixels, mean(events[every]), 0.7)
    weights = softmax((own[every] + fits).sum(1))
    means = np.tensordot(weights, events[every], 1)
    sds = np.sqrt(np.tensordot(weights, (events[every] - means) ** 2, 1))
    np.testing.assert_array_less(abs(np.mean(draws[200:], 0) - means), 0.12 * sds)
    np.testing.assert_allclose(np.std(draws[200:], 0), sds, rtol=0.1)


def test_an_energy_without_parameters_is_a_distribution():
    normal = iscl.Unnormalized.dist(log_phi=lambda x: -(x**2) / 2, support=Real())
    assert value_of(pm.logp(normal, 1.0)) == pytest.approx(stats.norm.logpdf(1), abs=1e-3)
    assert stats.kstest(pm.draw(normal, 300, random_seed=1), "norm").pvalue > 0.01
    with pm.Model():
        uniform_order(3)
        draws = iscl.sample(600, **SMALL)["posterior"]["rho"].values.reshape(-1, 3)
    np.testing.assert_allclose(
        np.unique(draws, axis=0, return_counts=True)[1], [200] * 6, rtol=0.25
    )
