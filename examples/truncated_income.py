"""Household incomes, known only above a threshold, under a density with no closed-form Z.

A cubic in log income extends the log-normal with a skew. The data are Engel's (1857) survey of
235 Belgian households, as published by Koenker and Bassett (1982) and shipped with statsmodels.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from statsmodels.datasets import engel

import pymc_iscl as iscl

LOWEST, HIGHEST = 500.0, 5000.0


def log_phi(income, linear, square, cube):
    t = pt.log(income / 1000)
    return linear * t + square * t**2 + cube * t**3 - pt.log(income)


def main(draws):
    income = engel.load_pandas().data["income"]
    selected = income[income.between(LOWEST, HIGHEST)]
    with pm.Model():
        iscl.Unnormalized(
            "income",
            *(pm.Normal(name, 0, 5) for name in ("linear", "square", "cube")),
            log_phi=log_phi,
            support=iscl.supports.Interval(LOWEST, HIGHEST),
            observed=selected,
        )
        idata = iscl.sample(draws, random_seed=1)
        predicted = pm.sample_posterior_predictive(idata.isel(draw=slice(50)), random_seed=1)
    print(iscl.summary(idata).to_string(float_format="{:.4g}".format))
    print(iscl.diagnose(idata))
    skew = np.mean(idata["posterior"]["cube"].values > 0)
    print(f"Probability that high incomes are commoner than a log-normal allows: {skew:.3f}")

    bins, drawn = np.linspace(LOWEST, HIGHEST, 46), predicted["posterior_predictive"]["income"]
    plt.hist(selected, bins, density=True, color="0.8", label="observed")
    plt.hist(drawn.values.ravel(), bins, density=True, histtype="step", label="predicted")
    plt.gca().set(xlabel="income (francs)", ylabel="density")
    plt.legend()
    (output := Path(__file__).parent / "output").mkdir(exist_ok=True)
    plt.savefig(output / "truncated_income.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take fewer draws")
    main(1000 if parser.parse_args().quick else 2000)
