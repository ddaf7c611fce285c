"""Data simulated from a fit."""

from collections.abc import Iterator
from math import ceil, prod
from typing import Any

import numpy as np
from scipy import linalg

from pymc_iscl.errors import PrecisionError
from pymc_iscl.estimators.observations import Observations, Params
from pymc_iscl.partition.grid import Targets
from pymc_iscl.partition.on_demand import Resolver
from pymc_iscl.simulation.resampling import draw

# Nominal seconds that one stage of a simulation may take.
BUDGET = 120.0
_FEWEST_CHAINS = 8
_RECORDS, _FAR_LAG = 24, 8
# A chain has forgotten its past once it moves this much in one record, relative to many.
_FORGOTTEN = 0.7
_MAX_DIRECTIONS = 32


def _mobility(records: np.ndarray) -> float:
    """Squared moves over one record, relative to many, in the slowest direction of (C, n, ...)."""
    series = records.reshape(*records.shape[:2], -1).astype(float)
    near, far = (
        (series[:, lag:] - series[:, :-lag]).reshape(-1, series.shape[2]) for lag in (1, _FAR_LAG)
    )
    scale = np.sqrt((far**2).mean(0))
    near, far = (moves[:, scale > 0] / scale[scale > 0] for moves in (near, far))
    if not far.size:
        return 1.0
    if far.shape[1] > min(_MAX_DIRECTIONS, len(far) / 100):
        return float(np.quantile((near**2).mean(0), 0.1))
    floor = 1e-9 * np.eye(far.shape[1])
    return float(linalg.eigvalsh(*(m.T @ m / len(m) + floor for m in (near, far)))[0])


class Chains:
    """Markov chains that start at some of the observations, ``index`` (C,)."""

    def __init__(
        self, observations: Observations, index: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.name, self.index, self.rng = observations.name, index, rng
        self.simulator = observations.term.simulator
        self.origins = self.states = self.simulator.start(observations.events(index))

    def restart(self) -> None:
        self.states = self.origins

    def run(self, params: Params, n_records: int, spacing: int, tune: bool = False) -> np.ndarray:
        """What the energy takes, (C, n_records, ...), after every ``spacing`` sweeps."""
        rows = [param[self.index if len(param) > 1 else 0 * self.index] for param in params]
        seed = int(self.rng.integers(2**30))
        self.states, records = self.simulator.run(self.states, rows, n_records, spacing, seed, tune)
        if not np.isfinite(records).all():
            raise PrecisionError(
                f"{self.name}: simulation from the estimate ran away, so phi is degenerate or not "
                "integrable there. Constrain the parameters with their priors' supports, or use "
                "iscl.sample."
            )
        return records

    def seconds(self, sweeps: float) -> float:
        return len(self.index) * sweeps * self.simulator.seconds_per_sweep

    def settle(self, params: Params, spacing: int = 1) -> int:
        """Burn in, and return the number of sweeps after which a chain has forgotten its past."""
        self.run(params, _RECORDS // 2, spacing, tune=True)
        while _mobility(self.run(params, _RECORDS, spacing)) < _FORGOTTEN:
            spacing *= 2
            if self.seconds(_RECORDS * spacing) > BUDGET / 4:
                raise PrecisionError(
                    f"{self.name}: at the estimate, Markov chains still remember their past after "
                    f"{spacing // 2:,} sweeps, so the fit cannot be simulated. The model may be "
                    "degenerate there. Use iscl.sample, which keeps to where the data are likely."
                )
            self.run(params, _RECORDS // 4, spacing, tune=True)
        return spacing

    @property
    def events(self) -> list[Any]:
        return self.simulator.events(self.states)


def _resampled(
    observations: Observations, params: Params, count: int, rng: np.random.Generator
) -> np.ndarray:
    term, rows = observations.term, observations.row_of
    leaders = np.unique(rows, return_index=True)[1]
    distinct = tuple(param[leaders if len(param) > 1 else 0 * leaders][None] for param in params)
    shape, values = (1, len(leaders)), observations.values
    targets = Targets(term.energy, term.support, distinct, shape, values, rows, len(rows))
    return draw(Resolver(), targets, np.tile(rows, count), rng).reshape(count, *values.shape)


def replicas(
    observations: Observations, params: Params, count: int, rng: np.random.Generator
) -> Iterator[Observations]:
    """At least ``count`` data sets like the observed one, drawn at the parameters."""
    term, n_rows = observations.term, len(observations)
    is_cheap = getattr(term.support, "dimension", 1) <= 3 and prod(term.support.shape) <= 16
    if not term.family and not term.needs_chains and is_cheap:
        yield from map(observations.with_events, _resampled(observations, params, count, rng))
        return
    copies = ceil(_FEWEST_CHAINS / n_rows)
    chains = Chains(observations, np.tile(np.arange(n_rows), copies), rng)
    spacing = chains.settle(params)
    for _ in range(ceil(count / copies)):
        chains.run(params, 1, spacing)
        events = chains.events
        for start in range(0, len(events), n_rows):
            yield observations.with_events(events[start : start + n_rows])
