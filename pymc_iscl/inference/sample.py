"""Sample the posterior that the exact normalisers would give."""

from typing import Any

import pymc as pm
import xarray as xr
from pymc.stats.convergence import log_warnings, run_convergence_checks

from pymc_iscl.inference.adapt import DEFAULT_TOLERANCE, adapt
from pymc_iscl.inference.estimate import Estimate
from pymc_iscl.inference.fit import fit
from pymc_iscl.inference.objective import Objective
from pymc_iscl.inference.run import run_until_accurate
from pymc_iscl.inference.session import activity, check_tolerance, generator, restored_on_failure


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
    if str(method).upper() != "GA":
        raise ValueError(f"sample takes only method='GA'; got {method!r}.")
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
        idata = run_until_accurate(objective, adaptation, point, tolerance, rng, kwargs)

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
