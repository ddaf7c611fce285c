"""Report the error of Zhat beside the usual MCMC diagnostics."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_iscl.arguments import DEFAULT_TOLERANCE, check_tolerance, generator
from pymc_iscl.errors import ISCLError, NotPreparedError
from pymc_iscl.inference.adaptation.check import as_group, check_draws, flat_draws
from pymc_iscl.inference.adaptation.refine import precision_error
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.inference.model.provenance import check_result, model_of
from pymc_iscl.inference.sampling.sparse.record import with_meaningful_r_hat
from pymc_iscl.normalisers.base import describe_pool

# ArviZ's thresholds, which also allow no divergence.
_MAX_R_HAT, _ESS_PER_CHAIN = 1.01, 100
_COMPARED_DRAWS = 16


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
    check_result(idata, model)
    posterior = idata["posterior"].to_dataset()
    objective = LogDensity(model, "posterior", rng, reuse=True)
    some = {"chain": [0], "draw": slice(None, None, -(-posterior.sizes["draw"] // _COMPARED_DRAWS))}
    [points] = flat_draws(objective.variables, posterior.isel(some))
    for normaliser, targets in zip(
        objective.normalisers, objective.targets(points[:1]), strict=True
    ):
        if not normaliser.is_ready and normaliser.term.pool is None:
            raise NotPreparedError(
                f"{normaliser.name} has no pool for the model's present data, so there is none to "
                "check. Use iscl.sample, or diagnose a result before the data change after "
                "iscl.prepare."
            )
        if not normaliser.is_ready:
            normaliser.refit(targets, rng)
    objective.normalisers = [normaliser.copy() for normaliser in objective.normalisers]
    if "sample_stats" in idata.children and objective.variables.continuous.all():
        _refuse_other_density(objective, points, idata["sample_stats"].to_dataset().isel(some))
    check = check_draws(objective, posterior, rng)
    failed = check.worst > tolerance
    remedy = precision_error(objective, check.errors, check.missed, tolerance) if failed else ""
    return as_group(objective, check, posterior, None), str(remedy)


def _refuse_other_density(objective: LogDensity, points: np.ndarray, stats: xr.Dataset) -> None:
    """Raise if the log density that a gradient sampler recorded is not the model's present one."""
    for name in {"logp", "lp"} & set(stats) if "diverging" in stats else ():
        now, then = np.array([objective(point)[0] for point in points]), stats[name].values[0]
        # NumPyro records the potential energy, which has the other sign.
        with np.errstate(invalid="ignore"):
            gap = min(np.nanstd(now - then), np.nanstd(now + then))
        if gap > DEFAULT_TOLERANCE + 1e-6 * np.abs(then).max():
            raise NotPreparedError(
                "These draws were made with another model, other data or another pool than the "
                "present ones, so their error cannot be measured. Sample again, with iscl.sample."
            )


def _mixing(posterior: xr.Dataset, free: list[str]) -> tuple[float, float, list[str]]:
    """The largest r_hat, the smallest bulk ESS, and what is wrong with the chains."""
    import arviz as az  # Slow to import, and needed only here.

    posterior, problems = posterior.astype(float), []
    moves = posterior.max("draw", skipna=False) != posterior.min("draw", skipna=False)
    if stuck := [name for name in free if not moves[name].any(moves[name].dims[1:]).all()]:
        problems.append(
            f"{', '.join(stuck)} never moved in some chain. Start it elsewhere, or give it a step "
            "method that suits its support."
        )
    # An entry that is the same in every draw, as a known site or a constraint is, has no r_hat.
    varies = posterior.std(["chain", "draw"], skipna=False) > 0
    for name in free:
        varies[name] |= ~np.isfinite(posterior[name]).all(["chain", "draw"])

    def of_varying(statistic: xr.Dataset) -> np.ndarray:
        return np.concatenate([statistic[n].values[varies[n].values] for n in posterior])

    def entry(index: np.intp) -> str:
        """The name that `summary` gives to an entry of `of_varying`."""
        for name in posterior:
            if index < len(places := np.argwhere(varies[name].values)):
                break
            index -= len(places)
        axes = zip(varies[name].dims, places[index], strict=True)
        labels = ", ".join(str(posterior.get_index(dim)[i]) for dim, i in axes)
        return f"{name}[{labels}]" if labels else str(name)

    with np.errstate(all="ignore"):
        n_chains, sizes = posterior.sizes["chain"], of_varying(az.ess(posterior))
        r_hats = of_varying(az.rhat(posterior)) if n_chains > 1 else np.empty(0)
    r_hat, ess = r_hats.max() if r_hats.size else np.nan, sizes.min() if sizes.size else np.nan
    if np.isnan(r_hat):
        problems.append("r_hat is undefined. It needs 2 or more chains, whose draws are finite.")
    elif r_hat > _MAX_R_HAT:
        problems.append(
            f"The chains disagree: r_hat is above {_MAX_R_HAT}, and largest for "
            f"{entry(r_hats.argmax())}. Take more draws, or reparameterise the model."
        )
    if not ess >= _ESS_PER_CHAIN * n_chains:
        where = f", and least for {entry(sizes.argmin())}" if sizes.size else ""
        problems.append(
            f"The bulk ESS is below {_ESS_PER_CHAIN} for each chain{where}. Take more draws."
        )
    return float(r_hat), float(ess), problems


def diagnose(
    idata: xr.DataTree,
    *,
    tolerance: float | None = None,
    model: pm.Model | None = None,
    random_seed: Any = None,
) -> Diagnosis:
    """One verdict on a result: the error of Zhat, and mixing by ArviZ's thresholds.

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
    check_tolerance(tolerance)
    recorded = (
        idata["iscl"].attrs["tolerance"] if "iscl" in getattr(idata, "children", ()) else np.nan
    )
    tolerance = tolerance or (DEFAULT_TOLERANCE if np.isnan(recorded) else float(recorded))
    problems, pools = [], []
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
            words = describe_pool(pool.attrs["route"], pool.attrs["size"], pool.attrs["path"])
            pools.append(f"{name}: {words}")
            pools += [pool.attrs["wall"]] if pool.attrs.get("wall") else []
        if group.attrs.get("posterior") == "generalised":
            pools.append(
                f"A generalised posterior from {group.attrs['method']}. Its pools' error is part "
                "of its width; its distance from the true posterior is not measured."
            )
        if not z_error <= tolerance:
            problems.append(f"The error of Zhat is too large. {remedy}")

    posterior = with_meaningful_r_hat(idata)
    if "iscl" in idata.children:
        free = list(idata["iscl/start"] if "start" in idata["iscl"].children else ())
    else:
        free = [rv.name for rv in model_of(idata, model).free_RVs]
    r_hat, ess, of_chains = _mixing(posterior, [name for name in free if name in posterior])
    problems += of_chains
    if "iscl" in idata.children and "modes" in idata["iscl"].attrs:
        problems.append(idata["iscl"].attrs["modes"])
    stats = idata["sample_stats"] if "sample_stats" in idata.children else {}
    if divergences := int(stats["diverging"].sum()) if "diverging" in stats else 0:
        problems.append(
            "Some transitions diverged. Raise target_accept, or use priors that exclude the "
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
