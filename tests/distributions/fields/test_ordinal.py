from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import xarray as xr
from scipy.special import logsumexp, softmax

import pymc_iscl as iscl
from pymc_iscl.extending import check_family
from tests.frequencies import assert_frequencies, assert_pseudo_likelihood, last_events, repeated
from tests.helpers import value_of

RNG = np.random.default_rng(3)
SCALE = ["never", "sometimes", "often"]


def enumerated(levels, thresholds, j, edges=None):
    """Every vector of ranks and its log probability, by the definition."""
    x = np.array(list(product(*map(range, levels))))
    left, right = np.triu_indices(len(levels), 1) if edges is None else np.transpose(edges)
    table = np.pad(np.broadcast_to(thresholds, (len(levels), max(levels) - 1)), [(0, 0), (1, 0)])
    energies = table[range(len(levels)), x].sum(1) + (j * x[:, left] * x[:, right]).sum(1)
    return x, energies - logsumexp(energies)


def variable(levels, thresholds, j, edges=None):
    rv = iscl.OrdinalMRF.dist(thresholds, j, list(map(range, levels)), edges, shape=len(levels))
    return rv, rv.owner.op.term.family, value_of(rv.owner.inputs[2])


CASES = {
    "dense": ([3, 3, 3, 3], RNG.normal(size=(4, 2)), RNG.normal(size=6) / 2),
    "mixed levels": ([2, 5, 3, 4], RNG.normal(size=(4, 4)), RNG.normal(size=6) / 3),
    "two items": ([4, 4], RNG.normal(size=(2, 3)), -0.3),
    "binary": ([2] * 5, RNG.normal(size=(5, 1)), RNG.normal(size=10)),
    "a path, all shared": ([3, 4, 2, 4], RNG.normal(size=3), 0.2, [(2, 0), (0, 1), (3, 1)]),
    # All at the lowest or all at the highest: Gibbs moves alone never cross.
    "two modes": ([3] * 5, np.tile([-16.0, -32.1], (5, 1)), np.full(10, 4.0)),
    "huge rest scores": ([3, 3, 2], np.array([[-200, -400], [-200, -400.5], [1, 0]]), [200, 0, 0]),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_density_and_sampler_match_enumeration(case, rng):
    (x, expected), (rv, family, eta) = enumerated(*case), variable(*case)
    np.testing.assert_allclose(value_of(pm.logp(rv, x)), expected, atol=1e-9)
    assert_frequencies(last_events(family, x[0], [eta], 20_000, 150), x, np.exp(expected))
    assert_pseudo_likelihood(family, list(rng.choice(x, 4)), eta / 10)
    origin, log_z = family.base(list(x[:3]))
    statistics = family.statistics(x)
    assert log_z == pytest.approx(logsumexp(statistics @ origin))
    np.testing.assert_array_equal(family.bounds(), [statistics.min(0), statistics.max(0)])


@pytest.mark.parametrize(
    "make",
    [
        lambda: variable(*CASES["mixed levels"])[0],
        lambda: variable(*CASES["a path, all shared"])[0],
        lambda: iscl.Ising.dist(0.1, -0.2, (-1, 1), shape=6),
        lambda: iscl.Potts.dist(0.5, n_colors=3, shape=(3, 3)),
    ],
)
def test_an_averaged_record_is_the_mean_of_every_sweep(make):
    rv = make()
    term, eta = rv.owner.op.term, repeated([value_of(rv.owner.inputs[2])], 3)
    states = term.family.start([term.start] * 3)
    ends, every = term.family.run(states, eta, 40, 1, seed=1)
    last, means = term.family.averaged().run(states, eta, 2, 20, seed=1)
    np.testing.assert_allclose(means, every.reshape(3, 2, 20, -1).mean(2))
    np.testing.assert_array_equal(last, ends)


@pytest.mark.parametrize("name", ["mixed levels", "a path, all shared"])
def test_the_family_passes_the_checks_of_any_family(name):
    _, family, eta = variable(*CASES[name])
    check_family(family, eta + 0.1)


def test_missing_answers_are_redrawn_from_their_conditional():
    (x, logp), (_, family, eta) = (f(*CASES["mixed levels"]) for f in (enumerated, variable))
    values, free = (
        np.tile([1, 3, 0, 2], (20_000, 1)),
        np.tile([False, True, True, False], (20_000, 1)),
    )
    for seed in range(5):
        values = family.redraw(values, free, repeated([eta], len(values))[0], seed)
    assert_frequencies(values, x, softmax(np.where((x[:, 0] == 1) & (x[:, 3] == 2), logp, -np.inf)))


def logp_of(observed, thresholds, j, **kwargs):
    with pm.Model() as model:
        iscl.OrdinalMRF("y", thresholds, j, observed=observed, **kwargs)
    return value_of(model.logp(sum=False)[0])


def test_every_form_of_a_questionnaire_gives_the_same_density():
    _, thresholds, j = CASES["dense"]
    x, expected = enumerated(*CASES["dense"])
    codes = pd.DataFrame(x + 1, columns=list("abcd"))
    text = codes.map(lambda code: SCALE[code - 1])
    ordered = text.astype(pd.CategoricalDtype(SCALE, ordered=True))
    forms = [
        (x.tolist(), None),
        (codes, None),
        (codes.astype("Int8"), None),
        (codes.astype("category"), None),
        (4 - codes, [3, 2, 1]),
        (codes / 2, [0.5, 1, 1.5]),
        (codes.assign(c=10 * codes.c), {"c": [10, 20, 30]} | dict.fromkeys("dba", (1, 2, 3))),
        (ordered, None),
        (ordered.assign(b=codes.b), None),
        (text, SCALE),
        (text.to_numpy().tolist(), SCALE),
        (xr.DataArray(text.to_numpy(str), dims=("row", "item")), SCALE),
        (pl.DataFrame(codes.to_dict("list")), None),
        (pl.DataFrame(text.to_dict("list")).cast(pl.Enum(SCALE)), None),
    ]
    for observed, categories in forms:
        np.testing.assert_allclose(
            logp_of(observed, thresholds, j, categories=categories), expected
        )
    square = np.zeros((4, 4))
    square[np.triu_indices(4, 1)] = j
    square = pd.DataFrame(square + square.T, codes.columns, codes.columns).iloc[::-1, [1, 0, 3, 2]]
    labelled = pd.DataFrame(thresholds, codes.columns, SCALE[1:]).iloc[::-1, ::-1]
    np.testing.assert_allclose(logp_of(ordered, labelled, square), expected)
    for columns in ([0, 1], [1, 2], [2, 3]):
        numbered = pd.DataFrame(thresholds, codes.columns, columns).iloc[:, ::-1]
        np.testing.assert_allclose(logp_of(codes, numbered, j), expected)
    np.testing.assert_allclose(logp_of(codes, np.tile(thresholds, (81, 1, 1)), j), expected)


def test_a_category_that_nobody_chose_keeps_its_rank():
    _, thresholds, j = CASES["dense"]
    x, expected = enumerated(*CASES["dense"])
    for rows, categories in ((x[:, 0] > 0, None), ((x > 0).all(1), [1, 2, 3])):
        found = logp_of(x[rows] + 1, thresholds, j, categories=categories)
        np.testing.assert_allclose(found, expected[rows])
    with pm.Model():
        parameters = pm.Flat("thresholds", shape=(4, 2)), pm.Flat("J", shape=6)
        iscl.OrdinalMRF("y", *parameters, observed=x[x[:, 0] > 0] + 1)
        with pytest.raises(iscl.errors.NotIdentifiedError, match=r"column 0 = 2 \+ column 0 = 3"):
            iscl.fit()


def test_draws_hold_the_codes_of_the_data():
    rv = iscl.OrdinalMRF.dist(np.zeros((3, 2)), 0, [[1, 2, 3], [0, 1], SCALE], shape=(200, 3))
    draws = pm.draw(rv, random_seed=1)
    assert [set(column) for column in draws.T] == [{1, 2, 3}, {0, 1}, {0, 1, 2}]


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"observed": [[1, 2], [2, 99]]}, r"categories 1 to 99 need \(2, 98\).*NaN"),
        ({"observed": [[2, 3], [3, 2]]}, r"categories \[2, 3\] need \(2, 1\).*nobody chose"),
        ({"observed": [[1, 2], [4, 3]], "categories": [1, 2, 3]}, "Column 0 of 'y' holds 4"),
        ({"observed": [[1, 2.5], [3, 1]]}, "Column 1 .* not all whole"),
        ({"observed": pd.DataFrame({"a": SCALE, "b": SCALE})}, "Column 'a' .* categories="),
        ({"observed": [[1, 1], [1, 1]]}, "run from 1 to 1"),
        ({"observed": [[1, 2], [3, 1]], "categories": 3}, "must be a list"),
        ({"observed": [[1, 2], [3, 1]], "categories": [1, 2, 2]}, "occurs twice"),
        ({"observed": [[1, 2], [3, 1]], "categories": [[1, 2, 3]]}, "1 lists, but there are 2"),
        ({"observed": pd.DataFrame({"a": [1], "b": [3]}), "categories": {"a": [1, 2]}}, "'b'"),
    ],
)
def test_bad_arguments_are_named(kwargs, message):
    with pm.Model(), pytest.raises((ValueError, TypeError), match=message):
        iscl.OrdinalMRF("y", np.zeros((2, 2)), 0, **kwargs)
