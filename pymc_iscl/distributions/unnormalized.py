"""The distribution of an unnormalised log density."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logcdf, _logprob
from pytensor.compile import optdb
from pytensor.graph import Apply, Constant, FunctionGraph, Variable, node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_iscl.distributions.labels import follow
from pymc_iscl.distributions.normaliser import Normaliser
from pymc_iscl.distributions.observed import convert_observed
from pymc_iscl.distributions.site import Site
from pymc_iscl.distributions.stamp import (
    Stamp,
    calling_model,
    data_of,
    digest,
    one_while_unchanged,
    without_z,
)
from pymc_iscl.distributions.unprepared import DrawEvents, OnDemandLogZ, Source
from pymc_iscl.energy import Energy, Signature
from pymc_iscl.energy.relabelling import find_relabelling
from pymc_iscl.energy.trace import as_parameter
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.graphs import evaluate, is_data
from pymc_iscl.partition.fixed import points_in_support
from pymc_iscl.partition.general import log_z_graph
from pymc_iscl.partition.pool import Pool
from pymc_iscl.supports import Permutations, Support
from pymc_iscl.supports.base import check_support
from pymc_iscl.term import Term

type Prepared = tuple[tuple[Stamp, Normaliser], ...]


class UnnormalizedRV(RandomVariable):
    """A term's random variable. `prepare` gives a model's nodes a new op, with ``prepared`` pools.

    Copies of a model have nodes of their own, so preparing one leaves the others as they were.
    """

    name = "unnormalized"
    _print_name = ("Unnormalized", "\\operatorname{Unnormalized}")
    __props__ = (*RandomVariable.__props__, "term", "prepared")

    def __init__(self, *, term: Term, prepared: Prepared = (), **kwargs: Any) -> None:
        self.term, self.prepared = term, prepared
        signature = Signature(term.energy.signature.param_ndims, len(term.value_support.shape))
        defaults = {"signature": str(signature), "dtype": term.value_support.dtype}
        super().__init__(**(defaults | kwargs))

    def __str__(self) -> str:
        return f'unnormalized_rv{{"{self.signature}"}}'

    def _supp_shape_from_params(self, *_: Any, **__: Any) -> tuple[int, ...]:
        return self.term.value_support.shape

    def rng_fn(self, rng: np.random.Generator, *args: Any) -> np.ndarray:
        return Source(self.term).draw(args[:-1], args[-1], rng)


def _log_z_unprepared(
    op: UnnormalizedRV, value: TensorVariable, params: Sequence[TensorVariable]
) -> TensorVariable:
    term = op.term
    if (exact := term.exact_log_z(params)) is not None:
        return exact
    if term.pool is not None:
        points, log_weights = points_in_support(term.pool, term.support)
        return log_z_graph(term.energy, params, *map(pt.as_tensor, (points, log_weights)))
    data = term.reduce(evaluate(value)) if is_data(value) else None
    if all(isinstance(var, Constant) for var in graph_inputs(params)):
        values = [evaluate(param) for param in params]
        key = tuple(map(digest, values if data is None else [*values, data]))
        if (log_z := term.known_log_z.get(key)) is None:
            log_z = term.known_log_z[key] = Source(term, thorough=True).log_z(values, data)
        return pt.as_tensor(log_z, dtype="float64")
    return OnDemandLogZ(term, data, bool(op.prepared))(*params)


@_logprob.register(UnnormalizedRV)
def _logp(
    op: UnnormalizedRV,
    values: Sequence[TensorVariable],
    rng: Any,
    size: Any,
    *params: Any,
    **_: Any,
) -> TensorVariable:
    [value] = values
    if without_z.get():
        return op.term.log_phi(op.term.reduce(value), params)
    model = calling_model() if op.prepared else None
    if op.term.standard and not is_data(params[op.term.standard[0].index]):
        relabelling, term = op.term.standard
        value = relabelling.standardise(op.term.energy, value, params)
        op, params = UnnormalizedRV(term=term, prepared=op.prepared), (*relabelling.others(params),)
    for stamp, normaliser in op.prepared:
        if stamp.matches(value, params, model):
            pointwise, total = normaliser.logp(value, params)
            if stamp.factors is not None:
                one = one_while_unchanged(data_of(model) if model else [])
                pointwise, total = one * pointwise, one * (total - normaliser.total_offset())
            return Site(op.term, normaliser)(pointwise, total, value, *params)
    log_phi = op.term.log_phi(op.term.reduce(value), params)
    pointwise = log_phi - _log_z_unprepared(op, value, params)
    return Site(op.term)(pointwise, pointwise.sum(), value, *params)


@_logcdf.register(UnnormalizedRV)
def _refuse_logcdf(op: UnnormalizedRV, *_: Any, **__: Any) -> None:
    raise UnsupportedError(
        "Unnormalized has no distribution function, so pm.Censored and pm.Truncated do not apply. "
        "To truncate it, narrow its support: support=iscl.supports.Interval(lower, upper)."
    )


@_support_point.register(UnnormalizedRV)
def _typical_value(op: UnnormalizedRV, rv: TensorVariable, *_: Any) -> TensorVariable:
    return pt.broadcast_to(op.term.typical_value, rv.shape)


@_default_transform.register(UnnormalizedRV)
def _transform(op: UnnormalizedRV, rv: TensorVariable) -> Any:
    return op.term.value_support.transform()


@node_rewriter([UnnormalizedRV])
def _draw_in_python(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    return DrawEvents(node.op.term, node.outputs[1].type).make_node(*node.inputs).outputs


optdb.register("iscl_draw_in_python", in2out(_draw_in_python), "fast_run", position=40)


def random_variable(
    *params: TensorVariable, term: Term, size: Any = None, rng: Any = None
) -> TensorVariable:
    rng = rng or pt.random.shared_rng(seed=None)
    try:
        _, rv = UnnormalizedRV(term=term)(*params, size=size, rng=rng, return_next_rng=True)
        batches = zip(params, term.energy.signature.param_ndims, strict=True)
        known = [rv.type.shape[: rv.ndim - len(term.value_support.shape)]]
        known += [param.type.shape[: param.ndim - ndim] for param, ndim in batches]
        np.broadcast_shapes(*([length or 1 for length in shape] for shape in known))
    except ValueError as error:
        raise ValueError(
            f"Parameters of shapes {[param.type.shape for param in params]} do not broadcast "
            'against the observations. A vector parameter needs a signature, like "(k),()->()".'
        ) from error
    return rv


def _is_drawn_from(param: TensorVariable, support: Support) -> bool:
    """Whether a parameter holds whole events of a random variable on the same permutations."""
    op = param.owner and param.owner.op
    if isinstance(op, UnnormalizedRV):
        return isinstance(op.term.support, Permutations) and op.term.support.shape == support.shape
    if isinstance(op, Subtensor | AdvancedSubtensor | DimShuffle):
        source = param.owner.inputs[0]
        is_shuffle = isinstance(op, DimShuffle)
        last = op.new_order[-1] if is_shuffle else max(len(op.idx_list), source.ndim - 1)
        return last == source.ndim - 1 and _is_drawn_from(source, support)
    return False


def _with_standard(term: Term, params: Sequence[TensorVariable]) -> Term:
    """The term, told of any latent consensus on which its Z does not depend."""
    energy, support = term.energy, term.support
    for index, param in enumerate(params):
        suits = isinstance(support, Permutations) and energy.params[index].ndim == 1
        if suits and _is_drawn_from(param, support) and (found := find_relabelling(energy, index)):
            standard = Term(found.at_identity(energy), support, None, support.interior_point)
            return replace(term, standard=(found, standard))
    return term


class Unnormalized(pm.Distribution):
    """A distribution known up to its normaliser: phi(x | params) / Z(params).

    Parameters
    ----------
    name : str
    *params : tensor_like
        Each is (..., *core). Leading axes broadcast against the observations.
    log_phi : callable
        ``log_phi(x, *params)``, written in PyTensor for ONE observation. It returns a scalar.
    support : Support
        One of `pymc_iscl.supports`. It gives the shape of one observation.
    signature : str, optional
        Core dimensions, such as ``"(k),()->(d)"``. By default every parameter is a scalar.
    pool : Pool, optional
        Points for Zhat, used as given and never adapted. By default the pool is automatic.
    **kwargs
        As for any PyMC distribution: ``observed`` (..., *event), ``dims``, ``shape`` and so on.
    """

    rv_type = UnnormalizedRV
    rv_op = staticmethod(random_variable)

    def __new__(
        cls, name: str, *params: Any, support: Support, observed: Any = None, **kwargs: Any
    ) -> TensorVariable:
        check_support(support)
        if observed is not None:
            params = tuple(follow(param, observed) for param in params)
            dims = kwargs.get("dims")
            observed, kwargs["typical"] = convert_observed(name, observed, support, dims)
        if isinstance(support, Permutations) and np.ma.is_masked(observed):
            is_partial = (observed.mask.any(-1) & ~observed.mask.all(-1)).any()
            kwargs["completed"] = observed.data.astype("int64") if is_partial else None
        return super().__new__(cls, name, *params, support=support, observed=observed, **kwargs)

    @classmethod
    def dist(
        cls,
        *params: Any,
        log_phi: Callable[..., Any],
        support: Support,
        signature: str | None = None,
        pool: Pool | None = None,
        typical: np.ndarray | None = None,
        completed: np.ndarray | None = None,
        **kwargs: Any,
    ) -> TensorVariable:
        """The distribution outside a model. ``typical`` is an event at which samplers start."""
        check_support(support)
        if pool is not None and not isinstance(pool, Pool):
            raise TypeError(
                f"pool must be an iscl.Pool, such as Pool.draw(proposal, size): {pool!r}"
            )
        if pool is not None and pool.points.shape[1:] != support.shape:
            raise ValueError(
                f"The pool's points have shape {pool.points.shape[1:]}, but the events of "
                f"{support!r} have shape {support.shape}."
            )
        tensors = [as_parameter(param) for param in params]
        parsed = Signature.parse(signature, len(params), support.shape)
        if not params and callable(log_phi):
            # The parameters' shapes tell a pool of its rows, so an energy needs one.
            given, tensors, parsed = log_phi, [as_parameter(0.0)], replace(parsed, param_ndims=(0,))
            log_phi = lambda x, _: given(x)  # noqa: E731
        energy = Energy(log_phi, tensors, parsed, support.shape, support.argument_dtype)
        typical = support.interior_point if typical is None else typical
        term = Term(energy, support, pool, typical, completed)
        term = _with_standard(term, tensors) if pool is None else term
        return super().dist(tensors, term=term, **kwargs)
