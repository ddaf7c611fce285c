"""How often the 90% intervals of `fit` hold the truth. Run with -s to see the figures."""

import networkx as nx
import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit

import pymc_iscl as iscl
from tests.estimators.gaussian import normal_pool
from tests.estimators.models import GAUSSIAN, QUARTIC, RING
from tests.helpers import QUIET, moments

pytestmark = pytest.mark.validation

MODELS = {"gaussian": GAUSSIAN, "quartic": QUARTIC, "ring": RING}
FAMILY = ["GA", "GA on a pool", "CL", "IS-Rec-CL-1", "IS-Rec-CL-2", "IS-CL-1", "IS-CL-2"]
SMOOTH = [*FAMILY, "score-matching", "KSD"]
CASES = [(name, method) for name in ("gaussian", "quartic") for method in SMOOTH]
CASES += [("ring", "pseudo-likelihood"), ("ring", "ratio-matching")]


def resolved(method, seed):
    if method != "GA on a pool":
        return method
    points = 3 * np.random.default_rng(20_000 + seed).standard_normal(2000)
    return iscl.estimators.Contrastive("GA", reference=normal_pool(points, 3))


def covers(method, model, truth, seed):
    """An estimate without standard errors counts as a miss."""
    method = resolved(method, seed)
    table = iscl.fit(method, model=model, random_seed=10_000 + seed, progressbar=False).summary()
    return np.abs(table["estimate"] - truth) < 1.6449 * table["stderr"]


@pytest.mark.parametrize(("name", "method"), CASES)
def test_coverage_over_500_data_sets_of_200_rows(name, method):
    known = MODELS[name]
    hits = [covers(method, known.simulated(200, seed), known.truth, seed) for seed in range(500)]
    coverage = np.mean(hits, axis=0)
    print(f"\ncoverage: {name}, {method}: {coverage}")
    assert np.all((coverage >= 0.86) & (coverage <= 0.94))


@pytest.mark.parametrize(("name", "method"), [case for case in CASES if case[1] != "GA"])
def test_sampling_gives_the_same_widths(name, method):
    """GA on its adaptive pool samples the true posterior, which is not calibrated to anything."""
    model, chosen = MODELS[name].simulated(200, 0), resolved(method, 0)
    table = iscl.fit(chosen, model=model, **QUIET).summary()
    idata = iscl.sample(1500, method=chosen, model=model, chains=2, cores=1, quiet=True, **QUIET)
    widths = moments(idata, table.index)[1]
    if method not in FAMILY:
        # These costs are lopsided in a scale parameter, and only their curvature is calibrated.
        widths = [stats.iqr(idata["posterior"][name], scale="normal") for name in table.index]
    ratios = widths / table["stderr"].to_numpy()
    print(f"\nwidths: {name}, {method}: {ratios.round(3)}")
    np.testing.assert_allclose(ratios, 1, atol=0.1)


def test_coverage_of_the_pseudo_likelihood_on_one_lattice():
    """Each lattice is the end of its own long run of checkerboard Gibbs sweeps."""
    rng, truth = np.random.default_rng(0), np.array([0.05, 0.3])
    spins, black = rng.choice([-1, 1], (100, 32, 32)), np.indices((32, 32)).sum(0) % 2 == 0
    for sweep in range(600):
        padded = np.pad(spins, [(0, 0), (1, 1), (1, 1)])
        around = (
            padded[:, 2:, 1:-1] + padded[:, :-2, 1:-1] + padded[:, 1:-1, 2:] + padded[:, 1:-1, :-2]
        )
        up = rng.random(spins.shape) < expit(2 * (truth[0] + truth[1] * around))
        spins = np.where(black == sweep % 2, 2 * up - 1, spins)
    edges = list(nx.convert_node_labels_to_integers(nx.grid_2d_graph(32, 32)).edges)
    with pm.Model() as model:
        data = pm.Data("data", spins[0].ravel())
        iscl.Ising("y", pm.Normal("h"), pm.Normal("J"), values=(-1, 1), edges=edges, observed=data)
    hits = []
    for seed, lattice in enumerate(spins):
        pm.set_data({"data": lattice.ravel()}, model=model)
        hits.append(covers("pseudo-likelihood", model, truth, seed))
    print(f"\ncoverage: one lattice, pseudo-likelihood: {np.mean(hits, axis=0)}")
    assert np.all(np.mean(hits, axis=0) >= 0.85)
