"""Derivatives in the observation, along vector fields that suit its support.

The fields stay within a sphere or a simplex, and vanish on a boundary, so that integration by
parts leaves nothing behind. That is all that the score and Stein methods ask of a support.
"""

from collections.abc import Callable
from math import prod

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.estimators.observations import Tables, Tensors, log_phi
from pymc_iscl.estimators.proposals.reference import robust_spread
from pymc_iscl.supports import Interval, Sphere, Support
from pymc_iscl.term import Term


@np.errstate(invalid="ignore")
def _vanishing(support: Interval, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A weight that falls linearly to zero at each finite bound, and its derivative."""
    lower, upper = support.lower.ravel(), support.upper.ravel()
    has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
    above, below = np.where(has_lower, u - lower, 1.0), np.where(has_upper, upper - u, 1.0)
    width = np.where(has_lower & has_upper, upper - lower, 1.0)
    return above * below / width, (has_lower * below - has_upper * above) / width


def fields(support: Support, x: np.ndarray) -> dict[str, np.ndarray]:
    """The fields V_j = along_j e_j - inward_j u at events (n, *event), as tables (n, D).

    ``divergence`` is that of each field, and ``drift`` is that of the matrix sum_j V_j V_j'.
    """
    u = x.reshape(len(x), -1)
    size = u.shape[1]
    if isinstance(support, Interval):
        along, divergence = _vanishing(support, u)
        inward, drift = 0 * u, 2 * along * divergence
    elif isinstance(support, Sphere):
        along, inward, divergence = np.ones_like(u), u, (1 - size) * u
        drift = divergence
    else:
        along, inward, divergence = u, u, 1 - size * u
        shares = u * (2 - (size + 2) * u)
        drift = shares - shares.sum(1, keepdims=True) * u
    return {"u": u, "along": along, "inward": inward, "divergence": divergence, "drift": drift}


def typical_square(tables: Tables) -> float:
    """About the mean square of a derivative of log phi along a field, if phi fits the data."""
    lengths = np.quantile(tables["along"], 0.75, axis=0)
    return float(np.mean((lengths / robust_spread(tables["u"])) ** 2)) or 1.0


def _events(term: Term, u: TensorVariable) -> TensorVariable:
    event = term.support.shape
    x = u.reshape((*tuple(u.shape)[:-1], *event)) if event else u[..., 0]
    return pt.specify_shape(x, (*[None] * (u.ndim - 1), *event))


def score(term: Term, params: Tensors, u: TensorVariable) -> TensorVariable:
    """The gradient of log phi in flat events (n, ..., D)."""
    return pt.grad(log_phi(term, _events(term, u), params).sum(), u, disconnected_inputs="ignore")


def score_along_fields(term: Term, params: Tensors, tables: Tables) -> TensorVariable:
    """V_j . grad log phi, (n, D)."""
    u = tables["u"]
    gradient = score(term, params, u)
    return tables["along"] * gradient - tables["inward"] * (u * gradient).sum(1, keepdims=True)


def _slope(values: TensorVariable, times: TensorVariable) -> TensorVariable:
    """The derivative of values (n, J) or (n, J, K), each in its own entry of times (n, J)."""
    if values.ndim == times.ndim:
        return pt.grad(values.sum(), times, disconnected_inputs="ignore")
    # A backward pass is linear in its seed, and its gradient in that is the forward derivative.
    seed = pt.ones(values.shape)
    return pt.grad(_slope((values * seed).sum(-1), times).sum(), seed, disconnected_inputs="ignore")


def derivatives(
    term: Term, function: Callable[[TensorVariable], TensorVariable], tables: Tables
) -> tuple[TensorVariable, TensorVariable]:
    """V_j . grad f, (n, D, ...), and the Laplacian sum_j div(V_j V_j . grad f), (n, ...).

    ``function`` maps events (n, J, *event) to values (n, J) or (n, J, K).
    """
    u, size = tables["u"], prod(term.support.shape)
    lines = tables["along"][:, :, None] * np.eye(size) - tables["inward"][:, :, None] * u[:, None]
    if has_drift := not isinstance(term.support, Interval) or bool(term.support.transform()):
        lines = pt.concatenate([lines, tables["drift"][:, None]], axis=1)
    times = pt.zeros((u.shape[0], size + has_drift))
    first = _slope(function(_events(term, u[:, None] + times[:, :, None] * lines)), times)
    laplacian = _slope(first, times)[:, :size].sum(1)
    return first[:, :size], laplacian + first[:, size] if has_drift else laplacian
