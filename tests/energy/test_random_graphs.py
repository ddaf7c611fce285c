"""Random graphs of the usual operations mean the same to us as to PyTensor."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import graph_replace

from pymc_iscl.backend import evaluate as graphs
from pymc_iscl.backend import numpy_ops
from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.energy import Energy, Signature
from pymc_iscl.energy.split import _expanded

MATRIX = np.array([[2.0, 0.3, -0.4], [0.7, 3.0, 0.2], [0.1, -0.5, 2.5]])


def number(v):
    return v.astype("int8") if v.dtype == "bool" else v


def place(v):
    return (v[0] > 0).astype("int64") + (v[1] > 0)


# Each maps two vectors of length 3, of any type, to a third.
LINEAR = [
    lambda u, v: sum([u, v, u > 0]),
    lambda u, v: 0.0 + u + v,
    lambda u, v: 1 * u - v,
    lambda u, v: 1.0 * u * v,
    lambda u, v: u * v,
    lambda u, v: -number(u),
    lambda u, v: (0 + u) ** 2,
    lambda u, v: u / (1.5 + abs(number(v))),
    lambda u, v: u[::-1],
    lambda u, v: u[[2, 2, 0]],
    lambda u, v: u[place(v)] * v,
    lambda u, v: u.sum() * v,
    lambda u, v: u.mean() + v,
    lambda u, v: pt.cumsum(0 + u),
    lambda u, v: pt.roll(u, 1),
    lambda u, v: pt.stack([u[1], 1, v[0]]),
    lambda u, v: pt.concatenate([u[:1], [1], v[2:]]),
    lambda u, v: pt.concatenate([u[:2], v[:1] > 0]),
    lambda u, v: MATRIX @ u,
    lambda u, v: pt.dot(0 + u, v) * np.ones(3),
    lambda u, v: pt.diagonal(pt.outer(u, 0 + v)),
    lambda u, v: pt.outer(u, 0 + v).reshape((9,))[2:5],
    lambda u, v: pt.switch(v > 0, u, 2),
    lambda u, v: pt.cos(1.0 * u - v),
    lambda u, v: pt.exp(0.1 * pt.minimum(u, 9) + 0.1 * pt.minimum(v, 9)),
    lambda u, v: pt.linalg.solve(MATRIX, 1.0 * u, assume_a="sym"),
    lambda u, v: pt.linalg.solve(MATRIX, 1.0 * u, assume_a="pos", lower=True),
    lambda u, v: pt.linalg.solve(MATRIX, 1.0 * u, assume_a="tridiagonal"),
    lambda u, v: pt.linalg.solve_triangular(MATRIX, 1.0 * u, trans=1),
]
OTHERS = [
    lambda u, v: u > v + 0.01,
    lambda u, v: pt.eq(u > 0.01, v > 0.01),
    lambda u, v: (u > 0.01) & ~(v > 1.01),
    lambda u, v: pt.clip(pt.floor(u + 0.01), -3, 3).astype("int8"),
    lambda u, v: pt.clip(number(u), number(v), 1),
    lambda u, v: pt.maximum(u, v),
    lambda u, v: (u + 0.01) % 2,
    lambda u, v: (u + 0.01) // 2,
    lambda u, v: pt.sign(u - 0.01),
    lambda u, v: pt.softplus(1.0 * u) + pt.sigmoid(1.0 * v),
    lambda u, v: pt.gammaln(1 + abs(number(u))),
    lambda u, v: pt.log1p(abs(number(u))),
    lambda u, v: pt.logsumexp(1.0 * u) + v,
    lambda u, v: pt.special.softmax(1.0 * u),
    lambda u, v: u.max() * v,
    lambda u, v: u.prod() * v,
    lambda u, v: pt.sort(u),
    lambda u, v: pt.arange(3) * (u > 0.01).any(),
    lambda u, v: (1.0 * u)[1:].inc(v[0]),
    lambda u, v: (1.0 * u)[1].set(v[0]),
    lambda u, v: (1.0 * u)[[0, 0]].inc(v[:2]),
    lambda u, v: pt.diag(1.0 * u) @ v,
    lambda u, v: pt.full((3,), u[0]),
]


def random_log_phi(rng):
    """Any steps on x or on the parameter alone, then mostly linear steps on both."""

    def grown(vectors, steps, count):
        for _ in range(count):
            pair = vectors[-1], vectors[rng.integers(len(vectors))]
            vectors.append(steps[rng.integers(len(steps))](*pair[:: rng.choice([1, -1])]))
        return vectors[-2:]

    def log_phi(x, a):
        of_x, of_a = (grown([v], LINEAR + 2 * OTHERS, rng.integers(1, 4)) for v in (x, a))
        steps = LINEAR + OTHERS * (rng.random() < 0.3)
        return (grown([*of_x, *of_a, of_x[1] * of_a[1]], steps, 2)[1] * [1.0, -2.0, 0.7]).sum()

    return log_phi


@pytest.mark.parametrize("seed", range(60))
def test_batches_and_splits_give_pytensors_values(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    points = rng.integers(3, size=(12, 3)) if seed % 2 else rng.normal(size=(12, 3))
    values = rng.normal(size=(3, 3))
    x, a = pt.tensor(dtype=points.dtype.name, shape=(3,)), pt.tensor(shape=(3,))
    graph = random_log_phi(rng)(x, a)
    mode = pytensor.compile.Mode("py", optimizer=None)
    one = pytensor.function([x, a], graph, mode, on_unused_input="ignore")
    expected = np.array([[one(point, value) for point in points] for value in values])

    def log_phi(*inputs):
        return graph_replace(graph, dict(zip((x, a), inputs, strict=True)), strict=False)

    # The shortcuts must be right by themselves, without the checks that stand behind them.
    monkeypatch.setattr(numpy_ops, "is_due", lambda call: False)
    monkeypatch.setattr(graphs, "_loops_in_python", lambda *_: False)
    energy = Energy(log_phi, [a], Signature((1,), 1), (3,), x.dtype)
    np.testing.assert_allclose(energy.evaluate(points[None], [values]), expected, 1e-5, 1e-5)
    assert not energy._needs_compiler
    if split := _expanded(energy, [values[0]]):
        total = split.natural @ split.statistics + split.base + split.offset
        function = ArrayFunction([energy.x, split.centre, *energy.params], [total], simplify=False)
        ours = [[function(point, points[0], value)[0] for point in points] for value in values]
        np.testing.assert_allclose(ours, expected, 1e-5, 1e-5)
