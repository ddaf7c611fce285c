"""Prepare a model, sample it, and refine until the error of Zhat does not matter."""

import logging
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.stats.convergence import log_warnings, run_convergence_checks

from pymc_iscl.errors import ISCLError
from pymc_iscl.inference.adapt import DEFAULT_TOLERANCE, PLAN_ANCHORS, Adaptation, adapt
from pymc_iscl.inference.check import as_group, check_draws
from pymc_iscl.inference.estimate import Estimate
from pymc_iscl.inference.fit import fit
from pymc_iscl.inference.mode import replan
from pymc_iscl.inference.nuts import run_nuts
from pymc_iscl.inference.objective import Objective
from pymc_iscl.inference.refine import precision_error, refine, worst
from pymc_iscl.inference.session import activity, check_tolerance, generator, restored_on_failure

_log = logging.getLogger("pymc.iscl")

_MAX_RUNS = 4
_PILOT = {"draws": 400, "chains": 2, "quiet": True}


def _run_until_accurate(
    objective: Objective,
    adaptation: Adaptation,
    start: dict[str, np.ndarray],
    tolerance: float | None,
    rng: np.random.Generator,
    kwargs: dict[str, Any],
) -> xr.DataTree:
    progressbar = kwargs.get("progressbar") and not kwargs.get("quiet")
    for run in range(1, _MAX_RUNS + 1):
        objective.install(adaptation.points[-1])
        for n in objective.normalisers if not kwargs.get("quiet") else ():
            _log.info(f"{n.name}: {n.plan.route} of {n.grid.size:,} points, {n.path.name} path")
        idata = run_nuts(objective.model, start, rng, kwargs)
        posterior = idata["posterior"].to_dataset()
        try:
            with activity("Checking Zhat at the draws", progressbar):
                check = check_draws(objective, posterior, rng)
                idata["iscl"] = as_group(objective, check, posterior, tolerance)
                if tolerance is None or check.worst <= tolerance:
                    break
                failure = precision_error(objective, check.errors, check.missed, tolerance)
                if run == _MAX_RUNS or all(n.term.pool for n in objective.normalisers):
                    raise failure
                replan(objective, check.sample.points[:PLAN_ANCHORS], rng)
                errors = refine(objective, check.sample, tolerance / run, rng)
                if worst(errors) > tolerance:
                    raise precision_error(objective, errors, [0.0] * len(errors), tolerance)
        except ISCLError as error:
            error.idata = idata
            raise
        if not kwargs.get("quiet"):
            _log.info(f"Zhat moved the posterior by {check.worst:.2g} sds. Sampling again.")
    idata["iscl"].attrs["runs"] = run
    return idata


def prepare(
    *,
    tolerance: float | None = DEFAULT_TOLERANCE,
    model: pm.Model | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> None:
    """Fit the pool of every unnormalised term to the model's posterior.

    Afterwards plain ``pm.sample``, ``pm.find_MAP`` and ``pm.fit`` work, until the data change.
    A posterior that is far from normal takes a short pilot run of NUTS.

    Parameters
    ----------
    tolerance : float or None
        The error that Zhat may add to a posterior mean or sd, in posterior sds. With None,
        a larger error raises nothing.
    model : Model, optional
    random_seed : int or Generator, optional
    progressbar : bool

    Raises
    ------
    ISCLError
        If phi is not integrable, or the tolerance is out of reach. The model is left as it was.
    """
    model, rng = pm.modelcontext(model), generator(random_seed)
    check_tolerance(tolerance)
    with restored_on_failure(model), activity("Fitting pools", progressbar):
        objective = Objective(model, "posterior", rng)
        adaptation = adapt(objective, tolerance, rng)
        plans = [normaliser.plan for normaliser in objective.normalisers]
        safe = adaptation.is_gaussian and worst(adaptation.errors) <= (tolerance or np.inf)
        if (safe and all(p.refinable for p in plans)) or all(
            p.route == "enumeration" for p in plans
        ):
            objective.install(adaptation.points[-1])
        else:
            start = objective.variables.natural(adaptation.optimum.point)
            _run_until_accurate(objective, adaptation, start, tolerance, rng, _PILOT)


def sample(
    draws: int = 1000,
    *,
    method: Any = "GA",
    start: Any = "MAP",
    tolerance: float | None = DEFAULT_TOLERANCE,
    model: pm.Model | None = None,
    random_seed: Any = None,
    progressbar: Any = True,
    **kwargs: Any,
) -> xr.DataTree:
    """Sample the posterior that the exact normalisers would give, or raise an error that says why.

    Parameters
    ----------
    draws : int
        Draws per chain.
    method : str
        The cost that acts as the log-likelihood.
    start : str or Estimate
        Where the chains start: the name of a method of `fit`, or its result. ``"MAP"`` is the
        posterior mode on the sampler's unconstrained scale, which is never on a bound.
    tolerance : float or None
        The error that Zhat may add to a posterior mean or sd, in posterior sds. With None,
        the error is reported and never raises.
    model : Model, optional
    random_seed : int or Generator, optional
    progressbar : bool or str
    **kwargs
        Passed to ``pm.sample``.

    Returns
    -------
    DataTree
        As from ``pm.sample``, with a group ``iscl`` that holds ``mcse_z``, ``start`` and ``pools``.

    Raises
    ------
    ISCLError
        If phi is not integrable, or the tolerance is out of reach. ``.idata`` holds any draws.
    """
    model, rng = pm.modelcontext(model), generator(random_seed)
    check_tolerance(tolerance)
    if not kwargs.pop("return_inferencedata", True):
        raise ValueError("iscl.sample always returns a DataTree: leave out return_inferencedata.")
    kwargs |= {"draws": draws, "progressbar": progressbar}
    progressbar = progressbar and not kwargs.get("quiet")
    with restored_on_failure(model):
        if not isinstance(start, Estimate) and str(start).upper() != "MAP":
            start = fit(start, model=model, random_seed=rng, progressbar=progressbar)
        with activity("Fitting pools", progressbar):
            objective = Objective(model, "posterior", rng)
            variables = objective.variables
            given = (
                variables.natural(variables.initial) | start.params
                if isinstance(start, Estimate)
                else None
            )
            adaptation = adapt(objective, tolerance, rng, variables.flat(given) if given else None)
        point = given or variables.natural(adaptation.optimum.point)
        idata = _run_until_accurate(objective, adaptation, point, tolerance, rng, kwargs)

    posterior = idata["posterior"].to_dataset()
    first = posterior[list(point)].isel(chain=0, draw=0, drop=True)
    label = start.method if isinstance(start, Estimate) else "MAP"
    first = first.copy(data=point)
    first.attrs = {"method": label}
    idata["iscl/start"] = first
    if kwargs.get("compute_convergence_checks", True) and not kwargs.get("quiet"):
        log_warnings(run_convergence_checks(idata, model))
    if kwargs.get("var_names") is not None:
        idata["posterior"] = posterior[list(kwargs["var_names"])]
    return idata
