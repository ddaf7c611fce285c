"""A release of PyMC, PyTensor, nutpie or Numba that lacks a private name."""

import subprocess
import sys

import cloudpickle
import numpy as np
import pymc as pm
import pytest

import pymc_iscl as iscl
from pymc_iscl.backend import private
from pymc_iscl.inference.sampling.nuts import run_nuts

SPINS = np.array([[0, 1], [1, 1], [1, 1], [0, 0]] * 10)
# The names are gone during the import, and are back for a model from another process.
SCRIPT = """
import pickle, pkgutil, sys, warnings
import numba.core.ccallback, pymc, pytensor.link.numba.dispatch
names, model = pickle.load(sys.stdin.buffer)
saved = []
for name in names:
    module, _, path = name.partition(":")
    if "." not in path and path != "CACHED_SRC_FUNCTIONS":  # Their owners cannot run without.
        saved.append((pkgutil.resolve_name(module), path, pkgutil.resolve_name(name)))
        delattr(*saved[-1][:2])
with warnings.catch_warnings(record=True) as caught:
    import pymc_iscl as iscl
print(*(each.message for each in caught))
try:
    iscl.Ising.dist([0.0, 0.0], 0.0)
except iscl.ISCLError as error:
    print(error)
for each in saved:
    setattr(*each)
model = pickle.loads(model)
mode = pytensor.compile.Mode("py", "fast_compile")
print(model.compile_logp(model.observed_RVs, mode=mode)({"J": 0.0}))
"""


def coupled_spins():
    with pm.Model() as model:
        iscl.Ising("y", np.zeros(2), pm.Normal("J"), observed=SPINS)
    return model


def test_the_import_needs_no_private_name_and_an_unpickled_model_has_its_density():
    job = cloudpickle.dumps((list(private.NAMES.values()), cloudpickle.dumps(coupled_spins())))
    run = subprocess.run([sys.executable, "-c", SCRIPT], input=job, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    warning, error, logp = run.stdout.decode().splitlines()
    assert "FunctionCache" in warning and "uses pymc.logprob.abstract._logprob" in error
    assert float(logp) == pytest.approx(len(SPINS) * np.log(1 / 4))


def test_without_the_direct_driver_pm_sample_is_used(monkeypatch, rng):
    monkeypatch.delattr("nutpie.compiled_pyfunc.from_pyfunc")
    with pm.Model() as model:
        pm.Normal("a", 3, 1)
    # The start is the mode, where the slope is exactly zero.
    with pytest.warns(UserWarning, match="from_pyfunc.*slower"):
        idata = run_nuts(model, {"a": np.array(3.0)}, rng, {"cores": 1, "quiet": True})
    assert idata["posterior"]["a"].mean() == pytest.approx(3, abs=0.15)
