"""Point estimates."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.distribution import PartialObservedRV

from pymc_iscl.arguments import generator
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.estimators.base import CostMethod, Method
from pymc_iscl.estimators.contrastive.method import Contrastive
from pymc_iscl.estimators.observations import Observations
from pymc_iscl.estimators.registry import METHODS, with_options
from pymc_iscl.estimators.stochastic.methods import SimulationMethod
from pymc_iscl.inference.costs.problem import Problem
from pymc_iscl.inference.fitting.by_cost import fit_cost
from pymc_iscl.inference.fitting.by_likelihood import fit_likelihood
from pymc_iscl.inference.fitting.by_simulation import fit_by_simulation
from pymc_iscl.inference.fitting.estimate import Estimate
from pymc_iscl.inference.fitting.existence import refuse_recessions
from pymc_iscl.inference.fitting.optimal_proposal import with_optimal_pools
from pymc_iscl.inference.fitting.standard_errors import check_estimable, with_function
from pymc_iscl.inference.fitting.surface import adaptive_partitions
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.inference.model.session import activity
from pymc_iscl.simulation.workers import workers


def is_adaptive(method: Method) -> bool:
    """Whether a method is the model's own likelihood, which applies to every model."""
    return isinstance(method, Contrastive) and method.is_adaptive


def obstacle(method: Method, problem: Problem, observations: list[Observations]) -> str:
    """Why a method does not apply to a model; empty if it does."""
    if is_adaptive(method):
        return ""
    is_alone = len(observations) == 1 and not problem.others
    if not problem.obstacle and not is_alone and not isinstance(method, CostMethod):
        return "it needs the likelihood to be a single unnormalised term"
    if len(observations) > 1 and getattr(method, "log_z", None):
        return "one log_z cannot serve several terms"
    return problem.obstacle or next(filter(None, map(method.obstacle, observations)), "")


def applicable(problem: Problem, observations: list[Observations]) -> list[Method]:
    return [method for method in METHODS if not obstacle(method, problem, observations)]


def check_applies(method: Method, problem: Problem, observations: list[Observations]) -> None:
    if reason := obstacle(method, problem, observations):
        names = ", ".join(each.name for each in applicable(problem, observations))
        raise UnsupportedError(
            f"{method.name} does not apply to this model: {reason}. These methods do: {names}."
        )


def _refuse_partly_missing(model: pm.Model, priors: bool) -> None:
    """An optimiser would fill the gaps in with their likeliest values, which biases the rest."""
    for rv in model.free_RVs:
        is_discrete = not rv.dtype.startswith("float")
        if isinstance(rv.owner.op, PartialObservedRV) and (is_discrete or not priors):
            raise UnsupportedError(
                f"fit cannot integrate out the missing entries {rv.name}. Use iscl.sample, which "
                "imputes them, or drop the incomplete observations."
            )


def estimate_by(
    method: Method, model: pm.Model, priors: bool, rng: np.random.Generator, partial: bool = False
) -> Estimate:
    """With ``partial``, variables that the likelihood does not use are left at their start."""
    priors = priors or method.name == "MAP"
    _refuse_partly_missing(model, priors)
    if is_adaptive(method):
        objective = LogDensity(model, "MAP" if priors else "likelihood", rng)
        estimate = fit_likelihood(objective, method.name, rng)
        partitions = adaptive_partitions(objective, int(rng.integers(2**30)))
        return with_function(estimate, objective, partitions)
    problem = Problem.of(model)
    observations = problem.observations()
    check_applies(method, problem, observations)
    check_estimable(problem.variables, problem.free(priors), ~problem.used(priors) & partial)
    if isinstance(method, Contrastive):
        method = with_optimal_pools(problem, method, observations, priors, rng)
    if isinstance(method, CostMethod):
        estimate = fit_cost(problem, method, observations, priors, rng)
    elif isinstance(method, SimulationMethod) and not priors:
        estimate = fit_by_simulation(problem, method, observations[0], rng)
    else:
        raise UnsupportedError(f"{method.name} has no cost to add the priors to. Use MAP.")
    if not (estimate.converged or priors) and all(each.term.family for each in observations):
        refuse_recessions(LogDensity(model, "likelihood", rng))
    return estimate


def fit(
    method: str | Method = "GA",
    *,
    reference: Any = None,
    auxiliary: Any = None,
    noise_ratio: float | None = None,
    log_z: Callable[..., Any] | None = None,
    priors: bool = False,
    cores: int | None = None,
    executor: Executor | None = None,
    model: pm.Model | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Estimate:
    """A point estimate, which keeps to the supports of the priors but otherwise ignores them.

    Parameters
    ----------
    method : str or Method
        A name in any letter case, or an object from `pymc_iscl.estimators` with its options.
        ``"GA"`` is maximum likelihood with an estimated Z. ``"MAP"`` adds the priors and, like
        ``pm.find_MAP``, no Jacobian.
    reference : Pool or OptimalProposal, optional
        The points that a contrastive cost tells from the data, and from which the recycled forms
        estimate Z. By default they are drawn from a density fitted to the data; GA and MAP use a
        pool that adapts to the model.
    auxiliary : Pool, MovingProposal or OptimalProposal, optional
        The points from which GA-S, IS-CL-j and IS-Mix-j estimate Z.
    noise_ratio : float, default 10
        The size of an automatic ``reference`` or ``auxiliary``, per observation.
    log_z : callable, optional
        The exact ``log_z(*params)`` in PyTensor, in place of any estimate.
    priors : bool
        Whether to add minus the log prior density to the cost.
    cores : int, optional
        Threads for the Markov chains of a pool. By default one for each core.
    executor : concurrent.futures.Executor, optional
        Runs those chains in place of the threads.
    model : Model, optional
    random_seed : int or Generator, optional
    progressbar : bool

    Returns
    -------
    Estimate
        Not ``converged`` if the minimum is at a bound or at infinity.

    Raises
    ------
    ISCLError
        If the method does not apply, with a list of those that do; or if the data do not
        identify a variable.
    """
    model, rng = pm.modelcontext(model), generator(random_seed)
    chosen = with_options(
        method, reference=reference, auxiliary=auxiliary, noise_ratio=noise_ratio, log_z=log_z
    )
    if is_adaptive(chosen) and getattr(chosen, "auxiliary", None) is not None:
        raise ValueError(f"{chosen.name} estimates Z from reference=. For auxiliary=, use GA-S.")
    with activity(f"Fitting {chosen.name}", progressbar), workers(executor, cores):
        return estimate_by(chosen, model, priors, rng)
