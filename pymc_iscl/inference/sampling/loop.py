"""Run NUTS, and refine until the error of Zhat does not matter."""

import logging
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pymc_iscl.arguments import DEFAULT_TOLERANCE
from pymc_iscl.errors import ISCLError
from pymc_iscl.inference.adaptation.adapt import PLAN_ANCHORS, Adaptation
from pymc_iscl.inference.adaptation.check import as_group, check_draws, draws_as_sample
from pymc_iscl.inference.adaptation.mode_mcmc import chain_terms, spread_chains
from pymc_iscl.inference.adaptation.mode_quadrature import replan
from pymc_iscl.inference.adaptation.refine import precision_error, refine
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.inference.model.provenance import remember
from pymc_iscl.inference.model.session import activity
from pymc_iscl.inference.sampling.coresets import run_on_coresets
from pymc_iscl.inference.sampling.nuts import run_nuts
from pymc_iscl.inference.sampling.rejection import run_within_walls
from pymc_iscl.normalisers.error import PosteriorSample, worst
from pymc_iscl.normalisers.mcmc.budget import ASTRAY
from pymc_iscl.numerics.optimise import Optimum

_log = logging.getLogger("pymc.iscl")


def pilot_run(objective: LogDensity, rng: np.random.Generator, optimum: Optimum) -> PosteriorSample:
    """A few hundred draws under the terms as they are now."""
    objective.install(optimum.point, private=True)
    options = {"draws": 200, "tune": 150, "chains": 2, "quiet": True}
    start = objective.variables.natural(optimum.point)
    idata = run_nuts(objective.model, start, rng, options, root=optimum.root)
    if idata["posterior"].attrs.get("interrupted"):
        raise KeyboardInterrupt
    return draws_as_sample(objective, idata["posterior"].to_dataset(), rng)


def run_until_accurate(
    objective: LogDensity,
    adaptation: Adaptation,
    start: dict[str, np.ndarray],
    tolerance: float | None,
    rng: np.random.Generator,
    kwargs: dict[str, Any],
) -> xr.DataTree:
    progressbar, quiet = kwargs.get("progressbar"), kwargs.get("quiet")
    max_runs = max((n.max_runs for n in objective.normalisers), default=1)
    sampler = partial(run_nuts, objective.model, start, rng, root=adaptation.optimum.root)
    points = adaptation.points
    goal = (tolerance or DEFAULT_TOLERANCE) / 2
    for run in range(1, max_runs + 1):
        objective.install(adaptation.points[-1], private=True)
        for n in objective.normalisers if not quiet else ():
            _log.info(f"{n.name}: {n.summary()}")
        nuts = partial(run_within_walls, objective, points, sampler, kwargs, rng)
        idata, misfits = run_on_coresets(objective, adaptation.optimum, nuts, goal, rng)
        posterior = idata["posterior"].to_dataset()
        try:
            with activity("Checking Zhat at the draws", progressbar, quiet):
                check = check_draws(objective, posterior, rng, misfits)
                idata["iscl"] = as_group(objective, check, posterior, tolerance)
                if tolerance is None or check.worst <= tolerance:
                    break
                failure = precision_error(objective, check.errors, check.missed, tolerance)
                if run == max_runs or all(n.term.pool for n in objective.normalisers):
                    raise failure
                points = check.sample.points
                replan(objective, points[:PLAN_ANCHORS], rng)
                if chain_terms(objective) and max(check.missed) > ASTRAY:
                    spread_chains(objective, check.sample, rng)
                    continue
                aim = tolerance if objective.simulates else tolerance / run
                errors = refine(objective, check.sample, aim, rng)
                if worst(errors) > tolerance and not objective.simulates:
                    raise precision_error(objective, errors, [0.0] * len(errors), tolerance)
        except ISCLError as error:
            error.idata = idata
            raise
        if not quiet:
            _log.info(f"Zhat moved the posterior by {check.worst:.2g} sds. Sampling again.")
    objective.install(adaptation.points[-1])
    for n in objective.normalisers if not quiet else ():
        if wall := idata[f"iscl/pools/{n.name}"].attrs["wall"]:
            _log.warning(wall)
    idata["iscl"].attrs["runs"] = run
    remember(idata, objective.model)
    return idata
