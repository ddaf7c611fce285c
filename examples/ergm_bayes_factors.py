"""Are friendships in a karate club explained by its two factions, by clustering, or by both?

The data are Zachary's (1977), as shipped with networkx. Bayes factors compare the models, and the
plot shows what even the best of them misses.
"""

import argparse
from pathlib import Path

import networkx as nx
import pymc as pm

import pymc_iscl as iscl
from pymc_iscl import ergm

MODELS = {
    "factions": [ergm.edges(), ergm.nodematch("club")],
    "both": [ergm.edges(), ergm.nodematch("club"), ergm.gwesp(0.2)],
    "clustering": [ergm.edges(), ergm.gwesp(0.2)],
    "chance": [ergm.edges()],
}


def fit(graph, terms, draws):
    with pm.Model(coords={"term": ergm.names(terms, graph)}) as model:
        iscl.ERGM("ties", pm.Normal("theta", 0, 3, dims="term"), terms, observed=graph)
        idata = iscl.sample(draws, random_seed=1)
        return iscl.log_evidence(idata, random_seed=1), idata, model


def main(draws, names):
    fits = {name: fit(nx.karate_club_graph(), MODELS[name], draws) for name in names}
    best, idata, model = max(fits.values(), key=lambda result: result[0].value)
    for name, (evidence, _, _) in fits.items():
        print(
            f"{name:>10}: log evidence {evidence.value:.2f} ± {evidence.se:.2f}, "
            f"log Bayes factor against the best {evidence.value - best.value:.2f}"
        )
    print(iscl.summary(idata).to_string(float_format="{:.3g}".format))
    output = Path(__file__).parent / "output"
    output.mkdir(exist_ok=True)
    figure = iscl.plot_goodness_of_fit(idata, model=model, random_seed=1)
    figure.savefig(output / "ergm_bayes_factors.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take few draws, of two models")
    main(*((200, list(MODELS)[:2]) if parser.parse_args().quick else (1000, list(MODELS))))
