"""A small Field of Experts: heavy-tailed responses of fixed filters on patches of a photograph.

The photograph, by danielbuechele under CC BY 2.0, is shipped with scikit-learn.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from sklearn.datasets import load_sample_image

import pymc_iscl as iscl

SIDE, SCALE = 5, 0.2


def responses(x):
    across, down = x[..., 1:] - x[..., :-1], x[..., 1:, :] - x[..., :-1, :]
    return across, down, across[..., 1:, :] - across[..., :-1, :]


def log_phi(x, alpha):
    experts = pt.stack([pt.log1p((each / SCALE) ** 2 / 2).sum() for each in responses(x)])
    # The filters ignore brightness, so a weak normal term keeps phi integrable.
    return -alpha @ experts - (x**2).sum() / 8


def main(quick):
    image, rng = load_sample_image("china.jpg").mean(2)[280:] / 64, np.random.default_rng(0)
    windows = np.lib.stride_tricks.sliding_window_view(image - image.mean(), (SIDE, SIDE))
    patches = windows[tuple(rng.integers(windows.shape[:2], size=(4 if quick else 20, 2)).T)]
    with pm.Model():
        iscl.Unnormalized(
            "patches",
            pm.Gamma("alpha", 2, 2, shape=3),
            log_phi=log_phi,
            support=iscl.supports.Real((SIDE, SIDE)),
            signature="(k)->(d,d)",
            observed=patches,
        )
        idata = iscl.sample(300 if quick else 1000, random_seed=1)
        means = {name: x.mean(["chain", "draw"]).values for name, x in idata["posterior"].items()}
        drawn = iscl.simulate("patches", means, draws=20, random_seed=1)
    print(iscl.summary(idata).to_string(float_format="{:.4g}".format))

    steps = [responses(each)[0].ravel() for each in (patches, drawn)]
    plt.hist(steps, bins=21, range=(-2, 2), density=True, log=True, label=["observed", "drawn"])
    plt.xlabel("difference of neighbouring pixels")
    plt.legend()
    (output := Path(__file__).parent / "output").mkdir(exist_ok=True)
    plt.savefig(output / "field_of_experts.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take few data and few draws")
    main(parser.parse_args().quick)
