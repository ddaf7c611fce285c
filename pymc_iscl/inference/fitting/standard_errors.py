"""Turn an optimum on the unconstrained scale into an `Estimate`, or say what is wrong with it."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_iscl.errors import NotIdentifiedError, UnsupportedError
from pymc_iscl.inference.costs.problem import model_digest
from pymc_iscl.inference.fitting.estimate import Estimate, element_labels
from pymc_iscl.inference.fitting.surface import Surface
from pymc_iscl.inference.model.log_density import is_imputed
from pymc_iscl.inference.model.variables import Variables
from pymc_iscl.numerics.optimise import (
    MAX_CURVATURE_SIZE,
    Optimum,
    ValueAndGradient,
    falls,
    is_regular,
)

_log = logging.getLogger("pymc.iscl")

_USE_MAP = 'Use fit("MAP"), which includes the priors, or fix or remove it.'


def check_estimable(variables: Variables, free: np.ndarray, excused: Any = False) -> None:
    """Raise unless an optimiser can estimate every entry, imputed and ``excused`` ones aside."""
    for index, rv in enumerate(variables.rvs):
        if is_imputed(rv) or (free | excused)[variables.owner == index].all():
            continue
        if not rv.dtype.startswith("float"):
            raise UnsupportedError(
                f"fit cannot optimise the discrete variable {rv.name}. Use sample."
            )
        raise NotIdentifiedError(
            f"{rv.name} is not identified without its prior: the likelihood does not use it. "
            + _USE_MAP
        )
    if free.sum() > MAX_CURVATURE_SIZE:
        raise UnsupportedError(
            f"fit takes up to {MAX_CURVATURE_SIZE:,} parameters, and the model has {free.sum():,}. "
            "Use sample, or prepare and then pm.find_MAP."
        )


def culprits(variables: Variables, point: np.ndarray, directions: np.ndarray) -> str:
    """The entries of a point that move most along some directions (P, n)."""
    pairs = zip(variables.rvs, variables.split(point), strict=True)
    labels = np.array(element_labels({rv.name: value for rv, value in pairs}))
    moves = np.abs(directions[: len(labels)])
    return ", ".join(labels[(moves >= 0.01 * moves.max(0)).any(1)][:8])


def _runaway_axes(function: ValueAndGradient, point: np.ndarray, initial: np.ndarray) -> np.ndarray:
    """Axes (P, n) on which going further costs nothing, and going back to the start does."""
    top, travelled = function(point)[0], np.zeros(len(point))
    travelled[: len(initial)] = point[: len(initial)] - initial
    runaway = [
        function(point + step / 8)[0] > top - 1e-4 and not function(point - step)[0] > top - 1e-2
        for step in np.diag(travelled)
    ]
    return np.eye(len(point))[:, runaway]


def irregularity(
    function: ValueAndGradient, optimum: Optimum, variables: Variables, is_identified: bool = False
) -> str:
    """What keeps an optimum from being a regular interior one; empty if nothing does.

    If another method shows that the model ``is_identified``, a ridge is the way to infinity.
    """
    if is_regular(function, optimum):
        return ""
    shares = falls(function, optimum)
    flat, steep = shares < 0.2, shares > 5
    # Along a curved ridge the curvature is zero, yet a straight step falls off on both sides.
    ridge = flat.all(0) | steep.all(0)
    runaway = _runaway_axes(function, optimum.point, variables.initial)
    if not runaway.size:
        runaway = optimum.root[:, (flat.any(0) & ~flat.all(0)) | (ridge & is_identified)]
    if runaway.size:
        names = culprits(variables, optimum.point, runaway)
        return (
            f"The optimum is at a bound or at infinity in {names}, so there are no standard "
            "errors. A prior that vanishes there, or iscl.sample, gives a finite answer."
        )
    if ridge.any() and optimum.converged:
        names = culprits(variables, optimum.point, optimum.root[:, ridge])
        raise NotIdentifiedError(
            f"{names}: not identified, because the data cannot tell apart values along a line "
            f"through the optimum. {_USE_MAP}"
        )
    return "" if optimum.converged else "The optimiser stopped where the gradient is not zero."


@np.errstate(all="ignore")
def as_estimate(
    method: str,
    variables: Variables,
    optimum: Optimum,
    covariance: np.ndarray,
    monte_carlo: np.ndarray,
    log_z: dict[str, Any],
    problem: str,
) -> Estimate:
    """``covariance`` and its part ``monte_carlo`` are in the coordinates of ``optimum.root``.

    Each entry of ``log_z`` is a value, or a function that gives it on demand.
    """
    n_entries = len(variables.initial)
    point, root = optimum.point[:n_entries], optimum.root[:n_entries]
    moves = np.abs(root).sum(1) > 0
    if problem:
        covariance = monte_carlo = np.full_like(covariance, np.nan)
    names = [rv.name for i, rv in enumerate(variables.rvs) if moves[variables.owner == i].any()]

    def natural(point: np.ndarray) -> dict[str, np.ndarray]:
        return {name: value for name, value in variables.natural(point).items() if name in names}

    def flat(point: np.ndarray) -> np.ndarray:
        return variables.join(list(natural(point).values()))

    steps = np.minimum(1e-3, 1e-3 * (1 + np.abs(point)).max() / np.abs(root).max(0).clip(1e-300))
    slopes = [
        (flat(point + h * d) - flat(point - h * d)) / (2 * h)
        for h, d in zip(steps, root.T, strict=True)
    ]
    jacobian, params = np.transpose(slopes), natural(point)

    def errors(matrix: np.ndarray) -> dict[str, np.ndarray]:
        sds = np.sqrt(np.maximum(((jacobian @ matrix) * jacobian).sum(1), 0))
        parts = np.split(sds, np.cumsum([value.size for value in params.values()])[:-1])
        return {
            name: part.reshape(params[name].shape) for name, part in zip(params, parts, strict=True)
        }

    if problem:
        _log.warning(f"{method}: {problem}")
    labels = element_labels(params)
    return Estimate(
        method=method,
        params=params,
        stderr=errors(covariance),
        mcse_z=errors(monte_carlo),
        cov=pd.DataFrame(jacobian @ covariance @ jacobian.T, labels, labels),
        normalisers=log_z,
        converged=not problem,
        message=problem,
        surface=Surface(variables, optimum, covariance, model_digest(variables.model)),
    )


def with_function(estimate: Estimate, function: ValueAndGradient, partitions: Any) -> Estimate:
    """The estimate, with what it maximised."""
    assert estimate.surface is not None
    surface = replace(estimate.surface, function=function, partitions=partitions)
    return replace(estimate, surface=surface)


def with_bias(estimate: Estimate, bias: str) -> Estimate:
    """The estimate, saying so if its method is not consistent."""
    if not bias:
        return estimate
    note = f"{estimate.method} is biased, however many observations there are: {bias}."
    return replace(estimate, biased=True, message=f"{estimate.message} {note}".strip())
