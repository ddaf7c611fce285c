"""Kernels of built-in distributions against the built-ins: the whole call, and its memory."""

import subprocess
import sys

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_iscl as iscl
from benchmarks import effective_draws, measure, measure_alone, print_table


def gamma(n, builtin):
    y = np.random.default_rng(0).gamma(5, 0.5, n)
    shape, rate = pm.Gamma("shape", 2, 0.5), pm.Gamma("rate", 2, 0.5)
    if builtin:
        return pm.Gamma("y", shape, rate, observed=y)

    def log_phi(x, shape, rate):
        return (shape - 1) * pt.log(x) - rate * x

    support = iscl.supports.Interval(0, np.inf)
    return iscl.Unnormalized("y", shape, rate, log_phi=log_phi, support=support, observed=y)


def student(n, builtin):
    y = 1 + 2 * np.random.default_rng(0).standard_t(4, n)
    nu, mu, sigma = pm.Gamma("nu", 2, 0.2), pm.Normal("mu", 0, 5), pm.HalfNormal("sigma", 5)
    if builtin:
        return pm.StudentT("y", nu=nu, mu=mu, sigma=sigma, observed=y)

    def log_phi(x, nu, mu, sigma):
        return -(nu + 1) / 2 * pt.log1p(((x - mu) / sigma) ** 2 / nu)

    support = iscl.supports.Real()
    return iscl.Unnormalized("y", nu, mu, sigma, log_phi=log_phi, support=support, observed=y)


def whole_call(likelihood, n, builtin):
    with pm.Model():
        likelihood(n, builtin)
        sample = pm.sample if builtin else iscl.sample
        return sample(chains=2, cores=1, random_seed=1, quiet=True)


def compare(likelihood, n):
    for builtin in (True, False):
        measure_alone(whole_call, likelihood, min(n, 1000), builtin)  # Fills the disk caches.
    theirs, ours = (measure_alone(whole_call, likelihood, n, builtin) for builtin in (True, False))
    exact, table = (run.result["posterior"].to_dataset() for run in (theirs, ours))
    gaps = abs(table.mean() - exact.mean()) / exact.std()
    return {
        "kernel": likelihood.__name__,
        "N": n,
        "built-in s": theirs.seconds,
        "ours s": ours.seconds,
        "ratio": ours.seconds / theirs.seconds,
        "built-in ESS": effective_draws(theirs.result),
        "ours ESS": effective_draws(ours.result),
        "gap in sds": float(gaps.to_dataarray().max()),
        "ours MB": ours.peak_mb,
    }


def import_seconds(module):
    command = [sys.executable, "-c", f"import {module}"]
    return min(measure(subprocess.run, command, check=True).seconds for _ in range(3))


def main():
    cases = [(gamma, 1000), (gamma, 1_000_000), (student, 100_000)]
    print_table("Whole call, 2 chains of 1,000 draws", [compare(*case) for case in cases])
    modules = ("pymc", "pymc_iscl")
    print_table("Import", [{"module": name, "CPU s": import_seconds(name)} for name in modules])
