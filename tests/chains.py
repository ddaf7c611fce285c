"""Run the general kernels on an energy."""

import numpy as np
import pytensor.tensor as pt
from scipy.special import logsumexp

from pymc_iscl.energy import Energy, Signature
from pymc_iscl.simulation.choose import simulator_for
from tests.frequencies import repeated


def simulator_of(log_phi, params, support, typical=None, compiled=False):
    """Unless ``compiled``, the energy runs in NumPy: compiling it would take most of the time."""
    tensors = [pt.tensor(shape=np.shape(param)) for param in params]
    signature = Signature(tuple(map(np.ndim, params)), len(support.shape))
    energy = Energy(log_phi, tensors, signature, support.shape, support.argument_dtype)
    simulator = simulator_for(energy, support, typical)
    if not compiled:
        simulator.kernel.density._compiled = simulator.kernel.density._in_numpy
    return simulator


def draws_of(simulator, events, params, n_chains=64, n_records=200, spacing=1):
    """Records (C, n, ...) of tuned chains, which start at the events in turn."""
    states = simulator.start([events[i % len(events)] for i in range(n_chains)])
    params = repeated([np.asarray(param, float) for param in params], n_chains)
    states, _ = simulator.run(states, params, 1, 30, seed=0, tune=True)
    return simulator.run(states, params, n_records, spacing, seed=1)[1]


def assert_mean(values, expected, precision):
    """Values (C, n, ...) have that mean, within four standard errors of at most ``precision``."""
    means = values.mean(1)
    errors = means.std(0, ddof=1) / np.sqrt(len(means))
    np.testing.assert_array_less(errors, precision)
    np.testing.assert_array_less(np.abs(means.mean(0) - expected), 4 * errors)


def log_z_by_path(simulator, events, params, n_stones=16):
    path, log_z = simulator.path([np.asarray(param, float) for param in params], events)
    t = np.linspace(0, 1, n_stones + 1) ** 2
    states = path.start([events[i % len(events)] for i in range(8 * n_stones)])
    heats = [np.repeat(t[:-1], 8)[:, None]]
    states, _ = path.run(states, heats, 1, 30, seed=0, tune=True)
    gaps = path.run(states, heats, 300, 1, seed=1)[1].reshape(n_stones, -1)
    return log_z + logsumexp(np.diff(t)[:, None] * gaps, axis=1, b=1 / gaps.shape[1]).sum()
