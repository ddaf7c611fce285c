"""A model's log density and gradient, compiled so that other pools and data reuse the code."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import Constant, Variable, clone_replace
from pytensor.graph.traversal import ancestors, explicit_graph_inputs, toposort
from pytensor.tensor import TensorVariable

from pymc_iscl.graphs import ArrayFunction, like, unambiguous
from pymc_iscl.inference.variables import Variables

# Whole numbers up to this many are taken for a shape or an index, which the compiler should see.
_FEW = 8


def _is_array(source: Variable) -> bool:
    if not isinstance(source, Constant):
        return isinstance(source, TensorVariable)
    is_real = getattr(source, "dtype", "").startswith("float")
    return (
        isinstance(source, TensorVariable)
        and source.ndim > 0
        and (is_real or source.data.size > _FEW)
    )


def _hoist_data(output: Variable) -> tuple[Variable, dict[Variable, np.ndarray]]:
    """The graph with an input in place of each array that depends on data alone, and their values.

    As constants, the arrays would be part of the disk cache's key, and long ones slow the compiler.
    """
    moving = set(explicit_graph_inputs([output]))
    frontier: dict[Variable, None] = {}
    for node in toposort([output]):
        if moving.intersection(node.inputs):
            frontier |= dict.fromkeys(var for var in node.inputs if var not in moving)
            moving.update(node.outputs)
    arrays = [
        var
        for var in frontier
        if isinstance(var, TensorVariable)
        and any(_is_array(source) for source in ancestors([var]) if source.owner is None)
    ]
    replacements, values = {}, {}
    for var, value in zip(arrays, ArrayFunction([], arrays, simplify=False)(), strict=True):
        is_settled = value.dtype == bool and (value.all() or not value.any())
        if is_settled or (value.dtype.kind != "f" and value.size <= _FEW):
            replacements[var] = pt.TensorConstant(var.type, value)
        else:
            replacements[var] = var.type()
            values[replacements[var]] = np.array(value, var.dtype, order="C")
    return clone_replace(output, replacements), values


def compile_density(variables: Variables) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    """The log posterior and its gradient (P,) at a flat point (P,). It releases the GIL."""
    flat = pt.vector(shape=variables.initial.shape, dtype="float64")
    [logp] = unambiguous([variables.model.logp()])
    logp, values = _hoist_data(logp)
    logp = rewrite_pregrad(logp)
    gradients = variables.gradients(logp)
    pieces = zip(variables.inputs, variables.split(flat), strict=True)
    outputs = clone_replace(
        [logp, pt.concatenate([gradient.ravel() for gradient in gradients]).astype("float64")],
        {var: like(piece, var) for var, piece in pieces},
    )
    used = set(ancestors(outputs))
    values = {var: value for var, value in values.items() if var in used}
    with variables.model:
        function = pm.compile([flat, *values], outputs, mode="NUMBA")
    compiled = function.vm.jit_fn
    compiled.targetoptions["nogil"] = True
    arguments = (*values.values(), *(shared.get_value() for shared in function.get_shared()))
    compiled(variables.initial, *arguments)

    def density(point: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            value, gradient = compiled(point, *arguments)
        except (ArithmeticError, AssertionError, ValueError):
            # Such as a failed factorisation. To a sampler it is a divergence.
            return np.nan, np.zeros(len(point))
        return float(value), np.ascontiguousarray(gradient)

    return density
