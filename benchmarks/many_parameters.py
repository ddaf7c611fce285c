"""Models of the size that papers fit: networks of 25 terms or more, and whole questionnaires.

The questionnaires are CSV exports of ADHD and Wenchuan, from the R package bgms, and of epi, from
psychTools, in the folder that the variable ``ISCL_DATA`` names. They are skipped without it.
"""

import os

import numpy as np
import pymc as pm

import pymc_iscl as iscl
from benchmarks import measure_alone, print_table
from benchmarks.shrinkage import read
from pymc_iscl import ergm


def school(name, grade, race, sex, *more):
    from ergmx import datasets

    graph = datasets.load(name, "networkx")
    terms = [ergm.edges(), *map(ergm.nodefactor, (grade, race, sex))]
    terms += [ergm.nodematch(grade, diff=True), ergm.nodematch(race, diff=True)]
    terms += [ergm.nodematch(sex), *more]
    theta = pm.Normal("theta", 0, 5, shape=len(ergm.names(terms, graph)))
    iscl.ERGM("y", theta, terms, observed=graph)


def mesa():
    school("faux.mesa.high", "Grade", "Race", "Sex", ergm.gwdegree(0.25), ergm.gwesp(0.25))


def dixon():
    degrees = ergm.gwidegree(0.25), ergm.gwodegree(0.25)
    more = ergm.mutual(), ergm.absdiff("grade"), *degrees, ergm.gwesp(0.1)
    school("faux.dixon.high", "grade", "race", "sex", *more)


def items(data, field_sd, coupling_sd):
    size = data.shape[1]
    fields = pm.Normal("h", 0, field_sd, shape=size)
    couplings = pm.Normal("J", 0, coupling_sd, shape=size * (size - 1) // 2)
    iscl.Ising("x", fields, couplings, observed=data)


def adhd():
    items(read("adhd.csv").drop(columns="group"), 3, 1)


def epi():
    items(read("epi.csv").dropna() - 1, 3, 0.5)


def wenchuan():
    priors = pm.Normal("thresholds", 0, 5, shape=(17, 4)), pm.Normal("J", 0, 0.5, shape=136)
    iscl.OrdinalMRF("x", *priors, observed=read("wenchuan.csv").dropna())


def hundred_items():
    """Returns the truth, which is drawn from the prior."""
    rng = np.random.default_rng(1)
    truth = {"h": rng.normal(0, 1, 100), "J": rng.normal(0, 0.2, 4950)}
    items(pm.draw(iscl.Ising.dist(*truth.values(), size=2000), random_seed=rng), 1, 0.2)
    return truth


def figures(build, seed=1):
    with pm.Model():
        truth = build()
        idata = iscl.sample(random_seed=seed, quiet=True, progressbar=False)
    verdict, draws = iscl.diagnose(idata), idata["posterior"]
    row = {"least ESS": verdict.ess_bulk, "r_hat": verdict.r_hat, "Z error": verdict.z_error}
    if truth:
        ranks = [(draws[name].values < value).mean((0, 1)) for name, value in truth.items()]
        row["90% intervals cover"] = np.mean(abs(np.concatenate(ranks) - 0.5) < 0.45)
    return row


def main():
    builds = [mesa, dixon, *[adhd, wenchuan, epi] * ("ISCL_DATA" in os.environ), hundred_items]
    runs = {build.__name__: measure_alone(figures, build) for build in builds}
    rows = [{"model": k, "seconds": r.seconds, "MB": r.peak_mb} | r.result for k, r in runs.items()]
    print_table("Many parameters", rows)
