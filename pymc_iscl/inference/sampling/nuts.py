"""Run ``pm.sample`` from a given point, without the jitter that would leave the pool behind."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.pytensorf import resolve_backend_compile_kwargs
from pymc.step_methods.hmc.quadpotential import QuadPotentialFull
from pytensor.compile.mode import get_mode
from pytensor.link.jax import JAXLinker
from pytensor.link.numba import NumbaLinker

from pymc_iscl.backend.private import MissingNameError
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.inference.model.variables import Variables
from pymc_iscl.inference.sampling.arguments import rebuilt
from pymc_iscl.inference.sampling.cached_nutpie import ARGUMENTS, finished, nudged, sample_directly
from pymc_iscl.inference.sampling.sparse.density import separable_priors
from pymc_iscl.inference.sampling.sparse.step import sparse_step
from pymc_iscl.inference.sampling.transport import scaled_effects
from pymc_iscl.normalisers.base import Normaliser
from pymc_iscl.pools.log_z.evaluators import StatisticsEvaluator

_FEW_PARAMETERS, _CHAINS = 32, 4


def is_cheap(objective: LogDensity, terms: Iterable[Normaliser]) -> bool:
    """Whether the model is small, and these exponential families are all that it observes."""
    tuned = [n for n in terms if n.summary().evaluator == StatisticsEvaluator.name]
    is_small = objective.variables.continuous.all() and objective.free.sum() <= _FEW_PARAMETERS
    return bool(is_small) and 0 < len(tuned) == len(objective.model.observed_RVs)


def with_more_chains(objective: LogDensity, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of ``pm.sample``, with four chains if they are cheap and none were asked."""
    if (
        kwargs.get("chains")
        or kwargs.get("initvals")
        or not is_cheap(objective, (n for n in objective.normalisers if n.simulates))
    ):
        return kwargs
    return kwargs | {"chains": max(_CHAINS, kwargs.get("cores") or 1)}


# Natural parameters are strongly correlated, and a metric that learns this gives several times the
# effective draws for fewer gradients. With more variables, learning it costs more than it saves.
_LOW_RANK_SIZE, _EIGENVALUE_CUTOFF = 64, 1.5
# nutpie's default for a diagonal metric. It doubles that for a low-rank one, to no gain here.
_TUNE = 400
_ANY_METRIC = frozenset({"target_accept", "max_treedepth", "maxdepth"})


def _suits_low_rank(start: dict[str, np.ndarray], nuts: dict[str, Any]) -> bool:
    size = sum(np.size(value) for value in start.values())
    return 1 < size <= _LOW_RANK_SIZE and _ANY_METRIC.issuperset(nuts)


def _sampler(model: pm.Model, kwargs: dict[str, Any]) -> str:
    """The sampler that ``pm.sample`` would pick; each has its own switch for jitter."""
    mode = resolve_backend_compile_kwargs(kwargs.get("backend"), kwargs.get("compile_kwargs")).get(
        "mode"
    )
    needs_pymc = (
        any(kwargs.get(name) is not None for name in ("step", "trace", "callback"))
        or kwargs.get("init", "auto") != "auto"
        or not isinstance(kwargs.get("initvals") or {}, dict)
        or bool(model.discrete_value_vars)
        or not isinstance(get_mode(mode).linker, NumbaLinker | JAXLinker)
    )
    return kwargs.get("nuts_sampler") or ("pymc" if needs_pymc else "nutpie")


def _with_start(start: dict[str, np.ndarray], initvals: Any) -> Any:
    if initvals is not None and not isinstance(initvals, dict):
        return [_with_start(start, each) for each in initvals]
    return start | {getattr(key, "name", key): value for key, value in (initvals or {}).items()}


def run_nuts(
    model: pm.Model,
    start: dict[str, np.ndarray],
    rng: np.random.Generator,
    kwargs: dict[str, Any],
    root: np.ndarray | None = None,
) -> xr.DataTree:
    """``root`` (P, n) is a root of the posterior's rough covariance on the flat scale.

    It is the metric of a model that is too large for nutpie to learn one.
    """
    # Only a model whose curvature could be measured can afford a dense map of its effects.
    effects = scaled_effects(model) if isinstance(root, np.ndarray) else []
    if not isinstance(root, np.ndarray) or root.shape[1] <= _LOW_RANK_SIZE:
        root, effects = None, effects if any(each.is_local for each in effects) else []
    sampler, options = _sampler(model, kwargs), kwargs.copy()
    nuts = options["nuts"] = dict(kwargs.get("nuts") or {})
    options.pop("compute_convergence_checks", None)
    options.pop("nuts_sampler", None)
    if kwargs.get("var_names") is not None:
        options["var_names"] = list(dict.fromkeys([*kwargs["var_names"], *start]))
    if sampler == "nutpie" and _suits_low_rank(start, nuts):
        nuts |= {"adaptation": "low_rank", "mass_matrix_eigval_cutoff": _EIGENVALUE_CUTOFF}
        options["tune"] = _TUNE if kwargs.get("tune") is None else kwargs["tune"]
    if sampler == "nutpie" and "target_accept" not in nuts and "target_accept" in options:
        nuts["target_accept"] = options.pop("target_accept")
    if sampler == "nutpie" and ARGUMENTS.issuperset(options) and not model.discrete_value_vars:
        try:
            return sample_directly(model, start, rng, root, effects, **options)
        except MissingNameError as error:
            warnings.warn(f"{error} Until then, sampling is slower.", stacklevel=1)

    if sampler == "nutpie":
        variables = Variables(model, np.random.default_rng(0))
        start = variables.natural(nudged(variables.flat(start)))
        options["compile_kwargs"] = {"jitter_rvs": set()} | (kwargs.get("compile_kwargs") or {})
    elif sampler != "pymc":
        nuts.setdefault("jitter", False)
    elif kwargs.get("init", "auto") == "auto":
        options["init"] = "adapt_diag"
    options["initvals"] = _with_start(start, kwargs.get("initvals"))
    if kwargs.get("step") is not None:
        options["step"] = rebuilt(kwargs["step"])
    elif sampler == "pymc" and separable_priors(model):
        nuts |= {key: options.pop(key) for key in _ANY_METRIC & options.keys()}
        options["step"], nuts = sparse_step(model, start, rng, **nuts), {}
        options["tune"] = _TUNE if kwargs.get("tune") is None else kwargs["tune"]
    elif root is not None and model.discrete_value_vars and _ANY_METRIC.issuperset(nuts):
        moved = root[Variables(model, rng).continuous]
        # PyMC does not adapt this metric, so it must cover every variable, and suit every scale.
        if moved.any(1).all() and not effects:
            nuts["potential"] = QuadPotentialFull(moved @ moved.T)
            options["tune"] = _TUNE if kwargs.get("tune") is None else kwargs["tune"]
    if not nuts:
        del options["nuts"]
    idata = pm.sample(
        model=model,
        nuts_sampler=sampler,
        compute_convergence_checks=False,
        random_seed=int(rng.integers(2**30)),
        **options,
    )
    return finished(idata, next(iter(start))) if sampler == "nutpie" else idata
