import numpy as np
import pytensor.tensor as pt
import pytest
from scipy.special import logsumexp, softmax

from pymc_iscl import supports
from pymc_iscl.errors import EnergyError
from pymc_iscl.simulation.kernels.pairwise import PairwiseKernel
from tests.chains import assert_mean, draws_of, log_z_by_path, simulator_of
from tests.frequencies import assert_frequencies

RNG = np.random.default_rng(3)
WEIGHTS, COUPLINGS, TABLE = RNG.normal(size=(3, 8)), RNG.normal(size=(5, 5)), RNG.normal(size=5)
FIRST, SECOND = np.triu_indices(5, 1)


def equal_pairs(x):
    return pt.eq(x[1:], x[:-1]).sum() + pt.eq(x[:, 1:], x[:, :-1]).sum()


def machine(x, weights):
    return pt.softplus(weights @ (x - 0.5)).sum()


# The energy, its parameters, the support, and whether it is an Ising or Potts model.
CASES = {
    "Boltzmann machine": (machine, [WEIGHTS], supports.Binary(8), False),
    "fixed total": (
        lambda x, a: pt.switch(pt.eq(x.sum(), 3), a * (x * WEIGHTS[0, :6]).sum(), -np.inf),
        [0.8],
        supports.Binary(6),
        False,
    ),
    "ordinal": (
        lambda x, table: table[x].sum() - 0.5 * abs(x[1:] - x[:-1]).sum(),
        [TABLE],
        supports.Discrete(3, 5),
        False,
    ),
    "products of scores": (
        lambda x, table, j: table[x].sum() + (x - 1) @ (j * (1 - np.eye(4))) @ (x - 1),
        [TABLE[:3], COUPLINGS[:4, :4] / 2],
        supports.Discrete(4, 3),
        True,
    ),
    "dense Ising": (lambda x, j: x @ j @ x, [COUPLINGS], supports.Binary(5), True),
    "Potts": (
        lambda x, beta, h: beta * equal_pairs(x) + h[x].sum() - 0.3 * x[0, 0],
        [0.8, TABLE[:3] / 2],
        supports.Discrete((2, 2), 3),
        True,
    ),
    "Kendall": (
        lambda x, a: -a * (x[FIRST] > x[SECOND]).sum(),
        [0.7],
        supports.Permutations(5),
        False,
    ),
    "counts": (lambda x, a: a * x - 1.2 * pt.gammaln(x + 1), [3.5], supports.Counts(2, 30), False),
}


def all_events(support):
    is_finite = isinstance(support, supports.FiniteSupport)
    return support.states() if is_finite else np.arange(support.lower, support.upper + 1)


@pytest.mark.parametrize(("log_phi", "params", "support", "pairwise"), CASES.values(), ids=CASES)
def test_frequencies_and_normalisers_match_enumeration(log_phi, params, support, pairwise, rng):
    events = all_events(support)
    simulator = simulator_of(log_phi, params, support)
    assert isinstance(simulator.kernel, PairwiseKernel) == pairwise
    energies = simulator.kernel.energy.evaluate(events[None], [np.array([p]) for p in params])[0]
    starts = [corner.event for corner in simulator.extremes(rng)]
    draws = draws_of(simulator, starts, params, n_chains=512, n_records=30, spacing=8)
    assert_frequencies(draws.reshape(-1, *support.shape), events, softmax(energies))
    log_z = log_z_by_path(simulator, list(draws[:64, -1]), params)
    assert log_z == pytest.approx(logsumexp(energies), abs=0.05)


def test_flips_along_the_gradient_are_chosen_and_exact():
    weights, support = RNG.normal(size=(3, 16)) * 0.7, supports.Binary(16)
    simulator = simulator_of(machine, [weights], support, compiled=True)
    states = simulator.start([support.interior_point] * 64)
    states, _ = simulator.run(states, [np.tile(weights, (64, 1, 1))], 1, 1, seed=0, tune=True)
    assert 0 < states[0].tuning.n_moves < 6
    sums = (support.states() - 0.5) @ weights.T
    expected = softmax(np.logaddexp(0, sums).sum(1)) @ np.hstack([sums, sums**2])
    sums = (draws_of(simulator, [support.interior_point], [weights], 256, 400) - 0.5) @ weights.T
    assert_mean(np.concatenate([sums, sums**2], axis=2), expected, 0.03)


def test_the_edges_of_a_large_lattice_are_found():
    simulator = simulator_of(
        lambda x, beta: beta * equal_pairs(x), [0.5], supports.Binary((23, 31))
    )
    gaps = np.diff(simulator.kernel.model.graph.edges.astype(int))
    np.testing.assert_array_equal(
        np.unique(gaps, return_counts=True), [[1, 31], [23 * 30, 22 * 31]]
    )


def test_an_energy_that_only_looks_pairwise_keeps_its_own_law():
    def log_phi(x, a):
        return a * (signs * x).sum() - 3.0 * x[:12].prod() * (1 - x[12:]).prod()

    support, slope = supports.Binary(24), 5.0
    signs = np.repeat([1, -1], 12)
    simulator = simulator_of(log_phi, [slope], support)
    assert isinstance(simulator.kernel, PairwiseKernel)
    at_peak = (draws_of(simulator, [support.interior_point], [slope], 256) == (signs > 0)).all(2)
    assert_mean(at_peak, np.exp(-3) / (np.exp(-3) + (1 + np.exp(-slope)) ** 24 - 1), 0.02)


def test_tempering_crosses_between_phases():
    def log_phi(x, h):
        return 3 * abs(x.sum() - 15) + h * x[0]

    support = supports.Binary(30)
    plain = simulator_of(log_phi, [1.0], support)
    x = draws_of(plain.tempered([support.interior_point]), [support.interior_point], [1.0], 32)
    high, low = np.e * np.exp(3) + 1, np.exp(3) + np.e
    assert_mean(x.sum(2) > 15, high / (high + low), 0.03)


def test_counts_that_run_away_and_nan():
    simulator = simulator_of(lambda x, a: pt.log(a) * x, [1.0], supports.Counts())
    assert np.isnan(draws_of(simulator, [1], [1.1])).all()
    assert_mean(draws_of(simulator, [1], [0.99], n_records=1000), 99, 2)
    with pytest.raises(EnergyError, match="log_phi is nan"):
        draws_of(simulator, [1], [-1.0])
