"""Estimating equations that are read off simulated data, and Newton's step for each."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.energy.trace import Params
from pymc_iscl.estimators.base import Stencil, has_few_rows
from pymc_iscl.estimators.bootstrap import replicas
from pymc_iscl.estimators.chains import Chains
from pymc_iscl.estimators.observations import (
    Observations,
    Tables,
    Tensors,
    log_phi,
    of_events,
    take,
)
from pymc_iscl.term import Term

_BATCH, _FEWEST_PER_GROUP = 4, 8
_POPULATION = 400


def _build(term: Term, params: Tensors, tables: Tables) -> Tensors:
    energies = log_phi(term, tables["x"], take(params, tables["rows"]))
    return [energies.mean(1).sum(), energies]


def _of_statistics(
    term: Term, params: Tensors, tables: Tables, statistics: Callable[..., Any]
) -> list[TensorVariable]:
    return [pt.zeros(()), of_events(term, statistics, tables["x"])]


@dataclass(frozen=True, eq=False)
class Draws:
    """What the energy takes, (G, n, ...), in groups that have the parameters of ``rows`` (G,)."""

    observations: Observations
    x: np.ndarray
    rows: np.ndarray

    @classmethod
    def of_data(cls, observations: Observations) -> "Draws":
        x = observations.term.reduce(observations.values)
        return cls(observations, x[:, None], np.arange(len(x)))

    @property
    def _tables(self) -> Tables:
        x = self.x.astype(self.observations.term.energy.x.dtype, copy=False)
        return {"x": x, "rows": self.rows}

    def energies(self, params: Params) -> list[np.ndarray]:
        return self.observations.formula(_build, self._tables).others(params, self._tables)

    def scores(self, stencil: Stencil) -> np.ndarray:
        """The derivatives (G, n, P) of log phi."""
        if self.observations.term.family is None:
            return stencil.slopes(self.energies)[0]
        [slopes] = stencil.slopes(list)
        return self.x @ (slopes[self.rows] if len(slopes) > 1 else slopes[0])

    def gradients(self, params: Params) -> list[np.ndarray]:
        """Of the groups' summed mean log phi, in each parameter that varies."""
        formula = self.observations.formula(_build, self._tables)
        return formula.value_and_gradients(params, self._tables)[1:]

    def statistics(self, function: Callable[..., Any], params: Params) -> np.ndarray:
        formula = self.observations.formula(_of_statistics, self._tables, function)
        return formula.others(params, self._tables)[0]


@dataclass(frozen=True, eq=False)
class NewtonStep:
    """Newton's step (P,), along the directions of a stencil.

    ``information`` (P, P) is the curvature behind it. ``covariance`` is the sampling covariance
    of the equation's root, and ``noise`` the Monte Carlo covariance of the step.
    ``scores`` (G, n, P) are the draws' centred scores, which make up the information.
    """

    step: np.ndarray
    information: np.ndarray
    covariance: np.ndarray
    noise: np.ndarray
    draws: Draws
    scores: np.ndarray


def _outer(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The sum of outer products over all but the last axis."""
    return left.reshape(-1, left.shape[-1]).T @ right.reshape(-1, right.shape[-1])


def _inverse(matrix: np.ndarray) -> np.ndarray:
    """Of a covariance whose entries have any units, leaving out directions that do not vary."""
    scales = np.sqrt(np.diag(matrix)).clip(1e-150)
    scales = np.outer(scales, scales)
    return np.linalg.pinv(matrix / scales, rtol=1e-10, hermitian=True) / scales


def read_moments(
    chains: Chains, stencil: Stencil, size: int, statistics: Callable[..., Any] | None = None
) -> NewtonStep:
    """Match the means of some statistics, by default the scores, in about ``size`` draws."""
    observations, n_rows, n_groups = chains.observations, len(chains.observations), chains.n_groups
    chains.settle(stencil.params)
    size = max(min(size, chains.affordable(chains.spacing)), _FEWEST_PER_GROUP * n_groups)
    records = chains.run(stencil.params, _BATCH * ceil(size / len(chains.index) / _BATCH))
    draws, data = Draws(observations, records, np.arange(n_groups)), Draws.of_data(observations)
    scores = draws.scores(stencil)
    if statistics is None:
        simulated, observed = scores, data.scores(stencil)
    else:
        simulated, observed = (
            each.statistics(statistics, stencil.params) for each in (draws, data)
        )
    means, count = simulated.mean(1, keepdims=True), records.shape[1]
    simulated, residuals = simulated - means, (observed - means)[:, 0]
    share = n_rows / n_groups / (count - 1)
    scores = scores - scores.mean(1, keepdims=True)
    slopes = share * _outer(simulated, scores)
    scatter = share * _outer(simulated, simulated)
    weighted = slopes.T @ _inverse(scatter)
    information = weighted @ slopes
    gain = _inverse(information) @ weighted
    if not has_few_rows(n_rows, len(information)):
        centred = residuals - residuals.mean(0)
        # A row's own simulated mean adds noise, which is counted below.
        scatter = _outer(centred, centred) / (1 + (n_groups > 1) / count)
    # Means of consecutive records show what autocorrelation is left.
    batches = simulated.reshape(n_groups, -1, _BATCH, simulated.shape[-1]).mean(2) @ gain.T
    noise = (n_rows / n_groups) ** 2 * _outer(batches, batches) / batches.shape[1]
    noise /= batches.shape[1] - 1
    return NewtonStep(
        gain @ residuals.sum(0), information, gain @ scatter @ gain.T, noise, draws, scores
    )


def _contrasts(
    chains: Chains, data: list[Observations], stencil: Stencil, sweeps: int, copies: int, legs: int
) -> tuple[Draws, np.ndarray, np.ndarray]:
    """Each event of some data sets, then where its chains are after ``sweeps``.

    Also the scores' falls to those places, and their falls over the last of some such legs.
    """
    rows = np.arange(len(chains.observations))
    index = np.tile(rows, len(data))
    states = chains.driver.simulator.start([x for each in data for x in each.events(rows)])
    repeated = [state for state in states for _ in range(copies)]
    ends = chains.advanced(repeated, index.repeat(copies), stencil.params, legs, sweeps)[1]
    starts = np.concatenate([Draws.of_data(each).x for each in data])
    stops = np.moveaxis(ends.reshape(len(index), copies, *ends.shape[1:]), 2, 0)
    scores = [Draws(chains.observations, x, index).scores(stencil) for x in (starts, *stops)]
    draws = Draws(chains.observations, np.concatenate([starts, stops[0]], axis=1), index)
    return draws, scores[0] - scores[1], scores[-2] - scores[-1]


def _spreads(falls: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The slope of the summed mean fall, its sampling scatter, and its noise at one chain each."""
    n_events, copies = falls.shape[:2]
    means, share = falls.mean(1, keepdims=True), n_rows / n_events
    within = share * _outer(falls - means, falls - means) / (copies - 1)
    between = share * _outer(means - means.mean(0), means - means.mean(0)) - within / copies
    values, vectors = np.linalg.eigh(between)
    # For a chain in equilibrium, the slope is half the mean square of the falls.
    slope = share * _outer(falls, falls) / (2 * copies)
    return slope, vectors * np.maximum(values, 0) @ vectors.T, within


def read_contrasts(
    chains: Chains, stencil: Stencil, size: int, sweeps: int, is_last: bool
) -> NewtonStep:
    """Let the scores fall by nothing, on average, over some sweeps from the observations."""
    observations, n_rows = chains.observations, len(chains.observations)
    chains.tune(stencil.params)
    copies = max(2, ceil(min(size, chains.affordable(sweeps)) / n_rows))
    draws, falls, later = _contrasts(chains, [observations], stencil, sweeps, copies, 1 + is_last)
    slope, scatter, within = _spreads(falls, n_rows)
    gain = _inverse(slope)
    # Wild observations raise the first leg's slope with the scatter, which would hide them.
    steady_gain = _inverse(_spreads(later, n_rows)[0]) if is_last else gain
    covariance = steady_gain @ scatter @ steady_gain
    if is_last and has_few_rows(n_rows, len(slope)):
        count = ceil(max(_POPULATION, 3 * len(slope)) / n_rows)
        data = list(replicas(observations, stencil.params, count, chains.rng))
        mean_slope, scatter, _ = _spreads(
            _contrasts(chains, data, stencil, sweeps, 8, 1)[1], n_rows
        )
        covariance = _inverse(mean_slope) @ scatter @ _inverse(mean_slope)
    step, noise = gain @ falls.mean(1).sum(0), gain @ within @ gain / copies
    return NewtonStep(
        step, slope, covariance, noise, draws, np.pad(falls, [(0, 0), (1, 0), (0, 0)])
    )
