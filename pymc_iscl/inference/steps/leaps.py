"""Carry continuous latent or missing values between the modes of their phi, which NUTS cannot."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_iscl.backend.evaluate import evaluate
from pymc_iscl.distributions.core.random_variable import term_of
from pymc_iscl.inference.model.variables import Variables
from pymc_iscl.inference.steps.conditional import free_entries, whole_of
from pymc_iscl.inference.steps.gibbs import LatentGibbs
from pymc_iscl.inference.steps.metropolis import MetropolisLatent
from pymc_iscl.inference.steps.proposals import leap
from pymc_iscl.normalisers.on_demand import Source
from pymc_iscl.supports import ContinuousSupport, Sphere
from pymc_iscl.term import Term

# Draws of phi for each event, and the depth in nats of a valley that holds NUTS up.
_DRAWS, _VALLEY = 64, 2.0

# By variable, draws (R, K, d) on the sampler's scale for each of the R events that have gaps.
type Archives = dict[str, np.ndarray]


def _has_valley(term: Term, draws: np.ndarray, params: list[np.ndarray]) -> bool:
    """Whether phi dips between any of a row's draws (R, K, *event) and the next."""
    heights, ahead = term.energy.evaluate(draws, params), np.roll(draws, 1, axis=1)
    lower = np.minimum(heights, np.roll(heights, 1, axis=1))
    for share in (0.25, 0.5, 0.75):
        between = draws + share * (ahead - draws)
        if isinstance(term.support, Sphere):
            between /= np.linalg.norm(between, axis=-1, keepdims=True)
        if (term.energy.evaluate(between, params) < lower - _VALLEY).any():
            return True
    return False


def _archive(
    variables: Variables, rv: Variable, point: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    model, whole = variables.model, whole_of(rv)
    term, transform = whole.owner.op.term, model.rvs_to_transforms[rv]
    free = free_entries(rv, variables.natural(point)[rv.name].shape)
    has_gaps, params = free.any(term.support.event_axes), []
    values = variables.function(model.replace_rvs_by_values(whole.owner.inputs[2:]), False)(point)
    for value, ndim in zip(values, term.energy.signature.param_ndims, strict=True):
        params.append(np.broadcast_to(value, has_gaps.shape + value.shape[value.ndim - ndim :]))
    params = [param[has_gaps] for param in params]
    draws = Source(term).draw([param[:, None] for param in params], (has_gaps.sum(), _DRAWS), rng)
    if not _has_valley(term, draws, params):
        return None
    if transform is not None:
        draws = evaluate(transform.forward(pt.constant(draws), *rv.owner.inputs))
    return draws.reshape(len(draws), _DRAWS, -1)


@np.errstate(all="ignore")
def find_archives(variables: Variables, point: np.ndarray, rng: np.random.Generator) -> Archives:
    """For each continuous free variable of ours whose phi has several modes at a point."""
    archives, [rng] = {}, rng.spawn(1)
    for rv in variables.rvs:
        term, transform = term_of(whole_of(rv)), variables.model.rvs_to_transforms[rv]
        if term is None or not isinstance(term.support, ContinuousSupport):
            continue
        is_own = transform is None or type(transform) is type(term.support.transform())
        if is_own and (archive := _archive(variables, rv, point, rng)) is not None:
            archives[rv.name] = archive
    return archives


class Leaps(LatentGibbs):
    """Moves each event by the difference of two draws of its phi."""

    name = "leaps"
    stats_dtypes_shapes: ClassVar[dict] = {"leap_acceptance": (float, [])}
    default_blocked = True

    def __init__(
        self, vars: Sequence[Variable], archives: Archives, model: pm.Model, **_: Any
    ) -> None:
        self.vars, self.tune = [model.rvs_to_values[rv] for rv in vars], True
        self.latents = [
            MetropolisLatent(model, rv, partial(leap, archives[rv.name])) for rv in vars
        ]


def with_leaps(model: pm.Model, archives: Archives, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of ``pm.sample``, with steps to be made once the model has its pools."""
    if not archives or kwargs.get("nuts_sampler") not in (None, "pymc"):
        return kwargs
    kwargs, rvs = kwargs.copy(), [model[name] for name in archives]
    steps = kwargs.get("step")
    if steps is None:
        options = kwargs.pop("nuts", None) or {}
        if "target_accept" in kwargs:
            options = options | {"target_accept": kwargs.pop("target_accept")}
        others = [rv for rv in model.free_RVs if rv not in rvs and rv.dtype.startswith("float")]
        # One NUTS for all would take the distance between modes for their width, and crawl.
        steps = [
            partial(pm.NUTS, block, model=model, **options) for block in (others, rvs) if block
        ]
    leaps = partial(Leaps, rvs, archives=archives, model=model)
    return kwargs | {"step": [*(steps if isinstance(steps, Sequence) else [steps]), leaps]}
