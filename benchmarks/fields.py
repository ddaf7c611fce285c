"""An Ising network of 18 items beside enumeration written by hand in PyMC; a large image."""

import timeit
from functools import partial
from itertools import product
from time import process_time

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_iscl as iscl
from benchmarks import effective_draws, measure_alone, print_table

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


def main():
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
