import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_iscl as iscl
from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.normalisers.rows import RowIndex
from pymc_iscl.supports import Counts, Real
from tests.helpers import model_of, shift_against_model
from tests.kernels import normal_log_phi

GROUP = np.arange(60) % 3
DESIGN = np.c_[np.arange(60) % 2, np.arange(60) % 5 == 0].astype(float)


@pytest.mark.parametrize(
    ("parameter", "n_rows"),
    [
        (lambda a: a[0], 1),
        (lambda a: a[GROUP], 3),
        (lambda a: pt.exp(a[GROUP] + a[0] * DESIGN[:, 0]), 6),
        (lambda a: DESIGN @ a[:2], 4),
        (lambda a: (DESIGN * a[:2]).sum(1), 4),
        (lambda a: a[np.array([0, 0, 1])][GROUP], 2),
        (lambda a: pt.outer(a, a)[GROUP, GROUP // 2], 3),
        (lambda a: a + DESIGN[:, :1] * a[0], 6),
        (lambda a: pt.concat_with_broadcast([pt.outer(a, a)[GROUP], a[None]], axis=1).sum(1), 3),
        (lambda a: pt.join_dims(pt.outer(a, a)[GROUP, None] * a[:, None], 1, 2).sum(1), 3),
        (lambda a: (pt.outer(a, a)[GROUP, None] * a[:, None])[:, [0, 1], [1, 2]].sum(1), 3),
        (lambda a: a[0] * np.arange(60.0), 60),
        # Equal inputs, but each row also depends on those before it.
        (lambda a: pt.cumsum(a[GROUP]), 60),
        (lambda a: pt.concatenate([a[GROUP], a]), 63),
        (lambda a: a[GROUP][::-1] + a[GROUP].sum(), 60),
    ],
)
def test_only_rows_that_must_be_equal_are_merged(parameter, n_rows, rng):
    effects, at = pt.vector(shape=(3,)), rng.normal(size=3)
    graph = parameter(effects)
    [expected] = ArrayFunction([effects], [graph])(at)
    index = RowIndex.find([graph], [expected.shape])
    assert index.n_rows == n_rows
    [rebuilt] = ArrayFunction([effects], [index.spread(*index.select([graph]))])(at)
    np.testing.assert_allclose(rebuilt, expected)


def test_groups_at_very_different_places_and_scales(rng):
    data = rng.normal(np.array([0, 5e3, -80])[GROUP], np.array([1e-3, 1, 300])[GROUP])

    def priors():
        return pm.Normal("mu", 0, 1e4, shape=3)[GROUP], pm.LogNormal("sd", 0, 3, shape=3)[GROUP]

    with pm.Model() as twin:
        pm.Normal("y", *priors(), observed=data)
    assert shift_against_model(model_of(priors, normal_log_phi, Real(), data), twin) < 0.05


def test_counts_whose_means_span_orders_of_magnitude(rng):
    x = rng.normal(size=300)
    data = rng.poisson(np.exp(3 + 1.5 * x))

    def log_rate():
        return pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * x

    with pm.Model() as twin:
        pm.Poisson("y", pt.exp(log_rate()), observed=data)
    with pm.Model() as model:
        options = {"log_phi": lambda x, a: a * x - pt.gammaln(x + 1), "support": Counts()}
        iscl.Unnormalized("y", log_rate(), observed=data, **options)
    assert shift_against_model(model, twin) < 0.05
