import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pymc_iscl as iscl
from pymc_iscl.simulation.workers import progress, run_chains, workers


def run(executor=None, cores=None, n_records=60):
    family = iscl.Potts.dist(0.5, 3, shape=(40, 40)).owner.op.term.family
    states, rng = family.start([np.zeros((40, 40), int)] * 16), np.random.default_rng(0)
    with workers(executor, cores):
        return run_chains(family, states, [np.full((16, 1), 0.9)], n_records, 5, rng)[1]


def test_the_records_do_not_depend_on_the_workers():
    reports = []
    token = progress.set(lambda planned, done: reports.append(done))
    alone = run(cores=1)
    progress.reset(token)
    assert len(reports) > 2
    assert len(np.unique(alone[:, -1])) > 8
    np.testing.assert_array_equal(run(cores=3), alone)
    with ThreadPoolExecutor(2) as executor:
        np.testing.assert_array_equal(run(executor), alone)


def test_a_dask_client_is_not_an_executor():
    with pytest.raises(TypeError, match="get_executor"):
        run(executor=object())


@pytest.mark.filterwarnings("ignore")
def test_a_cluster_that_loses_a_worker_gives_the_same_records():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        victim, killed = next(iter(client.run(os.getpid).values())), threading.Event()

        def kill_once(planned, done):
            if not killed.is_set():
                killed.set()
                os.kill(victim, signal.SIGKILL)

        token = progress.set(kill_once)
        records = run(client.get_executor(), n_records=600)
        progress.reset(token)
    assert killed.is_set()
    np.testing.assert_array_equal(records, run(n_records=600))
