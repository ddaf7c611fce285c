from pathlib import Path

import networkx as nx
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import optimize, special

import pymc_iscl as iscl
from pymc_iscl import ergm
from pymc_iscl.distributions.ergm.family import NetworkFamily
from pymc_iscl.inference.results.saving import load_pools, save_pools
from pymc_iscl.normalisers.mcmc.normaliser import MCMCNormaliser

# From save_pools after a fit of network(), with all but a few chains removed.
VERSION_1 = Path(__file__).with_name("pools_version_1.nc")
QUIET = {"random_seed": 1, "progressbar": False}
KARATE = nx.karate_club_graph()


def network(graph=KARATE, decay=0.2, name="y", attribute=None):
    terms = [ergm.edges(), ergm.gwesp(decay), ergm.nodematch(attribute or "club")]
    with pm.Model(model=None) as model:
        iscl.ERGM(name, pm.Normal("theta", 0, 10, shape=3), terms, observed=graph)
    return model


def coins(data, power=1, bonus=lambda x: 0):
    def log_phi(x, a, b):
        return a * x.sum() ** power + b * (x * pt.arange(30) / 30).sum() + bonus(x)

    with pm.Model(model=None) as model:
        params = pm.Normal("a", 0, 10), pm.Normal("b", 0, 10)
        support = iscl.supports.Binary(30)
        iscl.Unnormalized("y", *params, log_phi=log_phi, support=support, observed=data)
    return model


@pytest.fixture
def sweeps(monkeypatch):
    """The number of sweeps of each run of an ERGM's chains."""
    counts, run = [], NetworkFamily.run

    def counted(self, states, params, n_records, spacing, *args):
        counts.append(len(states) * n_records * spacing)
        return run(self, states, params, n_records, spacing, *args)

    monkeypatch.setattr(NetworkFamily, "run", counted)
    return counts


def assert_agree(one, other):
    difference = one.params["theta"] - other.params["theta"]
    assert (abs(difference) < 4 * np.hypot(one.mcse_z["theta"], other.mcse_z["theta"])).all()


@pytest.mark.parametrize("dropped", [[], [(0, 1), (0, 11)]])
def test_a_saved_pool_spares_most_of_the_simulation(dropped, sweeps, tmp_path):
    with network():
        iscl.fit(**QUIET)
        save_pools(tmp_path / "pools.nc")
    graph = KARATE.copy()
    graph.remove_edges_from(dropped)
    sweeps.clear()
    afresh, work = iscl.fit(model=network(graph), random_seed=2, progressbar=False), sum(sweeps)
    sweeps.clear()
    with network(graph) as model:
        load_pools(tmp_path / "pools.nc")
        assert_agree(iscl.fit(**QUIET), afresh)
    assert sum(sweeps) < work / 2
    held = model["y"].owner.op.term.snapshots.latest
    starts = held.points[np.searchsorted(held.chain_of, 2 * np.arange(len(held.anchors[0])))]
    assert len(np.unique(np.c_[held.anchors[0], starts], axis=0)) > 0.9 * len(starts)


def test_any_energy_with_other_data_gives_the_exact_estimate(rng, tmp_path):
    first = rng.random((4, 30)) < np.linspace(0.3, 0.6, 30)
    second = first.copy()
    second[:, 3] ^= True
    with coins(first):
        iscl.fit(**QUIET)
        save_pools(tmp_path / "pools.nc")
    with coins(second) as model:
        load_pools(tmp_path / "pools.nc")
        estimate = iscl.fit(**QUIET)
    term = model["y"].owner.op.term
    old, new = term.snapshots.offered, term.snapshots.latest
    assert not np.array_equal(old.centre, new.centre)
    assert np.isin(old.anchors[0], new.anchors[0]).mean() > 0.5
    design = np.column_stack([np.ones(30), np.arange(30) / 30])
    exact = optimize.root(lambda x: (second.mean(0) - special.expit(design @ x)) @ design, [0, 0])
    for name, value in zip("ab", exact.x, strict=True):
        assert estimate.params[name] == pytest.approx(value, abs=0.12 * estimate.stderr[name])
    with coins(second, power=2), pytest.raises(iscl.ISCLError, match="another energy"):
        load_pools(tmp_path / "pools.nc")
    # It differs at about one event in a hundred, and at none of the corners.
    rare = coins(second, bonus=lambda x: 3.0 * x[23:29].prod() * (1 - x[0]) * (1 - x[1]))
    with pytest.raises(iscl.ISCLError, match="another energy"):
        load_pools(tmp_path / "pools.nc", model=rare)


def test_an_interrupted_save_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(tree, path, **_):
        Path(path).write_text("half")
        raise KeyboardInterrupt

    (path := tmp_path / "pools.nc").write_text("old")
    monkeypatch.setattr(xr.DataTree, "to_netcdf", interrupt)
    with network(), pytest.raises(KeyboardInterrupt):
        load_pools(VERSION_1)
        save_pools(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "content", [b"", b"a,b\n1,2\n", VERSION_1.read_bytes()[:5000]], ids=["empty", "csv", "cut"]
)
def test_a_damaged_file_is_named(content, tmp_path):
    (tmp_path / "mine.nc").write_bytes(content)
    with pytest.raises(iscl.ISCLError, match=r"mine\.nc is damaged"):
        load_pools(tmp_path / "mine.nc", model=network())
    with pytest.raises(FileNotFoundError, match=r"absent\.nc"):
        load_pools(tmp_path / "absent.nc", model=network())


def test_an_interrupt_keeps_the_finished_chains(sweeps, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with network():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(MCMCNormaliser, "error", interrupt)
            iscl.prepare(**QUIET)
        before = sum(sweeps)
        sweeps.clear()
        iscl.fit(**QUIET)
    assert sum(sweeps) < before / 2


def test_a_version_1_file_is_still_read():
    with network() as model:
        load_pools(VERSION_1)
        assert_agree(iscl.fit(**QUIET), iscl.fit(model=network(), random_seed=2, progressbar=False))
    used = model["y"].owner.op.term.snapshots.latest.anchors[0]
    saved = xr.load_datatree(VERSION_1)["pool_0/anchors_0"].values
    assert (used[:, None] == saved).all(-1).any(0).mean() > 0.5


def test_other_energies_and_files_are_refused(tmp_path):
    shuffled = KARATE.copy()
    shuffled.nodes[0]["club"] = "Officer"
    for model, message in [
        (network(decay=0.3), "another energy.*gwesp.fixed.0.2"),
        (network(KARATE.subgraph(range(30))), "another energy.*34 nodes"),
        (network(shuffled), "another energy.*statistics differ"),
        (network(name="z"), "same names"),
        (network(KARATE.subgraph(range(5))), "another energy.*34 nodes"),
    ]:
        with pytest.raises(iscl.ISCLError, match=message):
            load_pools(VERSION_1, model=model)
    xr.Dataset(attrs={"format_version": 3}).to_netcdf(tmp_path / "later.nc")
    with pytest.raises(iscl.ISCLError, match="format version is 3"):
        load_pools(tmp_path / "later.nc", model=network())
    with pytest.raises(iscl.ISCLError, match="no pool yet"):
        save_pools(tmp_path / "none.nc", model=network())


def test_a_pattern_pool_is_tied_to_its_radius(rng, tmp_path):
    def pattern(radius, points):
        with pm.Model(model=None) as model:
            params = pm.LogNormal("beta", 4, 1), pm.Uniform("gamma")
            iscl.Strauss("y", *params, radius=radius, window=[(0, 1)] * 2, observed=points)
        return model

    points = np.r_[np.mgrid[1:8, 1:8].reshape(2, -1).T / 8, rng.random((8, 2))]
    with pattern(0.08, points):
        iscl.fit(**QUIET)
        save_pools(tmp_path / "pools.nc")
    load_pools(tmp_path / "pools.nc", model=pattern(0.08, points[1:]))
    with pytest.raises(iscl.ISCLError, match=r"radius 0\.08 "):
        load_pools(tmp_path / "pools.nc", model=pattern(0.09, points))
