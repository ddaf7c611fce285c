"""The Gaussian study of Martino, Scaffidi-Domianello and Mangano (2026).

Ten observations come from phi = exp(-y^2 / (2 theta^2)) at theta = 1.5, and the reference is
Normal(0, sigma_p). Each estimate is the global minimum on [0.1, 10] of one of the library's costs,
which are evaluated for all the replicates at once.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from matplotlib import pyplot
from scipy.stats import norm

from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.estimators import FORMS, log_mean, point_costs
from pymc_iscl.numerics.arrays import chunks

TRUTH, N, SIGMA_2 = 1.5, 10, 5.0
SIGMAS = (0.5, 0.75, 1, 1.25, 1.5, 1.75, 2, 3, 5, 8)
# Scenario, M and M2. Z is exact in the first, recycled in the second, independent in the third.
SETTINGS = [(1, 10, 0), *((2, m, 0) for m in (10, 50, 200, 5000))]
SETTINGS += [(3, 10, m2) for m2 in (10, 100, 5000)]
NAMES = {1: ("ML", "TrueZ"), 2: ("GA", "IS-Rec"), 3: ("GA-S", "IS")}


def log_phi(u, theta):
    return u**2 * (-0.5 / theta**2)


def build_functions():
    """Functions of theta and of arrays with a row for each replicate."""
    theta, log_z = pt.dscalar(), pt.dvector()
    samples = y, log_q_y, x, log_q_x = pt.dmatrices(4)
    log_ratio = pt.log(x.shape[1] / N)

    def cost(form):
        return sum(
            point_costs(form, u is y, log_phi(u, theta) - log_z[:, None], log_q, log_ratio).sum(1)
            for u, log_q in ((y, log_q_y), (x, log_q_x))
        )

    free = cost(FORMS["CL-1"])
    slope = pt.grad(free.sum(), log_z)
    return (
        ArrayFunction([theta, x, log_q_x], [log_mean(log_phi(x, theta) - log_q_x)]),
        ArrayFunction([theta, log_z, *samples], [cost(form) for form in FORMS.values()]),
        ArrayFunction([theta, log_z, *samples], [free, slope, pt.grad(slope.sum(), log_z)]),
    )


ESTIMATE_LOG_Z, COSTS, FREE_COST = build_functions()


def profile_cl(theta, log_z, samples):
    """CL's cost at its best log Z, by Newton's method within a bracket; and that log Z."""
    log_z, cost, active = log_z.copy(), np.empty(len(log_z)), np.arange(len(log_z))
    low, high = np.full_like(log_z, -np.inf), np.full_like(log_z, np.inf)
    for attempt in range(60):
        value, slope, curvature = FREE_COST(theta, log_z[active], *(s[active] for s in samples))
        step = np.clip(-slope / np.maximum(curvature, 1e-30), -(2.0**attempt), 2.0**attempt)
        cost[active] = value + slope * step / 2
        low[active] = np.where(slope < 0, log_z[active], low[active])
        high[active] = np.where(slope > 0, log_z[active], high[active])
        log_z[active] += step
        active = active[np.abs(slope * step**2) > 1e-4]
        outside = active[(log_z[active] <= low[active]) | (log_z[active] >= high[active])]
        log_z[outside] = (low[outside] + high[outside]) / 2
        if not len(active):
            break
    return cost, log_z


def minimisers(costs, grid):
    """The lowest point of costs (G, ...) on a geometric grid, refined by a parabola."""
    lowest = costs.argmin(0)
    middle = np.clip(lowest, 1, len(grid) - 2)
    left, centre, right = (np.take_along_axis(costs, middle[None] + i, 0)[0] for i in (-1, 0, 1))
    bend = left - 2 * centre + right
    offset = np.where(bend > 0, (left - right) / np.maximum(2 * bend, 1e-300), lowest - middle)
    return grid[middle] * (grid[1] / grid[0]) ** np.clip(offset, -1, 1)


def estimates(samples, grid, fixed_log_z):
    """(7, replicates): each form's estimate, and CL's. Without ``fixed_log_z``, Z is recycled."""
    costs, excess = [], 0.0
    for i, theta in enumerate(grid):
        [recycled] = ESTIMATE_LOG_Z(theta, *samples[2:])
        log_z = recycled if fixed_log_z is None else fixed_log_z[i]
        free, best = profile_cl(theta, recycled + excess, samples)
        excess = best - recycled
        costs.append([*COSTS(theta, log_z, *samples), free])
    return minimisers(np.array(costs), grid)


def run_setting(scenario, m, m2, y, sigmas, rng):
    grid = np.geomspace(0.1, 10, 40 if max(m, m2) > 1000 else 100)
    noise, log_z = rng.standard_normal((len(y), m)), None
    if scenario == 1:
        log_z = np.outer(np.log(np.sqrt(2 * np.pi) * grid), np.ones(len(y)))
    elif scenario == 3:
        s = rng.normal(0, SIGMA_2, (len(y), m2))
        log_q_s = norm.logpdf(s, 0, SIGMA_2)
        log_z = np.array([ESTIMATE_LOG_Z(theta, s, log_q_s)[0] for theta in grid])
    likelihood, prefix = NAMES[scenario]
    methods = [likelihood, *(f"{prefix}-{form}" for form in list(FORMS)[1:]), "CL"]
    for sigma in sigmas:
        x = sigma * noise
        samples = y, norm.logpdf(y, 0, sigma), x, norm.logpdf(x, 0, sigma)
        found = [
            estimates([s[rows] for s in samples], grid, None if log_z is None else log_z[:, rows])
            for rows in chunks(len(y), 16 * m)
        ]
        for method, squares in zip(methods, (np.hstack(found) - TRUTH) ** 2, strict=True):
            cell = {"scenario": scenario, "M": m, "M2": m2, "sigma_p": sigma, "method": method}
            yield cell | {"mse": squares.mean(), "se": squares.std() / np.sqrt(len(squares))}


def study(replicates, sigmas=SIGMAS, settings=SETTINGS, seed=1):
    """The mean squared error of each method in each cell. The cells share their data sets."""
    rng = np.random.default_rng(seed)
    y = rng.normal(0, TRUTH, (replicates, N))
    return pd.DataFrame(row for each in settings for row in run_setting(*each, y, sigmas, rng))


def plot(table, scenario):
    cells = table[table["scenario"] == scenario].groupby(["M", "M2"])
    size = (3.2 + 3 * max(len(cells), 1.5), 4.2)
    figure, panels = pyplot.subplots(
        1, len(cells), sharey=True, squeeze=False, figsize=size, layout="constrained"
    )
    for axes, ((m, m2), rows) in zip(panels.flat, cells, strict=True):
        for (method, line), marker in zip(
            rows.groupby("method", sort=False), "osDv^<x", strict=True
        ):
            style = "--" if method.endswith(("CL-3", "Mix-2")) else "-"
            axes.loglog(line["sigma_p"], line["mse"], marker + style, markersize=4, label=method)
        axes.axvline(TRUTH, color="0.85", zorder=0)
        axes.set(xlabel=r"$\sigma_p$", title=f"M = {m}" + (f", $M_2$ = {m2}" if m2 else ""))
        axes.set_xticks([0.5, 1, 1.5, 3, 5, 8], ["0.5", "1", "1.5", "3", "5", "8"])
        axes.set_xticks([], minor=True)
    panels[0, 0].set_ylabel(r"mean squared error of $\theta$")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    source = {1: "the exact Z", 2: "Z from the reference points", 3: "Z from a second sample"}
    figure.suptitle(f"Scenario {scenario}: {source[scenario]} (dashed: not consistent)")
    return figure


def main(quick):
    small = [setting for setting in SETTINGS if max(setting) <= 100]
    table = study(100, SIGMAS[::3], small) if quick else study(1000)
    output = Path(__file__).parent / "output"
    output.mkdir(exist_ok=True)
    table.to_csv(output / "paper_experiment.csv", index=False)
    for scenario in NAMES:
        plot(table, scenario).savefig(output / f"paper_scenario_{scenario}.png", dpi=90)
    wide = table.pivot(index=["scenario", "M", "M2", "method"], columns="sigma_p", values="mse")
    print(wide.to_string(float_format="{:.3g}".format))
    print(f"The table and the plots are in {output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few replicates and small pools")
    main(parser.parse_args().quick)
