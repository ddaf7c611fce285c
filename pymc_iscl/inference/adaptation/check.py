"""Check the pools at the draws of a sampler, and record the outcome in its result."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.inference.model.variables import Variables
from pymc_iscl.normalisers.base import Normaliser
from pymc_iscl.normalisers.error import (
    MANY_PARAMETERS,
    MANY_POINTS,
    PosteriorSample,
    ZError,
    combined,
    worst,
)

_DRAWS, _FEWEST_DRAWS = 384, 96
_EXTREMES = 24
# Evaluations of phi per replicate, beyond which fewer draws are checked.
_WORK = 2**24


def flat_draws(variables: Variables, posterior: xr.Dataset) -> np.ndarray:
    """Every draw as a point on the unconstrained scale: (chains, draws, P)."""
    arrays = {
        rv.name: posterior[rv.name].transpose("chain", "draw", ...).values for rv in variables.rvs
    }
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    points = [variables.flat({n: a[i] for n, a in arrays.items()}) for i in np.ndindex(shape)]
    return np.reshape(points, (*shape, -1))


def draws_as_sample(
    objective: LogDensity, posterior: xr.Dataset, rng: np.random.Generator
) -> PosteriorSample:
    """A typical draw, the extreme ones and a random subset, weighted to stand for them all."""
    n_draws = posterior.sizes["chain"] * posterior.sizes["draw"]
    flat = {
        name: array.transpose("chain", "draw", ...).values.reshape(n_draws, *array.shape[2:])
        for name, array in posterior.items()
    }
    names = [rv.name for rv in objective.variables.rvs]
    continuous = [name for name in names if flat[name].dtype.kind == "f"]
    free = np.hstack([flat[name].reshape(n_draws, -1) for name in continuous or names])
    typical = np.abs(free.argsort(0).argsort(0) - n_draws / 2).sum(1).argmin()
    extremes = rng.permutation(np.setdiff1d([free.argmin(0), free.argmax(0)], typical))[:_EXTREMES]
    certain = np.r_[typical, extremes]
    work = sum(n.summary().grid.size * n.rows.n_rows for n in objective.normalisers)
    wanted = int(np.clip(_WORK // max(work, 1), _FEWEST_DRAWS, _DRAWS))
    if objective.simulates and free.shape[1] >= MANY_PARAMETERS:
        wanted = int(np.clip(16 * _WORK // work, wanted, MANY_POINTS))
    others = rng.permutation(np.setdiff1d(np.arange(n_draws), certain))[:wanted]
    chosen = np.r_[certain, others]
    share = (n_draws - len(certain)) / max(1, len(others))
    weights = np.r_[np.ones(len(certain)), np.full(len(others), share)] / n_draws
    points = np.array([objective.variables.flat({n: flat[n][i] for n in names}) for i in chosen])
    values = np.hstack(
        [array[chosen].reshape(len(chosen), -1) for array in flat.values()], dtype=float
    )
    # A draw that rounds onto a bound has no unconstrained value.
    usable = np.isfinite(points).all(1)
    points, values, weights = (
        points[usable],
        values[usable],
        weights[usable] / weights[usable].sum(),
    )
    with np.errstate(all="ignore"):
        sds = np.sqrt(weights @ (values - weights @ values) ** 2)
        varies = sds > 1e-14 * np.abs(values).max(0)
    # The sd of a site that seldom leaves one colour rests on a draw or two; its mean says all.
    spreads = np.concatenate([[array.dtype.kind == "f"] * array[0].size for array in flat.values()])
    return PosteriorSample(
        points,
        weights,
        np.where(varies, values, 0),
        np.where(varies, sds, 0),
        spreads,
        chosen[usable],
    )


@dataclass(frozen=True, eq=False)
class Check:
    """Each term's error at a sampler's draws, and the shift that a fresh pool revealed."""

    sample: PosteriorSample
    errors: list[ZError]
    missed: list[float]

    @property
    def worst(self) -> float:
        return max([worst(self.errors), *self.missed])

    def mcse_z(self, posterior: xr.Dataset) -> xr.Dataset:
        """The standard error that Zhat adds to each posterior mean, in its own units."""
        relative = combined(self.errors)[0] if self.errors else np.zeros(len(self.sample.sds))
        sds = posterior.astype(float).std(["chain", "draw"], skipna=False)
        ends = np.cumsum([array.size for array in sds.values()])
        parts = zip(sds.items(), np.split(relative, ends[:-1]), strict=True)
        return xr.Dataset({name: sd * part.reshape(sd.shape) for (name, sd), part in parts})


def check_draws(
    objective: LogDensity,
    posterior: xr.Dataset,
    rng: np.random.Generator,
    misfits: dict[Normaliser, np.ndarray] | None = None,
) -> Check:
    """``misfits`` are shifts (2, V) that the sampler's coresets are known to have made."""
    sample = draws_as_sample(objective, posterior, rng)
    errors, missed = [], []
    for normaliser, probe in objective.probes(sample):
        errors.append(normaliser.error(probe, rng))
        missed.append(normaliser.audit(probe, errors[-1], rng))
        if misfits and normaliser in misfits:
            errors[-1] = replace(errors[-1], cut=np.hypot(errors[-1].cut, misfits[normaliser]))
    return Check(sample, errors, missed)


def as_group(
    objective: LogDensity, check: Check, posterior: xr.Dataset, tolerance: float | None
) -> xr.DataTree:
    """The ``iscl`` group of a result: its errors, and each term's pool."""
    attrs = {"tolerance": np.nan if tolerance is None else tolerance, "worst_error": check.worst}
    groups = {"/": xr.Dataset(attrs=attrs), "mcse_z": check.mcse_z(posterior)}
    walls = {n: n.wall(probe.targets) for n, probe in objective.wall_probes(check.sample)}
    for normaliser, error, missed in zip(
        objective.normalisers, check.errors, check.missed, strict=True
    ):
        pool, wall = normaliser.summary(), walls.get(normaliser)
        grid = pool.grid
        event_dims = [f"event_{axis}" for axis in range(grid.points.ndim - 2)]
        groups[f"pools/{normaliser.name}"] = xr.Dataset(
            {
                "points": (["frame", "point", *event_dims], grid.points),
                "log_weights": (["frame", "point"], grid.log_weights),
                "frame_of_row": ("row", pool.frame_of_row),
            },
            attrs={
                "route": pool.route,
                "path": pool.evaluator,
                "size": grid.size,
                "wall": wall.sentence(normaliser.name) if wall else "",
                "error": max(worst([error]), missed),
            },
        )
    return xr.DataTree.from_dict(groups)
