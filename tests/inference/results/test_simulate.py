import networkx as nx
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_iscl as iscl
from tests.helpers import QUIET, model_of


def gaussian(support, data):
    def priors():
        return [pm.Deterministic("precision", pm.HalfNormal("sd") ** -2)]

    return model_of(priors, lambda x, precision: -precision * (x**2).sum() / 2, support, data)


@pytest.mark.parametrize("shape", [(), (15,)])
def test_draws_have_the_shape_of_the_variable_and_the_right_law(shape):
    model = gaussian(iscl.supports.Real(shape), np.linspace(-1, 1, 45).reshape(-1, *shape)[:3])
    draws = iscl.simulate(model["y"], {"sd": 2}, draws=200, **QUIET)
    assert draws.shape == (200, 3, *shape)
    assert stats.kstest(draws.ravel(), stats.norm(0, 2).cdf).pvalue > 1e-3
    np.testing.assert_array_equal(
        iscl.simulate("y", {"precision": 0.25}, 200, model=model, **QUIET), draws
    )


def test_networks_and_patterns_come_as_objects():
    with pm.Model():
        y = iscl.ERGM(
            "y", pm.Normal("theta", shape=1), [iscl.ergm.edges()], observed=nx.path_graph(30)
        )
    graphs = iscl.simulate(y, {"theta": [-1]}, draws=300, **QUIET)
    assert np.mean([nx.density(g) for g in graphs]) == pytest.approx(1 / (1 + np.e), abs=0.005)
    poisson = iscl.Strauss.dist(0.5, 1.0, radius=1, window=[(0, 10), (0, 4)])
    patterns = iscl.simulate(poisson, draws=400, **QUIET)
    assert np.mean([len(points) for points in patterns]) == pytest.approx(20, abs=0.9)
    assert patterns[0].shape[1] == 2


def test_wide_priors_give_prior_predictive_networks():
    with pm.Model():
        theta, terms = pm.Normal("theta", 0, 10, shape=2), [iscl.ergm.edges(), iscl.ergm.kstar(2)]
        iscl.ERGM("y", theta, terms, observed=nx.path_graph(12))
        idata = pm.sample_prior_predictive(40, random_seed=1)
    ties = idata["prior_predictive"]["y"].values[0].sum((1, 2)) / 2
    lead = idata["prior"]["theta"].values[0] @ [66, 660]
    np.testing.assert_array_equal(ties[lead > 3000] > 60, True)
    np.testing.assert_array_equal(ties[lead < -3000] < 30, True)


@pytest.mark.parametrize(
    ("point", "draws", "message"),
    [
        ({}, 1, "needs a value for sd"),
        ({"sd": [1, 2]}, 1, "one finite value"),
        ({"sd": 1}, 0, "draws"),
    ],
)
def test_bad_arguments_are_named(point, draws, message):
    with pytest.raises(ValueError, match=message):
        iscl.simulate(gaussian(iscl.supports.Real(), [1.0])["y"], point, draws)


def test_other_distributions_are_refused():
    with pytest.raises(TypeError, match=r"pm\.draw"):
        iscl.simulate(pm.Normal.dist())
