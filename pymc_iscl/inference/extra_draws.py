"""More chains than usual, for a model whose pools cost far more than its gradients."""

from collections.abc import Iterable
from typing import Any

from pymc_iscl.distributions.normaliser import Normaliser
from pymc_iscl.inference.objective import Objective
from pymc_iscl.partition.paths import TunedPath

_FEW_PARAMETERS, _CHAINS = 32, 4


def is_cheap(objective: Objective, terms: Iterable[Normaliser]) -> bool:
    """Whether the model is small, and these exponential families are all that it observes."""
    tuned = [n for n in terms if isinstance(n.path, TunedPath)]
    is_small = objective.variables.continuous.all() and objective.free.sum() <= _FEW_PARAMETERS
    return bool(is_small) and 0 < len(tuned) == len(objective.model.observed_RVs)


def with_more_chains(objective: Objective, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of ``pm.sample``, with four chains if they are cheap and none were asked."""
    if (
        kwargs.get("chains")
        or kwargs.get("initvals")
        or not is_cheap(objective, objective.simulated)
    ):
        return kwargs
    return kwargs | {"chains": max(_CHAINS, kwargs.get("cores") or 1)}
