"""Run NUTS on small coresets for large lattice, Sobol or enumerated pools."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
import xarray as xr

from pymc_iscl.inference.adaptation.anchors import normal_sample
from pymc_iscl.inference.adaptation.check import draws_as_sample
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.normalisers.error import PosteriorSample
from pymc_iscl.normalisers.quadrature.normaliser import Normaliser
from pymc_iscl.numerics.optimise import Optimum
from pymc_iscl.pools.base import Targets
from pymc_iscl.pools.log_z.coreset import ROUGH, CoresetBuilder, values_to_match
from pymc_iscl.pools.log_z.evaluators import Tables

_SMALLEST, _POINTS_PER_PARAMETER = 2048, 32
# A coreset is worth its check if it is this many times smaller.
_SAVING = 4
_MAX_ROWS, _MATCHED, _JUDGED = 64, 96, 384


def _smallest(objective: LogDensity) -> int:
    return max(_SMALLEST, _POINTS_PER_PARAMETER * int(objective.free.sum()))


def _is_large(normaliser: Normaliser, size: int) -> bool:
    is_automatic = normaliser.plan.route in ("lattice", "Sobol", "enumeration")
    is_shared = len(normaliser.plan.centres) == 1 and normaliser.rows.n_rows <= _MAX_ROWS
    return is_automatic and is_shared and normaliser.n_terms >= _SAVING * size


def _builder(
    normaliser: Normaliser, targets: Targets, n_free: int, rng: np.random.Generator
) -> CoresetBuilder:
    path, tables = normaliser.path, normaliser.tables
    params = values_to_match(targets, np.ones(targets.shape[0]), n_free, _MATCHED, rng)
    log_z = path.log_z(tables, params, np.zeros(len(params[0]), dtype=int))
    params = [p[np.isfinite(log_z)] for p in params]

    def log_terms(points: np.ndarray | slice, values: slice) -> np.ndarray:
        return path.log_terms(path.part(tables, points), [p[values] for p in params])

    return CoresetBuilder(log_terms, log_z[np.isfinite(log_z)], normaliser.n_terms)


def _shift(
    normaliser: Normaliser, targets: Targets, sensitivity: np.ndarray, sample: PosteriorSample
) -> Callable[[Tables], np.ndarray]:
    """Gives the change (2, V) that a coreset makes; infinite if it has holes."""
    whole = normaliser.log_z(targets)

    def of(small: Tables) -> np.ndarray:
        shift, spread = sample.misfit(normaliser.log_z(targets, small) - whole, sensitivity)
        return shift if spread <= ROUGH else np.full_like(shift, np.inf)

    return of


def _coresets(
    objective: LogDensity, sample: PosteriorSample, goal: float, rng: np.random.Generator
) -> dict[Normaliser, Tables]:
    """The smallest coreset that serves a sample, for each large pool that has one."""
    found, n_free = {}, int(objective.free.sum())
    for normaliser, targets, sensitivity in objective.terms_at(sample.points):
        size = _smallest(objective)
        if not _is_large(normaliser, size):
            continue
        builder = _builder(normaliser, targets, n_free, rng)
        shift = _shift(normaliser, targets, sensitivity, sample)
        while _is_large(normaliser, size) and normaliser not in found:
            small = normaliser.path.part(normaliser.tables, *builder.coreset(size, rng))
            if shift(small).max() <= goal:
                found[normaliser] = small
            size *= 2
    return found


def run_on_coresets(
    objective: LogDensity,
    optimum: Optimum,
    run: Callable[[], xr.DataTree],
    goal: float,
    rng: np.random.Generator,
) -> tuple[xr.DataTree, dict[Normaliser, np.ndarray]]:
    """The draws, and the shift (2, V) that each coreset made in them: under ``goal`` in all.

    Coresets are fitted around the mode, then to the draws. After that the pools run whole.
    """
    n_large = sum(_is_large(n, _smallest(objective)) for n in objective.normalisers)
    if not (n_large and optimum.has_curvature):
        return run(), {}
    sample = PosteriorSample.of_points(
        normal_sample(optimum, 1.0, rng).points[: max(_JUDGED, 2 * optimum.root.shape[1])]
    )
    for _ in range(2):
        if not (small := _coresets(objective, sample, goal / n_large / 2, rng)):
            break
        with ExitStack() as stack:
            for normaliser, tables in small.items():
                stack.enter_context(normaliser.using(tables))
            idata = run()
        sample = draws_as_sample(objective, idata["posterior"].to_dataset(), rng)
        terms = objective.terms_at(sample.points)
        shifts = {n: _shift(n, at, slope, sample)(small[n]) for n, at, slope in terms if n in small}
        if np.sum(list(shifts.values()), axis=0).max() <= goal:
            return idata, shifts
    return run(), {}
