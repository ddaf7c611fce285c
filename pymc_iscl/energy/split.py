"""The exponential-family form of an energy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, FunctionGraph, Variable, clone_replace, node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor import TensorVariable
from pytensor.tensor.rewriting.basic import constant_folding
from pytensor.tensor.shape import Shape

from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.energy.expansion import Expander, NotSeparable
from pymc_iscl.energy.trace import Energy, Params, batched

MAX_STATISTICS = 4096
_PROBES = 16


@dataclass(frozen=True, eq=False)
class Split:
    """log phi = natural . statistics + base + offset, as graphs of an `Energy`'s inputs.

    ``natural`` (size,) and ``offset`` depend on the parameters, ``statistics`` (size,) and
    ``base`` on x. All four depend on ``centre``, an event near the mass of phi.
    """

    centre: TensorVariable
    natural: TensorVariable
    statistics: TensorVariable
    base: TensorVariable
    offset: TensorVariable
    size: int


@node_rewriter([Shape])
def _known_shape(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    shape = node.inputs[0].type.shape
    return None if None in shape else [pt.constant(np.array(shape, dtype="int64"))]


def _with_static_shapes(output: Variable, sized: dict[Variable, Variable]) -> Variable:
    fgraph = FunctionGraph(
        outputs=[clone_replace(output, sized, rebuild_strict=False)], clone=True, copy_inputs=False
    )
    in2out(_known_shape, constant_folding).rewrite(fgraph)
    return fgraph.outputs[0]


def _concatenate(pieces: Sequence[TensorVariable]) -> TensorVariable:
    if all(piece.ndim == 0 for piece in pieces):
        return pt.stack(pieces)
    return pt.concatenate([piece.ravel() for piece in pieces])


def find_split(
    energy: Energy, example: Params, events: np.ndarray, most: float = MAX_STATISTICS
) -> Split | None:
    """The split that the graph shows, if it reproduces log phi with at ``most`` so many terms.

    ``example`` is one value of the parameters, and ``events`` (n, *event) are typical ones.
    """
    rng = np.random.default_rng(0)
    x = _scattered(events[rng.integers(len(events), size=_PROBES)].astype(energy.x.dtype), rng)
    params = [np.broadcast_to(value, (_PROBES, *value.shape)) for value in example]
    params = [_scattered(value, rng) if value.dtype.kind == "f" else value for value in params]
    split = _expanded(energy, example)
    return split if split and split.size <= most and _reproduces(split, energy, x, params) else None


def _scattered(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The values with their second half moved, since a zero or a tie can hide a wrong term."""
    values, half = values.copy(), len(values) // 2
    moved = values[half:]
    if values.dtype.kind != "f":
        moved[:] = rng.choice(np.union1d(values, [0, 1]), moved.shape)
    elif moved.ndim > 2 and moved.shape[-1] == moved.shape[-2]:
        # A symmetric or triangular matrix stays so.
        factors = rng.uniform(0.9, 1.1, moved.shape)
        moved[:] = (moved if moved.any() else 0.1) * factors * factors.mT
    else:
        moved[:] = np.where(moved == 0, 0.1, moved) * rng.uniform(0.7, 1.3, moved.shape)
    return values


@np.errstate(all="ignore")
def _reproduces(split: Split, energy: Energy, x: np.ndarray, params: Params) -> bool:
    """Whether the split gives log phi at each pair of an event and a value of the parameters."""
    theirs = np.array([energy.reference(x[i], [p[i] for p in params]) for i in range(len(x))])
    known = np.isfinite(theirs)
    if not known.any():
        return True
    inputs = [batched(var, None) for var in (energy.x, *energy.params)]
    terms = pt.concatenate([split.natural * split.statistics, [split.base, split.offset]])
    graph = energy.bind(terms, inputs[1:], {energy.x: inputs[0], split.centre: inputs[0][0]})
    [ours] = ArrayFunction(inputs, [graph], simplify=False)(*(a[known] for a in (x, *params)))
    is_close = abs(ours.sum(1) - theirs[known]) <= 1e-6 * (1 + abs(ours).sum(1))
    return bool(np.isfinite(ours).all() and is_close.all())


def _expanded(energy: Energy, example: Params) -> Split | None:
    sized = {
        var: pt.specify_shape(var, value.shape) if None in var.type.shape else var
        for var, value in zip(energy.params, example, strict=True)
    }
    centre, zero = energy.x.type(), pt.constant(np.float64(0))
    expander = Expander(energy.x, centre, energy.params)
    try:
        products = expander(_with_static_shapes(energy.output, sized))
    except (NotSeparable, RecursionError):
        return None
    varying = [p for p in products if p.atoms and expander.has_params(p.coefficient)]
    if not varying:
        return None
    natural = _concatenate([product.coefficient for product in varying])
    [values] = ArrayFunction([centre, *energy.params], [natural], simplify=False)(
        np.zeros(energy.event_shape), *example
    )
    fixed = [p for p in products if p.atoms and not expander.has_params(p.coefficient)]
    return Split(
        centre=centre,
        natural=natural,
        statistics=_concatenate([product.statistic for product in varying]),
        base=sum((product.value for product in fixed), zero),
        offset=sum((product.coefficient for product in products if not product.atoms), zero),
        size=values.size,
    )
