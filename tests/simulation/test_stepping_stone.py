import numpy as np
import pytest

import pymc_iscl as iscl
from pymc_iscl.simulation.stepping_stone import bridge
from tests.strips import potts_image, strip_log_z


def test_log_z_of_a_strip_is_within_an_honest_error(rng):
    image = potts_image((30, 6), 2, [0.9])
    family = iscl.Potts.dist(0.9, 2, shape=image.shape).owner.op.term.family
    results = [bridge(family, [np.array([0.9])], [image], 0.1, 10, rng) for _ in range(25)]
    errors = np.array([each.value for each in results]) - strip_log_z(image.shape, 0.9)
    ses = np.array([each.se for each in results])
    assert ses.mean() < 0.13
    assert np.sqrt(np.mean((errors / ses) ** 2)) == pytest.approx(1, abs=0.4)
