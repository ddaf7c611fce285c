"""From a questionnaire in a CSV file to a network of its items, with the evidence for each edge.

Pass a file of your own, with one column for each item. Without one, a simulated file is written.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import pymc_iscl as iscl

ITEMS = ["worry", "tense", "sleep", "tired", "focus", "sad", "guilt", "appetite", "alone", "anger"]


def simulate_file(path, n_items):
    """Answers from 1 to 4 to a ring of items, with one in a hundred left blank."""
    ring = [(i, (i + 1) % n_items) for i in range(n_items)]
    truth = iscl.OrdinalMRF.dist([-0.7, -2.1, -4.0], 0.45, range(1, 5), ring, shape=(500, n_items))
    answers = pd.DataFrame(pm.draw(truth, random_seed=1), columns=ITEMS[:n_items], dtype="Int8")
    answers.mask(np.random.default_rng(1).random(answers.shape) < 0.01).to_csv(path, index=False)


def main(path, quick):
    (output := Path(__file__).parent / "output").mkdir(exist_ok=True)
    if path is None:
        simulate_file(path := output / "questionnaire.csv", 4 if quick else 10)
    answers = pd.read_csv(path)
    n_items, n_levels = answers.shape[1], int(answers.max(axis=None) - answers.min(axis=None)) + 1
    with pm.Model():
        thresholds = pm.Normal("thresholds", 0, 5, shape=(n_items, n_levels - 1))
        j = iscl.SpikeAndSlab("J", pm.Normal.dist(0, 1), shape=n_items * (n_items - 1) // 2)
        iscl.OrdinalMRF("answers", thresholds, j, observed=answers)
        idata = iscl.sample(300 if quick else 1000, random_seed=1)
        fit = iscl.goodness_of_fit(idata, draws=20 if quick else 200, random_seed=1)
    print(iscl.inclusion(idata).query("probability > 0.5").round(2))
    iscl.plot_network(idata).savefig(output / "questionnaire_network.png")
    iscl.plot_goodness_of_fit(fit).savefig(output / "questionnaire_fit.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", help="answers as whole numbers, with a header")
    parser.add_argument("--quick", action="store_true", help="take few data and few draws")
    arguments = parser.parse_args()
    main(arguments.csv, arguments.quick)
