"""A contrastive cost on given pools: the formula, joined to a source of Z."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable

from pymc_iscl.energy.trace import Params
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.estimators.base import GraphCost, Influence, PartitionEstimate, Stencil
from pymc_iscl.estimators.contrastive.formula import Form, log_mean, point_costs
from pymc_iscl.estimators.contrastive.losses import Loss
from pymc_iscl.estimators.observations import Observations, Tables, Tensors, log_phi, take
from pymc_iscl.estimators.proposals.moving import MovingProposal, move
from pymc_iscl.numerics.arrays import as_table, tally
from pymc_iscl.pools.base import MODERATE
from pymc_iscl.pools.given import Pool, points_in_support
from pymc_iscl.term import Term

# Entries of the events at which one value of the cost evaluates phi.
MAX_ENTRIES = 2**26
_FEWEST_EFFECTIVE, _SMALLEST_SHARE = 20, 0.05


@dataclass(frozen=True)
class Recipe:
    """All that decides the graph. Z is from ``log_z``, else the auxiliary, else the reference."""

    form: Form
    loss: Loss
    is_free: bool
    log_z: Callable[..., Any] | None
    transform: Callable[..., Any] | None


def _pool_log_phi(term: Term, rows: Tensors, tables: Tables, pool: str) -> TensorVariable:
    """log phi (R, M). Where phi is nil its derivative may overflow, so it is not taken there."""
    x, event_ndim = tables[pool][None], len(term.support.shape)
    dead = disconnected_grad(log_phi(term, x, rows) + tables[f"{pool}_mask"]) < -MODERATE
    typical = tables["data"][tables["leaders"]][:, None]
    typical = pt.specify_broadcastable(typical, 0) if dead.type.broadcastable[0] else typical
    safe = pt.switch(pt.shape_padright(dead, event_ndim), typical, x)
    return pt.switch(dead, -np.inf, log_phi(term, safe, rows))


def _exact_log_z(term: Term, rows: Tensors, log_z: Callable[..., Any]) -> TensorVariable:
    try:
        core = pt.as_tensor(log_z(*term.energy.params)).astype("float64").squeeze()
    except Exception as error:
        raise TypeError(
            f"log_z failed on symbolic inputs ({type(error).__name__}: {error}). Write it in "
            "PyTensor, as log_z(*params) with the parameters of log_phi."
        ) from error
    if core.ndim:
        raise ValueError(f"log_z must return a scalar, but returned shape {core.type.shape}.")
    return pt.atleast_1d(term.energy.bind(core, rows, {}))


def _build(term: Term, params: Tensors, tables: Tables, recipe: Recipe) -> list[TensorVariable]:
    """The cost, log Z (R,), the log terms of Zhat (R, M), and the slope in each sample's counts."""
    params, extra = params[: len(term.energy.params)], params[len(term.energy.params) :]
    rows = take(params, tables["leaders"])
    samples = [name for name in ("data", "reference", "auxiliary") if name in tables]
    counts = {name: tables[f"{name}_counts"] for name in samples}
    at = {}
    for pool in samples[1:]:
        if pool == "auxiliary" and recipe.transform:
            x, log_jacobian = move(term.energy, recipe.transform, tables[pool], rows)
            at[pool] = term.log_phi(x, [row[:, None] for row in rows]) + log_jacobian
        else:
            at[pool] = _pool_log_phi(term, rows, tables, pool)

    if recipe.log_z:
        log_z, log_terms = _exact_log_z(term, rows, recipe.log_z), pt.zeros((1, 1))
    else:
        source = samples[-1]
        log_terms = at[source] - tables[f"{source}_log_q"]
        # A free log Z is measured from Zhat, which takes any factor c(theta) out of the search.
        held = disconnected_grad(counts[source]) if recipe.is_free else counts[source]
        log_z = sum(extra, log_mean(log_terms, held))

    def summed(name: str, log_psi: TensorVariable) -> TensorVariable:
        log_q, log_ratio = tables[f"{name}_log_q"], tables["log_ratio"]
        costs = point_costs(recipe.form, name == "data", log_psi, log_q, log_ratio, recipe.loss)
        return (costs * counts[name]).sum(-1)

    value = summed("data", log_phi(term, tables["data"], params) - take([log_z], tables["rows"])[0])
    if recipe.form.cx:
        # Each row meets every reference point, in proportion to its observations.
        by_row = summed("reference", at["reference"] - log_z[:, None])
        value += (take([by_row], tables["rows"])[0] * counts["data"]).sum() / counts["data"].sum()
    slopes = pt.grad(value, list(counts.values()), disconnected_inputs="ignore")
    return [value, log_z, log_terms, *slopes]


def _pool_tables(name: str, pool: Pool | MovingProposal, term: Term) -> dict[str, np.ndarray]:
    support = term.value_support
    noise = pool.noise if isinstance(pool, MovingProposal) else pool
    if noise.points.shape[1:] != support.shape:
        raise ValueError(
            f"The points of the {name} pool have shape {noise.points.shape[1:]}, but the events "
            f"of {support!r} have shape {support.shape}."
        )
    points, mask = noise.points, np.zeros(noise.size)
    if isinstance(pool, Pool):
        points, log_weights = points_in_support(pool, support)
        mask[log_weights == -np.inf] = -np.inf
    kept, counts = np.arange(noise.size), np.ones(noise.size)
    if support.dtype == "int64":
        kept, counts = tally(as_table([noise.points, noise.log_q]))
    return {
        name: term.reduce(points[kept]),
        f"{name}_counts": counts,
        f"{name}_log_q": noise.log_q[kept],
        f"{name}_mask": mask[kept],
    }


class ContrastiveCost(GraphCost):
    """``pools`` has a ``reference``, an ``auxiliary``, both or neither, in that order."""

    def __init__(
        self,
        observations: Observations,
        recipe: Recipe,
        pools: dict[str, Any],
        is_automatic: bool,
    ) -> None:
        self.observations, self.recipe, self.pools = observations, recipe, pools
        self.is_automatic, self.n_extra = is_automatic, int(recipe.is_free)
        kept, counts = observations.distinct()
        data, rows = observations.values[kept], observations.row_of[kept]
        self.tables = tables = {
            "data": observations.term.reduce(data),
            "data_counts": counts,
            "data_log_q": np.zeros(len(data)),
            "rows": rows,
            "leaders": np.unique(rows, return_index=True)[1],
            "log_ratio": np.float64(0),
        }
        for name, pool in pools.items():
            tables |= _pool_tables(name, pool, observations.term)
            if (n_rows := len(tables["leaders"])) * tables[name].size > MAX_ENTRIES:
                raise UnsupportedError(
                    f"The cost would evaluate phi for {n_rows:,} distinct row(s) of parameters at "
                    f"{tables[name].size:,} entries of the {name} pool, and the limit on their "
                    f"product is {MAX_ENTRIES:,}. Use a smaller pool, or GA."
                )
        if recipe.form.cy:
            tables["log_ratio"] = np.log(pools["reference"].size / len(observations))
            tables["data_log_q"] = pools["reference"].log_density(data)
            for i in np.flatnonzero(~np.isfinite(tables["data_log_q"]))[:1]:
                raise ValueError(
                    f"The reference has no density at the observation {data[i]}. It must be "
                    "positive wherever phi is: use a wider proposal."
                )
        self.formula = observations.formula(_build, tables, recipe, n_extra=self.n_extra)

    def influences(self, stencil: Stencil) -> list[Influence]:
        slopes = stencil.slopes(lambda params: self.formula.others(params, self.tables)[2:])
        sources = {"data": None} | {name: id(pool) for name, pool in self.pools.items()}
        return [
            Influence(scores, self.tables[f"{name}_counts"], source)
            for scores, (name, source) in zip(slopes, sources.items(), strict=True)
        ]

    @np.errstate(all="ignore")
    def partition(self, params: Params) -> PartitionEstimate:
        log_z, log_terms, *_ = self.formula.others(params, self.tables)
        observations = self.observations
        rows = 0 if len(log_z) == 1 else observations.row_of
        if self.recipe.log_z:
            return PartitionEstimate(log_z[rows], 0 * log_z[rows], np.inf)
        counts = self.tables[f"{list(self.pools)[-1]}_counts"]
        weights = np.exp(log_terms - log_terms.max(1, keepdims=True))
        ess = (weights @ counts) ** 2 / (weights**2 @ counts)
        stderr = np.sqrt(np.maximum(1 / ess - 1 / counts.sum(), 0))
        return PartitionEstimate(log_z[rows], stderr[rows], float(ess.min()))

    def doubt(self, params: Params) -> str:
        if not self.is_automatic or self.recipe.log_z:
            return ""
        ess, size = self.partition(params).ess, list(self.pools.values())[-1].size
        if ess >= min(_FEWEST_EFFECTIVE, max(2, _SMALLEST_SHARE * size)):
            return ""
        return (
            f"At the optimum only {ess:.1f} of the pool's {size:,} points count, so neither it nor "
            "its errors can be trusted. Raise noise_ratio, pass a better pool, or use GA."
        )
