"""Terms that read attributes of nodes or of pairs, with statnet's names and values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_iscl.distributions.ergm.nodes import Nodes
from pymc_iscl.distributions.ergm.statistic import Statistic, Term

__all__ = ["absdiff", "edgecov", "nodecov", "nodefactor", "nodematch"]


def nodematch(attribute: Any, diff: bool = False, levels: Sequence[Any] | None = None) -> Term:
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

    return Term("nodematch", expand)


def nodefactor(attribute: Any, levels: Sequence[Any] | None = None) -> Term:
    """For each level of an attribute, the number of ends of ties at nodes of that level.

    ``attribute`` is a name, or the values (n,). ``levels`` are by default all but the first.
    """

    def expand(nodes: Nodes) -> list[Statistic]:
        column = nodes.column(attribute)
        name, kept = _name("nodefactor", column), _levels(column, levels)[levels is None :]
        if not kept:
            raise ValueError(f"The attribute of {name} has only one level. Drop the term.")
        return [Statistic.of_ends(f"{name}.{level}", column.isin([level])) for level in kept]

    return Term("nodefactor", expand)


def nodecov(attribute: Any) -> Term:
    """The sum of a numeric attribute (a name, or the values (n,)) over both ends of all ties."""

    def expand(nodes: Nodes) -> list[Statistic]:
        column = nodes.column(attribute)
        name = _name("nodecov", column)
        return [Statistic.of_ends(name, finite_numbers(name, column))]

    return Term("nodecov", expand)


def absdiff(attribute: Any, pow: float = 1) -> Term:
    """The sum over ties of |x_i - x_j|^pow, for a numeric attribute: a name, or the values (n,)."""
    if not 0 < pow < np.inf:
        raise ValueError(f"The power of absdiff must be positive, got {pow!r}.")

    def expand(nodes: Nodes) -> list[Statistic]:
        column = nodes.column(attribute)
        name = _name("absdiff" if pow == 1 else f"absdiff{pow:g}", column)
        return [Statistic(name, position=finite_numbers(name, column), power=pow)]

    return Term("absdiff", expand)


def edgecov(covariate: Any, name: str | None = None, weight: str | None = None) -> Term:
    """The sum over ties of a covariate of the pair.

    ``covariate`` is a matrix (n, n), or a networkx graph on the same nodes whose ties count 1, or
    as their attribute ``weight``. The coefficient is called ``edgecov.<name>``.
    """
    label = "edgecov" if name is None else f"edgecov.{name}"

    def expand(nodes: Nodes) -> list[Statistic]:
        import networkx as nx

        labels, matrix = nodes.attributes.index, covariate
        if isinstance(matrix, nx.Graph):
            if set(matrix) != set(labels):
                raise ValueError(f"The graph of {label} must have the same nodes as the network.")
            matrix = nx.to_numpy_array(matrix, list(labels), weight=weight)
        elif isinstance(matrix, pd.DataFrame) and all(labels.isin(a).all() for a in matrix.axes):
            matrix = matrix.loc[labels, labels]
        matrix = np.array(matrix.toarray() if sparse.issparse(matrix) else matrix)
        if matrix.shape != (len(nodes), len(nodes)):
            raise ValueError(f"{label} has shape {matrix.shape}, but there are {len(nodes)} nodes.")
        np.fill_diagonal(matrix, 0)
        matrix = finite_numbers(label, matrix)
        if not nodes.directed and not np.allclose(matrix, matrix.T, atol=0):
            raise ValueError(f"The network is undirected, so {label} must be symmetric.")
        return [Statistic(label, covariate=matrix if nodes.directed else (matrix + matrix.T) / 2)]

    return Term(label, expand)


def finite_numbers(name: str, values: Any) -> np.ndarray:
    try:
        numbers = np.asarray(values, dtype=float)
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
    if chosen is None:
        # Whole numbers read from a file are often floats, but are named as integers.
        return [int(x) if isinstance(x, float) and x.is_integer() else x for x in present]
    chosen = list(chosen) if pd.api.types.is_list_like(chosen) else [chosen]
    if not chosen or not set(chosen) <= set(present):
        raise ValueError(f"The levels of {column.name!r} are {present}, but got levels={chosen}.")
    return chosen
