"""Stein density-ratio estimation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.energy.trace import Params
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.estimators import needs
from pymc_iscl.estimators.base import Cost, CostMethod, Influence, Stencil
from pymc_iscl.estimators.observations import Observations, Tables, Tensors, log_phi, of_events
from pymc_iscl.estimators.proposals.reference import robust_spread
from pymc_iscl.estimators.score.geometry import derivatives, fields, score_along_fields
from pymc_iscl.estimators.score.score_matching import ScoreMatching, SmoothMethod
from pymc_iscl.term import Term

_MAX_STEPS, _UNROLLED_STEPS = 40, 5
_ROWS_PER_FEATURE = 20
_MAX_ENTRIES = 2**27


def _log_ratios(moments: TensorVariable, delta: TensorVariable) -> Tensors:
    """log(1 + delta . F) at each row, continued below 1 / N by a parabola; and Newton's step."""
    ratio = 1 + moments @ delta
    safe = pt.maximum(ratio, 1 / moments.shape[0])
    excess = (ratio - safe) / safe
    scaled = moments / safe[:, None]
    curvature = scaled.T @ scaled + 1e-12 * pt.eye(moments.shape[1])
    step = pt.linalg.solve(curvature, (1 - excess) @ scaled)
    return pt.log(safe) + excess - excess**2 / 2, step


@cache
def _inner() -> ArrayFunction:
    inputs = pt.dmatrix(), pt.dvector()
    return ArrayFunction(inputs, _log_ratios(*inputs))


def _best_ratio(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The delta that maximises the summed log ratios, and those."""
    delta = np.zeros(moments.shape[1])
    if not np.all(np.abs(moments) < 1e100):
        return delta, np.full(len(moments), np.nan)
    logs, step = _inner()(moments, delta)
    for _ in range(_MAX_STEPS):
        if not np.abs(moments @ step).max() > 1e-10:
            break
        trial = _inner()(moments, delta + step)
        if trial[0].sum() > logs.sum() - 1e-10:
            delta, (logs, step) = delta + step, trial
        else:
            step = step / 4
    return delta, logs


def _moments(term: Term, params: Tensors, tables: Tables) -> TensorVariable:
    """The Stein features F, (N, K), which have mean zero under the model."""
    along = score_along_fields(term, params, tables)
    return (along[:, :, None] * tables["first"]).sum(1) + tables["laplacian"]


def _build(term: Term, params: Tensors, tables: Tables) -> Tensors:
    moments = _moments(term, params, tables)
    # At the best delta its own change adds nothing to the gradient.
    return [_log_ratios(moments, tables["delta"])[0].sum(), moments]


class _Ratio(Cost):
    def __init__(self, observations: Observations, tables: Tables, stencil: Stencil | None) -> None:
        self.term = observations.term
        self.tables = {**tables, "delta": np.zeros(0)}
        self.formula = observations.formula(_build, self.tables)
        if stencil is not None:
            # Orthonormal features, less those that repeat others.
            [moments] = self.formula.others(stencil.params, self.tables)
            scales = np.sqrt(np.nan_to_num(moments**2).mean(0)).clip(1e-300)
            _, values, vectors = np.linalg.svd(np.nan_to_num(moments / scales), full_matrices=False)
            kept = values > 1e-5 * values[0]
            basis = vectors[kept].T / values[kept] / scales[:, None] * np.sqrt(len(moments))
            self.tables |= {name: tables[name] @ basis for name in ("first", "laplacian")}

    def _best(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        return _best_ratio(*self.formula.others(params, self.tables))

    def __call__(self, params: Params) -> list[np.ndarray]:
        delta, logs = self._best(params)
        gradients = self.formula.value_and_gradients(params, self.tables | {"delta": delta})[1:]
        return [logs.sum(), *gradients]

    def graph(self, params: Tensors) -> TensorVariable:
        constants = {name: pt.constant(table) for name, table in self.tables.items()}
        moments = _moments(self.term, params, constants)
        delta = pt.zeros(self.tables["first"].shape[-1])
        for _ in range(_UNROLLED_STEPS):
            delta += _log_ratios(moments, delta)[1]
        return _log_ratios(moments, disconnected_grad(delta))[0].sum()

    def influences(self, stencil: Stencil) -> list[Influence]:
        [scores] = stencil.slopes(lambda params: self._best(params)[1:])
        return [Influence(scores, np.ones(len(scores)))]


def _of_log_phi(term: Term, params: Tensors, tables: Tables) -> Tensors:
    return [pt.zeros(()), *derivatives(term, lambda x: log_phi(term, x, params), tables)]


def _of_features(
    term: Term, params: Tensors, tables: Tables, features: Callable[..., Any] | None
) -> Tensors:
    def bumps(x: TensorVariable) -> TensorVariable:
        z = (x.reshape((x.shape[0], x.shape[1], -1)) - tables["centre"]) / tables["spread"]
        return pt.concatenate([pt.exp(-(z**2) / 4), z * pt.exp(-(z**2) / 4)], axis=-1)

    function = bumps if features is None else lambda x: of_events(term, features, x)
    return [pt.zeros(()), *derivatives(term, function, tables)]


@dataclass(frozen=True)
class SteinDensityRatio(SmoothMethod):
    """Minimise the estimated divergence of the data from the model, through Stein features.

    Parameters
    ----------
    features : callable, optional
        ``features(x)``, in PyTensor for one observation: a smooth vector with at least as many
        entries as there are parameters. By default, the derivatives of log phi in the parameters
        at the score matching estimate, and two bumps per coordinate if there are rows enough.
    """

    features: Callable[..., Any] | None = None

    name = "stein-density-ratio"
    needs = (needs.continuous, needs.several_rows(20))  # type: ignore[assignment]
    in_nats = True

    @property
    def pilot(self) -> CostMethod:
        return ScoreMatching()

    def costs(
        self, observations: Observations, stencil: Stencil | None, rng: np.random.Generator
    ) -> Callable[[Observations], Cost]:
        support, n_rows = observations.term.support, len(observations)
        flat, size = observations.values.reshape(n_rows, -1), prod(support.shape)
        scales = {"centre": np.median(flat, axis=0), "spread": robust_spread(flat)}
        if stencil is None and self.features is None:
            raise ValueError("Outside fit, give the features: SteinDensityRatio(features=...).")
        n_scores = len(stencil.neighbours) if stencil and not self.features else 0
        has_own = self.features or n_rows >= _ROWS_PER_FEATURE * (n_scores + 2 * size)
        if n_rows <= 2 * n_scores or n_rows * size * (n_scores + 2 * size) > _MAX_ENTRIES:
            raise UnsupportedError(
                f"{self.name} needs twice as many observations as parameters, and at most "
                f"{_MAX_ENTRIES:,} for observations x coordinates x features. Use score-matching."
            )
        # The features do not depend on the parameters, so any values of the right rank serve.
        unused = [np.zeros((1,) * (1 + param.ndim)) for param in observations.term.energy.params]

        def cost(data: Observations) -> Cost:
            tables, parts = fields(support, data.values), []
            if stencil and n_scores:
                formula = data.formula(_of_log_phi, tables)
                parts.append(stencil.slopes(lambda params: formula.others(params, tables)))
            if has_own:
                own = data.formula(_of_features, tables | scales, self.features)
                parts.append(own.others(data.example or unused, tables | scales))
            first, laplacian = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
            return _Ratio(data, tables | {"first": first, "laplacian": laplacian}, stencil)

        return cost
