"""Look for a phase that the chains never visit, by starting others at the extremes of the space."""

from dataclasses import dataclass

import numpy as np

from pymc_iscl.energy.trace import Params
from pymc_iscl.pools.mcmc.records import Recorder
from pymc_iscl.simulation.base import Extreme, State
from pymc_iscl.simulation.driver import Driver

# Probes lie at these shares of the way between the anchors that favour an extreme least and most.
_SHARES = np.array([0.2, 0.4, 0.5, 0.6, 0.7, 0.85, 1.0])
_RUNS = 3
_RECORDS = 8
# Chains are in different phases if they stay this many sds apart.
_APART = 5.0


@dataclass(frozen=True, eq=False)
class Phase:
    """Chains that stay apart from the main ones, their mean point, and their parameters.

    It ``is_remote`` unless it was the main chains that left the data behind.
    """

    states: list[State]
    centre: np.ndarray
    params: Params
    is_remote: bool


def advantages(
    recorder: Recorder, point: np.ndarray, rival: np.ndarray, params: Params
) -> np.ndarray:
    """log phi at one point less log phi at another, for B values of the parameters."""
    values = recorder.log_phi(np.array([point, rival]), params)
    return values[:, 0] - values[:, 1]


def _between(start: Params, end: Params, shares: np.ndarray) -> list[np.ndarray]:
    pairs = zip(start, end, strict=True)
    return [(a + np.multiply.outer(shares, b - a)).astype(a.dtype) for a, b in pairs]


def are_apart(sketches: np.ndarray, n_probes: int, sds_apart: float = _APART) -> np.ndarray:
    """For each probe, whether its two chains differ by far more than they fluctuate."""
    late = sketches[:, sketches.shape[1] // 2 :]
    sds = np.fmax(np.median(np.nan_to_num(sketches[n_probes:].std(1)), axis=0), late.std(1))
    gaps = np.abs(late[:n_probes].mean(1) - late[n_probes:].mean(1))
    return (gaps > sds_apart * np.maximum(sds[:n_probes], sds[n_probes:]) + 1e-9).any(1)


def find_phase(
    driver: Driver,
    recorder: Recorder,
    extreme: Extreme,
    main: list[State],
    typical: np.ndarray,
    anchors: Params,
    rng: np.random.Generator,
) -> Phase | None:
    """The phase in which a chain from the extreme stays, while those from ``main`` stay away.

    ``typical`` is a point like the data, and ``anchors`` (A, *core) are plausible parameters.
    """
    leads = advantages(recorder, recorder.keep(extreme.record[None, None])[0, 0], typical, anchors)
    least, most = ([p[i] for p in anchors] for i in (leads.argmin(), leads.argmax()))
    probes = _between(least, most, _SHARES)
    strays = driver.simulator.start([extreme.event] * len(_SHARES))
    locals_ = [main[i % len(main)] for i in range(len(_SHARES))]
    before = None
    for run in range(_RUNS):
        params, count = [np.concatenate([p, p]) for p in probes], len(strays)
        states = driver.burn(strays + locals_, params, rng)
        spacing = driver.spacing * 2**run
        states, points = driver.run(states, params, _RECORDS, spacing, rng, keep=recorder.keep)
        points = points.astype(float)
        if before is not None:
            # A main chain that jumps to the other confirms its phase, so it is put back.
            moves = recorder.sketch(np.concatenate([points[count:], before]), params)
            for i in np.flatnonzero(are_apart(moves, count, 2 * _APART)):
                states[count + i], points[count + i] = locals_[i], before[i]
        apart = np.flatnonzero(are_apart(recorder.sketch(points, params), count))
        if not apart.size:
            return None
        strays, locals_ = ([states[i + shift] for i in apart] for shift in (0, count))
        probes, before = [p[apart] for p in probes], points[count + apart]
    stray, local = points[[apart[-1], apart[-1] + count]].mean(1)
    is_remote = ((stray - local) * ((stray + local) / 2 - typical)).sum() > 0
    return Phase(strays, stray, probes, is_remote)
