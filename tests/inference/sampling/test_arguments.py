import _thread
import signal
from itertools import count

import numpy as np
import pymc as pm
import pytest

import pymc_iscl as iscl
from pymc_iscl.inference.sampling import cached_nutpie as direct_nuts
from pymc_iscl.supports import Real
from tests.helpers import QUIET, model_of
from tests.kernels import normal_log_phi

DATA = np.random.default_rng(0).normal(1, 2, 100)
SMALL = {"draws": 100, "tune": 100, "cores": 1, "quiet": True} | QUIET


def normal(data=lambda: DATA):
    with pm.Model() as model:
        params = pm.Normal("mu", 0, 10), pm.HalfNormal("sigma", 5)
        iscl.Unnormalized("y", *params, log_phi=normal_log_phi, support=Real(), observed=data())
    return model


MISTAKES = {
    "chains must": {"chains": 0},
    "cores must": {"cores": 0},
    "tune must": {"tune": -1},
    "var_names has .'sgima'": {"var_names": ["mu", "sgima"]},
    "initvals has .'y'": {"initvals": [None, {"y": 1}]},
    "takes tunes": {"tunes": 10},
    "no log-likelihood": {"method": "score-matching", "idata_kwargs": {"log_likelihood": True}},
}


@pytest.mark.parametrize(("message", "arguments"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_raises_before_any_work(message, arguments, monkeypatch):
    monkeypatch.setattr("pymc_iscl.inference.model.log_density.LogDensity.__init__", None)
    with pytest.raises((ValueError, TypeError, iscl.ISCLError), match=message):
        iscl.sample(model=normal(), **arguments)


def test_the_old_name_of_the_sampler_options_works():
    with pytest.warns(FutureWarning, match="nuts_sampler_kwargs"):
        idata = iscl.sample(model=normal(), nuts_sampler_kwargs={"max_treedepth": 1}, **SMALL)
    assert idata["sample_stats"]["depth"].max() == 1


def test_the_start_records_initvals():
    initvals = [{"mu": 0.5}, {"sigma_log__": 1.0}]
    start = iscl.sample(model=normal(), initvals=initvals, chains=2, **SMALL)["iscl/start"]
    np.testing.assert_allclose(start["mu"], [0.5, DATA.mean()], atol=0.01)
    np.testing.assert_allclose(start["sigma"], [DATA.std(), np.e], atol=0.02)


def test_a_step_made_before_the_data_changed_samples_the_new_data():
    with normal(lambda: pm.Data("data", DATA)):
        iscl.prepare(**QUIET)
        step = pm.NUTS(target_accept=0.9)
        pm.set_data({"data": DATA + 3})
        idata = iscl.sample(step=step, **SMALL)
    assert idata["posterior"]["mu"].mean() == pytest.approx(DATA.mean() + 3, abs=0.1)


def test_an_interrupt_in_the_first_chain_keeps_its_draws(monkeypatch, request):
    # A process that a shell starts in the background ignores interrupts.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    compile_density, calls = direct_nuts.compile_density, count()

    def interrupting(variables):
        density = compile_density(variables)

        def counted(point):
            if next(calls) == 3000:
                _thread.interrupt_main()
            return density(point)

        return counted

    monkeypatch.setattr(direct_nuts, "compile_density", interrupting)
    model = model_of(lambda: (pm.Normal("mu", 0, 10), 2.0), normal_log_phi, Real(), DATA)
    idata = iscl.sample(model=model, chains=2, **SMALL | {"draws": 10**6})
    draws = idata["posterior"]["mu"]
    assert draws.sizes["chain"] == 1 and 300 < draws.sizes["draw"] < 10**6
    assert draws.mean(skipna=False) == pytest.approx(DATA.mean(), abs=0.05)
    assert idata["sample_stats"]["depth"].shape == draws.shape
