"""Sample a posterior that another phase cuts off.

NUTS takes a wall for a divergence. So it runs on a pool whose far points are drawn in, until their
wall is a slope, and rejection then leaves draws of the posterior itself.
"""

from collections.abc import Callable
from contextlib import ExitStack
from math import ceil
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_iscl.inference.adaptation.check import draws_as_sample, flat_draws
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.inference.sampling.nuts import is_cheap
from pymc_iscl.normalisers.base import Normaliser
from pymc_iscl.normalisers.error import PosteriorSample
from pymc_iscl.normalisers.wall import Wall

# The length of a run for each draw that is kept: if gradients are dear, if cheap, and at most.
_DEAR_LENGTH, _CHEAP_LENGTH, _MAX_LENGTH = 2, 5, 40


def _log_ratios(
    objective: LogDensity, walls: dict[Normaliser, Wall], posterior: xr.Dataset
) -> np.ndarray:
    """log of the posterior over its softened form, at each draw: (chains, draws)."""
    points = flat_draws(objective.variables, posterior)
    ratios = np.zeros(points.shape[:2])
    for chain, own in zip(ratios, points, strict=True):
        for n, targets in zip(objective.normalisers, objective.targets(own), strict=True):
            if n in walls:
                chain += (walls[n].log_z(targets) - n.log_z(targets)) @ n.counts
    return ratios


def _select(idata: xr.DataTree, chosen: np.ndarray, log_ratios: np.ndarray) -> xr.DataTree:
    """The result with only the ``chosen`` draws (chains, n) of each chain."""
    index = {"chain": np.arange(len(chosen))[:, None] + 0 * chosen, "draw": chosen}
    for name in idata.children.keys() & {"posterior", "unconstrained_posterior", "sample_stats"}:
        group = idata[name].to_dataset()
        for key in group.keys() & {"lp", "logp"} if name == "sample_stats" else ():
            group[key] = group[key] + log_ratios
        picked = group.drop_vars(list(index)).isel(
            {dim: xr.Variable(tuple(index), places) for dim, places in index.items()}
        )
        idata[name] = picked.assign_coords(chain=group["chain"], draw=range(chosen.shape[1]))
    return idata


def _was_interrupted(idata: xr.DataTree, draws: int) -> bool:
    return "interrupted" in idata["posterior"].attrs or idata["posterior"].sizes["draw"] < draws


def _walls(objective: LogDensity, points: np.ndarray) -> dict[Normaliser, Wall]:
    # In a mixture the slope varies from point to point, and log Z alone does not give the density.
    probes = objective.wall_probes(PosteriorSample.of_points(points))
    return {n: w for n, at in probes if len(at.sensitivity) == 1 and (w := n.wall(at.targets))}


def _run_softened(
    objective: LogDensity,
    walls: dict[Normaliser, Wall],
    run: Callable[[dict[str, Any]], xr.DataTree],
    kwargs: dict[str, Any],
    rng: np.random.Generator,
) -> xr.DataTree:
    if not walls:
        return run(kwargs)
    draws, options = kwargs["draws"], kwargs.copy()
    if "idata_kwargs" in kwargs:
        options["idata_kwargs"] = dict(kwargs["idata_kwargs"] or {})
    wants_likelihood = options.get("idata_kwargs", {}).pop("log_likelihood", False)
    length = draws * (_CHEAP_LENGTH if is_cheap(objective, walls) else _DEAR_LENGTH)
    while length <= draws * _MAX_LENGTH:
        with ExitStack() as stack:
            for normaliser, wall in walls.items():
                stack.enter_context(normaliser.using(wall.tables))
            idata = run(options | {"draws": length})
        ratios = _log_ratios(objective, walls, idata["posterior"].to_dataset())
        accepted = [
            np.flatnonzero(a) for a in rng.random(ratios.shape) < np.exp(ratios - ratios.max())
        ]
        count = min(draws, *map(len, accepted))
        if count == draws or _was_interrupted(idata, length):
            chosen = np.array(
                [own[np.arange(count) * len(own) // max(count, 1)] for own in accepted]
            )
            idata = _select(idata, chosen, ratios)
            if wants_likelihood:
                pm.compute_log_likelihood(idata, model=objective.model, progressbar=False)
            return idata
        length = ceil(1.5 * length * draws / max(count, 0.5))
    return run(kwargs)


def run_within_walls(
    objective: LogDensity,
    points: np.ndarray,
    run: Callable[[dict[str, Any]], xr.DataTree],
    kwargs: dict[str, Any],
    rng: np.random.Generator,
) -> xr.DataTree:
    """``run(kwargs)``, without divergences at the walls near some points of the posterior."""
    # A user's step holds a graph of its own.
    if kwargs.get("step") is not None or not any(n.may_have_wall for n in objective.normalisers):
        return run(kwargs)
    idata = _run_softened(objective, _walls(objective, points), run, kwargs, rng)
    posterior, stats = idata["posterior"].to_dataset(), idata["sample_stats"]
    if not np.any(stats.get("diverging", False)) or _was_interrupted(idata, kwargs["draws"]):
        return idata
    # The points may have been far narrower than the posterior, as around a mode on a wall.
    walls = _walls(objective, draws_as_sample(objective, posterior, rng).points)
    return _run_softened(objective, walls, run, kwargs, rng) if walls else idata
