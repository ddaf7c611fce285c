"""A cost as a PyTensor expression, for a graph of the user's own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.util import get_random_generator
from pytensor.tensor import TensorVariable

from pymc_iscl.energy import Energy, Signature
from pymc_iscl.energy.trace import as_parameter
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.estimators.base import CostMethod, Method
from pymc_iscl.estimators.contrastive.method import Contrastive
from pymc_iscl.estimators.observations import Observations, by_row
from pymc_iscl.estimators.proposals.optimal import OptimalProposal
from pymc_iscl.estimators.registry import with_options
from pymc_iscl.supports import Support
from pymc_iscl.supports.base import check_support
from pymc_iscl.term import Term


def cost(
    method: str | Method,
    log_phi: Callable[..., Any],
    *params: Any,
    observed: Any,
    support: Support,
    signature: str | None = None,
    reference: Any = None,
    auxiliary: Any = None,
    log_z: Any = None,
    random_seed: Any = None,
) -> TensorVariable:
    """The cost that `fit` minimises, as a differentiable scalar expression of the parameters.

    Parameters
    ----------
    method : str or Method
        Any method that minimises a cost.
    log_phi, *params, support, signature
        As for `Unnormalized`.
    observed : array_like, (N, *event)
    reference, auxiliary : optional
        As for `fit`. By default they are drawn from a density fitted to the observations.
    log_z : callable or tensor_like, optional
        The exact ``log_z(*params)``. For CL, the scalar that stands for log Z, which it requires.
    random_seed : int or Generator, optional

    Returns
    -------
    TensorVariable
        A sum over the observations, not a mean. Minus it is not a calibrated log-likelihood;
        ``sample(method=...)`` makes it one.
    """
    chosen = with_options(method, reference=reference, auxiliary=auxiliary)
    is_free = isinstance(chosen, Contrastive) and chosen.source == "free"
    if is_free and (log_z is None or callable(log_z)):
        raise TypeError("CL is also a function of a free log Z. Pass that scalar as log_z=.")
    chosen = chosen if is_free else with_options(chosen, log_z=log_z)
    pools = getattr(chosen, "pools", {}).values()
    if not isinstance(chosen, CostMethod) or any(isinstance(p, OptimalProposal) for p in pools):
        raise UnsupportedError(f"{chosen.name} is an iteration here, not one cost. Use fit.")
    check_support(support)
    values = np.asarray(observed, dtype=float)
    if not values.size or values.shape[1:] != support.shape or not support.contains(values).all():
        raise ValueError(
            f"observed must be an array (N, *event) of events of {support!r}, with none missing."
        )
    values = values.astype(support.argument_dtype)
    tensors = [as_parameter(param) for param in params]
    parsed = Signature.parse(signature, len(params), support.shape)
    energy = Energy(log_phi, tensors, parsed, support.shape, support.argument_dtype)
    term = Term(energy, support, None, values[0])
    rows = by_row(term, pt.constant(values), tensors)
    shared = tuple(row.type.broadcastable[0] for row in rows)
    row_of = np.arange(len(values)) * (not all(shared))
    data = Observations("observed", term, values, row_of, shared, (True,) * len(rows), example=None)
    if reason := chosen.obstacle(data):
        raise UnsupportedError(f"{chosen.name} does not apply: {reason}.")
    if is_free:
        # With log Z given, CL is CL-1. The scalar travels as one more parameter of the energy.
        scalar = as_parameter(log_z)
        return cost(
            replace(chosen, name="TrueZ-CL-1"),  # type: ignore[type-var]
            lambda x, *params: log_phi(x, *params[:-1]),
            *tensors,
            scalar,
            observed=values,
            support=support,
            signature=str(Signature((*parsed.param_ndims, 0), parsed.event_ndim)),
            log_z=lambda *params: params[-1],
            random_seed=random_seed,
        )
    rng = get_random_generator(random_seed, copy=False)
    return chosen.costs(data, None, rng)(data).graph(rows)
