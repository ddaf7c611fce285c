"""The fixed part of a network: its nodes, their attributes, and whether ties have a direction."""

from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    import networkx as nx

MAX_NODES = 20_000


@dataclass(frozen=True, eq=False)
class Nodes:
    """``attributes`` has a row for each node, indexed by its label. Ties are (E, 2) row numbers."""

    attributes: pd.DataFrame
    directed: bool

    def __post_init__(self) -> None:
        _check_size(len(self))

    def __len__(self) -> int:
        return len(self.attributes)

    @property
    def n_dyads(self) -> int:
        return len(self) * (len(self) - 1) // (1 if self.directed else 2)

    def dyads(self) -> np.ndarray:
        """The ties of the complete graph."""
        return self.ties(~np.eye(len(self), dtype=bool))

    def ties(self, adjacency: np.ndarray) -> np.ndarray:
        flat = np.flatnonzero(adjacency.astype(bool, copy=False))
        ties = np.column_stack(np.divmod(flat, len(self))).astype(np.int32)
        return ties if self.directed else ties[ties[:, 0] < ties[:, 1]]

    def adjacency(self, ties: np.ndarray) -> np.ndarray:
        matrix = np.zeros((len(self), len(self)), dtype=np.int8)
        matrix[ties[:, 0], ties[:, 1]] = 1
        if not self.directed:
            matrix[ties[:, 1], ties[:, 0]] = 1
        return matrix

    def graph(self, ties: np.ndarray) -> "nx.Graph":
        import networkx as nx

        graph = nx.DiGraph() if self.directed else nx.Graph()
        labels = self.attributes.index.tolist()
        columns = {name: column.tolist() for name, column in self.attributes.items()}
        for i, label in enumerate(labels):
            graph.add_nodes_from([(label, {name: values[i] for name, values in columns.items()})])
        graph.add_edges_from((labels[i], labels[j]) for i, j in ties.tolist())
        return graph

    def column(self, attribute: Any) -> pd.Series:
        """A complete attribute, from its name or from its values."""
        if not pd.api.types.is_list_like(attribute):
            if attribute not in self.attributes:
                raise ValueError(
                    f"The nodes have no attribute {attribute!r}; they have "
                    f"{list(self.attributes)}. Set it on the graph, or pass a table as nodes=."
                )
            column = self.attributes[attribute]
        else:
            column = _aligned(pd.Series(attribute), self.attributes.index)
        if column.isna().any():
            raise ValueError(
                f"The attribute {column.name!r} is missing for {column.isna().sum()} node(s); the "
                f"first is {column.index[column.isna()][0]!r}. Give every node a value."
            )
        return column


def is_graph(item: Any) -> bool:
    import networkx as nx

    return isinstance(item, nx.Graph)


def _check_size(n: int) -> None:
    if not 2 <= n <= MAX_NODES:
        raise ValueError(f"A network must have from 2 to {MAX_NODES:,} nodes, but has {n:,}.")


def _aligned(table: Any, labels: pd.Index) -> Any:
    """A table's rows in the order of the nodes: by label if it has theirs, else by position."""
    if len(table) != len(labels):
        raise ValueError(
            f"The network has {len(labels)} nodes, but an attribute has {len(table)} values."
        )
    if table.index.is_unique and labels.isin(table.index).all():
        return table.reindex(labels)
    return table.set_axis(labels)


def attribute_table(nodes: Any, labels: pd.Index | None = None) -> pd.DataFrame:
    """The attributes of a graph, a table or a number of nodes, in the order of ``labels``."""
    if is_graph(nodes):
        index = pd.Index(list(nodes), tupleize_cols=False)
        table = pd.DataFrame([data for _, data in nodes.nodes(data=True)], index=index)
    elif isinstance(nodes, Integral):
        _check_size(int(nodes))
        table = pd.DataFrame(index=range(int(nodes)))
    else:
        table = pd.DataFrame(nodes)
    return table if labels is None else _aligned(table, labels)
