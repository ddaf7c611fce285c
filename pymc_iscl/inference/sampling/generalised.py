"""Sample with a calibrated cost in place of the log-likelihood."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.pytensorf import replace_vars_in_graphs
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.evaluate import like, without_dims
from pymc_iscl.errors import NotIdentifiedError, UnsupportedError
from pymc_iscl.estimators.base import CostMethod, Method
from pymc_iscl.inference.costs.criterion import Criterion
from pymc_iscl.inference.costs.problem import Problem
from pymc_iscl.inference.fitting.estimate import Estimate
from pymc_iscl.inference.fitting.fit import estimate_by
from pymc_iscl.inference.fitting.surface import Surface
from pymc_iscl.inference.model.log_density import is_imputed
from pymc_iscl.inference.model.session import activity
from pymc_iscl.inference.sampling.nuts import run_nuts

_USE_GA = 'Use method="GA", which needs no calibration.'


def _calibrated_fit(method: Method, model: pm.Model, rng: np.random.Generator) -> Estimate:
    if not isinstance(method, CostMethod):
        raise UnsupportedError(f"{method.name} has no cost to sample with. {_USE_GA}")
    if method.bias:
        raise UnsupportedError(
            f"{method.name} cannot act as a log-likelihood, because it is not consistent: "
            f"{method.bias}. Use fit for its estimate, or sample with a consistent method."
        )
    try:
        estimate = estimate_by(method, model, False, rng, partial=True)
    except NotIdentifiedError as error:
        cause = str(error).split(". Use fit")[0]
        raise NotIdentifiedError(f"The cost cannot be calibrated. {cause}. {_USE_GA}") from error
    if not estimate.converged:
        raise UnsupportedError(f"The cost cannot be calibrated. {estimate.message} {_USE_GA}")
    return estimate


def _calibration(surface: Surface) -> tuple[float, np.ndarray]:
    """A factor for the cost, and a linear map (P + extra, P) of the steps from its minimum.

    Together they give the cost the curvature of the sandwich covariance. The costs' own scalars
    follow their minimum.
    """
    root, basis = surface.optimum.root, surface.basis
    values, vectors = np.linalg.eigh(basis.T @ surface.covariance @ basis)
    if not values[0] > 1e-9 * values[-1]:
        raise UnsupportedError(
            f"The cost cannot be calibrated: its gradient is constant on a line. {_USE_GA}"
        )
    factor = 1 / values.mean()
    own = surface.own_root @ basis
    scales = np.abs(own).sum(1).clip(1e-300)
    to_basis = np.linalg.pinv(own / scales[:, None]) * np.where(own.any(1), 1 / scales, 0)
    return factor, root @ basis @ (vectors / np.sqrt(factor * values) @ vectors.T) @ to_basis


def _log_likelihood(surface: Surface, criterion: Criterion) -> TensorVariable:
    """The calibrated cost and the other factors, as a graph of the model's random variables."""
    variables, model = surface.variables, surface.variables.model
    problem, centre, n_entries = criterion.problem, surface.optimum.point, criterion.n_entries
    factor, stretch = _calibration(surface)
    free = problem.free(priors=False)
    moved = [i for i in range(len(variables.rvs)) if free[variables.owner == i].any()]
    flat = pt.concatenate([variables.unconstrained(variables.rvs[i]).ravel() for i in moved])
    point = centre + stretch[:, free] @ (flat - centre[:n_entries][free])
    pieces = variables.split(np.arange(n_entries))
    replacements = {
        var: like(pt.specify_shape(point[pieces[i]], pieces[i].shape), var) if i in moved else rv
        for i, (var, rv) in enumerate(zip(variables.inputs, variables.rvs, strict=True))
    }
    others = model.logp(problem.others, sum=False) if problem.others else []
    flat_params = [param for params in problem.params for param in params]
    graphs = iter(replace_vars_in_graphs([*flat_params, *others], replacements))
    extra = iter(range(n_entries, len(centre)))
    total = 0.0
    for cost, params in zip(criterion.costs, problem.params, strict=True):
        own = [next(graphs) for _ in params] + [point[next(extra)] for _ in range(cost.n_extra)]
        total -= criterion.scale * cost.graph(own)
    return factor * (total + sum(without_dims(graph).sum() for graph in graphs))


def _private_model(problem: Problem, log_likelihood: TensorVariable) -> pm.Model:
    """The model's own priors and deterministics, with a potential for all of its likelihood."""
    model = problem.model
    private = pm.Model(model=None, check_bounds=model.check_bounds)
    private.add_coords(model.coords, lengths=model.dim_lengths)
    left_out = {*model.observed_RVs, *filter(is_imputed, model.free_RVs)}

    def kept(variables: Sequence[TensorVariable]) -> list[TensorVariable]:
        return [var for var in variables if left_out.isdisjoint(ancestors([var]))]

    for rv in kept(model.free_RVs):
        dims, transform = model.named_vars_to_dims.get(rv.name), model.rvs_to_transforms[rv]
        private.register_rv(rv, rv.name, dims=dims, default_transform=None, transform=transform)
    for var in kept(model.deterministics):
        private.deterministics.append(var)
        private.add_named_variable(var, model.named_vars_to_dims.get(var.name))
    pm.Potential("calibrated_cost", log_likelihood, model=private)
    return private


def sample_generalised(
    method: Method,
    model: pm.Model,
    start: Estimate | None,
    rng: np.random.Generator,
    kwargs: dict[str, Any],
) -> tuple[xr.DataTree, dict[str, np.ndarray], str]:
    """The draws, where they started, and whose estimate that was."""
    if (kwargs.get("idata_kwargs") or {}).get("log_likelihood"):
        raise UnsupportedError(
            f'The cost {method.name} is no log-likelihood. For one, use method="GA".'
        )
    if kwargs.get("step") is not None:
        raise UnsupportedError(
            f'step= samples the likelihood, not {method.name}. Leave it out, or use method="GA".'
        )
    progressbar = kwargs["progressbar"] and not kwargs.get("quiet")
    with activity(f"Calibrating {method.name}", progressbar):
        estimate = _calibrated_fit(method, model, rng)
    surface = estimate.surface
    assert surface is not None and isinstance(surface.function, Criterion)
    private = _private_model(surface.function.problem, _log_likelihood(surface, surface.function))
    values = surface.variables.natural(surface.optimum.point) | (start.params if start else {})
    point = {rv.name: values[rv.name] for rv in private.free_RVs}
    idata = run_nuts(private, point, rng, kwargs)
    recorded = pm.to_inference_data(prior={}, model=model)
    for name in {"observed_data", "constant_data"} & set(recorded.children):
        idata[name] = recorded[name]

    # The calibration has widened the posterior by this error already.
    posterior = idata["posterior"].to_dataset()
    errors = xr.full_like(posterior.isel(chain=0, draw=0, drop=True), np.nan, dtype=float)
    for name in set(estimate.mcse_z) & set(errors):
        errors[name] = errors[name].copy(data=estimate.mcse_z[name])
    attrs = {"tolerance": np.nan, "worst_error": 0.0, "runs": 1, "method": method.name}
    attrs["posterior"] = "generalised"
    idata["iscl"] = xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), "mcse_z": errors})
    idata["posterior"].attrs["generalised_posterior"] = method.name
    return idata, point, (start or estimate).method
