"""Strauss and Potts posteriors, against an exchange sampler on the same kernels.

The exchange sampler is given every advantage: it starts in the posterior, its proposal has the
posterior's covariance, and only the shortest auxiliary chain that gives the right answer is timed.
"""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import pymc_iscl as iscl
from benchmarks import effective_draws, measure, measure_alone, print_table
from tests.conftest import DATA

CHAINS = 8


def exchange(term, log_prior, mean, cov, sweeps, steps, seed=0):
    """Draws (CHAINS, steps, K) of eta, each auxiliary chain making ``sweeps`` from the data."""
    rng, family = np.random.default_rng(seed), term.family
    states, root = family.start([term.start]) * CHAINS, np.linalg.cholesky(cov)
    eta = mean + rng.standard_normal((CHAINS, len(mean))) @ root.T
    eta = np.where(np.isfinite(log_prior(eta))[:, None], eta, mean)
    draws = np.empty((CHAINS, steps, len(mean)))
    for step in range(steps):
        # The auxiliary draw doubles the noise of a step, so the best one is shorter than usual.
        proposed = eta + rng.standard_normal(eta.shape) @ root.T * 1.9 / np.sqrt(len(mean))
        log_ratio = log_prior(proposed) - log_prior(eta)
        at = np.where(np.isfinite(log_ratio)[:, None], proposed, eta)
        simulated = family.run(states, [at], 1, sweeps, int(rng.integers(2**62)))[1][:, 0]
        log_ratio += ((proposed - eta) * (term.typical - simulated)).sum(1)
        accepted = -rng.standard_exponential(CHAINS) < log_ratio
        draws[:, step] = eta = np.where(accepted[:, None], proposed, eta)
    return draws


def is_right(draws, mean, sd):
    """Whether draws (n, K) have their means within 0.15 sds, and their sds within 10%."""
    shifts, ratios = (draws.mean(0) - mean) / sd, draws.std(0) / sd
    return bool((abs(shifts) < 0.15).all() and (abs(ratios - 1) < 0.1).all())


def pines():
    with pm.Model() as model:
        log_beta = pm.Normal("log_beta", 0, 10)
        log_gamma = pm.TruncatedNormal("log_gamma", 0, 10, upper=0)
        iscl.Strauss(
            "y",
            pm.math.exp(log_beta),
            pm.math.exp(log_gamma),
            radius=7,
            window=[(0, 96), (0, 100)],
            observed=pd.read_csv(DATA / "swedishpines.csv"),
        )
    return model, lambda eta: np.where(eta[:, 1] <= 0, -(eta**2).sum(1) / 200, -np.inf)


def heather():
    with pm.Model() as model:
        image = np.loadtxt(DATA / "heather_coarse.csv", delimiter=",")
        iscl.Potts("y", pm.Uniform("beta", 0, 2), observed=image)
    return model, lambda eta: np.where(abs(eta[:, 0] - 1) < 1, 0, -np.inf)


def posterior(build, seed=1, **options):
    model, _ = build()
    idata = iscl.sample(model=model, random_seed=seed, cores=1, progressbar=False, **options)
    draws = np.column_stack([idata["posterior"][rv.name].values.ravel() for rv in model.free_RVs])
    return draws, effective_draws(idata)


def compare(build, steps, long_run):
    model, log_prior = build()
    measure_alone(posterior, build)
    runs = {f"seed {seed}": measure_alone(posterior, build, seed) for seed in (1, 2, 3)}
    runs[f"{long_run}"] = measure_alone(posterior, build, **long_run)
    draws = runs[f"{long_run}"].result[0]
    mean, cov = draws.mean(0), np.atleast_2d(np.cov(draws.T))
    term = model["y"].owner.op.term
    exchange(term, log_prior, mean, cov, 1, 1)
    for sweeps in 2 ** np.arange(10):
        peer = measure(exchange, term, log_prior, mean, cov, sweeps, steps)
        if is_right(peer.result.reshape(-1, len(mean)), mean, draws.std(0)):
            break
    else:
        raise RuntimeError("The exchange sampler disagrees at every length of chain.")
    size = min(float(az.ess(peer.result[..., k])) for k in range(len(mean)))
    rows = [(f"exchange, {sweeps} sweeps", peer.seconds, size)]
    rows += [(f"iscl.sample, {name}", run.seconds, run.result[1]) for name, run in runs.items()]
    return [
        {"data": build.__name__, "sampler": name, "CPU s": seconds, "ESS": ess}
        | {"ESS/s": ess / seconds, "ratio": ess / seconds / (size / peer.seconds)}
        for name, seconds, ess in rows
    ]


def main():
    rows = compare(pines, 8000, {"draws": 25_000, "tolerance": 0.005})
    rows += compare(heather, 300, {"draws": 5000, "tolerance": 0.02})
    print_table("Posteriors against an exchange sampler", rows)
