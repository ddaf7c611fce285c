"""What a term of an ERGM is made of."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pymc_iscl.distributions.ergm.nodes import Nodes


@dataclass(frozen=True, eq=False)
class Statistic:
    """One statistic of a network, as the sum of its parts. Arrays are (n,) unless noted.

    Summed over ties i -> j: ``sender[i] + receiver[j]``; ``match[i] == match[j]``;
    ``abs(position[i] - position[j]) ** power``; ``covariate[i, j]``, (n, n). In an undirected
    network ``sender`` serves for both ends.

    Functions of a count, tabulated from 0 to n - 1: ``degree`` (outgoing) and ``in_degree`` are
    summed over nodes, ``tie_partners`` over ties and ``dyad_partners`` over all pairs. The
    partners of i and j are the nodes k with i -> k -> j.

    ``isolated``, ``mutual``, ``transitive`` and ``cyclic`` multiply the numbers of such nodes,
    pairs and triples. An undirected triangle is one transitive triple. ``custom`` is a user's
    pickled change statistic, which reads ``values``; ``empty`` is its sum on the empty network.
    """

    name: str
    sender: np.ndarray | None = None
    receiver: np.ndarray | None = None
    match: np.ndarray | None = None
    position: np.ndarray | None = None
    power: float = 1
    covariate: np.ndarray | None = None
    degree: np.ndarray | None = None
    in_degree: np.ndarray | None = None
    tie_partners: np.ndarray | None = None
    dyad_partners: np.ndarray | None = None
    mutual: float = 0
    transitive: float = 0
    cyclic: float = 0
    isolated: float = 0
    custom: bytes | None = None
    values: np.ndarray | None = None
    empty: float = 0

    @classmethod
    def of_ends(cls, name: str, values: ArrayLike) -> "Statistic":
        """The sum of ``values`` (n,) over both ends of all ties."""
        numbers = np.asarray(values, dtype=float)
        return cls(name, sender=numbers, receiver=numbers)


@dataclass(frozen=True, eq=False)
class NetworkTerm:
    """A term of an ERGM: one or more statistics, once the nodes are known."""

    label: str
    expand: Callable[[Nodes], list[Statistic]]
    # The only kind of network that it applies to, and what to use for the other kind.
    directed: bool | None = None
    instead: str = ""

    def __repr__(self) -> str:
        return self.label

    def statistics(self, nodes: Nodes) -> list[Statistic]:
        if self.directed not in (None, nodes.directed):
            kinds = ("an undirected", "a directed")
            raise ValueError(
                f"The term {self} needs {kinds[not nodes.directed]} network, but this is "
                f"{kinds[nodes.directed]} one. Use {self.instead or 'other terms'}, or pass "
                f"directed={self.directed} if the network is of that kind."
            )
        return self.expand(nodes)
