"""Compiled code is reused only for the code and the values that it was compiled from."""

import cloudpickle
import networkx as nx
import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_iscl as iscl
from pymc_iscl import ergm
from pymc_iscl.backend import caches
from pymc_iscl.backend.across_rows import AcrossRows
from pymc_iscl.backend.ops import _kernel_and_key
from pymc_iscl.distributions.ergm import custom
from pymc_iscl.distributions.fields import enumeration
from pymc_iscl.numerics import fast_exp
from pymc_iscl.pools.log_z import fused

WEIGHT = 5


def across_rows_of(width):
    def graph(columns, frames, *tables):
        log_z, mean = fused.FusedLogZ()(columns.T, *tables, frames)
        return log_z, mean.T

    return AcrossRows(graph, width, [pt.dtensor3(), pt.dmatrix()])


def test_a_key_holds_what_the_kernel_closes_over():
    two, again, three = (_kernel_and_key(across_rows_of(width), None)[1] for width in (2, 2, 3))
    assert two == again != three


@pytest.mark.validation
def test_rows_of_two_widths_run_on_one_cache(rng):
    for width in (2, 3):
        values = rng.normal(size=(width, 5)), rng.normal(size=(1, width, 7)), np.zeros((1, 7))
        columns, *tables = pt.dmatrix(), pt.dtensor3(), pt.dmatrix()
        outputs = across_rows_of(width)(columns, pt.zeros(5, "int64"), 5, *tables)
        log_z, slopes = pm.compile([columns, *tables], outputs, mode="NUMBA")(*values)
        np.testing.assert_allclose(log_z, np.log(np.exp(values[0].T @ values[1][0]).sum(1)))
        assert slopes.shape == (width, 5)


def test_keys_follow_the_source_of_callees_in_other_files(monkeypatch):
    def keys():
        kernel = numba.njit(cache=True)(enumeration.log_z_and_moments.py_func)
        op_key = _kernel_and_key(enumeration.QuadraticLogZ((2, 2)), None)[1]
        return kernel._cache._impl.locator.get_source_stamp(), op_key

    before, source = keys(), caches._source
    assert keys() == before
    monkeypatch.setattr(
        caches, "_source", lambda module: source(module) + b"#" * (module is fast_exp)
    )
    assert not set(keys()) & set(before)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_names_its_folder(suffix, tmp_path, monkeypatch):
    def run():
        return numba.njit(cache=True)(enumeration._are_equal.py_func)(np.eye(2), np.eye(2))

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert run()
    [file] = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:40])
    with pytest.raises(iscl.ISCLError, match=f"Delete the folder {file.parent}"):
        run()


def weighted_tie(network, i, j):
    return WEIGHT


def family_of(term):
    return ergm.ERGM.dist([0.0], [term], nodes=12).owner.op.term.family


def test_a_network_term_holds_the_values_that_its_function_read_when_it_was_made(monkeypatch):
    path = nx.to_numpy_array(nx.path_graph(12))[None]
    old = ergm.term("old", weighted_tie)
    monkeypatch.setitem(globals(), "WEIGHT", 1)
    new = ergm.term("new", weighted_tie)
    assert [family_of(term).statistics(path).item() for term in (old, new)] == [55, 11]


def test_a_worker_compiles_a_network_term_once():
    job = cloudpickle.dumps(family_of(ergm.term("ties", lambda network, i, j: 1.0)))
    compilations = custom.compiled.cache_info().misses
    for _ in range(3):
        assert cloudpickle.loads(job).statistics(1 - np.eye(12)[None]).item() == 66
    assert custom.compiled.cache_info().misses == compilations
