"""Terms that users define by their change statistic."""

from collections.abc import Callable
from functools import cache
from inspect import ismodule
from numbers import Number
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pymc_iscl.distributions.ergm.covariates import finite_numbers
from pymc_iscl.distributions.ergm.nodes import Nodes
from pymc_iscl.distributions.ergm.statistic import NetworkTerm, Statistic


class Network(NamedTuple):
    """What a change statistic sees. It must not write to it.

    Attributes
    ----------
    adjacency : (n, n) of 0 and 1
    degree, in_degree : (n,)
        The numbers of outgoing and incoming ties; the same in an undirected network.
    neighbours, in_neighbours : (n, width)
        ``neighbours[i, :degree[i]]`` are the nodes that i is tied to, in any order.
    values : (n,)
        The term's attribute, or zeros.
    """

    adjacency: np.ndarray
    degree: np.ndarray
    in_degree: np.ndarray
    neighbours: np.ndarray
    in_neighbours: np.ndarray
    values: np.ndarray


def term(
    name: str,
    change: Callable[[Network, int, int], float],
    attribute: Any = None,
    empty: float = 0,
) -> NetworkTerm:
    """A term of your own, from its change statistic.

    Parameters
    ----------
    name : str
        The name of the coefficient.
    change : callable
        ``change(network, i, j)`` is how much the statistic grows when the tie from node i to node
        j is added to a `Network` that lacks it. Numba compiles it.
    attribute : str or array_like (n,), optional
        A numeric attribute of the nodes, which it reads as ``network.values``.
    empty : float
        The statistic of the network without ties.
    """

    def expand(nodes: Nodes) -> list[Statistic]:
        values = np.zeros(len(nodes)) if attribute is None else nodes.column(attribute)
        return [Statistic(name, custom=frozen, values=finite_numbers(name, values), empty=empty)]

    frozen = _frozen(change)
    try:
        compiled(frozen)
    except numba.core.errors.NumbaError as error:
        raise TypeError(
            f"Numba cannot compile the change statistic of {name!r}. It must take (network, i, j), "
            "use only loops, arithmetic and NumPy, and return a number. Numba's message is above."
        ) from error
    return NetworkTerm(name, expand)


# The sampler calls a user's function through its address, so that it need not be compiled again.
_POINTERS = [types.CPointer(kind) for kind in (types.int8, types.int16, types.int16, types.float64)]
_SIGNATURE = types.float64(*_POINTERS, *[types.int64] * 5)


def _frozen(change: Callable[..., float]) -> bytes:
    """The function's code with the present values of what it reads, which Numba compiles in."""
    function = getattr(change, "py_func", change)
    if not isinstance(function, FunctionType):
        raise TypeError(f"change must be a Python function of (network, i, j), got {change!r}.")
    # A copy is pickled by value, where the original might be pickled by its name.
    code, scope = function.__code__, function.__globals__
    copy = FunctionType(code, scope, None, function.__defaults__, function.__closure__)
    modules = [scope[name] for name in code.co_names if ismodule(scope.get(name))]
    attributes = (vars(module).get(name) for module in modules for name in code.co_names)
    return cloudpickle.dumps((copy, [a for a in attributes if isinstance(a, Number | np.ndarray)]))


@cache
def compiled(frozen: bytes) -> Any:
    """A change statistic as a C function, compiled once in each process."""
    checked = numba.njit(cloudpickle.loads(frozen)[0], boundscheck=True)

    def callback(adjacency, degree, neighbours, values, n, incoming, width, i, j):  # type: ignore[no-untyped-def]
        degrees = numba.carray(degree, n + incoming)
        lists = numba.carray(neighbours, (n + incoming, width))
        matrix, column = numba.carray(adjacency, (n, n)), numba.carray(values, n)
        view = Network(matrix, degrees[:n], degrees[incoming:], lists[:n], lists[incoming:], column)
        try:
            return checked(view, i, j)
        except Exception:
            return np.nan

    return numba.cfunc(_SIGNATURE)(callback)


@intrinsic
def call_compiled(_: Any, address: Any, arrays: Any, integers: Any) -> Any:
    """Call the function that `compiled` made, with tuples of its arrays and its integers."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        inputs = [
            context.make_array(kind)(context, builder, builder.extract_value(args[1], k)).data
            for k, kind in enumerate(arrays)
        ]
        inputs += [builder.extract_value(args[2], k) for k in range(len(integers))]
        function = ir.FunctionType(ir.DoubleType(), [value.type for value in inputs])
        return builder.call(builder.inttoptr(args[0], function.as_pointer()), inputs)

    return types.float64(address, arrays, integers), build
