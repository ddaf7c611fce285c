"""Run NUTS on small stand-ins for large lattice, Sobol or enumerated pools."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
import xarray as xr

from pymc_iscl.distributions.normaliser import Normaliser
from pymc_iscl.inference.accuracy import Sample
from pymc_iscl.inference.check import draws_as_sample
from pymc_iscl.inference.cover import normal_sample
from pymc_iscl.inference.objective import Objective
from pymc_iscl.inference.optimise import Optimum
from pymc_iscl.partition.grid import Targets
from pymc_iscl.partition.paths import Tables
from pymc_iscl.partition.stand_in import ROUGH, Compressor, values_to_match

_SMALLEST, _POINTS_PER_PARAMETER = 2048, 32
# A stand-in is worth its check if it is this many times smaller.
_SAVING = 4
_MAX_ROWS, _MATCHED, _JUDGED = 64, 96, 384


def _smallest(objective: Objective) -> int:
    return max(_SMALLEST, _POINTS_PER_PARAMETER * int(objective.free.sum()))


def _is_large(normaliser: Normaliser, size: int) -> bool:
    is_automatic = normaliser.plan.route in ("lattice", "Sobol", "enumeration")
    is_shared = len(normaliser.plan.centres) == 1 and normaliser.rows.n_rows <= _MAX_ROWS
    return is_automatic and is_shared and normaliser.n_terms >= _SAVING * size


def _compressor(
    normaliser: Normaliser, targets: Targets, n_free: int, rng: np.random.Generator
) -> Compressor:
    path, tables = normaliser.path, normaliser.tables
    params = values_to_match(targets, np.ones(targets.shape[0]), n_free, _MATCHED, rng)
    log_z = path.log_z(tables, params, np.zeros(len(params[0]), dtype=int))
    params = [p[np.isfinite(log_z)] for p in params]

    def log_terms(points: np.ndarray | slice, values: slice) -> np.ndarray:
        return path.log_terms(path.part(tables, points), [p[values] for p in params])

    return Compressor(log_terms, log_z[np.isfinite(log_z)], normaliser.n_terms)


def _shift(
    normaliser: Normaliser, targets: Targets, sensitivity: np.ndarray, sample: Sample
) -> Callable[[Tables], np.ndarray]:
    """Gives the change (2, V) that a stand-in makes; infinite if it has holes."""
    whole = normaliser.log_z(targets)

    def of(small: Tables) -> np.ndarray:
        shift, spread = sample.misfit(normaliser.log_z(targets, small) - whole, sensitivity)
        return shift if spread <= ROUGH else np.full_like(shift, np.inf)

    return of


def _stand_ins(
    objective: Objective, sample: Sample, goal: float, rng: np.random.Generator
) -> dict[Normaliser, Tables]:
    """The smallest stand-in that serves a sample, for each large pool that has one."""
    found, n_free = {}, int(objective.free.sum())
    for normaliser, targets, sensitivity in objective.terms_at(sample.points):
        size = _smallest(objective)
        if not _is_large(normaliser, size):
            continue
        compressor = _compressor(normaliser, targets, n_free, rng)
        shift = _shift(normaliser, targets, sensitivity, sample)
        while _is_large(normaliser, size) and normaliser not in found:
            small = normaliser.path.part(normaliser.tables, *compressor.stand_in(size, rng))
            if shift(small).max() <= goal:
                found[normaliser] = small
            size *= 2
    return found


def run_on_stand_ins(
    objective: Objective,
    optimum: Optimum,
    run: Callable[[], xr.DataTree],
    goal: float,
    rng: np.random.Generator,
) -> tuple[xr.DataTree, dict[Normaliser, np.ndarray]]:
    """The draws, and the shift (2, V) that each stand-in made in them: under ``goal`` in all.

    Stand-ins are fitted around the mode, then to the draws. After that the pools run whole.
    """
    n_large = sum(_is_large(n, _smallest(objective)) for n in objective.normalisers)
    if not (n_large and optimum.has_curvature):
        return run(), {}
    sample = Sample.of_points(
        normal_sample(optimum, 1.0, rng).points[: max(_JUDGED, 2 * optimum.root.shape[1])]
    )
    for _ in range(2):
        if not (small := _stand_ins(objective, sample, goal / n_large / 2, rng)):
            break
        with ExitStack() as stack:
            for normaliser, tables in small.items():
                stack.enter_context(normaliser.standing_in(tables))
            idata = run()
        sample = draws_as_sample(objective, idata["posterior"].to_dataset(), rng)
        terms = objective.terms_at(sample.points)
        shifts = {n: _shift(n, at, slope, sample)(small[n]) for n, at, slope in terms if n in small}
        if np.sum(list(shifts.values()), axis=0).max() <= goal:
            return idata, shifts
    return run(), {}
