import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.stats import binom

import pymc_iscl as iscl


def fit_at_zero(answers, levels):
    """Against independent items whose categories are equally likely."""
    draws = xr.Dataset({"J": (("chain", "draw"), np.zeros((1, 5)))})
    with pm.Model():
        j = pm.Normal("J") * np.ones(answers.shape[1] * (answers.shape[1] - 1) // 2)
        iscl.OrdinalMRF("y", np.zeros((answers.shape[1], levels - 1)), j, observed=answers)
        idata = xr.DataTree.from_dict({"posterior": draws})
        return iscl.goodness_of_fit(idata, draws=100, random_seed=1)


def test_a_response_style_shows_in_the_panels_that_were_not_fitted(rng):
    answers = pd.DataFrame(rng.integers(1, 4, (300, 6)), columns=[*"fedcb", r"$\pay$"])
    answers[:100], answers[100:150] = rng.choice([1, 3], (100, 6)), 2
    table = fit_at_zero(answers, 3)
    extreme = table.loc["extreme answers"]
    np.testing.assert_allclose(extreme["mean"], 300 * binom.pmf(range(7), 6, 2 / 3), atol=3)
    assert extreme["p_value"][6] == table.loc["equal answers", "p_value"][6] == 0
    scores = table.loc["sum score", "observed"]
    assert scores[scores > 0].to_dict() == (answers - 1).sum(axis=1).value_counts().to_dict()
    assert table.loc["item fit"].index.tolist() == answers.columns.tolist()
    figure = iscl.plot_goodness_of_fit(table)
    figure.canvas.draw()
    assert figure.axes[-1].get_xticklabels()[-1].get_text() == r"$\pay$"


def test_replicates_have_the_gaps_of_the_data(rng):
    answers = rng.integers(3, size=(300, 4)).astype(float)
    answers[:200, 0] = np.nan
    table = fit_at_zero(answers, 3)
    assert (abs(table["observed"] - table["mean"]) <= 4 * table["sd"] + 1).all()
