import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import optimize, special, stats
from scipy.spatial.distance import cdist, pdist

from pymc_iscl.distributions.strauss import Strauss
from tests.distributions.ergm.cases import reference

SQUARE = [(0, 1), (0, 1)]


def observe(points, radius=0.1, window=SQUARE, beta=1, gamma=0.5):
    with pm.Model() as model:
        y = Strauss("y", beta, gamma, radius=radius, window=window, observed=points)
    return y.owner.op.term, model.rvs_to_values[y].data


@pytest.mark.parametrize("unit", [1, 0.1])
def test_the_statistics_of_the_swedish_pines(unit, public_data):
    window = unit * np.array([(0, 96), (0, 100)])
    _, value = observe(unit * public_data("swedishpines.csv"), 7 * unit, window)
    assert value.tolist() == reference("swedishpines")["observed_statistics"]


def test_frequencies_where_all_points_interact():
    term, _ = observe([], radius=5, window=[(1, 3), (-1, 0)])
    n = np.arange(30)
    exact = special.softmax(
        n * np.log(2 * 3) + special.binom(n, 2) * np.log(0.7) - special.gammaln(n + 1)
    )
    _, [records] = term.family.run([term.start], [np.log([[3, 0.7]])], 50_000, 10, seed=0)
    np.testing.assert_array_equal(records[:, 1], special.binom(records[:, 0], 2))
    seen = np.bincount(np.minimum(records[:, 0], 7).astype(int))
    assert stats.chisquare(seen, len(records) * np.r_[exact[:7], exact[7:].sum()]).pvalue > 0.001


def test_means_match_reweighted_poisson_patterns(rng):
    window, eta = np.array([(2, 5), (-1, 0)]), np.log([4, 0.5])
    patterns = [rng.uniform(*window.T, (n, 2)) for n in rng.poisson(12, 40_000)]
    table = np.array([(len(x), (pdist(x) <= 0.2).sum()) for x in patterns])
    term, _ = observe(patterns[0], 0.2, window)
    family = term.family
    states, [records] = family.run(family.start([term.start]), [eta[None]], 40_000, 10, seed=0)
    np.testing.assert_allclose(records.mean(0), special.softmax(table[:, 1] * eta[1]) @ table, 0.03)
    [points] = family.events(states)
    assert ((points > window[:, 0]) & (points < window[:, 1])).all()
    assert records[-1].tolist() == [len(points), (pdist(points) <= 0.2).sum()]

    origin, log_z = family.base([np.zeros((12, 2))])
    np.testing.assert_allclose(origin, [np.log(4), 0])
    assert log_z == pytest.approx(
        special.logsumexp(stats.poisson(3).logpmf(n := np.arange(99)) + n * origin[0])
    )


def test_the_pseudo_likelihood_is_besags(rng):
    points, places = rng.random((60, 2)), stats.qmc.Sobol(2, seed=0).random(2**15)
    near, pairs = (cdist(places, points) <= 0.07).sum(1), (pdist(points) <= 0.07).sum()
    besag = optimize.minimize(
        lambda x: np.exp(x[0] + x[1] * near).mean() - 60 * x[0] - 2 * pairs * x[1], [4, 0]
    )
    changes = observe(points, 0.07)[0].family.changes([points])
    ours = optimize.minimize(
        lambda x: (
            changes.weights @ np.logaddexp(0, changes.differences @ x + changes.offsets[:, 0])
        ),
        [4, 0],
    )
    np.testing.assert_allclose(ours.x, besag.x, atol=0.005)


def test_several_patterns_keep_their_own_points(rng):
    patterns = [rng.random((5, 2)), pd.DataFrame({"kind": "a", "y": [0, 0.1], "x": [1, 1]})]
    term, values = observe(patterns)
    assert values[1].tolist() == [2, 1]
    assert term.events(values)[1].tolist() == [[1, 0], [1, 0.1]]


def test_a_chain_with_too_many_points_is_stopped():
    term, _ = observe([], radius=1e-4)
    _, records = term.family.run([term.start] * 2, [np.array([[20.0, 0], [2, 0]])], 2, 5000, 0)
    assert np.isnan(records).all((1, 2)).tolist() == [True, False]


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"points": [(0.5, 0.5), (0.5, 1.5)]}, r"outside the window.*\[0.5, 1.5\] in row 1"),
        ({"points": [(np.nan, 0.5)]}, "NaN"),
        ({"points": np.zeros((2, 5))}, r"shape \(n, 2\)"),
        ({"window": [(0, 0), (1, 1)]}, "x0 < x1"),
        ({"radius": 0}, "positive"),
        ({"beta": -1}, "beta must be positive"),
        ({"gamma": 1.2}, "clustering"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        observe(**{"points": [(0.5, 0.5)]} | arguments)
