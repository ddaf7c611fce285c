"""Terms that read attributes of nodes or of pairs, with statnet's names and values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_iscl.distributions.core.labels import graph_labels, is_graph, square_labels, tidy
from pymc_iscl.distributions.ergm.nodes import Nodes, refuse_variable
from pymc_iscl.distributions.ergm.observed import edge_values, unknown_ties
from pymc_iscl.distributions.ergm.statistic import NetworkTerm, Statistic

__all__ = ["absdiff", "edgecov", "nodecov", "nodefactor", "nodematch"]


def nodematch(
    attribute: Any, diff: bool = False, levels: Sequence[Any] | None = None
) -> NetworkTerm:
    """The number of ties whose ends have the same value of an attribute.

    ``attribute`` is a name, or the values (n,). With ``diff`` each level has a statistic of its
    own. Only ``levels`` count, if they are given.
    """

    def expand(nodes: Nodes) -> list[Statistic]:
        column = nodes.column(attribute)
        name, kept = _name("nodematch", column), _levels(column, levels)
        groups = {f"{name}.{level}": [level] for level in kept} if diff else {name: kept}
        codes = pd.factorize(column)[0]
        return [
            Statistic(label, match=np.where(column.isin(group), codes, np.nan))
            for label, group in groups.items()
        ]

    return NetworkTerm("nodematch", expand)


def nodefactor(attribute: Any, levels: Sequence[Any] | None = None) -> NetworkTerm:
    """For each level of an attribute, the number of ends of ties at nodes of that level.

    ``attribute`` is a name, or the values (n,). ``levels`` are by default all but the first.
    """

    def expand(nodes: Nodes) -> list[Statistic]:
        column = nodes.column(attribute)
        name, kept = _name("nodefactor", column), _levels(column, levels)[levels is None :]
        if not kept:
            raise ValueError(f"The attribute of {name} has only one level. Drop the term.")
        return [Statistic.of_ends(f"{name}.{level}", column.isin([level])) for level in kept]

    return NetworkTerm("nodefactor", expand)


def nodecov(attribute: Any) -> NetworkTerm:
    """The sum of a numeric attribute (a name, or the values (n,)) over both ends of all ties."""

    def expand(nodes: Nodes) -> list[Statistic]:
        column = nodes.column(attribute)
        name = _name("nodecov", column)
        return [Statistic.of_ends(name, finite_numbers(name, column))]

    return NetworkTerm("nodecov", expand)


def absdiff(attribute: Any, pow: float = 1) -> NetworkTerm:
    """The sum over ties of |x_i - x_j|^pow, for a numeric attribute: a name, or the values (n,)."""
    if not 0 < pow < np.inf:
        raise ValueError(f"The power of absdiff must be positive, got {pow!r}.")

    def expand(nodes: Nodes) -> list[Statistic]:
        column = nodes.column(attribute)
        name = _name("absdiff" if pow == 1 else f"absdiff{pow:g}", column)
        return [Statistic(name, position=finite_numbers(name, column), power=pow)]

    return NetworkTerm("absdiff", expand)


def edgecov(covariate: Any, name: str | None = None, weight: str | None = None) -> NetworkTerm:
    """The sum over ties of a covariate of the pair.

    ``covariate`` is a matrix (n, n), or a networkx graph on the same nodes whose ties count 1, or
    as their attribute ``weight``. The coefficient is called ``edgecov.<name>``.
    """
    label = "edgecov" if name is None else f"edgecov.{name}"
    refuse_variable(covariate, label)
    if weight is not None and not is_graph(covariate):
        raise TypeError(f"weight= names an attribute of a graph's edges, but {label} got a matrix.")

    def expand(nodes: Nodes) -> list[Statistic]:
        matrix: Any
        if is_graph(covariate):
            labels, matrix = graph_labels(covariate, label), _weights(covariate, weight, label)
        else:
            matrix, labels = square_labels(covariate, label)
        order = nodes.order(labels, label)
        matrix = np.ma.array(matrix.toarray() if sparse.issparse(matrix) else matrix, copy=True)
        if matrix.shape != (len(nodes), len(nodes)):
            raise ValueError(f"{label} has shape {matrix.shape}, but there are {len(nodes)} nodes.")
        matrix[np.diag_indices(len(nodes))] = 0
        matrix = finite_numbers(label, matrix)[order][:, order]
        if not nodes.directed and not np.allclose(matrix, matrix.T, atol=0):
            raise ValueError(f"The network is undirected, so {label} must be symmetric.")
        return [Statistic(label, covariate=matrix if nodes.directed else (matrix + matrix.T) / 2)]

    return NetworkTerm(label, expand)


def _weights(graph: Any, weight: str | None, label: str) -> np.ndarray:
    """The matrix of a graph, in the order of its own nodes."""
    ties = [(i, j, 1) for i, j in graph.edges()] if weight is None else edge_values(graph, weight)
    for i, j in unknown_ties(graph)[:1]:
        raise ValueError(f"The tie {(i, j)} of {label} is marked as unknown. Fill it in.")
    rows, matrix = {node: i for i, node in enumerate(graph)}, np.zeros((len(graph), len(graph)))
    for i, j, value in ties:
        if value is None:
            names = sorted({str(name) for *_, data in graph.edges(data=True) for name in data})
            raise ValueError(
                f"The tie {(i, j)} of {label} has no attribute {weight!r}; the ties have {names}."
            )
        matrix[rows[i], rows[j]] += finite_numbers(label, value)
    return matrix if graph.is_directed() else matrix + matrix.T


def finite_numbers(name: str, values: Any) -> np.ndarray:
    try:
        numbers = np.ma.filled(np.ma.asarray(values, dtype=float), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} needs numbers ({error}). For categories, use nodefactor or nodematch."
        ) from error
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} has values that are missing or infinite. Fill them in.")
    return numbers


def _name(label: str, column: pd.Series) -> str:
    return label if column.name is None else f"{label}.{column.name}"


def _levels(column: pd.Series, chosen: Sequence[Any] | None) -> list[Any]:
    """The levels that occur, sorted; or the chosen ones, which must occur."""
    present = pd.factorize(column, sort=True)[1].tolist()
    spellings: dict[Any, Any] = {}
    for level in present:
        if (other := spellings.setdefault(tidy(level), level)) != level:
            raise ValueError(
                f"The attribute {column.name!r} has both {other!r} and {level!r}. Spell each level "
                "in one way, and different levels differently."
            )
    if chosen is None:
        # Whole numbers read from a file are often floats, but are named as integers.
        return [int(x) if isinstance(x, float) and x.is_integer() else x for x in present]
    chosen = list(chosen) if pd.api.types.is_list_like(chosen) else [chosen]
    if not chosen or not set(chosen) <= set(present):
        raise ValueError(
            f"The levels of {column.name!r} are {present}, but got levels={chosen}. They are "
            "values, not positions as in statnet."
        )
    return chosen
