"""Run NUTS on coresets in place of large pools."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
import xarray as xr

from pymc_iscl.inference.adaptation.anchors import normal_sample
from pymc_iscl.inference.adaptation.check import draws_as_sample
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.normalisers.base import Normaliser
from pymc_iscl.normalisers.error import PosteriorSample
from pymc_iscl.numerics.optimise import Optimum

# The points of the posterior at which a coreset is first judged.
_JUDGED = 384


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
    n_free = int(objective.free.sum())
    large = [n for n in objective.normalisers if n.is_large(n_free)]
    if not (large and optimum.has_curvature):
        return run(), {}
    sample = PosteriorSample.of_points(
        normal_sample(optimum, 1.0, rng).points[: max(_JUDGED, 2 * optimum.root.shape[1])]
    )
    probes, aim = dict(objective.probes(sample)), goal / len(large) / 2
    for _ in range(2):
        small = {n: c for n in large if (c := n.coreset(probes[n], aim, n_free, rng))}
        if not small:
            break
        with ExitStack() as stack:
            for normaliser, coreset in small.items():
                stack.enter_context(normaliser.using(coreset.tables))
            idata = run()
        sample = draws_as_sample(objective, idata["posterior"].to_dataset(), rng)
        probes = dict(objective.probes(sample))
        shifts = {n: coreset.shift(probes[n]) for n, coreset in small.items()}
        if np.sum(list(shifts.values()), axis=0).max() <= goal:
            return idata, shifts
    return run(), {}
