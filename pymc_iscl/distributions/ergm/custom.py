"""Terms that users define by their change statistic."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pymc_iscl.distributions.ergm.covariates import finite_numbers
from pymc_iscl.distributions.ergm.nodes import Nodes
from pymc_iscl.distributions.ergm.statistic import Statistic, Term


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
) -> Term:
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
        return [Statistic(name, custom=change, values=finite_numbers(name, values), empty=empty)]

    try:
        compiled(change)
    except numba.core.errors.NumbaError as error:
        raise TypeError(
            f"Numba cannot compile the change statistic of {name!r}. It must take (network, i, j), "
            "use only loops, arithmetic and NumPy, and return a number. Numba's message is above."
        ) from error
    return Term(name, expand)


# The sampler calls a user's function through its address, so that it need not be compiled again.
_POINTERS = [types.CPointer(kind) for kind in (types.int8, types.int16, types.int16, types.float64)]
_SIGNATURE = types.float64(*_POINTERS, *[types.int64] * 5)


@cache
def compiled(change: Callable[..., float]) -> Any:
    checked = numba.njit(getattr(change, "py_func", change), boundscheck=True)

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
