"""The one formula behind every contrastive cost, on arrays of log densities."""

from typing import NamedTuple

import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable

from pymc_iscl.estimators.contrastive.losses import Loss, loss_at


class Form(NamedTuple):
    """J = c0 NLL + cy (sum of log MIX over the data) + cx (its sum over the reference points)."""

    c0: int
    cy: int
    cx: int


FORMS = {
    "likelihood": Form(1, 0, 0),
    "CL-1": Form(1, 1, 1),
    "CL-2": Form(1, -1, -1),
    "CL-3": Form(1, 1, 0),
    "Mix-1": Form(0, -1, -1),
    "Mix-2": Form(0, -1, 0),
}


def log_mean(log_terms: TensorVariable, counts: TensorVariable | None = None) -> TensorVariable:
    """log Zhat (...) from log phi - log q, (..., M), at points that occur ``counts`` times."""
    counts = pt.ones(log_terms.shape[-1]) if counts is None else counts
    top = disconnected_grad(log_terms.max(-1))
    return top + pt.log((pt.exp(log_terms - top[..., None]) * counts).sum(-1) / counts.sum())


def point_costs(
    form: Form,
    is_data: bool,
    log_psi: TensorVariable,
    log_q: TensorVariable,
    log_ratio: TensorVariable,
    loss: Loss = "log",
) -> TensorVariable:
    """What each data point, or each reference point, adds to a cost. The arrays broadcast.

    Parameters
    ----------
    form : Form
    is_data : bool
    log_psi, log_q : TensorVariable
        log phi - log Z, and the log density of the reference, at the points.
    log_ratio : TensorVariable
        log(M / N).
    loss : str or callable
        Any but ``"log"`` replaces the form by the loss of telling the two samples apart.
    """
    logit = log_psi - log_q - log_ratio
    if loss != "log":
        return loss_at(loss, logit if is_data else -logit)
    log_mixture = log_q - pt.softplus(-log_ratio) + pt.softplus(logit)
    c0, c = (form.c0, form.cy) if is_data else (0, form.cx)
    parts = [weight * part for weight, part in ((-c0, log_psi), (c, log_mixture)) if weight]
    return pt.add(*parts) if parts else pt.zeros_like(logit)
