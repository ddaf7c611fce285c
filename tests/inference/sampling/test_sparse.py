from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats
from scipy.special import betaln, logsumexp, softmax

import pymc_iscl as iscl
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.inference.sampling.sparse.density import separable_priors
from pymc_iscl.numerics.no_u_turn import Trajectory

QUICK = {"chains": 2, "cores": 1, "tune": 200, "random_seed": 1, "quiet": True}
STATES = np.array(list(product([0, 1], repeat=5)))
STATISTICS = np.hstack([STATES, STATES[:, np.transpose(np.triu_indices(5, 1))].prod(2)])


def ising_rows(couplings, count, rng):
    chances = softmax(STATISTICS @ np.r_[np.full(5, -0.7), couplings])
    return rng.choice(32, count, p=chances)


def log_evidence(counts, graph, rng):
    """By importance sampling at the mode, with Normal(0, 2) fields and Normal(0, 1) edges."""
    t, sds = STATISTICS[:, np.r_[[True] * 5, graph]], np.r_[[2.0] * 5, [1.0] * sum(graph)]
    mode = np.zeros(len(sds))
    for _ in range(7):
        p = softmax(t @ mode)
        precision = counts.sum() * np.cov(t.T, aweights=p, bias=True) + np.diag(sds**-2)
        mode += np.linalg.solve(precision, (counts - counts.sum() * p) @ t - mode / sds**2)
    z, lower = rng.standard_normal((300, len(sds))), np.linalg.cholesky(precision)
    eta = mode + z @ np.linalg.inv(lower)
    energies = eta @ t.T
    logp = energies @ counts - counts.sum() * np.log(np.exp(energies).sum(1))
    logp += ((z**2).sum(1) - ((eta / sds) ** 2).sum(1)) / 2
    return logsumexp(logp) - np.log(sds * lower.diagonal()).sum()


@pytest.fixture(scope="module")
def five_items():
    rng = np.random.default_rng(3)
    rows = ising_rows([1.2, 0, 0.5, 0, 0, -0.6, 0, 0.9, 0, 0.3], 200, rng)
    with pm.Model():
        chance = pm.Beta("chance", 2, 4)
        couplings = iscl.SpikeAndSlab("J", pm.Normal.dist(0, 1), chance, shape=10)
        data = pd.DataFrame(STATES[rows], columns=list("abcde"))
        iscl.Ising("x", pm.Normal("h", 0, 2, shape=5), couplings, observed=data)
        return iscl.sample(1500, **QUICK), np.bincount(rows, minlength=32)


def test_inclusion_matches_an_enumeration_of_all_graphs(five_items, rng):
    idata, counts = five_items
    graphs = np.array(list(product([False, True], repeat=10)))
    log_prior = betaln(2 + graphs.sum(1), 14 - graphs.sum(1))
    exact = softmax([log_evidence(counts, graph, rng) for graph in graphs] + log_prior) @ graphs
    table = iscl.inclusion(idata, "J")
    np.testing.assert_allclose(table["probability"], exact, atol=0.03)
    np.testing.assert_allclose(table["prior"], 1 / 3, atol=0.01)
    scores = (table["bayes_factor"] - 2 * exact / (1 - exact)) / table["mcse_bayes_factor"]
    assert 0.3 < np.sqrt((scores[exact < 0.98] ** 2).mean()) < 2
    assert list(table.index[[0, 4]]) == [("a", "b"), ("b", "c")]
    assert iscl.diagnose(idata).ok


def test_inclusion_reads_a_saved_result(five_items, tmp_path):
    five_items[0].to_netcdf(tmp_path / "result.nc")
    saved = xr.load_datatree(tmp_path / "result.nc")
    pd.testing.assert_frame_equal(iscl.inclusion(saved), iscl.inclusion(five_items[0]))
    with pytest.raises(ValueError, match=r"SpikeAndSlab prior; the result has \['J'\]"):
        iscl.inclusion(saved, "h")


@pytest.mark.parametrize(("length", "is_ok"), [(35, True), (1500, False)])
def test_diagnose_ignores_only_a_rare_edge(five_items, length, is_ok):
    idata = five_items[0].copy(deep=True)
    idata["posterior"]["J"][:, :, 1] = 0
    idata["posterior"]["J"][0, :length, 1] = np.linspace(0.1, 0.2, length)
    assert iscl.diagnose(idata).ok == is_ok


def test_built_in_likelihood_with_bounded_and_hierarchical_slabs():
    y, se = np.array([0.0, 0.4, 0.7, 2.0]), 0.3
    with pm.Model(coords={"gene": list("wxyz")}):
        positive = iscl.SpikeAndSlab(
            "positive", pm.Gamma.dist(3, 2), [0.5, 1, 0.2, 0.5], dims="gene"
        )
        scale = pm.HalfNormal("scale")
        signed = iscl.SpikeAndSlab("signed", pm.Normal.dist(0, scale), shape=4)
        pm.Normal("y", pt.stack([positive, signed]), se, observed=[y, y])
        idata = iscl.sample(700, **QUICK)
    shares, spike = (np.arange(2000)[:, None] + 0.5) / 2000, stats.norm.pdf(y, 0, se)
    slab = stats.norm.pdf(y, stats.gamma.ppf(shares, 3) / 2, se).mean(0) * [0.5, 1, 0.2, 0.5]
    expected = {"positive": slab / (slab + spike * [0.5, 0, 0.8, 0.5])}
    slab = stats.norm.pdf(y, 0, np.hypot(scales := stats.halfnorm.ppf(shares), se))
    weights = (slab + spike).prod(1)
    expected["signed"] = np.average(slab / (slab + spike), axis=0, weights=weights)
    for name, chances in expected.items():
        table = iscl.inclusion(idata, name)
        assert (abs(table["probability"] - chances) < 4 * table["mcse_probability"]).all()
    assert list(iscl.inclusion(idata, "positive").index) == list("wxyz")
    posterior = idata["posterior"]
    assert abs(posterior["scale"].mean() - weights @ scales[:, 0] / weights.sum()) < 0.05
    excluded = posterior["positive_slab"].values[posterior["positive"].values == 0]
    assert stats.kstest(excluded, "gamma", (3, 0, 0.5)).pvalue > 0.001


def test_groups_differ_by_a_sparse_variable(rng):
    base, difference = np.r_[1.0, np.zeros(8), 1.0], 2.0 * (np.arange(10) == 4)
    rows = np.r_[ising_rows(base, 600, rng), ising_rows(base + difference, 600, rng)]
    group = np.repeat([0, 1], 600)
    with pm.Model(coords={"part": ["shared", "difference"], "edge": range(10)}):
        both = iscl.SpikeAndSlab("J", pm.Normal.dist(0, 1), 0.2, dims=("part", "edge"))
        couplings = both[0] + group[:, None] * both[1]
        iscl.Ising("x", pm.Normal("h", 0, 2, shape=5), couplings, observed=STATES[rows])
        idata = iscl.sample(150, **QUICK | {"tune": 100})
    table = iscl.inclusion(idata)
    found = set(table.index[table["probability"] > 0.9])
    assert found == {("shared", 0, 1), ("shared", 3, 4), ("difference", 1, 2)}


def test_more_predictors_than_rows_with_a_slab_that_is_bounded_above(rng):
    x = 100 * rng.standard_normal((30, 40))
    y = 7 - x[:, :2] @ [0.02, 0.03] + rng.normal(0, 0.5, 30)
    with pm.Model():
        slab = pm.TruncatedNormal.dist(0, 0.03, upper=0.01)
        mean = pm.Normal("a", 0, 10) + x @ iscl.SpikeAndSlab("b", slab, 0.1, shape=40)
        pm.Normal("y", mean, pm.HalfNormal("sd", 2), observed=y)
        idata = iscl.sample(100, **QUICK | {"quiet": False, "progressbar": False})
    assert list(np.flatnonzero(iscl.inclusion(idata)["probability"] > 0.8)) == [0, 1]
    assert 0.3 < idata["posterior"]["sd"].mean() < 0.8


def test_prior_draws():
    with pm.Model():
        slab = pm.Laplace.dist(1, 2)
        first, second = (iscl.SpikeAndSlab(name, slab, 0.3, shape=20_000) for name in "ab")
    a, b = pm.draw([first, second], random_seed=1)
    assert (a == 0).mean() == pytest.approx(0.7, abs=0.01) and abs(np.corrcoef(a, b)[0, 1]) < 0.03
    assert stats.kstest(a[a != 0], "laplace", (1, 2)).pvalue > 0.001


def test_a_part_that_is_used_alone_is_left_to_pymc():
    with pm.Model() as model:
        a, b = (iscl.SpikeAndSlab(name, pm.Normal.dist(), shape=3) for name in "ab")
        pm.Normal("y", a + b + model["b_included"], observed=np.zeros(3))
    assert [parts.name for parts in separable_priors(model)] == ["a"]
    with pytest.raises(UnsupportedError, match=r"a_included\. Use sample"):
        iscl.fit(model=model, progressbar=False)


@pytest.mark.parametrize(
    ("slab", "chance", "words"),
    [
        (lambda: 0.5, 0.5, r"\.dist\(\)"),
        (lambda: pm.Normal("w"), 0.5, r"\.dist\(\)"),
        (lambda: pm.Poisson.dist(2), 0.5, "continuous"),
        (pm.Flat.dist, 0.5, "proper"),
        (lambda: pm.MvNormal.dist(np.zeros(2), np.eye(2)), 0.5, "one number"),
        (pm.Normal.dist, 1.5, "probability"),
        (pm.Normal.dist, [0.5, 0.5, 0.5], "shape"),
    ],
)
def test_bad_priors(slab, chance, words):
    with pm.Model(), pytest.raises((TypeError, ValueError), match=words):
        iscl.SpikeAndSlab("J", slab(), chance, shape=2)


def test_no_u_turn_leaves_a_skewed_density_alone(rng):
    """The logs of Gamma(2) variables, at a step so long that the weights matter."""
    points = [np.zeros(2)]
    for _ in range(4000):

        def density(z):
            x = points[-1] + z
            return (2 * x - np.exp(x)).sum(), 2 - np.exp(x)

        points.append(points[-1] + Trajectory(density, rng).run(2, 0.7, 6))
    assert stats.kstest(np.exp(points[::4]).ravel(), "gamma", (2,)).pvalue > 0.001


def test_a_bayes_factor_stops_at_what_the_draws_can_measure():
    with pm.Model() as model:
        iscl.SpikeAndSlab("J", pm.Normal.dist(), np.array([0.2, 0.2, 0.2, 1]), shape=4)
    draws = 1.0 * (np.arange(100).reshape(2, 50, 1) < [100, 99, 0, 100])
    arrays = dict.fromkeys(["J", "J_included", "J_slab"], (["chain", "draw", "k"], draws))
    table = iscl.inclusion(xr.DataTree.from_dict({"posterior": xr.Dataset(arrays)}), model=model)
    np.testing.assert_allclose(table["bayes_factor"], [400, 396, 0.04, np.nan])
    assert list(table["mcse_bayes_factor"].isna()) == [True, False, True, True]
