"""A smooth density of no fixed form: log phi is a sum of Gaussian kernels with shrunken weights.

The data are the petal lengths of Anderson's irises (Fisher, 1936), shipped with scikit-learn.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from sklearn.datasets import load_iris

import pymc_iscl as iscl

CENTRES, WIDTH = np.linspace(0, 8, 17), 0.5


def log_phi(x, weights):
    return weights @ pm.math.exp(-0.5 * ((x - CENTRES) / WIDTH) ** 2)


def main(draws):
    lengths, grid = load_iris().data[:, 2], np.linspace(0, 8, 200)
    with pm.Model():
        weights = pm.HalfNormal("scale", 3) * pm.Normal("z", shape=len(CENTRES))
        iscl.Unnormalized(
            "length",
            weights,
            log_phi=log_phi,
            support=iscl.supports.Interval(0, 8),
            signature="(k)->()",
            observed=(data := pm.Data("data", lengths)),
            shape=data.shape,
        )
        idata = iscl.sample(draws, random_seed=1)
        # The log-likelihood of other data is the normalised log density there.
        pm.set_data({"data": grid})
        on_grid = pm.compute_log_likelihood(idata.isel(draw=slice(100)), extend_inferencedata=False)
    print(iscl.summary(idata, var_names=["scale"]).to_string(float_format="{:.4g}".format))

    low, middle, high = np.exp(on_grid["length"]).quantile([0.05, 0.5, 0.95], ["chain", "draw"])
    plt.hist(lengths, np.arange(0.05, 8, 0.3), density=True, color="0.8")
    plt.fill_between(grid, low, high, alpha=0.4)
    plt.plot(grid, middle)
    plt.gca().set(xlabel="petal length (cm)", ylabel="density, with a 90% band")
    (output := Path(__file__).parent / "output").mkdir(exist_ok=True)
    plt.savefig(output / "kernel_exponential_family.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take few draws")
    main(200 if parser.parse_args().quick else 1000)
