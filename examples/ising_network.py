"""An Ising network of the pixels in the middle of a digit, with a shrinkage prior on its edges.

The data are the handwritten digits of Alpaydin and Kaynak (1998), shipped with scikit-learn.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from sklearn.datasets import load_digits

import pymc_iscl as iscl


def main(quick):
    side = 3 if quick else 4
    items = (load_digits().images[:500, 2 : 2 + side, 2 : 2 + side] > 8).reshape(500, -1)
    pairs = np.column_stack(np.triu_indices(side**2, 1))
    with pm.Model():
        h = pm.Normal("h", 0, 3, shape=side**2)
        j = pm.StudentT("J", nu=2, sigma=pm.HalfNormal("scale", 0.5), shape=len(pairs))
        iscl.Ising("items", h, j, observed=items)
        idata = iscl.sample(300 if quick else 1000, random_seed=1)
    low, middle, high = (
        idata["posterior"]["J"].quantile([0.01, 0.5, 0.99], ["chain", "draw"]).values
    )
    clear = low * high > 0
    print(f"{clear.sum()} of {len(pairs)} edges have a clear sign.")

    places = np.column_stack(np.divmod(np.arange(side**2), side))
    for pair, strength in zip(pairs[clear], middle[clear], strict=True):
        colour = "C0" if strength > 0 else "C3"
        plt.plot(*places[pair].T[::-1], color=colour, linewidth=2 * abs(strength), alpha=0.6)
    plt.scatter(*places.T, color="black", zorder=3)
    plt.gca().set(title="Blue pixels attract, red ones repel", aspect=1, ylim=(side - 0.5, -0.5))
    (output := Path(__file__).parent / "output").mkdir(exist_ok=True)
    plt.savefig(output / "ising_network.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take few data and few draws")
    main(parser.parse_args().quick)
