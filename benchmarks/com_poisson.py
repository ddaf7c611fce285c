"""COM-Poisson regression: the cost of one gradient beside pm.Poisson's, and of a whole fit."""

import timeit
from functools import partial
from time import process_time

import numpy as np
import pymc as pm

import pymc_iscl as iscl
from benchmarks import effective_draws, measure_alone, print_table

N_GROUPS = 20


def regression(kind, n_rows):
    """Counts with a covariate and group effects. ``kind`` is "lam", "mu" or "Poisson"."""
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=n_rows), rng.integers(N_GROUPS, size=n_rows)
    y = rng.poisson(np.exp(0.3 * x + rng.normal(1, 0.4, N_GROUPS)[group]))
    with pm.Model() as model:
        effect = pm.Normal("effect", 0, 3, shape=N_GROUPS)
        rate = pm.math.exp(effect[group] + pm.Normal("slope", 0, 3) * x)
        if kind == "Poisson":
            pm.Poisson("y", rate, observed=y)
        else:
            iscl.COMPoisson("y", nu=pm.LogNormal("nu"), observed=y, **{kind: rate})
    return model


def gradient_function(kind, n_rows):
    """The compiled log density and gradient, at a point near the mode."""
    model = regression(kind, n_rows)
    if kind != "Poisson":
        iscl.prepare(model=model, random_seed=1, progressbar=False)
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    effects = np.random.default_rng(0).normal(1, 0.4, N_GROUPS)
    return partial(function, np.r_[effects, 0.3, [0.0] * (kind != "Poisson")])


def gradient_costs(n_rows):
    functions = {kind: gradient_function(kind, n_rows) for kind in ("Poisson", "lam", "mu")}
    timers = {kind: timeit.Timer(call, timer=process_time) for kind, call in functions.items()}
    # Taking turns spreads any other load evenly.
    rounds = [[timer.timeit(50) / 50 for timer in timers.values()] for _ in range(15)]
    seconds = dict(zip(timers, np.median(rounds, axis=0), strict=True))
    return [
        {"model": kind, "rows": n_rows, "ms": 1e3 * cost, "ratio": cost / seconds["Poisson"]}
        for kind, cost in seconds.items()
    ]


def whole_call(kind, n_rows):
    sample = pm.sample if kind == "Poisson" else iscl.sample
    idata = sample(model=regression(kind, n_rows), chains=4, cores=1, random_seed=1, quiet=True)
    return effective_draws(idata)


def main():
    print_table("One gradient of a regression", gradient_costs(45_000))
    runs = {kind: measure_alone(whole_call, kind, 45_000) for kind in ("Poisson", "lam", "mu")}
    print_table(
        "The whole call at 45,000 rows, 4 chains of 1,000 draws",
        (
            {"model": kind, "CPU s": run.seconds, "ESS": run.result, "peak MB": run.peak_mb}
            for kind, run in runs.items()
        ),
    )
