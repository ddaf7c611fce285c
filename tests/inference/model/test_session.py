import logging

import pytest

from pymc_iscl.inference.model.session import activity
from pymc_iscl.simulation.workers import outlook, progress


@pytest.mark.parametrize(("quiet", "count"), [(False, 2), (True, 0)])
def test_a_long_run_is_forecast_without_a_progress_bar(quiet, count, caplog):
    with caplog.at_level(logging.INFO, "pymc"), activity("Fitting pools", False, quiet):
        outlook.get()(600.0)
        for planned in (0.1, 0.1, 5000.0):
            progress.get()(planned, 0.0)
    forecasts = zip(caplog.messages, ["about 600 s more", "about 5,001 s more"], strict=False)
    assert [text in message for message, text in forecasts] == [True] * count
    assert len(caplog.messages) == count
