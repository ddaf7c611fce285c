from pathlib import Path

import numpy as np
import pytest

DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            for rule in ("ignore:.*could not link to a BLAS", "error"):
                item.add_marker(pytest.mark.filterwarnings(rule), append=False)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def public_data():
    """Reads a public data set in place, or skips the test where the data are absent."""

    def read(name, **kwargs):
        import pandas as pd

        if not (DATA / name).exists():
            pytest.skip(f"{name} is not in {DATA}")
        return pd.read_csv(DATA / name, **kwargs)

    return read
