import logging
from types import SimpleNamespace

import pytest

from pymc_iscl.inference.model import session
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


def test_time_spent_on_other_work_brings_no_forecast(caplog, monkeypatch):
    monkeypatch.setattr(session, "time", SimpleNamespace(monotonic=iter([0.0, 60.0]).__next__))
    with caplog.at_level(logging.INFO, "pymc"), activity("Fitting pools", False):
        progress.get()(0.1, 0.0)
    assert not caplog.messages
