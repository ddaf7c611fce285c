"""A small neural energy for 13 measurements of wines.

The data are Forina's, from the UCI repository, shipped with scikit-learn.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import pymc as pm
import pytensor.tensor as pt
from sklearn.datasets import load_wine

import pymc_iscl as iscl


def log_phi(x, inner, outer, precision):
    return outer @ pt.tanh(inner @ x) ** 2 - precision * (x**2).sum() / 2


def main(quick):
    wines, n_units = load_wine().data[:: 8 if quick else 3], 1 if quick else 2
    wines = (wines - wines.mean(0)) / wines.std(0)
    with pm.Model():
        iscl.Unnormalized(
            "wines",
            pm.Normal("inner", 0, 0.15, shape=(n_units, 13)),
            pm.Normal("outer", 3, 1, shape=n_units),
            pm.Gamma("precision", 8, 8),
            log_phi=log_phi,
            support=iscl.supports.Real(13),
            signature="(h,d),(h),()->(d)",
            observed=wines,
        )
        # Units can swap and change sign, so the posterior has many equal modes. One will do.
        estimate = iscl.fit("MAP", random_seed=1)
        drawn = iscl.simulate("wines", estimate, draws=10, random_seed=1).reshape(-1, 13)
    print(estimate.summary().tail(n_units + 1).to_string(float_format="{:.3g}".format))

    sums = [each @ estimate.params["inner"][0] for each in (wines, drawn)]
    plt.hist(sums, bins=15, density=True, label=["observed", "drawn"])
    plt.xlabel("input of the first unit")
    plt.legend()
    (output := Path(__file__).parent / "output").mkdir(exist_ok=True)
    plt.savefig(output / "neural_energy.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take few data and few draws")
    main(parser.parse_args().quick)
