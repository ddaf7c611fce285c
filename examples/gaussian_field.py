"""A Gaussian Markov random field for terrain, with no determinant in sight.

The elevations, of the Jacksboro fault in Tennessee, are sample data shipped with Matplotlib.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from matplotlib import cbook

import pymc_iscl as iscl


def log_phi(x, level, slope):
    steps = (pt.diff(x, axis=0) ** 2).sum() + (pt.diff(x, axis=1) ** 2).sum()
    return -(level * (x**2).sum() + slope * steps) / 2


def main(quick):
    size = 8 if quick else 20
    height = cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"][::12, ::12][:size, :size]
    height = (height - height.mean()) / height.std()
    with pm.Model():
        iscl.Unnormalized(
            "height",
            pm.Gamma("level", 2, 4),
            pm.Gamma("slope", 2, 1),
            log_phi=log_phi,
            support=iscl.supports.Real(height.shape),
            observed=height,
        )
        idata = iscl.sample(300 if quick else 1000, random_seed=1)
        means = {name: draws.mean().item() for name, draws in idata["posterior"].items()}
        drawn = iscl.simulate("height", means, draws=2, random_seed=1)
    print(iscl.summary(idata).to_string(float_format="{:.4g}".format))

    plt.imshow(np.hstack([height, *drawn]), cmap="terrain")
    plt.gca().set(title="The terrain, then two draws", xticks=[], yticks=[])
    (output := Path(__file__).parent / "output").mkdir(exist_ok=True)
    plt.savefig(output / "gaussian_field.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take few data and few draws")
    main(parser.parse_args().quick)
