"""A cheap estimate, from which a dearer method can start."""

from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm

from pymc_iscl.errors import ISCLError, UnsupportedError
from pymc_iscl.estimators.base import CostMethod
from pymc_iscl.estimators.contrastive.method import Contrastive
from pymc_iscl.estimators.observations import Observations
from pymc_iscl.estimators.registry import STARTS, resolve
from pymc_iscl.inference.costs.problem import Problem
from pymc_iscl.inference.costs.search import search
from pymc_iscl.numerics.optimise import Optimum


def cheap_start(
    problem: Problem,
    observations: list[Observations],
    priors: bool,
    rng: np.random.Generator,
    method: Any = None,
) -> Optimum | None:
    """The regular optimum of the given method, or of the cheapest that applies and has one."""
    chosen = STARTS if method is None else [resolve(method)]
    for each in chosen if not problem.obstacle else ():
        reason = "it has no cost" if not isinstance(each, CostMethod) else each.bias
        reason = reason or next(filter(None, map(each.obstacle, observations)), "")
        if reason and method is not None:
            raise UnsupportedError(f"{each.name} cannot give the start: {reason}.")
        if reason or not isinstance(each, CostMethod):
            continue
        with suppress(ISCLError):
            found = search(problem, each, observations, priors, rng, is_pilot=True)
            point, size = found.optimum.point, found.criterion.n_entries
            for data, params in zip(observations, problem.params_at(point), strict=True):
                each.check(data, params)
            if found.is_sound:
                root = found.optimum.root[:size]
                # Without the cost's own scalars, the root has more columns than it needs.
                return Optimum(point[:size], root @ np.linalg.qr(root[root.any(1)].T)[0], True)
    return None


def start_without_z(model: pm.Model, priors: bool, rng: np.random.Generator) -> np.ndarray | None:
    """A flat point from the cheapest method that needs no Z at all, if one applies."""
    problem = Problem.of(model)
    observations = problem.observations()
    for method in STARTS if not problem.obstacle else ():
        if not isinstance(method, Contrastive) and not any(map(method.obstacle, observations)):
            optimum = cheap_start(problem, observations, priors, rng, method)
            return optimum.point if optimum else None
    return None
