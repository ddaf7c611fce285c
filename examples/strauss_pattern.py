"""How strongly do points repel each other, and over what distance?

A pattern is simulated from a Strauss process of radius 0.05. Each candidate radius is then fitted
to it, and the marginal likelihoods say which one the pattern supports.
"""

import argparse
from pathlib import Path

import pymc as pm
from matplotlib import pyplot

import pymc_iscl as iscl

WINDOW = [(0, 1), (0, 1)]


def build(radius, points=None):
    with pm.Model() as model:
        beta, gamma = pm.LogNormal("beta", 5, 1), pm.Uniform("gamma", 0, 1)
        iscl.Strauss("points", beta, gamma, radius=radius, window=WINDOW, observed=points)
    return model


def main(draws, radii):
    with build(0.05):
        [points] = iscl.simulate("points", {"beta": 250, "gamma": 0.2}, draws=1, random_seed=1)
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 4), layout="constrained")
    left.scatter(*points.T, s=10, color="black")
    left.set(xlim=WINDOW[0], ylim=WINDOW[1], aspect=1, title=f"{len(points)} points")
    for radius in radii:
        with build(radius, points):
            idata = iscl.sample(draws, random_seed=1)
            evidence = iscl.log_evidence(idata, random_seed=1)
        label = f"radius {radius}: log evidence {evidence.value:.2f} ± {evidence.se:.2f}"
        print(label)
        beta, gamma = (idata["posterior"][name].values.ravel() for name in ("beta", "gamma"))
        right.scatter(beta, gamma, s=3, alpha=0.4, label=label)
    right.plot(250, 0.2, "k*", label="truth")
    right.set(xlabel="beta", ylabel="gamma", title="posterior")
    right.legend(fontsize="small")
    output = Path(__file__).parent / "output"
    output.mkdir(exist_ok=True)
    figure.savefig(output / "strauss_pattern.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take few draws, at one radius")
    main(*((200, [0.05]) if parser.parse_args().quick else (1000, [0.03, 0.05, 0.07])))
