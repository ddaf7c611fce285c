"""Report the error of Zhat beside the usual MCMC diagnostics."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_iscl.distributions.simulated import SimulatedNormaliser
from pymc_iscl.errors import ISCLError, NotPreparedError
from pymc_iscl.inference.adapt import DEFAULT_TOLERANCE
from pymc_iscl.inference.check import as_group, check_draws
from pymc_iscl.inference.objective import Objective
from pymc_iscl.inference.provenance import model_of
from pymc_iscl.inference.refine import precision_error
from pymc_iscl.inference.session import check_tolerance, generator

_MAX_R_HAT = 1.05
_MAX_DIVERGENT = 0.05


@dataclass(frozen=True)
class Diagnosis:
    """The verdict on a result. Print it, or test ``ok``.

    Attributes
    ----------
    problems : tuple of str
        What is wrong, and the remedy.
    z_error : float
        The largest change that Zhat makes to a posterior mean or sd, in posterior sds.
    tolerance, r_hat, ess_bulk : float
        The limit on ``z_error``, the largest r_hat, and the smallest bulk effective sample size.
    divergences : int
    pools : tuple of str
        A line about each term's pool.
    """

    problems: tuple[str, ...]
    z_error: float
    tolerance: float
    r_hat: float
    ess_bulk: float
    divergences: int
    pools: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __repr__(self) -> str:
        return "\n".join(
            [
                "OK" if self.ok else "NOT OK",
                f"  Zhat: error {self.z_error:.2g} posterior sds, tolerance {self.tolerance:g}",
                f"  MCMC: r_hat {self.r_hat:.3f}, bulk ESS {self.ess_bulk:.0f}, "
                f"{self.divergences} divergences",
                *(f"  {line}" for line in self.pools),
                *(f"  Problem: {problem}" for problem in self.problems),
            ]
        )


def _measure(
    idata: xr.DataTree, model: pm.Model | None, random_seed: Any, tolerance: float
) -> tuple[xr.DataTree, str]:
    """The ``iscl`` group of a result, measured now if it has none, and any remedy."""
    if "iscl" in getattr(idata, "children", ()):
        return idata["iscl"], "Run iscl.sample with this tolerance, to refine the pools."
    model, rng = model_of(idata, model), generator(0 if random_seed is None else random_seed)
    posterior = idata["posterior"].to_dataset()
    objective = Objective(model, "posterior", rng, reuse=True)
    for normaliser, targets in zip(
        objective.normalisers, objective.targets(_first_draw(objective, posterior)), strict=True
    ):
        is_new = isinstance(normaliser, SimulatedNormaliser) and normaliser.anchoring is None
        if is_new or (not normaliser.is_loaded and normaliser.term.pool is None):
            raise NotPreparedError(
                f"{normaliser.name} has no pool for the model's present data, so there is none to "
                "check. Use iscl.sample, or diagnose a result before the data change after "
                "iscl.prepare."
            )
        if not normaliser.is_loaded:
            normaliser.load(normaliser.term.plan(targets, rng), 0, targets, rng)
    check = check_draws(objective, posterior, rng)
    failed = check.worst > tolerance
    remedy = precision_error(objective, check.errors, check.missed, tolerance) if failed else ""
    return as_group(objective, check, posterior, None), str(remedy)


def _first_draw(objective: Objective, posterior: xr.Dataset) -> np.ndarray:
    draw = posterior.isel(chain=0, draw=-1)
    return objective.variables.flat({name: array.values for name, array in draw.items()})[None]


def diagnose(
    idata: xr.DataTree,
    *,
    tolerance: float | None = None,
    model: pm.Model | None = None,
    random_seed: Any = None,
) -> Diagnosis:
    """One verdict on a result: the error of Zhat, r_hat and divergences.

    Parameters
    ----------
    idata : DataTree
        From `sample`, or from ``pm.sample`` on a prepared model or one with ``pool=``.
    tolerance : float, optional
        In posterior sds. By default the result's own, or else 0.05.
    model : Model, optional
        Needed only for a result of ``pm.sample``.
    random_seed : int or Generator, optional
        For the replicates that check a result of ``pm.sample``.
    """
    import arviz as az  # Slow to import, and needed only here.

    check_tolerance(tolerance)
    recorded = (
        idata["iscl"].attrs["tolerance"] if "iscl" in getattr(idata, "children", ()) else np.nan
    )
    tolerance = tolerance or (DEFAULT_TOLERANCE if np.isnan(recorded) else float(recorded))
    problems, pools, has_wall = [], [], False
    try:
        group, remedy = _measure(idata, model, random_seed, tolerance)
    except NotPreparedError:
        raise
    except ISCLError as error:
        z_error = np.inf
        problems.append(str(error))
    else:
        z_error = float(group.attrs["worst_error"])
        for name, pool in (group["pools"].children if "pools" in group.children else {}).items():
            pools.append("{}: {route} of {size:,} points, {path} path".format(name, **pool.attrs))
            if pool.attrs["has_wall"]:
                has_wall = True
                pools[-1] += "; another phase bounds the posterior, so divergences are expected"
        if not z_error <= tolerance:
            problems.append(f"The error of Zhat is too large. {remedy}")

    posterior = idata["posterior"].to_dataset()
    with np.errstate(all="ignore"):
        ess = float(np.nanmin([array.min() for array in az.ess(posterior).values()]))
        several = posterior.sizes["chain"] > 1
        r_hat = (
            max(float(a.max()) for a in az.rhat(posterior).fillna(1).values())
            if several
            else np.nan
        )
    stats = idata["sample_stats"] if "sample_stats" in idata.children else {}
    divergences = int(stats["diverging"].sum()) if "diverging" in stats else 0
    if r_hat > _MAX_R_HAT:
        problems.append("The chains disagree. Run them for longer, or reparameterise the model.")
    n_draws = posterior.sizes["chain"] * posterior.sizes["draw"]
    if divergences > _MAX_DIVERGENT * n_draws and not has_wall:
        problems.append(
            "Many transitions diverged. Raise target_accept, or use priors that exclude the "
            "values at which phi cannot be integrated."
        )
    return Diagnosis(tuple(problems), z_error, tolerance, r_hat, ess, divergences, tuple(pools))


def summary(
    idata: xr.DataTree, *, model: pm.Model | None = None, random_seed: Any = None, **kwargs: Any
) -> pd.DataFrame:
    """``az.summary``, with the column ``mcse_z``.

    ``mcse_z`` is the standard error that Zhat adds to a posterior mean, in the variable's units.

    Parameters
    ----------
    idata : DataTree
    model, random_seed : optional
        As in `diagnose`.
    **kwargs
        Passed to ``az.summary``, except ``fmt`` and ``group``. By default the numbers are not
        rounded.
    """
    import arviz as az  # Slow to import, and needed only here.

    errors = _measure(idata, model, random_seed, DEFAULT_TOLERANCE)[0]["mcse_z"].to_dataset()
    with np.errstate(invalid="ignore"):  # Imputed variables have constant entries.
        table = az.summary(idata, **({"round_to": "none"} | kwargs), fmt="wide", group="posterior")
    # Summarising the errors as constant draws gives them the table's own row labels.
    labelled = az.summary(errors.expand_dims(chain=1, draw=2), kind="stats", round_to="none")[
        "mean"
    ]
    table["mcse_z"] = labelled.reindex(table.index)
    return table
