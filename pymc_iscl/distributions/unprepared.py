"""Graph operations that fit a pool to each parameter value as it comes, in Python."""

from collections.abc import Sequence
from copy import deepcopy
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable

from pymc_iscl.distributions.rows import distinct_rows, flatten_data
from pymc_iscl.errors import NotIntegrableError, NotPreparedError, UnsupportedError
from pymc_iscl.in_python import InPython
from pymc_iscl.partition.fixed import GivenPlan
from pymc_iscl.partition.grid import Targets
from pymc_iscl.partition.on_demand import Resolver
from pymc_iscl.simulation.resampling import draw, resample
from pymc_iscl.term import Term


def targets_at(
    term: Term, params: Sequence[np.ndarray], value: np.ndarray | None
) -> tuple[Targets, np.ndarray]:
    """The distinct densities in a batch of parameters, and the row of each entry of the batch."""
    support, ndims = term.support, term.energy.signature.param_ndims
    cores = [param.shape[param.ndim - ndim :] for param, ndim in zip(params, ndims, strict=True)]
    batches = (param.shape[: param.ndim - ndim] for param, ndim in zip(params, ndims, strict=True))
    batch = np.broadcast_shapes(*batches)
    flat = [
        np.broadcast_to(param, batch + core).reshape(-1, *core)
        for param, core in zip(params, cores, strict=True)
    ]
    leaders, row_of = distinct_rows(flat) if prod(batch) > 1 else (np.zeros(1, int),) * 2
    row_of = row_of.reshape(batch)
    data, data_rows = flatten_data(term.typical if value is None else value, support.shape, row_of)
    usable = support.contains(data) & (value is not None)
    targets = Targets(
        term.energy,
        support,
        tuple(param[leaders][None] for param in flat),
        (1, len(leaders)),
        data[usable].astype(support.argument_dtype),
        data_rows[usable],
        len(data),
    )
    return targets, row_of


def draw_events(
    term: Term,
    resolver: Resolver,
    params: Sequence[np.ndarray],
    size: Sequence[int] | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draws of shape (*size, *event); without a size, one for each entry of the batch."""
    support = term.support
    if size is not None and prod(size) == 0:
        return np.empty((*size, *support.shape), support.dtype)
    targets, row_of = targets_at(term, params, None)
    rows = row_of if size is None else np.broadcast_to(row_of, tuple(size))
    try:
        x = term.exact_draws(targets.at(0, rows.ravel()), rng)
        x = draw(resolver, targets, rows.ravel(), rng) if x is None else x
    except UnsupportedError:
        if term.pool is None:
            raise
        plan = GivenPlan(term.pool, targets)
        x = resample(plan.grid, plan.frame_of_row, targets, rows.ravel(), rng)
    return x.reshape(rows.shape + support.shape).astype(support.dtype)


class _InPython(InPython):
    def __init__(self, term: Term) -> None:
        self.term, self.resolver = term, Resolver()


class OnDemandLogZ(_InPython):
    """log Z for a batch of parameters. It is right at any value, but has no gradient."""

    def __init__(self, term: Term, value: np.ndarray | None, stale: bool) -> None:
        super().__init__(term)
        self.value, self.stale = value, stale

    def make_node(self, *params: Variable) -> Apply:
        cores = zip(params, self.term.energy.signature.param_ndims, strict=True)
        batches = [param[(..., *[0] * ndim)] for param, ndim in cores]
        shape = pt.add(0, *batches).type.shape
        return Apply(self, params, [pt.tensor(shape=shape)])

    def log_z(self, params: Sequence[np.ndarray]) -> np.ndarray:
        targets, row_of = targets_at(self.term, params, self.value)
        precision = 0.03 / np.sqrt(max(targets.n_observations, 10))
        return np.asarray(self.resolver.resolve(targets, precision)[1][row_of])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        try:
            outputs[0][0] = self.log_z(inputs)
        except NotIntegrableError:
            outputs[0][0] = np.full(targets_at(self.term, inputs, None)[1].shape, np.inf)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        cause = (
            "data or covariates have changed since its pool was fitted"
            if self.stale
            else "pool has not been fitted yet"
        )
        raise NotPreparedError(
            f"The model has an Unnormalized term whose {cause}. Use iscl.sample() in place of "
            "pm.sample(), or call iscl.prepare() first."
        )


class DrawEvents(_InPython):
    """Stands in for the random variable in compiled functions, and keeps pools between calls."""

    def __init__(self, term: Term, output_type: Any) -> None:
        super().__init__(term)
        self.output_type = output_type

    def make_node(self, rng: Variable, *size_and_params: Variable) -> Apply:
        return Apply(self, [rng, *size_and_params], [rng.type(), self.output_type()])

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        rng, size, *params = inputs
        outputs[0][0] = rng = deepcopy(rng)
        outputs[1][0] = draw_events(self.term, self.resolver, params, size, rng)
