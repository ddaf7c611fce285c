"""Sample the posterior that the exact normalisers would give."""

import logging
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.stats.convergence import log_warnings, run_convergence_checks

from pymc_iscl.arguments import DEFAULT_TOLERANCE, check_tolerance, generator
from pymc_iscl.distributions.core.spike_and_slab import SLAB, spikes_and_slabs
from pymc_iscl.estimators.registry import with_options
from pymc_iscl.inference.adaptation.adapt import adapt
from pymc_iscl.inference.adaptation.check import flat_draws
from pymc_iscl.inference.adaptation.mode_quadrature import describe
from pymc_iscl.inference.adaptation.other_modes import Mode, shares
from pymc_iscl.inference.fitting.estimate import Estimate
from pymc_iscl.inference.fitting.fit import fit, is_adaptive
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.inference.model.session import activity, restored_on_failure
from pymc_iscl.inference.sampling.arguments import Start, by_chain, checked, overridden
from pymc_iscl.inference.sampling.generalised import sample_generalised
from pymc_iscl.inference.sampling.loop import pilot_run, run_until_accurate
from pymc_iscl.inference.sampling.nuts import with_more_chains
from pymc_iscl.inference.sampling.sparse.density import separable_priors
from pymc_iscl.inference.sampling.sparse.record import (
    prior_inclusion,
    recorded,
    with_meaningful_r_hat,
)
from pymc_iscl.inference.sampling.sparse.step import empty_start
from pymc_iscl.inference.steps.leaps import with_leaps
from pymc_iscl.simulation.workers import workers

_log = logging.getLogger("pymc.iscl")

_MOST_CHAINS = 8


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


def _in_each_mode(
    objective: LogDensity, modes: list[Mode], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The arguments with the chains dealt out to the modes, so that r_hat can see them all."""
    if len(modes) < 2 or kwargs.get("initvals") or kwargs.get("nuts_sampler") not in (None, "pymc"):
        return kwargs
    chains = kwargs.get("chains") or max(min(len(modes), _MOST_CHAINS), kwargs.get("cores") or 1)
    starts = [objective.variables.natural(mode.optimum.point) for mode in modes]
    return kwargs | {"chains": chains, "initvals": [starts[i % len(starts)] for i in range(chains)]}


def _unvisited(objective: LogDensity, modes: list[Mode], posterior: xr.Dataset) -> str:
    """What is wrong, if the draws are not shared out among the modes as their mass is."""
    points = flat_draws(
        objective.variables, posterior.thin(draw=-(-posterior.sizes["draw"] // 200))
    )
    nearest = [np.argmin([mode.distance(p) for mode in modes]) for p in np.concatenate(points)]
    found, expected = np.bincount(nearest, minlength=len(modes)) / len(nearest), shares(modes)
    if np.all((found > expected / 2) & (found < expected * 2)):
        return ""
    lines = (
        f" One holds about {share:.0%} of it, and {part:.0%} of the draws."
        + describe(objective, mode.optimum.point)
        for mode, share, part in zip(modes[:3], expected, found, strict=False)
    )
    return (
        f"The posterior has {len(modes)} modes, between which the chains do not move freely."
        f"{''.join(lines)} Use priors, or an ordered transform, that leave one."
    )


def _sample_exactly(
    model: pm.Model,
    start: Estimate | None,
    tolerance: float | None,
    rng: np.random.Generator,
    kwargs: dict[str, Any],
) -> tuple[xr.DataTree, Start, str, Any]:
    """The draws, the start, whose estimate that was, and the ``initvals`` that overrode it."""
    with restored_on_failure(model):
        with activity("Fitting pools", kwargs["progressbar"], kwargs.get("quiet")):
            objective = LogDensity(model, "posterior", rng)
            variables = objective.variables
            given = variables.natural(variables.initial) | start.params if start else None
            first, pilot = (
                variables.flat(given) if given else None,
                partial(pilot_run, objective, rng),
            )
            adaptation = adapt(objective, tolerance, rng, first, pilot)
        modes = adaptation.modes
        kwargs = _in_each_mode(objective, modes, with_more_chains(objective, kwargs))
        kwargs = with_leaps(model, adaptation.archives, kwargs)
        point, label = variables.natural(adaptation.optimum.point), "MAP"
        if start and given and not modes:
            point, label = given, start.method
        elif not objective.normalisers and separable_priors(model):
            point = empty_start(objective)
        idata = run_until_accurate(objective, adaptation, point, tolerance, rng, kwargs)
    if len(modes) > 1 and (
        problem := _unvisited(objective, modes, idata["posterior"].to_dataset())
    ):
        idata["iscl"].attrs["modes"] = problem
        if not kwargs.get("quiet"):
            _log.warning(problem)
    return idata, point, label, kwargs.get("initvals")


def _as_group(model: pm.Model, posterior: xr.Dataset, point: Start, initvals: Any) -> xr.Dataset:
    """Where the chains started; by chain, if they were given starts of their own."""
    like = posterior[list(point)].isel(chain=0, draw=0, drop=True)
    starts = [like.copy(data=overridden(model, point, each)) for each in by_chain(initvals)]
    return xr.concat(starts, "chain", data_vars="all") if len(starts) > 1 else starts[0]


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
        posterior mode on the sampler's unconstrained scale, which is never on a bound. If
        dispersed starts lead to other modes that matter, the chains start in those.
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
    kwargs = checked(model, kwargs | {"draws": draws, "progressbar": progressbar})
    progressbar = progressbar and not kwargs.get("quiet")
    with workers(executor, kwargs.get("cores")):
        if isinstance(start, Estimate):
            _check_start(start, model)
        elif str(start).upper() == "MAP":
            start = None
        else:
            start = fit(start, model=model, random_seed=rng, progressbar=progressbar)
        if is_adaptive(chosen):
            idata, point, label, initvals = _sample_exactly(model, start, tolerance, rng, kwargs)
        else:
            idata, point, label = sample_generalised(chosen, model, start, rng, kwargs)
            initvals = kwargs.get("initvals")

    posterior = idata["posterior"].to_dataset()
    first = _as_group(model, posterior, point, initvals)
    first.attrs = {"method": "initvals" if kwargs.get("initvals") else label}
    idata["iscl/start"] = first
    for parts in spikes_and_slabs(model):
        idata[f"iscl/inclusion/{parts.name}"] = prior_inclusion(model, parts, rng)
    if kwargs.get("compute_convergence_checks", True) and not kwargs.get("quiet"):
        judged = idata.copy()
        # PyMC looks only at free variables, so a sparse one takes its slab's name.
        names = {name: name + SLAB for name in recorded(idata) if name in posterior}
        judged["posterior"] = with_meaningful_r_hat(idata).rename(names)
        # Some entries of a hidden field never change, which makes their r_hat 0 / 0.
        with np.errstate(invalid="ignore", divide="ignore"):
            log_warnings(run_convergence_checks(judged, model))
    if kwargs.get("var_names") is not None:
        idata["posterior"] = posterior[list(kwargs["var_names"])]
    return idata
