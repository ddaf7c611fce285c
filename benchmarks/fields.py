"""An Ising network of 18 items beside enumeration written by hand in PyMC; large images."""

import timeit
from functools import partial
from itertools import product
from time import process_time

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_iscl as iscl
from benchmarks import effective_draws, measure_alone, print_table
from pymc_iscl.distributions.fields.edges import lattice_edges

SIZE, N_ROWS = 18, 355
LEFT, RIGHT = np.triu_indices(SIZE, 1)


def statistics(x):
    return np.hstack([x, x[:, LEFT] * x[:, RIGHT]], dtype=float)


def network(kind):
    """Items that share one latent trait. ``kind`` is "Ising" or "by hand"."""
    rng = np.random.default_rng(0)
    data = (rng.normal(size=(N_ROWS, 1)) + rng.normal(size=(N_ROWS, SIZE)) > 0.4).astype(int)
    with pm.Model() as model:
        h, j = pm.Normal("h", 0, 3, shape=SIZE), pm.Normal("J", 0, 1, shape=len(LEFT))
        if kind == "Ising":
            iscl.Ising("y", h, j, observed=data)
        else:
            every, eta = statistics(np.array(list(product((0, 1), repeat=SIZE)))), pt.join(0, h, j)
            pm.Potential("y", statistics(data).sum(0) @ eta - N_ROWS * pt.logsumexp(every @ eta))
    return model


def gradient_seconds(kind):
    function = network(kind).logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    call = partial(function, np.r_[np.full(SIZE, -2.0), np.full(len(LEFT), 0.2)])
    return min(timeit.repeat(call, timer=process_time, repeat=5, number=20)) / 20


def whole_call():
    idata = iscl.sample(model=network("Ising"), chains=2, cores=1, random_seed=1, quiet=True)
    return effective_draws(idata), int(idata["sample_stats"]["n_steps"].sum())


def large_image():
    [observed] = iscl.simulate(iscl.Potts.dist(0.7, 2, shape=(1000, 1000)), random_seed=1)
    with pm.Model():
        iscl.Potts("y", pm.Uniform("beta", 0, 2), observed=observed)
        return effective_draws(iscl.sample(cores=1, random_seed=1, quiet=True))


def autologistic(kind):
    """50 x 50 sites. ``kind`` is "constant field", "two covariates" or "J by direction"."""
    rng, edges = np.random.default_rng(0), lattice_edges(np.ones((50, 50), bool), False)
    x, options = (
        np.c_[np.ones(2500), rng.normal(size=(2500, 2))],
        {"values": (-1, 1), "edges": edges},
    )
    [observed] = iscl.simulate(
        iscl.Ising.dist(x @ [-0.1, 0.4, -0.3], 0.2, **options), random_seed=1
    )
    with pm.Model():
        h = x @ pm.Normal("b", shape=3) if kind == "two covariates" else pm.Normal("h")
        is_down = (np.ptp(edges, axis=1) > 1).astype(int)
        j = pm.Normal("J", shape=2)[is_down] if kind == "J by direction" else pm.Normal("J")
        iscl.Ising("y", h, j, observed=observed, **options)
        return effective_draws(iscl.sample(cores=1, random_seed=1, quiet=True))


def groups(kind, size):
    """Two groups of 100 rows. ``kind`` is "a variable each" or "J[group]"."""
    group, truth = np.arange(200) % 2, np.array([0.2, 0.5]) / size
    items = iscl.Ising.dist(np.full(size, 0.1), truth[group, None], values=(-1, 1))
    [data] = iscl.simulate(items, random_seed=1)
    with pm.Model():
        h, j = pm.Normal("h", shape=4)[np.arange(size) % 4], pm.Normal("J", 0, 0.1, shape=2)
        if kind == "J[group]":
            iscl.Ising("y", h, j[group, None], values=(-1, 1), observed=data)
        for g in range(2 * (kind != "J[group]")):
            iscl.Ising(f"y{g}", h, j[g], values=(-1, 1), observed=data[group == g])
        return effective_draws(iscl.sample(cores=1, random_seed=1, quiet=True))


def compare(title, function, kinds, *args):
    """Whole calls with warm caches, each as a ratio to the first."""
    runs = [[measure_alone(function, kind, *args) for _ in range(2)][1] for kind in kinds]
    rows = [
        {"model": kind, "CPU s": r.seconds, "ESS": r.result, "ratio": r.seconds / runs[0].seconds}
        for kind, r in zip(kinds, runs, strict=True)
    ]
    print_table(title, rows)


def few_parameters():
    kinds = "constant field", "two covariates", "J by direction"
    compare("Autologistic, 50 x 50, with the draw of the image", autologistic, kinds)
    for size in (12, 32):
        compare(f"Two groups, {size} items", groups, ("a variable each", "J[group]"), size)


def main():
    few_parameters()
    ours, theirs = (measure_alone(gradient_seconds, kind).result for kind in ("Ising", "by hand"))
    print_table(
        "Ising network, 18 items and 171 parameters: one gradient",
        [{"Ising ms": 1e3 * ours, "by hand ms": 1e3 * theirs, "ratio": theirs / ours}],
    )
    run = measure_alone(whole_call)
    (ess, n_gradients), seconds = run.result, run.seconds
    # By hand the call takes hours. It needs the same gradients, and those of tuning besides.
    row = {"CPU s": seconds, "ESS": ess, "peak MB": run.peak_mb}
    row |= {"by hand, forecast s": n_gradients * theirs, "ratio": n_gradients * theirs / seconds}
    print_table("The whole call, 2 chains of 1,000 draws", [row])
    run = measure_alone(large_image)
    row = {"CPU s": run.seconds, "ESS": run.result, "peak MB": run.peak_mb}
    print_table("Potts, 1,000 x 1,000, with the draw of the image", [row])
