"""Fit a model's pools, for use with PyMC's own functions."""

from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from pymc_iscl.arguments import DEFAULT_TOLERANCE, check_tolerance, generator
from pymc_iscl.inference.adaptation.adapt import adapt
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.inference.model.session import activity, restored_on_failure
from pymc_iscl.inference.sampling.loop import pilot_run, run_until_accurate
from pymc_iscl.normalisers.error import worst
from pymc_iscl.simulation.workers import workers

_PILOT = {"draws": 400, "chains": 2, "quiet": True}


def prepare(
    *,
    tolerance: float | None = DEFAULT_TOLERANCE,
    cores: int | None = None,
    executor: Executor | None = None,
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
    cores : int, optional
        The number of threads that run Markov chains for pools. By default, one for each core.
    executor : Executor, optional
        Runs those chains in place of threads. The result is the same.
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
    with (
        restored_on_failure(model),
        workers(executor, cores),
        activity("Fitting pools", progressbar),
    ):
        objective = LogDensity(model, "posterior", rng)
        adaptation = adapt(objective, tolerance, rng, pilot=partial(pilot_run, objective, rng))
        safe = adaptation.is_gaussian and worst(adaptation.errors) <= (tolerance or np.inf)
        safe = safe and all(n.is_refinable for n in objective.normalisers)
        if safe or all(n.is_exact for n in objective.normalisers):
            objective.install(adaptation.points[-1])
        else:
            start = objective.variables.natural(adaptation.optimum.point)
            run_until_accurate(objective, adaptation, start, tolerance, rng, _PILOT)
