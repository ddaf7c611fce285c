"""ERGMs against ergmx, a peer with a compiled core; and the largest models that are promised."""

import os

import arviz as az
import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm

import pymc_iscl as iscl
from benchmarks import effective_draws, measure_alone, print_table
from benchmarks.exchange import is_right
from pymc_iscl import ergm
from tests.distributions.ergm.cases import TERMS, build, reference

FORMULAS = {
    "karate": "edges + gwesp(0.2, fixed=TRUE) + gwdegree(0.8, fixed=TRUE)",
    "mesa": "edges + nodefactor('Sex') + nodematch('Grade') + nodematch('Race') "
    "+ gwesp(0.5, fixed=TRUE)",
}
MANY_TERMS = [
    ergm.edges(),
    ergm.nodefactor("Grade"),
    ergm.nodefactor("Sex"),
    ergm.nodematch("Grade", diff=True),
    ergm.nodematch("Race"),
    ergm.nodematch("Sex"),
    ergm.gwdegree(0.5),
    ergm.gwesp(0.5),
]
LARGE_TERMS = [ergm.edges(), ergm.nodematch("group"), ergm.gwesp(0.25), ergm.gwdegree(0.5)]
ALL_TERMS = TERMS | {"mesa, many terms": MANY_TERMS, "simulated": LARGE_TERMS}
LARGE_THETA = [-8.5, 3, 1.5, 0.3]


def load(name):
    from ergmx import datasets

    return (
        nx.karate_club_graph() if name == "karate" else datasets.load("faux.mesa.high", "networkx")
    )


def our_posterior(graph, name):
    terms = ALL_TERMS[name]
    idata = iscl.sample(model=build(graph, terms), random_seed=1, cores=1, progressbar=False)
    return np.concatenate(idata["posterior"]["theta"].values), effective_draws(idata)


def peer_posterior(graph, formula):
    import ergmx

    fit = ergmx.bergm(graph, formula, seed=1)
    return fit.draws, min(float(az.ess(chains.T)) for chains in fit.chains.T)


def our_mle(graph, name, seed):
    terms = ALL_TERMS[name]
    return iscl.fit(model=build(graph, terms), random_seed=seed, progressbar=False).params["theta"]


def peer_mle(graph, name, seed):
    import ergmx

    return ergmx.ergm(graph, FORMULAS[name], eval_loglik=False, seed=seed).params


def posteriors(name):
    graph, expected = load(name), reference(name)["posterior"]
    measure_alone(our_posterior, graph, name)
    runs = {
        "ergmx.bergm": measure_alone(peer_posterior, graph, FORMULAS[name]),
        "iscl.sample": measure_alone(our_posterior, graph, name),
    }
    rates = {label: run.result[1] / run.seconds for label, run in runs.items()}
    for label, run in runs.items():
        yield {"network": name, "sampler": label, "CPU s": run.seconds, "ESS": run.result[1]} | {
            "ESS/s": rates[label],
            "ratio": rates[label] / rates["ergmx.bergm"],
            "right": is_right(run.result[0], expected["mean"], expected["sd"]),
        }


def estimates(name, seeds=3):
    graph, expected = load(name), reference(name)["mle"]
    our_mle(graph, name, 0)
    for label, function in (("ergmx.ergm", peer_mle), ("iscl.fit", our_mle)):
        runs = [measure_alone(function, graph, name, seed) for seed in range(1, seeds + 1)]
        errors = (np.array([run.result for run in runs]) - expected["coef"]) / expected["se"]
        seconds = np.mean([run.seconds for run in runs])
        yield {"method": label, "CPU s": seconds, "rms error / se": np.sqrt((errors**2).mean())}


def large_network(n=5000):
    nodes = pd.DataFrame({"group": np.arange(n) % 20})
    with pm.Model():
        y = iscl.ERGM("y", LARGE_THETA, LARGE_TERMS, nodes=nodes)
        return iscl.simulate(y, {}, draws=1, random_seed=1)[0]


def scale():
    for name, graph in (("mesa, many terms", load("mesa")), ("simulated", large_network())):
        run = measure_alone(our_posterior, graph, name)
        sizes = {"nodes": len(graph), "ties": graph.size(), "terms": run.result[0].shape[1]}
        costs = {"CPU s": run.seconds, "peak MB": run.peak_mb, "ESS": run.result[1]}
        yield {"network": name} | sizes | costs


def main():
    os.environ["RAYON_NUM_THREADS"] = "1"
    print_table("ERGM posteriors", [row for name in FORMULAS for row in posteriors(name)])
    print_table("Maximum likelihood on faux.mesa.high", estimates("mesa"))
    print_table("Large ERGMs", scale())
