"""Each method's error and time, against the exact maximum likelihood estimate.

The error is the root mean square distance from the exact estimate of the same data, in its
standard errors. For a consistent method, 1 / (1 + error^2) is about its efficiency.
"""

import argparse

import numpy as np
import pymc as pm
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

import pymc_iscl as iscl
from benchmarks import measure, print_table

_LEFT, _RIGHT = np.triu_indices(5, 1)
_QUARTIC = (
    lambda x, theta: theta[0] * x + theta[1] * x**2 - theta[2] * x**4,
    lambda x: np.column_stack([x, x**2, -(x**4)]),
    iscl.supports.Real(),
    np.linspace(-4, 4, 40_001),
    np.array([0.3, 1.0, 0.5]),
)
_ISING = (
    lambda x, theta: theta[:5] @ x + theta[5:] @ (x[_LEFT] * x[_RIGHT]),
    lambda x: np.hstack([x, x[:, _LEFT] * x[:, _RIGHT]]),
    iscl.supports.Binary(5),
    iscl.supports.Binary(5).states(),
    np.r_[np.full(5, -1.5), np.linspace(0, 1.5, 10)],
)
MODELS = {"Quartic density, 3 parameters": _QUARTIC, "Ising model, 15 parameters": _ISING}


def exact_mle(table, observed):
    """The estimate and its standard errors, from the statistics of all states and of the data."""

    def cost(theta):
        return logsumexp(table @ theta) - mean @ theta, softmax(table @ theta) @ table - mean

    mean = observed.mean(0)
    theta = minimize(cost, np.ones(len(mean)), jac=True, options={"gtol": 1e-9}).x
    information = np.cov(table.T, aweights=softmax(table @ theta), ddof=0) * len(observed)
    return theta, np.sqrt(np.diag(np.linalg.inv(information)))


def compare(definition, n_rows, n_sets):
    log_phi, statistics, support, states, truth = definition
    table, rng = statistics(states), np.random.default_rng(0)
    errors, seconds = {}, {}
    with pm.Model():
        data, theta = pm.Data("data", states[:10]), pm.Normal("theta", 1, 100, shape=len(truth))
        signature = "(k)->(d)" if support.shape else "(k)->()"
        iscl.Unnormalized(
            "y", theta, log_phi=log_phi, support=support, signature=signature, observed=data
        )
        for seed in range(n_sets):
            rows = rng.choice(len(states), n_rows, p=softmax(table @ truth))
            pm.set_data({"data": states[rows]})
            best, stderr = exact_mle(table, table[rows])
            for method in iscl.estimators.METHODS:
                try:
                    run = measure(iscl.fit, method, random_seed=seed, progressbar=False)
                except iscl.errors.UnsupportedError:
                    continue
                distances = (run.result.params["theta"] - best) / stderr
                errors.setdefault(method.name, []).append(
                    distances if run.result.converged else None
                )
                seconds.setdefault(method.name, run.seconds)
    for name, runs in errors.items():
        found = [each for each in runs if each is not None]
        error = np.sqrt(np.mean(np.square(found))) if found else np.nan
        converged = f"{len(found)}/{len(runs)}"
        yield {
            "method": name,
            "error": error,
            "converged": converged,
            "first fit, s": seconds[name],
        }


def main(sizes=((1000, 3), (100_000, 1))):
    for n_rows, n_sets in sizes:
        for title, definition in MODELS.items():
            rows = compare(definition, n_rows, n_sets)
            print_table(f"{title}: N = {n_rows:,}, {n_sets} data set(s)", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="one N, in place of 1,000 and 100,000")
    parser.add_argument("--sets", type=int, default=1, help="data sets of that size")
    options = parser.parse_args()
    main(*([[(options.rows, options.sets)]] if options.rows else []))
