"""A saved result can be summarised and diagnosed where its model does not exist."""

import subprocess
import sys

import networkx as nx
import pandas as pd
import pymc as pm
import pytest

import pymc_iscl as iscl
from tests.inference.results.test_saving import KARATE, coins, network

pytestmark = pytest.mark.validation

READER = """
import sys, xarray, pymc_iscl as iscl
for path in sys.argv[1:]:
    idata = xarray.load_datatree(path)
    assert iscl.diagnose(idata).ok
    iscl.summary(idata).to_csv(path + ".csv")
"""


def test_results_of_each_route_in_a_new_process(rng, tmp_path):
    with pm.Model() as lattice:
        iscl.Unnormalized(
            "y",
            pm.HalfNormal("a"),
            log_phi=lambda x, a: -a * x**4,
            support=iscl.supports.Real(),
            observed=rng.normal(size=50),
        )
    exact = network(nx.subgraph(KARATE, [0, 1, 2, 8, 32, 33]))
    tables = {}
    for index, model in enumerate([lattice, exact, network(), coins(rng.random((4, 30)) < 0.4)]):
        idata = iscl.sample(model=model, random_seed=1, cores=1, progressbar=False)
        idata.to_netcdf(path := str(tmp_path / f"{index}.nc"))
        tables[path] = iscl.summary(idata)
    subprocess.run([sys.executable, "-c", READER, *tables], check=True, timeout=300)
    for path, table in tables.items():
        pd.testing.assert_frame_equal(pd.read_csv(path + ".csv", index_col=0), table)
