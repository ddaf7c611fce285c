"""Grow the pools until their error does not matter, or say why they cannot."""

import numpy as np

from pymc_iscl.errors import PrecisionError
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.normalisers.error import PosteriorSample, ZError, worst
from pymc_iscl.normalisers.mcmc.effort import chain_forecast, refine_chains
from pymc_iscl.normalisers.mcmc.normaliser import MCMCNormaliser
from pymc_iscl.normalisers.quadrature.error import term_error
from pymc_iscl.normalisers.quadrature.normaliser import Normaliser

_MAX_ROUNDS = 24
# Below this many evaluations of phi a pool costs a sampler nothing, so it is made far more
# accurate than the tolerance asks; that also serves the log-likelihood's absolute value.
_FREE_WORK = 400
_FREE_GAIN = 1e-3
# Above this, a margin under the tolerance costs more than an occasional second run.
_COSTLY_WORK = 20_000


def _levels_wanted(normaliser: Normaliser, error: ZError, goal: float) -> int:
    plan, size, level = normaliser.plan, normaliser.grid.size, normaliser.level
    excess = error.random.max(initial=0.0) / goal
    if size * normaliser.rows.n_rows < _FREE_WORK:
        excess = max(excess, error.absolute / goal) / _FREE_GAIN
    elif size * normaliser.rows.n_rows > _COSTLY_WORK:
        excess /= 1.6
    if excess <= 1 or plan.is_finest(level):
        return 0
    wanted = np.clip(np.ceil(np.log2(excess) / plan.best_rate), 1, 3)
    return int(min(wanted, np.log2(normaliser.max_size / size) + 0.25))


def _is_hopeless(normaliser: Normaliser, error: ZError, tolerance: float) -> bool:
    """Whether the budget would not do, even at the best rate that the plan can converge at."""
    reach = (normaliser.grid.size / normaliser.max_size) ** normaliser.plan.best_rate
    return bool(error.absolute < 1e4 and error.random.max(initial=0.0) * reach > 3 * tolerance)


def refine(
    objective: LogDensity,
    sample: PosteriorSample,
    tolerance: float,
    rng: np.random.Generator,
    strict: bool = True,
) -> list[ZError]:
    """Grow each pool until it has its share of half the tolerance, or cannot get there.

    If ``strict``, a chain pool that has no hope of the tolerance raises before it simulates.
    """
    goal = tolerance / 2 / np.sqrt(max(1, len(objective.normalisers)))
    errors = []
    for normaliser, targets, sensitivity in objective.terms_at(sample.points):
        if isinstance(normaliser, MCMCNormaliser):
            # Each step of precision costs chains far more than it costs a lattice.
            aims = 1.2 * goal, tolerance if strict else None
            errors.append(refine_chains(normaliser, targets, sensitivity, sample, *aims, rng))
            continue
        error = term_error(normaliser, targets, sensitivity, sample, rng)
        for _ in range(_MAX_ROUNDS):
            levels = _levels_wanted(normaliser, error, goal)
            if levels <= 0 or (
                normaliser.plan.route == "Sobol" and _is_hopeless(normaliser, error, tolerance)
            ):
                break
            normaliser.load(normaliser.plan, normaliser.level + levels, targets, rng)
            error = term_error(normaliser, targets, sensitivity, sample, rng)
        errors.append(error)
    return errors


def precision_error(
    objective: LogDensity, errors: list[ZError], missed: list[float], tolerance: float
) -> PrecisionError:
    """The error that explains why the worst term fails the tolerance."""
    index = int(np.argmax([max(worst([e]), m) for e, m in zip(errors, missed, strict=True)]))
    normaliser, error = objective.normalisers[index], errors[index]
    plan, size, shift = normaliser.plan, normaliser.grid.size, max(worst(errors), missed[index])
    if isinstance(normaliser, MCMCNormaliser):
        size, remedy = (
            len(normaliser.pool.points),
            chain_forecast(normaliser, worst(errors), tolerance),
        )
    elif error.cut.max() >= max(error.random.max(), missed[index]):
        remedy = (
            "Too much of the mass of phi lies beyond the reach of floating point, at a pole on a "
            "bound or in a very heavy tail. Model a transform of the data (its log or logit) on "
            "Real(), bound the support, or use priors that exclude such extreme shapes."
        )
    elif missed[index] > worst([error]):
        remedy = "The pool misses part of the mass of phi. " + (
            "Tighten the priors, or rescale the data."
            if plan.refinable
            else "Use a wider proposal, or leave out pool= to have one fitted."
        )
    elif not plan.refinable:
        needed = size * (1.2 * shift / tolerance) ** 2
        remedy = (
            f"A pool from this proposal needs a size of about {needed:,.0f}. Use that, "
            "a proposal closer to the model, or leave out pool= to have one fitted."
        )
    else:
        needed = size * (shift / tolerance) ** (1 / min(plan.best_rate, 1))
        remedy = (
            f"It would take {needed:.1e} points or more, and the budget is "
            f"{normaliser.max_size:,}. The error grows with the square root of the "
            f"{normaliser.counts.sum():,.0f} observations: use fewer of them, split the event into "
            "independent parts, smooth any jumps in log_phi, or accept a larger tolerance=."
        )
    return PrecisionError(
        f"{normaliser.name}: the error of Zhat ({plan.route}, {size:,} points) moves the posterior "
        f"by {shift:.2g} sds, and the tolerance is {tolerance:g}. {remedy}"
    )
