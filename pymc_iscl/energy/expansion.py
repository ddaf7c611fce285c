"""Expand a graph of x and parameters into a sum of products f(parameters) g(x)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable, graph_replace, vectorize_graph
from pytensor.graph.traversal import ancestors, explicit_graph_inputs
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import ExtractDiag, Join, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_iscl.backend.evaluate import evaluate, is_data
from pymc_iscl.backend.numpy_ops import SOLVERS

_MAX_PRODUCTS = 200
_MAX_POWER = 12
_REARRANGING = (Subtensor, AdvancedSubtensor, Reshape, SpecifyShape, ExtractDiag)


class NotSeparable(Exception):
    """The graph is no finite sum of products, as far as these rules can tell."""


@dataclass(frozen=True)
class Product:
    """``coefficient * prod(atoms)``, summed over its ``summed`` leading axes.

    The coefficient is free of x, and the atoms are free of the parameters.
    """

    coefficient: TensorVariable
    atoms: tuple[TensorVariable, ...] = ()
    summed: int = 0

    @property
    def statistic(self) -> TensorVariable:
        return reduce(pt.mul, self.atoms)

    @property
    def value(self) -> TensorVariable:
        return (self.coefficient * self.statistic).sum(tuple(range(self.summed)))

    def apply(self, function: Callable[[TensorVariable], TensorVariable]) -> "Product":
        atoms = (function(self.statistic),) if self.atoms else ()
        return Product(function(self.coefficient), atoms, self.summed)


type Expansion = list[Product]


def _add(*expansions: Expansion) -> Expansion:
    merged: dict[tuple, Product] = {}
    for product in (product for expansion in expansions for product in expansion):
        key = (product.summed, *sorted(map(id, product.atoms)))
        if key in merged:
            coefficient = merged[key].coefficient + product.coefficient
            product = Product(coefficient, merged[key].atoms, product.summed)
        merged[key] = product
    if len(merged) > _MAX_PRODUCTS:
        raise NotSeparable
    return list(merged.values())


def _multiply(left: Expansion, right: Expansion) -> Expansion:
    def times(a: Product, b: Product) -> Product:
        if a.summed and b.summed:
            a = a.apply(lambda t: pt.expand_dims(t, tuple(range(a.summed, a.summed + b.summed))))
        return Product(a.coefficient * b.coefficient, a.atoms + b.atoms, a.summed + b.summed)

    return _add([times(a, b) for a in left for b in right])


def _scale(expansion: Expansion, factor: TensorVariable | float) -> Expansion:
    return [Product(p.coefficient * factor, p.atoms, p.summed) for p in expansion]


def _sum_axis(product: Product, axis: int, length: int) -> Product:
    """Sum over one axis, counted from the right."""
    coefficient = product.coefficient
    if not product.atoms or product.statistic.type.broadcastable[axis]:
        repeats = length if coefficient.type.broadcastable[axis] else 1
        atoms = (product.statistic.squeeze(axis),) if product.atoms else ()
        return Product(coefficient.sum(axis) * repeats, atoms, product.summed)
    if coefficient.type.broadcastable[axis]:
        return Product(coefficient.squeeze(axis), (product.statistic.sum(axis),), product.summed)
    moved = product.apply(lambda tensor: pt.moveaxis(tensor, axis, 0))
    return Product(moved.coefficient, moved.atoms, product.summed + 1)


def _constant(variable: Variable) -> float | None:
    values = np.unique(evaluate(variable)) if is_data(variable) else np.empty(0)
    return float(values[0]) if len(values) == 1 else None


class Expander:
    """Expands graphs of ``x`` and ``params``.

    Each function of x is measured from its value at ``centre``. Expanding (x - mu)**4 about
    zero would lose every digit where x is far from zero.
    """

    def __init__(self, x: Variable, centre: Variable, params: Sequence[Variable]) -> None:
        self.x, self.centre, self.params = x, centre, set(params)
        self._known: dict[Variable, Expansion] = {}

    def has_params(self, variable: Variable) -> bool:
        return not self.params.isdisjoint(explicit_graph_inputs([variable]))

    def has_x(self, variable: Variable) -> bool:
        return self.x in ancestors([variable])

    def __call__(self, variable: TensorVariable) -> Expansion:
        if variable not in self._known:
            self._known[variable] = self._expand(variable)
        return self._known[variable]

    def _expand(self, variable: TensorVariable) -> Expansion:
        if not self.has_x(variable):
            return [Product(variable.astype("float64"))]
        if not self.has_params(variable):
            atom = variable.astype("float64")
            at_centre = self.centre
            if atom is not self.x:
                at_centre = graph_replace(atom, {self.x: self.centre})
                at_centre = pt.switch(abs(at_centre) < np.inf, at_centre, 0.0)
            one = pt.constant(np.ones((1,) * atom.ndim))
            return [Product(at_centre), Product(one, (atom - at_centre,))]
        node = variable.owner
        op = node.op.core_op if isinstance(node.op, Blockwise) else node.op
        if variable.dtype == "bool":
            raise NotSeparable
        if isinstance(op, Elemwise):
            return self._elementwise(node)
        if isinstance(op, Sum):
            return self._sum(node)
        if isinstance(op, DimShuffle):
            return [self._shuffle(product, op) for product in self(node.inputs[0])]
        if isinstance(op, Dot):
            left, right = node.inputs
            return self((left[..., :, :, None] * right[..., None, :, :]).sum(-2))
        if isinstance(op, Subtensor | AdvancedSubtensor) and not self.has_x(node.inputs[0]):
            return self._lookup(node)
        if isinstance(op, MakeVector | Join):
            pieces = range(len(node.inputs))
            return _add(*(self._rearrange(node, i, pieces) for i in pieces))
        if isinstance(op, _REARRANGING):
            return self._rearrange(node, 0, [0])
        if isinstance(op, CumOp) and op.mode == "add":
            return self._linear(node, 0)
        if isinstance(op, SOLVERS):
            return self._linear(node, 1)
        raise NotSeparable

    def _elementwise(self, node: Apply) -> Expansion:
        op, (first, *rest) = node.op.scalar_op, node.inputs
        match op:
            case ps.Add():
                return _add(*map(self, node.inputs))
            case ps.Sub():
                return _add(self(first), _scale(self(rest[0]), -1.0))
            case ps.Neg():
                return _scale(self(first), -1.0)
            case ps.Identity() | ps.Cast() if node.outputs[0].dtype == "float64":
                return self(first)
            case ps.Mul():
                return reduce(_multiply, map(self, node.inputs))
            case ps.Sqr():
                return _multiply(self(first), self(first))
            case ps.TrueDiv():
                factor, statistic = self._factors(rest[0])
                return _multiply(_scale(self(first), 1 / factor), self(1 / statistic))
            case ps.Pow() if (power := _constant(rest[0])) is not None:
                if power.is_integer() and 1 <= power <= _MAX_POWER:
                    return reduce(_multiply, [self(first)] * int(power))
                factor, statistic = self._factors(first)
                return _scale(self(statistic**power), factor**power)
            case ps.Abs() | ps.Sqrt() | ps.Reciprocal():
                factor, statistic = self._factors(first)
                return _scale(self(node.op(statistic)), node.op(factor))
            case ps.Log():
                factor, statistic = self._factors(first)
                return _add(self(pt.log(factor)), self(pt.log(statistic)))
            case ps.Exp():
                shift, statistic = self._addends(first)
                return _scale(self(pt.exp(statistic)), pt.exp(shift))
            case ps.Cos() | ps.Sin():
                shift, statistic = self._addends(first)
                slope = -pt.sin(shift) if isinstance(op, ps.Cos) else pt.cos(shift)
                return self(node.op(shift) * pt.cos(statistic) + slope * pt.sin(statistic))
            case ps.Switch():
                return self._switch(*node.inputs)
        raise NotSeparable

    def _factors(self, variable: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        """Write a variable as f(parameters) * g(x)."""
        one = pt.constant(np.ones((1,) * variable.ndim))
        if not self.has_x(variable):
            return variable.astype("float64"), one
        if not self.has_params(variable):
            return one, variable.astype("float64")
        op = variable.owner.op
        if isinstance(op, Elemwise) and isinstance(op.scalar_op, ps.Mul | ps.TrueDiv | ps.Sqr):
            factors, statistics = zip(*map(self._factors, variable.owner.inputs), strict=True)
            return op(*factors), op(*statistics)
        raise NotSeparable

    def _addends(self, variable: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        """Write a variable as f(parameters) + g(x)."""
        varying = [product for product in self(variable) if product.atoms]
        if any(self.has_params(product.coefficient) for product in varying):
            raise NotSeparable
        shift = sum(product.coefficient for product in self(variable) if not product.atoms)
        return shift, sum(product.value for product in varying)

    def _switch(self, condition: Variable, when: Variable, otherwise: Variable) -> Expansion:
        if self.has_x(condition) and self.has_params(condition):
            raise NotSeparable
        if _constant(otherwise) == -np.inf:
            return _add(self(when), self(pt.switch(condition, 0.0, -np.inf)))
        if _constant(when) == -np.inf:
            return _add(self(otherwise), self(pt.switch(condition, -np.inf, 0.0)))

        def masked(product: Product, keep: TensorVariable) -> Product:
            # A switch, not a product with the mask: the other branch may be NaN.
            if not self.has_x(keep):
                coefficient = pt.switch(keep, product.coefficient, 0.0)
                return Product(coefficient, product.atoms, product.summed)
            statistic = pt.switch(keep, product.statistic if product.atoms else 1.0, 0.0)
            return Product(product.coefficient, (statistic.astype("float64"),), product.summed)

        holds = pt.neq(condition, 0)
        return _add(
            [masked(product, holds) for product in self(when)],
            [masked(product, ~holds) for product in self(otherwise)],
        )

    def _sum(self, node: Apply) -> Expansion:
        [summand] = node.inputs
        shape, expansion = self._shape(summand), self(summand)
        for axis in range(summand.ndim) if node.op.axis is None else sorted(node.op.axis):
            expansion = [_sum_axis(p, axis - summand.ndim, shape[axis]) for p in expansion]
        return _add(expansion)

    @staticmethod
    def _shuffle(product: Product, op: DimShuffle) -> Product:
        moved = [axis if axis == "x" else axis + product.summed for axis in op.new_order]
        return product.apply(lambda tensor: tensor.dimshuffle(*range(product.summed), *moved))

    @staticmethod
    def _shape(variable: Variable) -> tuple[int, ...]:
        if None in variable.type.shape:
            raise NotSeparable
        return variable.type.shape

    def _as_function_of(
        self, node: Apply, position: int, zeroed: Sequence[int] = ()
    ) -> Callable[[TensorVariable], TensorVariable]:
        """The node as a function of a batch of values of one input; the others are free of x."""
        inputs = [
            pt.zeros(self._shape(var)) if i in zeroed else var for i, var in enumerate(node.inputs)
        ]
        inputs[position] = operand = pt.tensor(
            dtype="float64", shape=self._shape(node.inputs[position])
        )
        if any(map(self.has_x, inputs)):
            raise NotSeparable
        op = MakeVector("float64") if isinstance(node.op, MakeVector) else node.op
        output = op.make_node(*inputs).outputs[0]
        return lambda batch: vectorize_graph(output, {operand: batch})

    def _rearrange(self, node: Apply, position: int, pieces: Sequence[int]) -> Expansion:
        """An operation that only moves entries acts alike on coefficients and statistics."""
        if any(self.has_params(var) for i, var in enumerate(node.inputs) if i not in pieces):
            raise NotSeparable
        move, shape = self._as_function_of(node, position, pieces), node.inputs[position].type.shape

        def moved(tensor: TensorVariable) -> TensorVariable:
            return move(tensor + np.zeros(shape))

        return [product.apply(moved) for product in self(node.inputs[position])]

    def _linear(self, node: Apply, position: int) -> Expansion:
        """A linear map is the sum of the operand's entries times the images of a basis."""
        operand = node.inputs[position]
        shape = self._shape(operand)
        basis = pt.constant(np.eye(prod(shape)).reshape(-1, *shape))
        images = self._as_function_of(node, position)(basis)
        entries = operand if operand.ndim == 1 else operand.reshape((prod(shape),))
        return self((pt.shape_padright(entries, images.ndim - 1) * images).sum(0))

    def _lookup(self, node: Apply) -> Expansion:
        """``table[x]`` is the table times an indicator of x."""
        table, *indices = node.inputs
        if node.op.idx_list != tuple(range(table.ndim)) or any(map(self.has_params, indices)):
            raise NotSeparable
        size = prod(self._shape(table))
        position = node.op(pt.constant(np.arange(size).reshape(table.type.shape)), *indices)
        indicator = pt.eq(position[..., None], np.arange(size))
        indicator = pt.specify_shape(indicator, (*self._shape(node.outputs[0]), size))
        return self((table.reshape((size,)) * indicator).sum(-1))
