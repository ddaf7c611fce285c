"""A restricted Boltzmann machine for 24 pixels of a digit, with its hidden units summed out.

The data are the handwritten digits of Alpaydin and Kaynak (1998), shipped with scikit-learn.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from sklearn.datasets import load_digits

import pymc_iscl as iscl


def log_phi(x, bias, weights):
    return bias @ x + pt.softplus(weights @ (x - 0.5)).sum()


def main(quick):
    n_images, n_hidden = (20, 1) if quick else (60, 2)
    pixels = (load_digits().images[:n_images, 1:7, 2:6] > 8).reshape(n_images, 24)
    with pm.Model():
        iscl.Unnormalized(
            "pixels",
            pm.Normal("bias", 0, 1, shape=24),
            pm.Normal("weights", 0, 1, shape=(n_hidden, 24)),
            log_phi=log_phi,
            support=iscl.supports.Binary(24),
            signature="(d),(h,d)->(d)",
            observed=pixels,
        )
        # Hidden units can swap and flip, so the posterior has many equal modes. One will do.
        estimate = iscl.fit("MAP", random_seed=1)
        drawn = iscl.simulate("pixels", estimate, draws=5, random_seed=1).reshape(-1, 24)
    print(f"Ink per image: {pixels.sum(1).mean():.1f} observed, {drawn.sum(1).mean():.1f} drawn.")

    plt.imshow(np.hstack(estimate.params["weights"].reshape(-1, 6, 4)), cmap="RdBu")
    plt.gca().set(title="The weights of the hidden units, side by side", xticks=[], yticks=[])
    (output := Path(__file__).parent / "output").mkdir(exist_ok=True)
    plt.savefig(output / "boltzmann_machine.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take few data and few draws")
    main(parser.parse_args().quick)
