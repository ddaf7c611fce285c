import arviz as az
import networkx as nx
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp

import pymc_iscl as iscl
from pymc_iscl.errors import UnsupportedError
from tests.helpers import QUIET, model_of

OPTIONS = QUIET | {"cores": 1, "chains": 2, "quiet": True}


def assert_evidence(evidence, exact):
    assert abs(evidence.value - exact) < min(3 * evidence.se, 0.1)


def test_a_one_dimensional_density_also_from_a_file(rng, tmp_path):
    data = rng.exponential(0.5, 200)

    def build():
        support = iscl.supports.Interval(0, None)
        return model_of(lambda: [pm.Gamma("rate", 2, 3)], lambda x, rate: -rate * x, support, data)

    at_one = stats.gamma.logpdf(1, [2, 202], scale=1 / (3 + np.array([0, data.sum()])))
    exact = at_one[0] - data.sum() - at_one[1]
    idata = iscl.sample(model=build(), **OPTIONS)
    assert_evidence(iscl.log_evidence(idata, progressbar=False), exact)

    idata.isel(draw=slice(100, None)).to_netcdf(tmp_path / "result.nc")
    copy = xr.load_datatree(tmp_path / "result.nc")
    with pytest.raises(ValueError, match="model="):
        iscl.log_evidence(copy)
    assert_evidence(iscl.log_evidence(copy, model=build(), progressbar=False), exact)


def test_a_network_of_six_nodes():
    graph = nx.barbell_graph(3, 0)
    with pm.Model():
        terms = [iscl.ergm.edges(), iscl.ergm.triangle()]
        iscl.ERGM("y", pm.Normal("theta", 0, 2, shape=2), terms, observed=graph)
        idata = iscl.sample(**OPTIONS)
    ties = np.zeros((2**15, 6, 6))
    ties[:, *np.triu_indices(6, 1)] = iscl.supports.Binary(15).states()
    statistics = np.c_[ties.sum((1, 2)), (ties @ ties * ties).sum((1, 2))]
    statistics, counts = np.unique(statistics, axis=0, return_counts=True)
    grid = np.reshape(np.meshgrid(*[np.linspace(-8, 8, 161)] * 2), (2, -1)).T
    values = grid @ [7, 2] - logsumexp(grid @ statistics.T, axis=1, b=counts)
    exact = logsumexp(values + stats.norm(0, 2).logpdf(grid).sum(1), b=0.01)
    assert_evidence(iscl.log_evidence(idata, progressbar=False), exact)


@pytest.mark.parametrize(
    ("prior", "message"),
    [(lambda: pm.Flat("a"), "proper priors"), (lambda: pm.Poisson("a", 3), "discrete")],
)
def test_models_without_an_evidence_are_refused(prior, message):
    import arviz as az

    with pm.Model():
        pm.Normal("y", prior(), observed=1.0)
        with pytest.raises(UnsupportedError, match=message):
            iscl.log_evidence(az.from_dict({"posterior": {"a": np.ones((2, 100))}}))


def test_hundreds_of_correlated_parameters(rng):
    design, y = rng.normal(size=(200, 250)), rng.normal(0, 16, 200)
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Normal("b", shape=250), observed=y)
    covariance = np.linalg.inv(np.eye(250) + design.T @ design)
    draws = rng.multivariate_normal(covariance @ design.T @ y, covariance, (2, 500))
    evidence = iscl.log_evidence(az.from_dict({"posterior": {"b": draws}}), model=model)
    exact = stats.multivariate_normal(cov=np.eye(200) + design @ design.T).logpdf(y)
    assert evidence.value == pytest.approx(exact, abs=0.05)
