import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import vectorize_graph
from pytensor.graph.traversal import applys_between
from pytensor.tensor.blockwise import Blockwise

from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.backend.numpy_ops import vectorised
from tests.kernels import COVARIANCE

MATRIX = pt.as_tensor(COVARIANCE)


@pytest.mark.parametrize(
    "graph",
    [
        lambda x, i: pt.linalg.solve(MATRIX + pt.outer(x, x), x),
        lambda x, i: pt.linalg.solve_triangular(MATRIX, x, lower=True),
        lambda x, i: pt.linalg.solve_triangular(MATRIX, pt.outer(x, x), unit_diagonal=True),
        lambda x, i: pt.linalg.cho_solve((MATRIX, True), x),
        lambda x, i: pt.softplus(300 * x) + pt.log1mexp(-abs(x)) + pt.tri_gamma(abs(x)),
        lambda x, i: x[i] + pt.gammaln((i + 100).astype("int8")),
        lambda x, i: pt.arange(i, i + 6, 2) * x,
        lambda x, i: pt.alloc(x, 2 + 0 * i, 3),
        lambda x, i: pt.diag(x, -1),
        lambda x, i: MATRIX[: 2 + 0 * i].inc(x),
        lambda x, i: x[i].set(7.0),
        lambda x, i: pt.concatenate([x, [1], MATRIX[i]]),
        lambda x, i: pt.grad((pt.concatenate([x, [1], x[1:]]) ** 3).sum(), x),
    ],
)
def test_batched_graph_is_pytensors_own_without_a_loop(graph, rng):
    (x, i), batch = (pt.vector(shape=(3,)), pt.lscalar()), [pt.matrix(shape=(5, 3)), pt.lvector()]
    output = vectorize_graph(graph(x, i), dict(zip((x, i), batch, strict=True)))
    values = rng.normal(size=(5, 3)), np.array([0, 2, 1, 1, 0])
    one = pytensor.function([x, i], graph(x, i), "FAST_COMPILE", on_unused_input="ignore")
    [ours] = ArrayFunction(batch, [output], simplify=False)(*values)
    np.testing.assert_allclose(ours, list(map(one, *values)), rtol=1e-6)
    nodes = applys_between(batch, [output])
    assert all(vectorised(node) for node in nodes if isinstance(node.op, Blockwise))
