"""Each entry point at a usual size and at ten times it; a second core; and a first call."""

import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_iscl as iscl
from benchmarks import measure, print_table

QUIET = {"random_seed": 1, "progressbar": False}


def selected_sample(size):
    data = np.random.default_rng(0).gamma(3, 1, 2 * size)

    def log_phi(x, shape, rate):
        return (shape - 1) * pt.log(x) - rate * x

    with pm.Model() as model:
        params = pm.HalfNormal("shape", 5), pm.HalfNormal("rate", 5)
        observed = data[(data > 1) & (data < 8)][:size]
        support = iscl.supports.Interval(1, 8)
        iscl.Unnormalized("y", *params, log_phi=log_phi, support=support, observed=observed)
    return model


def image(size):
    shape = (round(size**0.5),) * 2
    [observed] = iscl.simulate(iscl.Potts.dist(0.7, 4, shape=shape), **QUIET)
    with pm.Model() as model:
        iscl.Potts("y", pm.Uniform("beta", 0, 1), 4, observed=observed)
    return model


def seconds(model):
    with model:
        sampled = measure(iscl.sample, chains=2, cores=1, quiet=True, **QUIET)
        idata, fitted = sampled.result, measure(iscl.fit, **QUIET)
        few = idata.isel(draw=slice(100))
        runs = {
            "sample": sampled,
            "fit": fitted,
            "summary": measure(iscl.summary, idata),
            "simulate, 100 draws": measure(iscl.simulate, "y", fitted.result, 100, **QUIET),
            "predictive, 200 draws": measure(pm.sample_posterior_predictive, few, **QUIET),
            "prepare": measure(iscl.prepare, **QUIET),
        }
    return {name: run.seconds for name, run in runs.items()}


def two_cores(model):
    def wall_seconds(cores):
        start = time.perf_counter()
        iscl.fit(model=model, cores=cores, **QUIET)
        return time.perf_counter() - start

    one, two = wall_seconds(1), wall_seconds(2)
    return {"1 core": one, "2 cores": two, "ratio": one / two}


def first_and_second_call(build):
    """CPU seconds of a whole script, imports included, with empty disk caches and then again."""
    script = f"from benchmarks.breadth import *; iscl.sample(model={build}(1000), quiet=True)"
    with TemporaryDirectory() as cache:
        places = {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
        command, options = [sys.executable, "-c", script], {"env": os.environ | places}
        cold, warm = (measure(subprocess.run, command, check=True, **options) for _ in range(2))
    return {"model": build, "cold": cold.seconds, "warm": warm.seconds}


def main():
    print_table("A new process", map(first_and_second_call, ("selected_sample", "image")))
    for build in (selected_sample, image):
        seconds(build(500))
        small, large = seconds(build(1000)), seconds(build(10_000))
        rows = [{"call": call, "1,000": small[call], "10,000": large[call]} for call in small]
        print_table(f"CPU seconds by size: {build.__name__}", rows)
    print_table("Wall seconds of fit on a 300 x 300 image", [two_cores(image(90_000))])
