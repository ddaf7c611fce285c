from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.special import logsumexp, softmax

from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.distributions.fields.closed_forms import as_ring, ring_log_z
from pymc_iscl.distributions.fields.ising import Ising
from pymc_iscl.simulation.colouring import Graph
from tests.frequencies import assert_frequencies, assert_pseudo_likelihood, last_events
from tests.helpers import value_of

RNG = np.random.default_rng(5)
PATH = [(2, 0), (0, 1), (3, 4)]


def enumerated(size, h, j, values=(0, 1), edges=None):
    """Every vector and its log phi, by the definition."""
    x = np.array(list(product(values, repeat=size)))
    left, right = np.triu_indices(size, 1) if edges is None else np.transpose(edges)
    return x, (h * x).sum(1) + (j * x[:, left] * x[:, right]).sum(1)


CASES = {
    "dense": (5, RNG.normal(size=5), RNG.normal(size=10), (0, 1), None),
    "spins": (5, RNG.normal(size=5) / 2, RNG.normal(size=10) / 2, (-1, 1), None),
    "two items": (2, RNG.normal(size=2), 0.4, (1, 2), None),
    "edges": (5, 0.3, RNG.normal(size=3), (-1, 1), PATH),
    "one coupling": (5, RNG.normal(size=5), -0.8, (0, 1), PATH),
    "mean field": (6, -0.2, 0.3, (-1, 1), None),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_density_and_sampler_match_enumeration(case, rng):
    x, energies = enumerated(*case)
    rv = Ising.dist(*case[1:], shape=case[0])
    np.testing.assert_allclose(value_of(pm.logp(rv, x)), energies - logsumexp(energies))
    family, eta = rv.owner.op.term.family, np.r_[case[1], case[2]]
    assert_frequencies(last_events(family, x[0], [eta], 30_000, 15), x, softmax(energies))
    assert_pseudo_likelihood(family, list(rng.choice(x, 4)), eta)
    origin, log_z = family.base(list(x[:3]))
    assert log_z == pytest.approx(logsumexp(family.statistics(x) @ origin))


@pytest.mark.parametrize("scale", [1, 300])
def test_log_z_and_two_derivatives_for_rows_that_differ(scale, rng):
    family = Ising.dist(np.zeros(8), np.zeros(28), values=(-1, 1)).owner.op.term.family
    eta, direction = pt.tensor(shape=(None, 36)), rng.normal(size=36)
    log_z = family.exact_log_z(eta)
    mean = pt.grad(log_z.sum(), eta)
    function = ArrayFunction([eta], [log_z, mean, pt.grad((mean @ direction).sum(), eta)])
    rows = scale * rng.normal(size=(3, 36))[[0, 1, 0, 2, 1]]
    statistics = family.statistics(family.all_values())
    chances = softmax(rows @ statistics.T, axis=1)
    centred = statistics - (chances @ statistics)[:, None]
    expected = (
        logsumexp(rows @ statistics.T, axis=1),
        chances @ statistics,
        np.einsum("rs,rsk->rk", chances * (centred @ direction), centred),
    )
    for ours, theirs in zip(function(rows), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-8)


@pytest.mark.parametrize("edges", [PATH, [(0, 3), (3, 1), (1, 4), (2, 4), (0, 2)], [(3, 1)]])
def test_transfer_matrices_match_enumeration(edges, rng):
    h, j = rng.normal(size=5), rng.normal(size=len(edges))
    ring = as_ring(Graph(5, np.array(edges)))
    log_z = ring_log_z(pt.as_tensor(h[None]), pt.as_tensor(j[None]), ring, np.array([-1.0, 1.0]))
    assert value_of(log_z)[0] == pytest.approx(logsumexp(enumerated(5, h, j, (-1, 1), edges)[1]))


def test_a_ring_with_a_site_apart_has_no_closed_form():
    assert as_ring(Graph(4, np.array([(0, 1), (1, 2), (2, 0)]))) is None


def test_a_ring_of_forty_spins():
    rv = Ising.dist(0, 0.5, values=(-1, 1), edges=nx.cycle_graph(40))
    assert 20 - value_of(pm.logp(rv, np.ones(40, int))) == pytest.approx(32.530468, abs=1e-6)


def test_every_form_of_the_parameters_gives_the_same_density(rng):
    h, j, upper = rng.normal(size=4), rng.normal(size=6), np.zeros((4, 4))
    upper[np.triu_indices(4, 1)] = j
    x, energies = enumerated(4, h, j)
    frame = pd.DataFrame(x.astype(bool), columns=list("abcd"))
    named = [
        (frame.columns[b], frame.columns[a]) for a, b in zip(*np.triu_indices(4, 1), strict=True)
    ]
    for form, edges in ((upper, None), (upper + upper.T + np.eye(4), None), (list(j), named)):
        for field in (h, np.tile(h, (16, 1))):
            with pm.Model() as model:
                Ising("y", field, form, edges=edges, observed=frame)
            logp = value_of(model.logp(sum=False)[0])
            np.testing.assert_allclose(logp, energies - logsumexp(energies))


def test_parameters_may_take_their_lengths_from_dims():
    with pm.Model(coords={"item": range(4), "other": range(4), "pair": range(6)}):
        h, j = pm.Flat("h", dims="item"), pm.Normal("j", dims="pair")
        square = pm.Normal("square", dims=("item", "other"))
        for i, form in enumerate((j, square + square.T)):
            assert len(Ising(f"y{i}", h, form, dims="item").owner.op.term.family.names) == 10
        with pytest.raises(ValueError, match="not symmetric"):
            Ising("bad", h, square)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"observed": [[1, -1, 1]]}, r"wrong coding.*values=\(-1, 1\)"),
        ({"observed": [[1, 0, 1]], "values": (-1, 1)}, r"wrong coding.*values=\(0, 1\)"),
        ({"observed": [[1, 0, 2]]}, "wrong coding; the first is 2 at index"),
        ({"observed": [[1, 0, 1]], "h": [0, 0]}, "h has shape"),
        ({"observed": [[1, 0, 1]], "J": [0, 0]}, "a vector of 3"),
        ({"observed": [[1], [0]]}, "at least one pair"),
        ({"shape": 3, "values": (1, 1)}, "two different"),
        ({"shape": 6000}, "Pass edges="),
        ({}, "number of items"),
    ],
)
def test_bad_arguments_are_named(kwargs, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        Ising("y", **{"h": 0, "J": 0, **kwargs})
