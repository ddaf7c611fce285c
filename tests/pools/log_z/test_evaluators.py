import numpy as np
import pytest

from pymc_iscl import term
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.normalisers.quadrature import normaliser
from pymc_iscl.pools.log_z import evaluators, many_rows
from tests.helpers import adapted, shift_against_model
from tests.kernels import KERNELS, heteroscedastic


def on_the_general_path(objective, points, monkeypatch):
    """The same model, on the same pool, with no split."""
    monkeypatch.setattr(term, "find_split", lambda *_, **__: None)
    rng = np.random.default_rng(0)
    general, [tuned] = LogDensity(objective.model, "posterior", rng), objective.normalisers
    monkeypatch.setattr(tuned.plan, "draw", lambda *_: tuned.grid)
    general.normalisers[0].load(tuned.plan, tuned.level, general.targets(points)[0], rng)
    return general


@pytest.mark.parametrize(
    "kernel",
    [KERNELS["Gamma(0.2)"], KERNELS["VonMises"], KERNELS["Dirichlet"], heteroscedastic(60)],
    ids=["Gamma", "VonMises", "Dirichlet", "rows"],
)
def test_tuned_and_general_paths_agree(kernel, monkeypatch):
    tuned, points = adapted(kernel.model(kernel.data(60)))
    general = on_the_general_path(tuned, points, monkeypatch)
    assert [o.normalisers[0].graph.evaluator.name for o in (tuned, general)] == [
        "exponential family",
        "general",
    ]
    for point in points[:5]:
        for ours, theirs in zip(tuned(point), general(point), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-8)
        np.testing.assert_allclose(tuned.pointwise(point), general.pointwise(point), atol=1e-9)


def test_a_wrong_split_is_caught(monkeypatch):
    find_split = term.find_split

    def wrong(*args, **kwargs):
        split = find_split(*args, **kwargs)
        return type(split)(**vars(split) | {"natural": 1.001 * split.natural})

    monkeypatch.setattr(term, "find_split", wrong)
    kernel = KERNELS["Normal"]
    assert (
        adapted(kernel.model(kernel.data(60)))[0].normalisers[0].graph.evaluator.name == "general"
    )


@pytest.mark.parametrize("few_columns", [16, pytest.param(0, marks=pytest.mark.validation)])
def test_rows_in_chunks_give_the_exact_posterior(few_columns, monkeypatch):
    """Rows with few parameters are chunked by `across_rows`, and the others by a scan."""
    monkeypatch.setattr(term, "find_split", lambda *_, **__: None)
    monkeypatch.setattr(normaliser, "FEW_COLUMNS", few_columns)
    monkeypatch.setattr(evaluators, "CHUNK_ELEMENTS", 1024)
    monkeypatch.setattr(many_rows, "CHUNK_TERMS", 1024)
    kernel = heteroscedastic(150)
    model = kernel.model(kernel.data(150))
    assert shift_against_model(model, kernel.model(kernel.data(150), exact=True)) < 0.05
    evaluator = adapted(model)[0].normalisers[0].graph.evaluator
    assert (
        isinstance(evaluator, many_rows.ManyRowsEvaluator)
        if few_columns
        else evaluator.chunk_rows < 75
    )
