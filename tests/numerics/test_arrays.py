import numpy as np
import pytest

from pymc_iscl.numerics.arrays import distinct_rows, tally


@pytest.mark.parametrize("dtype", [float, "int8", bool])
@pytest.mark.parametrize("shape", [(1,), (5000,), (20_000, 9), (300, 2, 3), (3, 50_000)])
def test_distinct_rows_agree_with_numpy(shape, dtype, rng):
    table = (rng.integers(-1, 2, shape) * rng.choice([-1.0, 1.0], shape)).astype(dtype)
    leaders, labels = distinct_rows(table)
    _, first, counts = np.unique(table, axis=0, return_index=True, return_counts=True)
    np.testing.assert_array_equal(leaders, np.sort(first))
    np.testing.assert_array_equal(table[leaders][labels], table)
    np.testing.assert_array_equal(tally(table)[1], counts[np.argsort(first)])
