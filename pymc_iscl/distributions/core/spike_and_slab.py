"""A prior that is exactly zero, or else a draw from a slab."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import (
    change_dist_size,
    convert_dims,
    convert_shape,
    shape_from_dims,
)
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import BernoulliRV
from pytensor.tensor.random.op import RNGConsumerOp

from pymc_iscl.backend.evaluate import evaluate, is_data
from pymc_iscl.backend.ops import Dispatched

# What follows the prior's name in those of its two free variables.
INCLUDED, SLAB = "_included", "_slab"


class IndicatorRV(BernoulliRV, Dispatched):
    """Whether an entry is in its slab."""

    rules = ("support_point",)

    def support_point(self, rv: TensorVariable, rng: Any, size: Any, p: Any) -> TensorVariable:
        # The mode is then sought with every entry free, which is where each has a curvature.
        return pt.full(rv.shape, p > 0, rv.dtype)


class Parts(NamedTuple):
    """The name of a `SpikeAndSlab`, and its free variables."""

    name: str
    included: TensorVariable
    slab: TensorVariable

    @property
    def inclusion(self) -> TensorVariable:
        return self.included.owner.inputs[2]


def spikes_and_slabs(model: pm.Model) -> list[Parts]:
    free = {rv.name: rv for rv in model.free_RVs}
    names = (n.removesuffix(INCLUDED) for n, rv in free.items() if type(rv.owner.op) is IndicatorRV)
    return [Parts(n, free[n + INCLUDED], free[n + SLAB]) for n in names if n + SLAB in free]


def _check_slab(slab: Any, model: pm.Model) -> None:
    op = slab.owner.op if isinstance(slab, TensorVariable) and slab.owner else None
    if not isinstance(op, RNGConsumerOp) or slab in model.basic_RVs:
        raise TypeError(
            f"slab must come from .dist(), as in pm.Normal.dist(0, 0.5); got {slab!r}. Its "
            "parameters may be variables of the model."
        )
    if op.ndim_supp or not slab.dtype.startswith("float") or op.name in ("flat", "half_flat"):
        raise ValueError(
            "slab must be a proper, continuous distribution of one number, such as "
            f"pm.Normal.dist(0, 0.5); got {op.name}. Give many entries with shape= or dims=."
        )


def SpikeAndSlab(
    name: str, slab: TensorVariable, inclusion: Any = 0.5, *, shape: Any = None, dims: Any = None
) -> TensorVariable:
    """A prior under which each entry is exactly 0, or else a draw from ``slab``.

    It adds the free variables ``{name}_included`` and ``{name}_slab`` to the model. `sample` moves
    them together, and `inclusion` tabulates the evidence for each entry.

    Parameters
    ----------
    name : str
    slab : unnamed distribution
        Any proper, continuous, univariate ``.dist()``. Its parameters may be model variables.
    inclusion : tensor_like
        The prior probability that an entry is not 0. It may be a model variable.
    shape, dims : optional
        As for any PyMC distribution.
    """
    model, p = pm.modelcontext(None), pt.as_tensor_variable(inclusion).astype("float64")
    _check_slab(slab, model)
    if is_data(p) and not np.all((evaluate(p) >= 0) & (evaluate(p) <= 1)):
        raise ValueError(f"inclusion must be a probability, from 0 to 1; got {evaluate(p)}.")
    if shape is not None:
        shape = convert_shape(shape)
    elif dims is not None:
        shape = shape_from_dims(convert_dims(dims), model)
    else:
        shape = pt.broadcast_shape(slab, p)
    sizes = pt.empty(shape).type.shape
    for what, given in (("inclusion", p), ("slab", slab)):
        own = given.type.shape[::-1]
        if len(own) > len(sizes) or any(
            m and n not in (None, 1, m) for n, m in zip(own, sizes[::-1], strict=False)
        ):
            raise ValueError(f"{what} has shape {own[::-1]}, but {name} has shape {sizes}.")
    rng = pt.random.shared_rng(seed=None)
    _, indicator = IndicatorRV()(p, size=shape, rng=rng, return_next_rng=True)
    included = model.register_rv(indicator, name + INCLUDED, dims=dims)
    weights = model.register_rv(change_dist_size(slab, shape), name + SLAB, dims=dims)
    return pm.Deterministic(name, pt.switch(included, weights, 0.0), dims=dims)
