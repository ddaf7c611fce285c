import numpy as np
import pytensor.tensor as pt

from pymc_iscl.energy import Energy, Signature
from pymc_iscl.pools.log_z.coreset import CoresetBuilder
from pymc_iscl.pools.mcmc.records import Recorder, StatisticsRecorder, recorder_for


def energy_of(log_phi):
    return Energy(log_phi, [pt.tensor(shape=(3,))], Signature((1,), 1), (3,), "float64")


def test_a_stand_in_is_far_closer_to_the_pool_than_a_subsample(rng):
    recorder = Recorder(energy_of(lambda x, eta: x @ eta), np.zeros(3))
    points, log_weights = rng.normal(size=(30_000, 3)), np.zeros(30_000)
    matched, others = 0.5 * rng.normal(size=(2, 150, 3))
    log_z = recorder.log_z(points, log_weights, [matched])
    builder = CoresetBuilder(lambda some, at: matched[at] @ points[some].T, log_z, len(points))
    chosen, boosts = builder.coreset(600, rng)
    small = points[chosen], boosts
    full = recorder.log_z(points, log_weights, [others])
    assert len(small[0]) < 700
    assert np.std(recorder.log_z(*small, [others]) - full) < 0.003
    assert np.std(recorder.log_z(points[:600], log_weights[:600], [others]) - full) > 0.015


def test_statistics_are_kept_only_where_they_are_fewer_and_give_the_same_log_phi(rng):
    x, eta = rng.normal(size=(1, 20, 3)), rng.normal(size=(5, 3))
    energy = energy_of(lambda x, eta: eta[0] * pt.cos(x).sum() - eta[1] ** 2 * abs(x).max() + x[0])
    recorder = recorder_for(energy, x[0, 0], [eta[0]])
    assert isinstance(recorder, StatisticsRecorder)
    np.testing.assert_allclose(
        recorder.log_phi(recorder.keep(x)[0], [eta]), energy.evaluate(x, [eta])
    )
    tangled = energy_of(lambda x, eta: -pt.log1p(((x - eta) ** 2).sum()))
    assert type(recorder_for(tangled, x[0, 0], [eta[0]])) is Recorder
