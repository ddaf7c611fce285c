"""The next step of effort, which takes no simulation to test."""

import numpy as np
import pytest

from pymc_iscl.normalisers.mcmc.budget import MCMCBudget, next_effort, wanted_effort

BUDGET = MCMCBudget()


def test_the_effort_grows_as_the_square_of_the_error_up_to_the_limit():
    assert wanted_effort(3, 1000, 1.0, np.inf, False, BUDGET) == pytest.approx(9000)
    assert wanted_effort(3, 1000, 1.0, 5000, False, BUDGET) == 5000
    assert wanted_effort(3, 5000, 1.0, 5000, False, BUDGET) is None


def test_cheap_precision_is_bought_and_a_dear_margin_is_not():
    assert wanted_effort(1, 1000, 1e-6, np.inf, False, BUDGET) == BUDGET.free_effort
    assert wanted_effort(1, 1000, 1e-3, np.inf, True, BUDGET) == 1000 * BUDGET.cheap_gain**2
    assert wanted_effort(1.4, 1000, 1e-3, np.inf, False, BUDGET) == pytest.approx(1960)
    assert wanted_effort(1.4, 1000, 1.0, np.inf, False, BUDGET) is None


def test_any_effort_is_reached_in_few_rounds_of_bounded_growth(rng):
    for wanted in 100 * 10 ** rng.uniform(0.2, 6, 50):
        effort, rounds = 100.0, 0
        while effort < wanted * (1 - 1e-9):
            step = next_effort(wanted, effort, False, BUDGET)
            assert next_effort(wanted, effort, True, BUDGET) <= min(step, 2 * effort)
            assert 1.49 * effort < effort + step <= BUDGET.max_growth * effort * (1 + 1e-9)
            effort, rounds = effort + step, rounds + 1
        assert rounds <= 5 and effort < 1.51 * wanted
