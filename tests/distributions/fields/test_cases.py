"""Fields and rankings with known answers."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_iscl as iscl
from pymc_iscl.errors import NotIdentifiedError
from tests.helpers import QUIET, UNCOMPILED

ITEMS = np.repeat(list(product((0, 1), repeat=3)), [30, 10, 8, 12, 9, 7, 6, 18], axis=0)


def network(data, **kwargs):
    size = np.shape(data)[1]
    with pm.Model() as model:
        h, j = pm.Normal("h", 0, 2, shape=size), pm.Normal("J", shape=size * (size - 1) // 2)
        iscl.Ising("y", h, j, observed=data, **kwargs)
    return model


@pytest.mark.parametrize(
    ("values", "h", "j"),
    [
        ((0, 1), [-1.1770, -1.2922, -1.0737], [0.8342, 0.7744, 1.4401]),
        ((-1, 1), [-0.1863, -0.0775, 0.0168], [0.2086, 0.1936, 0.3600]),
    ],
)
def test_three_items_in_either_coding(values, h, j):
    model = network(np.take(values, ITEMS), values=values)
    params = iscl.fit(model=model, **QUIET).params
    np.testing.assert_allclose([params["h"], params["J"]], [h, j], atol=1e-4)
    log_likelihood = model.compile_logp(model.observed_RVs, mode=UNCOMPILED)(params)
    assert log_likelihood == pytest.approx(-192.84170, abs=1e-5)


def test_a_constant_column_is_named_and_a_prior_tames_it():
    model = network(pd.DataFrame(ITEMS, columns=list("abc")).assign(never=0))
    with pytest.raises(NotIdentifiedError, match="column 'never'"):
        iscl.fit(model=model, **QUIET)
    idata = iscl.sample(300, model=model, chains=2, cores=1, **QUIET)
    assert -8 < idata["posterior"]["h"][..., 3].mean() < -3


@pytest.mark.parametrize(
    ("size", "distance", "log_z"),
    [
        (8, lambda x: abs(x - np.arange(8)).sum(), 4.690799),
        (10, lambda x: ((x[:, None] > x) * np.tri(10, k=-1).T).sum(), 9.696410),
    ],
    ids=["footrule", "Kendall"],
)
def test_mallows_normalisers_are_exact(size, distance, log_z):
    rv = iscl.Unnormalized.dist(
        3 / size, log_phi=lambda x, a: -a * distance(x), support=iscl.supports.Permutations(size)
    )
    assert -pm.logp(rv, np.arange(size)).eval(mode=UNCOMPILED) == pytest.approx(log_z, abs=1e-6)
