"""The absolute log Z, by stepping stones from phi down to a base whose Z is known."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from scipy.special import logsumexp

from pymc_iscl.errors import DegenerateError
from pymc_iscl.simulation.base import Simulator
from pymc_iscl.simulation.driver import MIN_RECORDS, Driver

_log = logging.getLogger("pymc.iscl")

_CHAINS = 16
# Neighbouring stones lie _STRIDE sds apart, and no longer overlap at _GAP.
_STRIDE, _GAP = 1.5, 4.0
_SHORT_RUN = 3.0
_MAX_STONES, _MAX_RETREATS = 20_000, 12


@dataclass(frozen=True)
class LogZ:
    """An estimate of log Z and its standard error."""

    value: float
    se: float


def _stride(lower: np.ndarray, upper: np.ndarray, step: float) -> np.ndarray:
    """The rise in log Z between two stones, with each chain left out in turn: (C,)."""

    def log_means(values: np.ndarray) -> np.ndarray:
        of_chains = logsumexp(values, axis=1, b=1 / values.shape[1])
        return logsumexp(np.where(np.eye(len(values), dtype=bool), -np.inf, of_chains), axis=1)

    return log_means(step / 2 * lower) - log_means(-step / 2 * upper)


def _sd(gaps: np.ndarray) -> float:
    finite = gaps[np.isfinite(gaps)]
    return float(finite.std()) if finite.size else 0.0


def _descend(
    driver: Driver, events: Sequence[Any], effort: float, rng: np.random.Generator
) -> np.ndarray:
    """log Z less the base's, with each chain left out in turn."""

    def visit(states: list[Any], t: float, first: bool = False) -> tuple[list[Any], np.ndarray]:
        params = [np.full((_CHAINS, 1), t)]
        states, gaps, _ = driver.settle(
            states, params, _SHORT_RUN * effort, rng, 8 if first else 3, ceil(MIN_RECORDS * effort)
        )
        return states, gaps[..., 0]

    starts = driver.simulator.start([events[i % len(events)] for i in range(_CHAINS)])
    t, rises, retreats = 1.0, np.zeros(_CHAINS), 0
    states, upper = visit(starts, t, first=True)
    for _ in range(_MAX_STONES):
        step = min(t, 0.25, _STRIDE / max(_sd(upper), 1e-300)) / 3**retreats
        moved, lower = visit(states, t - step)
        # step * (the difference of the means) is the symmetric divergence of the two stones.
        if not step * (np.median(upper) - np.median(lower)) < _GAP**2:
            if (retreats := retreats + 1) > _MAX_RETREATS:
                break
            continue
        rises += _stride(lower, upper, step)
        t, states, upper, retreats = t - step, moved, lower, max(0, retreats - 1)
        if t <= 0:
            return rises
    raise DegenerateError(
        "log Z cannot be bridged to a known value: on the way from the model to its base, the "
        "chains jump between phases that do not overlap. The posterior does not need that value, "
        "but the log-likelihood and the evidence do."
    )


def _estimate(rises: np.ndarray, log_z_of_base: float) -> LogZ:
    return LogZ(log_z_of_base + float(rises.mean()), float(rises.std() * np.sqrt(_CHAINS - 1)))


def _as_summary(records: np.ndarray, params: Any) -> np.ndarray:
    return records


def bridge(
    simulator: Simulator,
    params: Sequence[np.ndarray],
    events: Sequence[Any],
    se: float,
    seconds: float,
    rng: np.random.Generator,
) -> LogZ:
    """log Z of the phase that holds the events, at one value of the parameters.

    Aims at a standard error of ``se``, within about ``seconds`` beyond a first, rough pass.
    """
    path, log_z_of_base = simulator.path(params, events)
    driver = Driver(path, _as_summary, 1)
    rough = _estimate(_descend(driver, events, 1, rng), log_z_of_base)
    effort = min(1.3 * (rough.se / se) ** 2, 2 * seconds / max(driver.seconds, 1e-3), 1e5)
    if effort < 2:
        return rough
    if (foreseen := effort * driver.seconds) > 10:
        _log.info(f"Finding the absolute log Z, once. This takes about {foreseen:.0f} CPU s.")
    return _estimate(_descend(driver, events, effort, rng), log_z_of_base)
