"""Run pairs of chains at many anchors, and keep only the moments of their statistics."""

from collections.abc import Callable, Sequence
from math import ceil

import numpy as np
from scipy.linalg.blas import dsyrk

from pymc_iscl.energy.trace import Params
from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.pools.moments.moments import Moments
from pymc_iscl.simulation.base import State
from pymc_iscl.simulation.driver import RECORDS_PER_TIME, Driver
from pymc_iscl.simulation.family import Family

# From this many statistics a record costs more than a correlation time, so records are spaced out.
_DEAR_RECORD = 300

# Maps records (n, *event) to their statistics (n, K).
type Statistics = Callable[[np.ndarray], np.ndarray]


class _Scatter:
    """The sums of squares and products of some vectors, and their extremes."""

    def __init__(self, size: int) -> None:
        self._upper, self.count = np.zeros((size, size), order="F"), 0
        self.bounds = np.repeat([[np.inf], [-np.inf]], size, axis=1)

    def add(self, vectors: np.ndarray, weight: float = 1.0) -> None:
        self._upper = dsyrk(weight, vectors.T, 1.0, self._upper, overwrite_c=True)

    def see(self, records: np.ndarray) -> None:
        np.minimum(self.bounds[0], records.min((0, 1)), out=self.bounds[0])
        np.maximum(self.bounds[1], records.max((0, 1)), out=self.bounds[1])
        self.count += records.shape[0] * records.shape[1]

    def mean(self) -> np.ndarray:
        return np.ascontiguousarray(self._upper + np.triu(self._upper, 1).T) / self.count


def _of_chains(statistics: Statistics, records: np.ndarray) -> np.ndarray:
    return statistics(records.reshape(-1, *records.shape[2:])).reshape(*records.shape[:2], -1)


def brief_moments(
    driver: Driver,
    statistics: Statistics,
    starts: Sequence[State],
    params: Params,
    natural: np.ndarray,
    sweeps: int,
    rng: np.random.Generator,
) -> Moments | None:
    """Where two chains from each start are after some sweeps, at one value (1, *core).

    The covariance is that given the start. None if a chain runs away.
    """
    size = natural.shape[1]
    scatter, sums = _Scatter(size), np.zeros((2, size))
    for block in chunks(len(starts), size):
        states = [state for state in starts[block] for _ in range(2)]
        repeated = [np.broadcast_to(p, (len(states), *p.shape[1:])) for p in params]
        records = driver.run(states, repeated, 1, sweeps, rng, tune=True)[1]
        if not np.isfinite(pairs := _of_chains(statistics, records).reshape(-1, 2, size)).all():
            return None
        scatter.see(pairs)
        scatter.add(pairs[:, 0] - pairs[:, 1])
        sums += pairs.sum(0)
    means, draws = sums[None] / len(starts), np.array([2.0 * len(starts)])
    covariance = scatter.mean()
    return Moments(
        natural, means, draws, covariance, means.mean((0, 1)), scatter.bounds, len(starts)
    )


def settled_moments(
    driver: Driver,
    statistics: Statistics,
    starts: Sequence[State],
    params: Params,
    natural: np.ndarray,
    draws: float,
    n_records: float,
    rng: np.random.Generator,
) -> Moments | None:
    """The moments of two chains at each anchor (A, *core), after a burn-in.

    The means rest on ``draws`` independent draws in all, and the covariance on ``n_records``.
    None if a chain runs away.
    """
    (n_anchors, size), time = natural.shape, max(driver.time, 1)
    params, n_chains = [np.repeat(p, 2, axis=0) for p in params], 2 * n_anchors
    states = driver.burn([starts[i % len(starts)] for i in range(n_chains)], params, rng)
    spacing = ceil(time / (RECORDS_PER_TIME if size < _DEAR_RECORD else 1))
    length = ceil(n_records * time / n_chains / spacing)
    scatter = _Scatter(size)
    origins: list[np.ndarray] = []

    def accumulate(records: np.ndarray) -> np.ndarray:
        values = _of_chains(statistics, records)
        # Measured from each chain's own first value, so that no digits cancel.
        origins.extend([] if origins else [values[:, :1].copy()])
        scatter.see(values)
        scatter.add((values - origins[0]).reshape(-1, size))
        return values.sum(1, keepdims=True)

    def total(records: np.ndarray) -> np.ndarray:
        return _of_chains(statistics, records).sum(1, keepdims=True)

    states, sums = driver.run(states, params, length, spacing, rng, keep=accumulate)
    means, sweeps = sums.sum(1) / length, length * spacing
    sample_mean = means.mean(0)
    # The scatter about a chain's mean lacks the variance of that mean, which its twin shows.
    scatter.add(means - origins[0][:, 0], -length)
    scatter.add(means[0::2] - means[1::2], length)
    if (left := ceil(draws * time / n_chains) - sweeps) > 0:
        simulator = driver.simulator
        if averaged := simulator.averaged() if isinstance(simulator, Family) else None:
            later = Driver(averaged, driver.summarise, size).run(states, params, 1, left, rng)[1]
        else:
            count = ceil(left / driver.spacing)
            later = driver.run(states, params, count, driver.spacing, rng, keep=total)[1] / count
        means, sweeps = (sweeps * means + left * later.sum(1)) / (sweeps + left), sweeps + left
    if not np.isfinite(means).all():
        return None
    means, each = means.reshape(n_anchors, 2, size), np.full(n_anchors, 2 * sweeps / time)
    n_records = round(n_chains * length * spacing / time)
    return Moments(natural, means, each, scatter.mean(), sample_mean, scatter.bounds, n_records)
