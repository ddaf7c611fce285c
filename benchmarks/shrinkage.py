"""Sparse and shrinkage priors on the edges of two questionnaires.

It reads the CSV exports of the data sets ADHD and Wenchuan, from the R package bgms, as
``adhd.csv`` and ``wenchuan.csv`` in the folder that the variable ``ISCL_DATA`` names.
"""

import os
from pathlib import Path

import pandas as pd
import pymc as pm

import pymc_iscl as iscl
from benchmarks import measure, print_table


def read(name):
    return pd.read_csv(Path(os.environ["ISCL_DATA"]) / name)


def horseshoe(is_centred):
    with pm.Model() as model:
        scales = pm.HalfCauchy("tau", 1) * pm.HalfCauchy("lam", 1, shape=153)
        if is_centred:
            couplings = pm.Normal("J", 0, scales)
        else:
            couplings = pm.Deterministic("J", pm.Normal("z", shape=153) * scales)
        items = read("adhd.csv").drop(columns="group")
        iscl.Ising("x", pm.Normal("h", 0, 5, shape=18), couplings, observed=items)
    return model


def spike_and_slab():
    with pm.Model() as model:
        thresholds = pm.Normal("thresholds", 0, 5, shape=(17, 4))
        couplings = iscl.SpikeAndSlab("J", pm.Normal.dist(0, 0.5), shape=136)
        iscl.OrdinalMRF("x", thresholds, couplings, observed=read("wenchuan.csv").dropna())
    return model


def row(label, model, seed):
    run = measure(iscl.sample, model=model, random_seed=seed, quiet=True)
    verdict = iscl.diagnose(run.result)
    return run.result, {
        "model": label,
        "seed": seed,
        "seconds": run.seconds,
        "least ESS": verdict.ess_bulk,
        "r_hat": verdict.r_hat,
        "divergences": verdict.divergences,
        "steps": float(run.result["sample_stats"]["n_steps"].mean()),
    }


def main():
    if "ISCL_DATA" not in os.environ:
        print(f"\nSkipped. {__doc__}")
        return
    sparse = [row("Wenchuan, spike and slab", spike_and_slab(), seed) for seed in (1, 2)]
    forms = {"ADHD, non-centred horseshoe": False, "ADHD, centred horseshoe": True}
    shrunk = [row(label, horseshoe(is_centred), 1) for label, is_centred in forms.items()]
    print_table("Priors on edges", [figures for _, figures in sparse + shrunk])
    first, second = (iscl.inclusion(idata)["probability"] for idata, _ in sparse)
    print(f"The two seeds' inclusion probabilities differ by up to {max(abs(first - second)):.3f}.")
