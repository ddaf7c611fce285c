"""The reference networks and their terms."""

import json

import networkx as nx
import pymc as pm
import pytest

import pymc_iscl as iscl
from pymc_iscl.distributions import ergm
from tests.conftest import DATA

TRIANGLES = [ergm.edges(), ergm.triangle()]
TERMS = {
    "flomarriage": [ergm.edges(), ergm.nodecov("wealth"), ergm.gwesp(0.5)],
    "flobusiness": [ergm.edges(), ergm.kstar(2)],
    "karate": [ergm.edges(), ergm.gwesp(0.2), ergm.gwdegree(0.8)],
    "mesa": [
        ergm.edges(),
        ergm.nodefactor("Sex"),
        ergm.nodematch("Grade"),
        ergm.nodematch("Race"),
        ergm.gwesp(0.5),
    ],
}


def build(graph, terms):
    with pm.Model(coords={"term": ergm.names(terms, graph)}) as model:
        iscl.ERGM("y", pm.Normal("theta", 0, 10, dims="term"), terms, observed=graph)
    return model


def reference(name):
    path = DATA.parent / "reference" / "posteriors.json"
    if not path.exists():
        pytest.skip(f"{path} is absent")
    return json.loads(path.read_text())[name]


def network(name, public_data):
    if name == "karate":
        return nx.karate_club_graph()
    if name == "mesa":
        return pytest.importorskip("ergmx.datasets").load("faux.mesa.high", backend="networkx")
    graph = nx.Graph()
    graph.add_nodes_from(public_data(f"{name}_nodes.csv").set_index("id").to_dict("index").items())
    graph.add_edges_from(public_data(f"{name}_edges.csv").to_numpy().tolist())
    return graph
