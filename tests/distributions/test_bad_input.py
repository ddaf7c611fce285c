import math

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special

import pymc_iscl as iscl
from pymc_iscl.errors import EnergyError, NotIntegrableError, UnsupportedError
from pymc_iscl.supports import Binary, Counts, Interval, Real, Simplex, Sphere
from tests.helpers import QUIET, model_of, value_of


def rate():
    return (pm.HalfNormal("rate"),)


def decay(x, rate):
    return -rate * pt.sum(x**2)


@pytest.mark.parametrize(
    ("support", "data", "message"),
    [
        (Interval(0, 1), [0.5, 1.5, 2], r"2 observation.*outside.*1\.5 at index \[1\]"),
        (Counts(), [1, -1], "outside"),
        (Binary(2), [[1, -1]], "outside"),
        (Sphere(2), [[1, 1]], "length 1"),
        (Simplex(2), [[0.5, 0.6]], "sum to 1"),
        (Real(), [0, np.inf], "infinite"),
        (Counts(), [0, np.inf], "infinite"),
        (Real(), [], "empty"),
        (Real(2), np.empty((0, 2)), "empty"),
        (Real(), [np.nan, np.nan], "Every observation.*missing"),
        (Counts(), [1, 1.5], r"fractional.*1\.5"),
        (Real(3), np.zeros((3, 5)), "last axes"),
        (Simplex(2), [[0.5, 0.5], [np.nan, 0.5]], "partly missing"),
        (Real(), ["a", "b"], "real numbers"),
        (Real(), [[1, 2], [3]], "rectangular"),
        (Real(), [1j], "complex"),
    ],
)
def test_bad_data(support, data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model_of(rate, decay, support, data)


@pytest.mark.parametrize(("new", "message"), [([1.0, 1.5], "fractional"), ([1.0, -2.0], "outside")])
def test_bad_data_through_set_data(new, message):
    with pm.Model():
        data = pm.Data("data", [1.0, 2.0])
        iscl.Unnormalized("y", *rate(), log_phi=decay, support=Counts(), observed=data)
        pm.set_data({"data": new})
        with pytest.raises(ValueError, match=message):
            iscl.sample(**QUIET)


@pytest.mark.parametrize(
    "hold",
    [
        tuple,
        pd.Series,
        xr.DataArray,
        lambda x: pd.Series(x, dtype="Int64"),
        lambda x: pd.Series(x, dtype="category"),
        lambda x: np.array(x, "float64"),
        lambda x: np.array(x, "uint64"),
        lambda x: np.array(x, object),
    ],
)
def test_data_as_users_hold_it(hold):
    model = model_of(rate, decay, Counts(), hold([0, 3, 2**40]))
    np.testing.assert_array_equal(value_of(model.rvs_to_values[model["y"]]), [0, 3, 2**40])


@pytest.mark.parametrize(
    ("log_phi", "message"),
    [
        (lambda x, r: -r * x**2, r"must return a scalar.*Sum over"),
        (lambda x, r: -r * np.interp(x[0], [0, 1], [1, 2]), "not with NumPy"),
        (lambda x, r: -r * np.where(x > 0, x, -x).sum(), "not with NumPy"),
        (lambda x, r: -special.logsumexp(r * x), "not with NumPy"),
        (lambda x, r: -r * math.fabs(x[0]), "not with NumPy"),
        (lambda x, r: -r * x[0] if x[0] > 0 else r * x[0], "Python's if"),
        (lambda x, r: -r[0] * x.sum(), "needs a signature"),
        (lambda x: -x.sum(), r"log_phi\(x, \*params\)"),
        (lambda x, r: None, "log_phi"),
        (lambda x, r: pm.Normal("inner") * x.sum(), "cannot create model variables"),
        ("quartic", "must be a function"),
    ],
)
def test_bad_log_phi(log_phi, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model_of(rate, log_phi, Real(2), np.ones((4, 2)))


@pytest.mark.parametrize("outer", [lambda: pm.Normal("outer"), lambda: pm.Data("outer", 1.0)])
def test_log_phi_that_closes_over_the_model(outer):
    with pm.Model():
        shift = 2 * outer()
        with pytest.raises(ValueError, match=r"closes over the model \w+ outer.*pass it"):
            iscl.Unnormalized("y", log_phi=lambda x: -((x - shift) ** 2), support=Real())


@pytest.mark.parametrize(
    ("log_phi", "support", "data"),
    [
        (lambda x, r: pt.log(x) - r * x**2, Real(), [0.5, 1, 2]),
        (lambda x, r: pt.log(x) - r * x**2, Real(), [-0.5, 1, 2]),
        (lambda x, r: pt.sqrt(3 - x) - r * x, Counts(), [0, 1, 2]),
        (lambda x, r: r * pt.log(x.sum() - 0.5), Binary(2), [[1, 1], [0, 1]]),
    ],
)
def test_log_phi_that_returns_nan(log_phi, support, data):
    with pytest.raises(EnergyError, match=r"(?i)y: log_phi .*nan at"):
        iscl.sample(model=model_of(rate, log_phi, support, data), **QUIET)


@pytest.mark.parametrize(
    ("log_phi", "support"),
    [
        (lambda x, r: r * x**2, Real()),
        (lambda x, r: -r * x, Real()),
        (lambda x, r: -r * x - 2 * pt.log(x), Interval(0, None)),
        (lambda x, r: r * x, Counts()),
    ],
)
def test_phi_that_is_nowhere_integrable(log_phi, support):
    with pytest.raises(NotIntegrableError, match=r"cannot be integrated.*rate = "):
        iscl.sample(model=model_of(rate, log_phi, support, [1, 2, 4]), **QUIET)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"support": Real}, "sample space"),
        ({"support": (0, 1)}, "sample space"),
        ({"signature": "k->"}, "Cannot read"),
        ({"signature": "(),()->()"}, "2 inputs, for 1"),
        ({"signature": "()->(d)"}, "events of shape"),
        ({"signature": "(k)->()"}, "but it has 0"),
        ({"pool": pm.Normal.dist()}, "iscl.Pool"),
        ({"pool": iscl.Pool(np.eye(2), log_q=[0, 0])}, "points have shape"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        iscl.Unnormalized.dist(1.0, **{"log_phi": decay, "support": Real()} | options)


def test_vector_parameter_without_a_signature():
    with pytest.raises(ValueError, match="needs a signature"):
        model_of(lambda: (pm.HalfNormal("rate", shape=3),), decay, Real(), np.ones(10))


@pytest.mark.parametrize("wrapper", [pm.Censored, pm.Truncated])
def test_censoring_and_truncation_say_what_to_do(wrapper):
    with pytest.raises(UnsupportedError, match="narrow its support"), pm.Model():
        inner = iscl.Unnormalized.dist(*rate(), log_phi=decay, support=Real())
        wrapper("y", inner, lower=0, upper=2, observed=[0.5, 1.0])
        iscl.sample(**QUIET)


def test_minibatches_are_refused():
    with pytest.raises(UnsupportedError, match="Minibatch"), pm.Model():
        batch = pm.Minibatch(np.arange(20.0), batch_size=5)
        options = {"log_phi": decay, "support": Real(), "total_size": 20}
        iscl.Unnormalized("y", *rate(), observed=batch, **options)
        iscl.prepare(**QUIET)


def test_term_inside_a_potential_is_refused():
    with pytest.raises(UnsupportedError, match="Potential"), pm.Model():
        inner = iscl.Unnormalized.dist(*rate(), log_phi=decay, support=Real())
        pm.Potential("y", pm.logp(inner, np.ones(3)))
        iscl.prepare(**QUIET)
