"""The quartic density at N = 10,000: the automatic pool beside a hand-written pm.Potential."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

import pymc_iscl as iscl
from benchmarks import measure_alone, print_table

RNG = np.random.default_rng(0)
DATA = RNG.choice([-1.0, 1.0], 10_000) + 0.5 * RNG.standard_normal(10_000)
POINTS = RNG.normal(0, 3, 100_000)
LOG_WEIGHTS = -stats.norm.logpdf(POINTS, 0, 3) - np.log(len(POINTS))


def log_phi(x, a, b):
    return a * x**2 - b * x**4


def whole_call(by_hand):
    options = {"chains": 2, "cores": 1, "random_seed": 1, "quiet": True}
    with pm.Model():
        a, b = pm.Normal("a", 0, 5), pm.HalfNormal("b", 5)
        if by_hand:
            log_z = pt.logsumexp(log_phi(POINTS, a, b) + LOG_WEIGHTS)
            pm.Potential("y", log_phi(DATA, a, b).sum() - len(DATA) * log_z)
            return pm.sample(**options)
        iscl.Unnormalized("y", a, b, log_phi=log_phi, support=iscl.supports.Real(), observed=DATA)
        return iscl.sample(**options)


def posterior_moments(points, log_weights, grid):
    """Means and sds (2,) on a grid (2, n) of parameters, so that they hold no MCMC error."""
    log_z = np.array([special.logsumexp(log_phi(points, *at) + log_weights) for at in grid.T])
    log_density = np.array([(DATA**2).sum(), -(DATA**4).sum()]) @ grid - len(DATA) * log_z
    weights = special.softmax(log_density + stats.norm.logpdf(grid, 0, 5).sum(0))
    means = grid @ weights
    return means, np.sqrt((grid - means[:, None]) ** 2 @ weights)


def main():
    runs = [[measure_alone(whole_call, by_hand) for _ in range(2)][1] for by_hand in (False, True)]
    draws = runs[0].result["posterior"].to_dataset().to_dataarray().values.reshape(2, -1)
    scores = np.reshape(np.meshgrid(*[np.linspace(-10, 10, 31)] * 2), (2, -1))
    grid = draws.mean(1)[:, None] + np.linalg.cholesky(np.cov(draws)) @ scores
    exact, sds = posterior_moments(np.linspace(-8, 8, 3201), np.log(0.005), grid)

    pool = runs[0].result["iscl/pools/y"]
    pools = {
        "automatic": (pool["points"].values[0], pool["log_weights"].values[0]),
        "by hand": (POINTS, LOG_WEIGHTS),
    }
    print_table(
        "Quartic, N = 10,000: the shift of the posterior means that Zhat causes",
        (
            {
                "pool": name,
                "points": len(pool[0]),
                "shift in sds": np.max(np.abs(posterior_moments(*pool, grid)[0] - exact) / sds),
                "CPU s": run.seconds,
            }
            for (name, pool), run in zip(pools.items(), runs, strict=True)
        ),
    )
