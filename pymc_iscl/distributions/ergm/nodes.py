"""The fixed part of a network: its nodes, their attributes, and whether ties have a direction."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph import Variable

from pymc_iscl.distributions.core.labels import (
    BY_POSITION,
    Labels,
    as_labels,
    as_pandas,
    check_distinct,
    find,
    graph_labels,
    is_default,
    is_graph,
    is_numbering,
    labels_of,
    match,
)

if TYPE_CHECKING:
    import networkx as nx

MAX_NODES = 20_000
_ID_NAME = re.compile(
    r"(.*[\W_])?id|node|vertex|vertex.names|name|label|unnamed: 0|", re.IGNORECASE
)


@dataclass(frozen=True, eq=False)
class Nodes:
    """``attributes`` has a row for each node, indexed by its label. Ties are (E, 2) row numbers."""

    attributes: pd.DataFrame
    directed: bool

    def __post_init__(self) -> None:
        check_size(len(self))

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

    def order(self, labels: Labels, what: str) -> np.ndarray | slice:
        """The index that puts something with these labels into the order of the nodes."""
        own = self.attributes.index
        if is_default(own) and not is_default(labels) and not own.equals(labels):
            raise ValueError(
                f"The network has no labels with which to match those of {what}. Pass it as a "
                f"graph or a labelled frame, or name its rows by nodes=. {BY_POSITION}"
            )
        return match(labels, own, what, "the network")

    def column(self, attribute: Any) -> pd.Series:
        """A complete attribute, from its name or from its values."""
        if pd.api.types.is_scalar(attribute):
            if attribute not in self.attributes:
                raise ValueError(
                    f"The nodes have no attribute {attribute!r}; they have "
                    f"{list(self.attributes)}. Set it on the graph, or pass a table as nodes=."
                )
            column = self.attributes[attribute]
        else:
            column, labels = _read_column(attribute)
            own = self.attributes.index
            if labels is not None and is_default(labels) and not is_numbering(own):
                raise ValueError(
                    "An attribute has pandas' default index, which does not say which value "
                    f"belongs to which node: their ids begin {own[:3].tolist()}. Index it by id, "
                    "as in table.set_index('id')[column], or pass the table as nodes= and name "
                    f"the column. {BY_POSITION}"
                )
            column = _in_order(column, self.order(labels, "an attribute"), self.attributes.index)
        if (missing := column.isna() | column.isin([""])).any():
            raise ValueError(
                f"The attribute {column.name!r} is missing for {missing.sum()} node(s); the "
                f"first is {column.index[missing].tolist()[0]!r}. Give every node a value."
            )
        return column


def check_size(n: int) -> None:
    if not 2 <= n <= MAX_NODES:
        raise ValueError(f"A network must have from 2 to {MAX_NODES:,} nodes, but has {n:,}.")


def refuse_variable(value: Any, what: str) -> None:
    if isinstance(value, Variable):
        raise TypeError(
            f"An ERGM reads {what} once, so it cannot be pm.Data or a model variable. Pass the "
            "values themselves."
        )


def _read_column(values: Any) -> tuple[pd.Series, Labels]:
    """One attribute, from a list, an array, a Series, a dict or pairs (node, value)."""
    refuse_variable(values, "an attribute")
    if isinstance(values, Iterable) and not (
        hasattr(values, "shape") or isinstance(values, Mapping | set)
    ):
        values = list(values)
        is_pairs = all(isinstance(x, tuple) and len(x) == 2 for x in values)
        values = dict(values) if is_pairs and len(dict(values)) == len(values) else values
    column, labels = as_pandas(values), labels_of(values)
    if isinstance(column, xr.DataArray):
        column = column.to_pandas()
    if isinstance(column, pd.DataFrame):
        if column.shape[1] != 1:
            raise ValueError("An attribute is one column. Pass a table as nodes=, and name it.")
        column = column.iloc[:, 0]
    return pd.Series(column), labels[0] if labels else None


def _in_order(table: Any, order: np.ndarray | slice, labels: pd.Index) -> Any:
    if len(table) != len(labels):
        raise ValueError(
            f"The network has {len(labels)} nodes, but an attribute has {len(table)} values."
        )
    return table.iloc[order].set_axis(labels)


def _row_ids(table: pd.DataFrame, index: Labels, nodes: pd.Index) -> Labels:
    """What identifies the rows of a node table: its index, or a column that holds the ids."""

    def share(values: Any) -> float:
        return np.mean(find(nodes, pd.Index(values, tupleize_cols=False)) >= 0)

    # An unnamed index of integers may be only what is left of the row numbers.
    is_ids = index is not None and (index.name is not None or index.dtype.kind != "i")
    if is_ids and share(index) > 0.5:
        return index
    # A single column is the attribute itself, and one with many repeats identifies nothing.
    shares = {
        name: share(column)
        for name, column in table.items()
        if table.shape[1] > 1 and column.astype(str).nunique() > 0.8 * len(nodes)
    }
    named = [name for name in shares if _ID_NAME.fullmatch(str(name).strip())]
    is_numbered = is_numbering(nodes) or is_numbering(nodes, 1)
    for name in sorted(shares, key=lambda name: (name not in named, -shares[name])):
        ids = as_labels(table[name])
        if shares[name] > 0.5 and (name in named or not is_numbered):
            return ids
        # Among nodes that are numbered, a rank looks like an id.
        is_shifted = shares[name] < 1 and (is_numbering(ids) or is_numbering(ids, 1))
        if shares[name] > 0.9 and not is_shifted:
            if np.array_equal(find(ids, nodes if is_default(index) else index), range(len(ids))):
                return ids
            raise ValueError(
                f"The column {name!r} of nodes= could hold the nodes' ids. If so, pass "
                f"table.set_index({name!r}). If not, give the table an index of ids, named 'id'."
            )
    column = _id_column(table)
    # Names that match no node are a mistake, unless the nodes have only numbers.
    for name in () if is_numbered or column is not None else shares:
        is_text = pd.api.types.is_string_dtype(table[name])
        if table[name].is_unique and (name in named or (is_text and name == table.columns[0])):
            column = as_labels(table[name])
    return column if is_default(index) and column is not None else index


def _id_column(table: pd.DataFrame) -> Labels:
    return next((as_labels(x) for name, x in table.items() if str(name).lower() == "id"), None)


def _read_table(nodes: Any) -> tuple[pd.DataFrame, Labels]:
    """The attributes, and the labels of their rows."""
    refuse_variable(nodes, "nodes=")
    if is_graph(nodes):
        index, default = graph_labels(nodes, "the graph"), nodes.graph.get("node_default", {})
        return pd.DataFrame([default | data for _, data in nodes.nodes(data=True)], index), index
    if isinstance(nodes, Integral):
        check_size(int(nodes))
        return pd.DataFrame(index=range(int(nodes))), None
    if isinstance(nodes, xr.DataArray):
        nodes = nodes.to_pandas()
    if isinstance(nodes, Mapping) and nodes:
        columns = {name: _read_column(values) for name, values in nodes.items()}
        labelled = [labels for _, labels in columns.values() if labels is not None]
        index = labelled[0] if labelled else None
        rows = pd.RangeIndex(len(next(iter(columns.values()))[0])) if index is None else index
        return pd.DataFrame(
            {
                name: _in_order(column, match(labels, index, repr(name), "nodes="), rows)
                for name, (column, labels) in columns.items()
            }
        ), index
    return pd.DataFrame(as_pandas(nodes)), next(iter(labels_of(nodes)), None)


def attribute_table(nodes: Any, labels: pd.Index | None = None) -> pd.DataFrame:
    """The attributes of a graph, a table or a number of nodes, in the order of ``labels``.

    Nodes that have no labels of their own take the table's.
    """
    if labels is not None and isinstance(nodes, Mapping) and not is_default(labels):
        # Beside labelled columns, a plain list still follows the nodes.
        own = {k: v for k, v in nodes.items() if not is_default(_read_column(v)[1])}
        if own and len(own) < len(nodes):
            rest = attribute_table({k: v for k, v in nodes.items() if k not in own}, labels)
            return pd.concat([attribute_table(own, labels), rest], axis=1)
    table, index = _read_table(nodes)
    if labels is not None and not is_default(labels):
        index = index if is_graph(nodes) else _row_ids(table, index, labels)
        return _in_order(table, match(index, labels, "nodes=", "the network"), labels)
    index = _id_column(table) if is_default(index) else index
    if index is None or is_default(index):
        return table if labels is None else _in_order(table, slice(None), labels)
    check_distinct(index, "nodes=")
    for start in () if labels is None or is_graph(nodes) else (0, 1):
        if (
            is_numbering(index, start)
            and (np.diff(find(range(start, start + len(index)), index)) < 0).any()
        ):
            raise ValueError(
                "The rows of nodes= are numbered out of order, and the matrix has no labels to "
                "match them with. Sort the table by its ids, or label the matrix."
            )
    table = table if labels is None else _in_order(table, slice(None), labels)
    return table.set_axis(as_labels(index))
