"""The paper's study against an independent implementation of it."""

import numpy as np
import pandas as pd
import pytest

from examples.paper_experiment import study
from tests.conftest import DATA

pytestmark = pytest.mark.validation

PATH = DATA.parent / "reference" / "gaussian_mse.csv"


@pytest.mark.skipif(not PATH.exists(), reason=f"{PATH} is absent")
def test_mean_squared_errors_agree_within_monte_carlo_error():
    cells = study(1000).merge(pd.read_csv(PATH), on=["scenario", "M", "M2", "sigma_p", "method"])
    scores = (cells["mse_x"] - cells["mse_y"]) / np.hypot(cells["se_x"], cells["se_y"])
    print(f"\n{np.sum(scores.abs() <= 3.5)} of {len(cells)} cells agree")
    assert len(cells) == 560 and np.mean(scores.abs() <= 3.5) >= 0.97
