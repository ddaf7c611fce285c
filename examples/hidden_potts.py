"""Segment a noisy brain scan into three tissues, and infer how smooth the segments are.

The MRI slice is sample data shipped with Matplotlib.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from matplotlib import cbook

import pymc_iscl as iscl


def main(quick):
    with cbook.get_sample_data("s1045.ima.gz") as file:
        scan = np.frombuffer(file.read(), ">u2").reshape(256, 256)
    size = 24 if quick else 64
    patch = scan[90::2, 80::2][:size, :size]
    pixels = np.random.default_rng(0).normal((patch - patch.mean()) / patch.std(), 0.3)
    with pm.Model():
        tissue = iscl.Potts("tissue", pm.Uniform("beta", 0, 2), n_colors=3, shape=pixels.shape)
        ordered = pm.distributions.transforms.ordered
        means = pm.Normal("means", 0, 2, shape=3, transform=ordered, initval=[-1, 0, 1])
        pm.Normal("pixels", means[tissue], pm.HalfNormal("sd"), observed=pixels)
        idata = iscl.sample(300 if quick else 1000, tune=500, random_seed=1)
    print(
        iscl.summary(idata, var_names=["beta", "means", "sd"]).to_string(
            float_format="{:.4g}".format
        )
    )

    _, (left, right) = plt.subplots(1, 2)
    left.imshow(pixels, cmap="gray")
    right.imshow(idata["posterior"]["tissue"].mean(["chain", "draw"]))
    left.set_title("Observed")
    right.set_title("Posterior mean of the label")
    (output := Path(__file__).parent / "output").mkdir(exist_ok=True)
    plt.savefig(output / "hidden_potts.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take few data and few draws")
    main(parser.parse_args().quick)
