"""Terms that count the structure of a network, with statnet's names and values.

A term only tabulates the parts of a `Statistic`, so that no formula needs compiling.
"""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from pymc_iscl.arguments import whole_number
from pymc_iscl.distributions.ergm.nodes import Nodes
from pymc_iscl.distributions.ergm.statistic import NetworkTerm, Statistic

__all__ = [
    "degree", "edges", "esp", "gwdegree", "gwdsp", "gwesp", "gwidegree", "gwodegree", "idegree",
    "isolates", "istar", "kstar", "mutual", "odegree", "ostar", "triangle",
]  # fmt: skip


def edges() -> NetworkTerm:
    """The number of ties."""
    return NetworkTerm(
        "edges", lambda nodes: [Statistic.of_ends("edges", np.full(len(nodes), 0.5))]
    )


def mutual() -> NetworkTerm:
    """The number of pairs with a tie in each direction."""
    return NetworkTerm("mutual", lambda _: [Statistic("mutual", mutual=1)], directed=True)


def triangle() -> NetworkTerm:
    """The number of triangles; in a directed network, of transitive and cyclic triples."""
    return NetworkTerm(
        "triangle", lambda y: [Statistic("triangle", transitive=1, cyclic=y.directed)]
    )


def isolates() -> NetworkTerm:
    """The number of nodes without any tie."""
    return NetworkTerm("isolates", lambda _: [Statistic("isolates", isolated=1)])


def kstar(k: int | Sequence[int]) -> NetworkTerm:
    """The number of k-stars, for each ``k``: the sum over nodes of (degree choose k)."""
    return _for_each("kstar", k, 1, "degree", special.binom, False, "istar or ostar")


def istar(k: int | Sequence[int]) -> NetworkTerm:
    """The number of k-stars of incoming ties, for each ``k``."""
    return _for_each("istar", k, 1, "in_degree", special.binom, True, "kstar")


def ostar(k: int | Sequence[int]) -> NetworkTerm:
    """The number of k-stars of outgoing ties, for each ``k``."""
    return _for_each("ostar", k, 1, "degree", special.binom, True, "kstar")


def degree(d: int | Sequence[int]) -> NetworkTerm:
    """The number of nodes with exactly ``d`` ties, for each ``d``."""
    return _for_each("degree", d, 0, "degree", np.equal, False, "idegree or odegree")


def idegree(d: int | Sequence[int]) -> NetworkTerm:
    """The number of nodes with exactly ``d`` incoming ties, for each ``d``."""
    return _for_each("idegree", d, 0, "in_degree", np.equal, True, "degree")


def odegree(d: int | Sequence[int]) -> NetworkTerm:
    """The number of nodes with exactly ``d`` outgoing ties, for each ``d``."""
    return _for_each("odegree", d, 0, "degree", np.equal, True, "degree")


def esp(d: int | Sequence[int]) -> NetworkTerm:
    """The number of ties whose ends have exactly ``d`` shared partners, for each ``d``."""
    return _for_each("esp", d, 0, "tie_partners", np.equal)


def gwesp(decay: float) -> NetworkTerm:
    """Geometrically weighted edgewise shared partners, with a fixed ``decay``.

    The sum over ties of exp(decay) (1 - (1 - exp(-decay))^p), where p counts the partners that
    the two ends share. In a directed network those of i -> j are the k with i -> k -> j.
    """
    return _geometric("gwesp", decay, "tie_partners")


def gwdsp(decay: float) -> NetworkTerm:
    """As `gwesp`, but summed over all pairs of nodes, tied or not."""
    return _geometric("gwdsp", decay, "dyad_partners")


def gwdegree(decay: float) -> NetworkTerm:
    """The sum over nodes of exp(decay) (1 - (1 - exp(-decay))^degree), with a fixed ``decay``."""
    return _geometric("gwdeg", decay, "degree", False, "gwidegree or gwodegree")


def gwidegree(decay: float) -> NetworkTerm:
    """As `gwdegree`, for incoming ties."""
    return _geometric("gwideg", decay, "in_degree", True, "gwdegree")


def gwodegree(decay: float) -> NetworkTerm:
    """As `gwdegree`, for outgoing ties."""
    return _geometric("gwodeg", decay, "degree", True, "gwdegree")


def _tabulated(
    label: str,
    functions: dict[str, Callable[[np.ndarray], Any]],
    part: str,
    directed: bool | None,
    instead: str,
) -> NetworkTerm:
    """A term with a statistic for each function of a count, named ``label`` and then its key."""

    def expand(nodes: Nodes) -> list[Statistic]:
        statistics = []
        for key, function in functions.items():
            if nodes.directed and part.endswith("partners"):
                key = f".OTP{key}"
            statistics.append(Statistic(label + key, **{part: function(np.arange(len(nodes)))}))
        return statistics

    return NetworkTerm(label, expand, directed, instead)


def _for_each(
    label: str,
    sizes: Any,
    minimum: int,
    part: str,
    function: Callable[[np.ndarray, int], np.ndarray],
    directed: bool | None = None,
    instead: str = "",
) -> NetworkTerm:
    functions = {}
    for size in sizes if np.iterable(sizes) else [sizes]:
        size = whole_number(f"The argument of {label}", size, minimum)
        functions[str(size)] = partial(lambda size, counts: function(counts, size), size)
    return _tabulated(label, dict(functions), part, directed, instead)


def _geometric(
    label: str, decay: float, part: str, directed: bool | None = None, instead: str = ""
) -> NetworkTerm:
    if not isinstance(decay, Real) or not 0 <= float(decay) < np.inf:
        raise ValueError(
            f"The decay of {label} must be a number of at least 0, got {decay!r}. It is fixed, not "
            "estimated: compare values of it with iscl.log_evidence."
        )

    def weights(counts: np.ndarray) -> np.ndarray:
        steps = (-np.expm1(-decay)) ** counts
        return np.cumsum(steps) - steps

    return _tabulated(label, {f".fixed.{decay:.15g}": weights}, part, directed, instead)
