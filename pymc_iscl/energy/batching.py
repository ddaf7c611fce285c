"""Make a graph of one event safe to batch.

PyTensor batches a graph one step at a time. That is wrong for a step whose length depends on the
event, such as ``x[x > 0]``, and impossible for a lazy branch. Such steps are closed in an inner
graph, which runs once for each event.
"""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import IfElse
from pytensor.graph import Apply, Variable, graph_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, ARange
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.exceptions import ShapeError
from pytensor.tensor.shape import Shape, Shape_i

_LONGEST = 10**6
_check_length = CheckAndRaise(
    ValueError,
    f"log_phi builds an array of over {_LONGEST:,} entries, whose length depends on x. Write it "
    "in closed form (pt.gammaln(x + 1) for the log of x!), or give the support an upper bound.",
)


def _spread(nodes: Sequence[Apply], varying: set[Variable]) -> None:
    """Add the variables that depend on the values of the varying ones, not just on their shapes."""
    for node in nodes:
        if not isinstance(node.op, Shape | Shape_i) and not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)


def _shape(variable: Variable) -> tuple[int | None, ...]:
    return getattr(variable.type, "shape", ())


def _length_varies(node: Apply, varying: set[Variable]) -> bool:
    if isinstance(node.op, Elemwise | DimShuffle) or varying.isdisjoint(node.inputs):
        return False
    shapes = [tuple(pt.lscalar() for _ in _shape(var)) for var in node.inputs]
    try:
        inferred = node.op.infer_shape(node, shapes)
    except (AttributeError, NotImplementedError, ShapeError):
        return True
    lengths = [n for shape in inferred for n in shape or () if isinstance(n, Variable)]
    _spread(list(toposort(lengths, blockers=node.inputs)), varying)
    return not varying.isdisjoint(lengths)


def batchable(output: Variable, inputs: Sequence[Variable]) -> Variable:
    """The same function of the inputs, in a form that ``vectorize_graph`` gets right."""
    nodes, varying = list(toposort([output])), set(inputs)
    _spread(nodes, varying)
    ragged: set[Variable] = set()
    ends, guards = [], {}
    for node in nodes:
        is_inside = isinstance(node.op, IfElse) or not ragged.isdisjoint(node.inputs)
        open_ended = [var for var in node.outputs if None in _shape(var)]
        if open_ended and (is_inside or _length_varies(node, varying)):
            ragged.update(open_ended)
            if isinstance(node.op, ARange | Alloc):
                first, *rest = node.inputs
                fits = pt.stack([abs(n) <= _LONGEST for n in rest]).all()
                guards[node.outputs[0]] = node.op(_check_length(first, fits), *rest)
        if is_inside:
            ends += [var for var in node.outputs if var not in ragged]

    def closed(end: Variable) -> Variable:
        sources = set(ancestors([end]))
        used = [var for var in inputs if var in sources]
        inner = graph_replace(end, guards, strict=False) if guards else end
        return OpFromGraph(used, [inner], inline=False)(*used) if used else end

    if output in ragged or output in ends:
        return closed(output)
    return (
        graph_replace(output, {end: closed(end) for end in ends}, strict=False) if ends else output
    )
