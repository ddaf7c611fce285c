"""Sample the posterior that the exact normalisers would give."""

from concurrent.futures import Executor
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.stats.convergence import log_warnings, run_convergence_checks

from pymc_iscl.estimators.registry import with_options
from pymc_iscl.inference.adapt import DEFAULT_TOLERANCE, adapt
from pymc_iscl.inference.estimate import Estimate
from pymc_iscl.inference.extra_draws import with_more_chains
from pymc_iscl.inference.fit import fit, is_adaptive
from pymc_iscl.inference.generalised import sample_generalised
from pymc_iscl.inference.objective import Objective
from pymc_iscl.inference.run import run_until_accurate
from pymc_iscl.inference.session import activity, check_tolerance, generator, restored_on_failure
from pymc_iscl.simulation.running import workers


def _check_start(start: Estimate, model: pm.Model) -> None:
    shapes = {rv.name: rv.type.shape for rv in model.free_RVs}
    for name, value in start.params.items():
        fits = name in shapes and len(shapes[name]) == value.ndim
        if not fits or any(
            n not in (None, m) for n, m in zip(shapes[name], value.shape, strict=True)
        ):
            raise ValueError(
                f"start has a variable {name} of shape {value.shape}, and the model has none. Pass "
                "an estimate from this model, or the name of a method."
            )


def _sample_exactly(
    model: pm.Model,
    start: Estimate | None,
    tolerance: float | None,
    rng: np.random.Generator,
    kwargs: dict[str, Any],
) -> tuple[xr.DataTree, dict[str, np.ndarray]]:
    """The draws, and where they started."""
    with restored_on_failure(model):
        with activity("Fitting pools", kwargs["progressbar"] and not kwargs.get("quiet")):
            objective = Objective(model, "posterior", rng)
            variables = objective.variables
            given = variables.natural(variables.initial) | start.params if start else None
            adaptation = adapt(objective, tolerance, rng, variables.flat(given) if given else None)
        kwargs = with_more_chains(objective, kwargs)
        point = given or variables.natural(adaptation.optimum.point)
        return run_until_accurate(objective, adaptation, point, tolerance, rng, kwargs), point


def sample(
    draws: int = 1000,
    *,
    method: Any = "GA",
    start: Any = "MAP",
    tolerance: float | None = DEFAULT_TOLERANCE,
    reference: Any = None,
    auxiliary: Any = None,
    noise_ratio: float | None = None,
    executor: Executor | None = None,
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
    method : str or Method
        The cost that acts as the log-likelihood. Any but GA on its adaptive pools gives a
        generalised posterior: the cost is calibrated to the standard errors of `fit`, its pools
        are never refined, and the chains start at its minimum unless ``start`` names another.
    start : str or Estimate
        Where the chains start: the name of a method of `fit`, or its result. ``"MAP"`` is the
        posterior mode on the sampler's unconstrained scale, which is never on a bound.
    tolerance : float or None
        The error that Zhat may add to a posterior mean or sd, in posterior sds. With None,
        the error is reported and never raises.
    reference, auxiliary, noise_ratio : optional
        As for `fit`.
    executor : concurrent.futures.Executor, optional
        Runs the Markov chains of a pool. By default they run on as many threads as ``cores``.
    model : Model, optional
    random_seed : int or Generator, optional
    progressbar : bool or str
    **kwargs
        Passed to ``pm.sample``. A small model whose pool took simulation gets at least 4
        ``chains`` by default, because they cost little beside it.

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
    chosen = with_options(method, reference=reference, auxiliary=auxiliary, noise_ratio=noise_ratio)
    if chosen.name == "MAP":
        raise ValueError('MAP is an estimate, not a cost. Use method="GA", with start="MAP".')
    if not kwargs.pop("return_inferencedata", True):
        raise ValueError("iscl.sample always returns a DataTree: leave out return_inferencedata.")
    kwargs |= {"draws": draws, "progressbar": progressbar}
    progressbar = progressbar and not kwargs.get("quiet")
    with workers(executor, kwargs.get("cores")):
        if isinstance(start, Estimate):
            _check_start(start, model)
        elif str(start).upper() == "MAP":
            start = None
        else:
            start = fit(start, model=model, random_seed=rng, progressbar=progressbar)
        if is_adaptive(chosen):
            idata, point = _sample_exactly(model, start, tolerance, rng, kwargs)
            label = start.method if start else "MAP"
        else:
            idata, point, label = sample_generalised(chosen, model, start, rng, kwargs)

    posterior = idata["posterior"].to_dataset()
    first = posterior[list(point)].isel(chain=0, draw=0, drop=True)
    first = first.copy(data=point)
    first.attrs = {"method": label}
    idata["iscl/start"] = first
    if kwargs.get("compute_convergence_checks", True) and not kwargs.get("quiet"):
        # Some entries of a hidden field never change, which makes their r_hat 0 / 0.
        with np.errstate(invalid="ignore", divide="ignore"):
            log_warnings(run_convergence_checks(idata, model))
    if kwargs.get("var_names") is not None:
        idata["posterior"] = posterior[list(kwargs["var_names"])]
    return idata
