"""Time and peak memory of regressions whose every row has its own Z, as the rows grow."""

import numpy as np
import pymc as pm

import pymc_iscl as iscl
from benchmarks import measure_alone, print_table


def counts(x, rng):
    rate = pm.math.exp(pm.Normal("intercept", 0, 3) + pm.Normal("slope", 0, 3) * x)
    iscl.COMPoisson("y", rate, pm.LogNormal("nu"), observed=rng.poisson(np.exp(1 + 0.3 * x)))


def student(x, rng):
    def log_phi(x, mu, sigma):
        return -2.5 * pm.math.log1p(((x - mu) / sigma) ** 2 / 4)

    mu = pm.Normal("intercept", 0, 3) + pm.Normal("slope", 0, 3) * x
    y, support = 1 + x + rng.standard_t(4, len(x)), iscl.supports.Real()
    iscl.Unnormalized("y", mu, pm.HalfNormal("sigma"), log_phi=log_phi, support=support, observed=y)


def whole_call(likelihood, n_rows):
    rng = np.random.default_rng(0)
    with pm.Model():
        likelihood(rng.normal(size=n_rows), rng)
        idata = iscl.sample(100, tune=100, chains=1, random_seed=1, quiet=True)
    return idata["iscl"].attrs["worst_error"]


def row(likelihood, n_rows):
    run = measure_alone(whole_call, likelihood, n_rows)
    costs = {"CPU s": run.seconds, "peak MB": run.peak_mb, "Zhat error in sds": run.result}
    return {"model": likelihood.__name__, "rows": n_rows, **costs}


def main():
    rows = [row(likelihood, n) for likelihood in (counts, student) for n in (100_000, 1_000_000)]
    print_table("Whole call, one chain of 100 + 100 draws", rows)
