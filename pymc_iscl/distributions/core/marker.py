"""A marker that shows where a term's log density stands in a model's graph."""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, FunctionGraph, Variable, node_rewriter
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import Reshape

from pymc_iscl.backend.ops import Dispatched
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.term import Term


class TermMarker(Dispatched):
    """Takes (pointwise, total, value, *params) and returns ``pointwise``.

    Rewriting removes the marker, and replaces its sum by ``total``, which may cost far less.
    """

    view_map = {0: [0]}  # noqa: RUF012
    rules = ("vectorize",)

    def __init__(self, term: Term, normaliser: Any = None) -> None:
        self.term, self.normaliser = term, normaliser

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [inputs[0].type()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = inputs[0]

    def infer_shape(self, node: Apply, shapes: list[tuple]) -> list[tuple]:
        return shapes[:1]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i == 0] for i in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        return [cotangents[0], *(disconnected_type() for _ in inputs[1:])]

    def vectorize(self, node: Apply, pointwise: Variable, *inputs: Variable) -> list[Variable]:
        if self.normaliser or self.term.pool is None:
            return [pointwise]
        # The error of a given pool is still to be measured, so its marker stays.
        cores = (len(self.term.value_support.shape), *self.term.energy.signature.param_ndims)
        aligned = []
        for new, old, core in zip(inputs[1:], node.inputs[2:], cores, strict=True):
            added, lacking = new.ndim - old.ndim, node.outputs[0].ndim - (old.ndim - core)
            aligned.append(pt.expand_dims(new, tuple(range(added, added + lacking))))
        return [self(pointwise, pointwise.sum(), *aligned)]


def refuse_hidden(graphs: Sequence[Variable], is_inner: bool = False) -> None:
    """Raise if a given pool is used where its error cannot be measured."""
    for node in toposort(graphs):
        if isinstance(node.op, HasInnerGraph):
            refuse_hidden(node.op.inner_outputs, True)
        elif isinstance(node.op, TermMarker):
            refuse_hidden([node.op.term.energy.output], True)
            if is_inner and node.op.term.pool:
                raise UnsupportedError(
                    "The error of a pool inside a scan or inside another log_phi cannot be "
                    "measured. Call log_partition once, outside it, on a batch of parameters."
                )


def unravelled(factor: Variable) -> Variable:
    """A log density as it was before PyMC flattened it, as it does for partly missing data."""
    while factor.owner is not None and isinstance(factor.owner.op, Reshape | DimShuffle):
        factor = factor.owner.inputs[0]
    return factor


@node_rewriter([TermMarker])
def _remove(fgraph: FunctionGraph, node: Apply) -> dict[Variable, Variable]:
    [output], (pointwise, total, *_) = node.outputs, node.inputs
    sums = {
        user.outputs[0]: total
        for user in fgraph.apply_nodes
        if isinstance(user.op, Sum)
        and user.outputs[0].ndim == 0
        and unravelled(user.inputs[0]) is output
    }
    is_used_otherwise = output in ancestors(fgraph.outputs, blockers=sums)
    return sums | {output: pointwise} if is_used_otherwise else sums


def without_markers(graph: Variable) -> Variable:
    fgraph = FunctionGraph(outputs=[graph], clone=True, copy_inputs=False)
    in2out(_remove).rewrite(fgraph)
    return fgraph.outputs[0]


# Samplers canonicalize before they differentiate, so the gradient is that of the total too.
# A pass over the whole graph comes before the rewrite that drops the sum of a scalar.
optdb["canonicalize"].register("iscl_remove_marker", in2out(_remove), "fast_run", "fast_compile")
optdb.register("iscl_remove_markers", in2out(_remove), "minimum_compile", position=0.05)
