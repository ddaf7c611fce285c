"""The random variable of a term, and its log density."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph import Apply, Constant, FunctionGraph, Variable, node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from pymc_iscl.backend.evaluate import evaluate, is_data
from pymc_iscl.backend.ops import Dispatched
from pymc_iscl.distributions.core.fingerprint import (
    DataFingerprint,
    calling_model,
    data_of,
    digest,
    one_while_unchanged,
    without_z,
)
from pymc_iscl.distributions.core.marker import TermMarker
from pymc_iscl.distributions.core.ops import DrawEvents, OnDemandLogZ
from pymc_iscl.energy import Signature
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.normalisers.base import Normaliser
from pymc_iscl.normalisers.on_demand import Source
from pymc_iscl.pools.given import points_in_support
from pymc_iscl.pools.log_z.graph import log_z_graph
from pymc_iscl.term import Term

type Prepared = tuple[tuple[DataFingerprint, Normaliser], ...]


class UnnormalizedRV(RandomVariable, Dispatched):
    """A term's random variable. `prepare` gives a model's nodes a new op, with ``prepared`` pools.

    Copies of a model have nodes of their own, so preparing one leaves the others as they were.
    """

    name = "unnormalized"
    _print_name = ("Unnormalized", "\\operatorname{Unnormalized}")
    __props__ = (*RandomVariable.__props__, "term", "prepared")
    rules = ("logp", "logcdf", "support_point", "default_transform")

    def __init__(self, *, term: Term, prepared: Prepared = (), **kwargs: Any) -> None:
        self.term, self.prepared = term, prepared
        signature = Signature(term.energy.signature.param_ndims, len(term.value_support.shape))
        defaults = {"signature": str(signature), "dtype": term.value_support.dtype}
        super().__init__(**(defaults | kwargs))

    def with_pools(self, prepared: Prepared) -> "UnnormalizedRV":
        props: dict[str, Any] = {name: getattr(self, name) for name in self.__props__}
        props["prepared"] = prepared
        return UnnormalizedRV(**props)

    def __str__(self) -> str:
        return f'unnormalized_rv{{"{self.signature}"}}'

    def _supp_shape_from_params(self, *_: Any, **__: Any) -> tuple[int, ...]:
        return self.term.value_support.shape

    def rng_fn(self, rng: np.random.Generator, *args: Any) -> np.ndarray:
        return Source(self.term).draw(args[:-1], args[-1], rng)

    def logp(
        self, values: Sequence[TensorVariable], rng: Any, size: Any, *params: Any, **_: Any
    ) -> TensorVariable:
        [value] = values
        if without_z.get():
            return self.term.log_phi(self.term.reduce(value), params)
        model = calling_model() if self.prepared else None
        term = self.term
        if term.standard and not is_data(params[term.standard[0].index]):
            relabelling, term = term.standard
            value = relabelling.standardise(self.term.energy, value, params)
            params = (*relabelling.others(params),)
        for fingerprint, normaliser in self.prepared:
            if fingerprint.matches(value, params, model):
                is_public = fingerprint.factors is not None
                pointwise, total = normaliser.absolute_logp(value, params, in_sum=is_public)
                pointwise, total = term.with_missing((pointwise, total), value, params)
                if is_public:
                    one = one_while_unchanged(data_of(model) if model else [])
                    pointwise, total = one * pointwise, one * total
                return TermMarker(term, normaliser)(pointwise, total, value, *params)
        log_phi = term.log_phi(term.reduce(value), params)
        pointwise = log_phi - _log_z_unprepared(term, value, params, bool(self.prepared))
        logp = term.with_missing((pointwise, pointwise.sum()), value, params)
        return TermMarker(term)(*logp, value, *params)

    def logcdf(self, *_: Any, **__: Any) -> None:
        raise UnsupportedError(
            "Unnormalized has no distribution function, so pm.Censored and pm.Truncated do not "
            "apply. To truncate it, narrow its support: "
            "support=iscl.supports.Interval(lower, upper)."
        )

    def support_point(self, rv: TensorVariable, *_: Any) -> TensorVariable:
        return pt.broadcast_to(self.term.typical_value, rv.shape)

    def default_transform(self, rv: TensorVariable) -> Any:
        return self.term.value_support.transform()


def term_of(variable: Any) -> Term | None:
    """The term of a random variable of ours."""
    node = variable.owner if isinstance(variable, Variable) else None
    return node.op.term if node and isinstance(node.op, UnnormalizedRV) else None


def _log_z_unprepared(
    term: Term, value: TensorVariable, params: Sequence[TensorVariable], stale: bool
) -> TensorVariable:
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
    return OnDemandLogZ(term, data, stale)(*params)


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
        known = [rv.type.shape[: rv.ndim - len(term.value_support.shape)]]
        known += term.energy.signature.batch_shapes([param.type for param in params])
        np.broadcast_shapes(*([length or 1 for length in shape] for shape in known))
    except ValueError as error:
        raise ValueError(
            f"Parameters of shapes {[param.type.shape for param in params]} do not broadcast "
            'against the observations. A vector parameter needs a signature, like "(k),()->()".'
        ) from error
    return rv
