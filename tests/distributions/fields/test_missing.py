import numpy as np
import pymc as pm
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

import pymc_iscl as iscl
from tests.distributions.fields.test_ordinal import CASES, enumerated, logp_of
from tests.helpers import value_of


def with_gaps(x, rng, share):
    return np.where(rng.random(x.shape) < share, np.nan, x)


def marginal(data, *case):
    x, logp = enumerated(*case)
    agrees = ((data[:, None] == x) | np.isnan(data[:, None])).all(2)
    return logsumexp(np.where(agrees, logp, -np.inf), axis=1)


@pytest.mark.parametrize("name", ["mixed levels", "binary", "a path, all shared"])
def test_missing_answers_are_summed_out(name, rng, caplog):
    levels, thresholds, j, *edges = case = CASES[name]
    data = with_gaps(rng.choice(enumerated(*case)[0], 60), rng, 0.4)
    data[7], empty = np.nan, np.isnan(data).all(1) | (np.arange(60) == 7)
    kwargs = {"categories": [range(1, n + 1) for n in levels], "edges": edges[0] if edges else None}
    expected = marginal(data, *case)
    np.testing.assert_allclose(logp_of(data + 1, thresholds, j, **kwargs), expected[~empty])
    assert f"{empty.sum()} of 60 rows have no answer" in caplog.text
    scales = rng.normal(size=(60, 1))
    expected = [
        marginal(row[None], levels, thresholds, scale * j, *edges)[0]
        for row, scale in zip(data, scales, strict=True)
    ]
    np.testing.assert_allclose(
        logp_of(data + 1, thresholds, scales * j, **kwargs), expected, atol=1e-9
    )


def test_fit_maximises_the_likelihood_of_what_was_answered(rng):
    x, logp = enumerated([3] * 3, np.zeros((3, 2)), [0.3, 0, -0.3])
    data = with_gaps(rng.choice(x, 200, p=np.exp(logp)), rng, 0.2)
    best = minimize(
        lambda p: -marginal(data, [3] * 3, p[:6].reshape(3, 2), p[6:]).sum(), np.zeros(9)
    )
    with pm.Model():
        iscl.OrdinalMRF(
            "y", pm.Flat("thresholds", shape=(3, 2)), pm.Flat("J", shape=3), observed=data
        )
        estimate = iscl.fit(random_seed=1)
        with pytest.raises(iscl.ISCLError, match="not partly missing"):
            iscl.fit("pseudo-likelihood")
    np.testing.assert_allclose(estimate.params["J"], best.x[6:], atol=1e-3)
    np.testing.assert_allclose(estimate.params["thresholds"].ravel(), best.x[:6], atol=1e-3)


def test_rows_with_too_many_gaps_are_imputed(rng, caplog):
    data = rng.integers(1, 6, (20, 10)).astype(float)
    data[0, :8] = data[1, :2] = np.nan
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        iscl.OrdinalMRF("y", np.zeros(4), 0.1, observed=data)
    assert "without the 1 rows that lack more than 2: data.dropna(thresh=8)" in caplog.text
    assert value_of(model["y_unobserved"].shape) == 10
    point, _ = iscl.LatentGibbs([model["y_unobserved"]], model=model, rng=1).step(
        model.initial_point()
    )
    assert set(point["y_unobserved"]) <= {1, 2, 3, 4, 5}
    assert point["y_unobserved"].mean() > 4
