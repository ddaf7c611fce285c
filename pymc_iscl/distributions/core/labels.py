"""Read data as users hold them, and match their labels.

Unlabelled input goes by position, and labelled input by label. 101, 101.0 and "101" are one id.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any
from unicodedata import normalize

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.distributions.shape_utils import convert_dims
from pytensor.compile.ops import ViewOp
from pytensor.graph import Variable
from pytensor.graph.traversal import general_toposort
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pymc_iscl.backend.evaluate import evaluate

# Those of one axis.
type Labels = pd.Index | None

_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d{1,3})?")
BY_POSITION = "To go by position, pass a plain array."


def as_labels(values: Iterable[Any]) -> pd.Index:
    """Labels that were given on purpose. The name tells them from pandas' row numbers."""
    return pd.Index(list(values), name="id", tupleize_cols=False)


def tidy(label: Any) -> str:
    """A label as text, without the differences that cannot be seen."""
    return " ".join(normalize("NFC", str(label)).lstrip("\ufeff").split())


def as_id(label: Any) -> Any:
    """The same for every spelling of a label."""
    if not isinstance(label, str | float):
        return label
    text = tidy(label)
    return Decimal(text) if _NUMBER.fullmatch(text) else text


def find(labels: Iterable[Any], among: pd.Index) -> np.ndarray:
    """The position of each label, or -1."""
    # An exact match comes first, since "1.1" and "1.10" may be two names.
    index = {as_id(label): i for i, label in enumerate(among)}
    index |= {label: i for i, label in enumerate(among)}
    return np.array([index.get(x, index.get(as_id(x), -1)) for x in labels], dtype=np.int64)


def is_numbering(labels: pd.Index, start: int = 0) -> bool:
    """Whether the labels count up from ``start``, in any order."""
    return set(map(as_id, labels)) == set(range(start, start + len(labels)))


def is_default(labels: Labels) -> bool:
    """Whether there are no labels, or just the row numbers that pandas gives by itself."""
    return labels is None or (labels.name is None and labels.equals(pd.RangeIndex(len(labels))))


def check_distinct(labels: pd.Index, what: str) -> None:
    """Raise unless each label is there, and is the only one with its id."""
    is_text = all(isinstance(label, str) for label in labels)
    seen: dict[Any, Any] = {}
    for label in labels:
        if pd.isna(label) is True or as_id(label) == "" or label == np.inf:
            raise ValueError(f"A label of {what} is missing. Fill it in, or drop empty rows.")
        if (key := tidy(label) if is_text else as_id(label)) in seen:
            raise ValueError(
                f"An id occurs twice in {what}, as {seen[key]!r} and {label!r}. Give each one "
                "once, in one spelling."
            )
        seen[key] = label


def match(found: Labels, wanted: Labels, what: str, of: str) -> np.ndarray | slice:
    """The index that puts an axis of ``what`` into the order of the labels of ``of``."""
    if found is None or wanted is None or found.equals(wanted):
        return slice(None)
    for one, other, owner in ((found, wanted, what), (wanted, found, of)):
        if is_default(one) and not is_numbering(other):
            return slice(None)
        if is_default(one) and isinstance(one, pd.RangeIndex):
            if (find(other, one) == np.arange(len(other))).all():
                return slice(None)
            raise ValueError(
                f"pandas' default index on {owner} could mean positions, or the ids 0, 1, ..., "
                f"which come in the order {_some(other)}. If it holds ids, name it: "
                f'.rename_axis("id"). {BY_POSITION}'
            )
    check_distinct(found, what)
    check_distinct(wanted, of)
    order = find(wanted, found)
    absent, extra = (
        wanted[(order < 0) | pd.Index(order).duplicated()],
        found.delete(order[order >= 0]),
    )
    if len(absent) or len(extra):
        sides = [f"only in {w}: {_some(x)}" for w, x in ((what, extra), (of, absent)) if len(x)]
        raise ValueError(
            f"Labels do not match ({'; '.join(sides)}). Correct them, or add what is absent, such "
            f"as the nodes without ties that an edge list leaves out. {BY_POSITION}"
        )
    return order


def _some(labels: pd.Index) -> str:
    return ", ".join(map(repr, labels[:5].tolist())) + (", ..." if len(labels) > 5 else "")


def check_coords(coords: Labels, labels: Labels, what: str, of: str) -> None:
    """Raise if a model's coords put one of the labels in another place.

    Coords may rename things. They cannot reorder them, since whatever has no labels in the model
    may follow either order.
    """
    if coords is None or labels is None or is_default(labels) or coords.equals(labels):
        return
    places = find(coords, labels)
    for i, (coord, label) in enumerate(zip(coords, labels, strict=False)):
        if places[i] >= 0 and as_id(coord) != as_id(label):
            raise ValueError(
                f"The coords of {what} have {coord!r} at position {i}, where {of} have {label!r}. "
                f"Put them in one order, such as {_some(labels)}."
            )


def coords_of(dims: Any) -> list[Labels]:
    """The coords of some dims in the present model."""
    model = pm.Model.get_context(error_if_none=False)
    coords = [model and model.coords.get(dim) for dim in convert_dims(dims) or ()]
    labels = [pd.Index(each, tupleize_cols=False) if each else None for each in coords]
    return [pd.RangeIndex(len(x)) if x is not None and is_default(x) else x for x in labels]


def dims_of(variable: Variable) -> Sequence[str | None]:
    """The dims of a model variable, or those that it inherits through elementwise steps."""
    model = pm.Model.get_context(error_if_none=False)
    named = model.named_vars_to_dims if model else {}

    def sources(var: Variable) -> list[Variable]:
        keeps_axes = var.owner and isinstance(var.owner.op, Elemwise | DimShuffle | ViewOp)
        return var.owner.inputs if keeps_axes and var.name not in named else []

    dims: dict[Variable, Sequence[str | None]] = {}
    for var in general_toposort([variable], sources):
        inherited = [dims[source] for source in sources(var)]
        if not inherited:
            dims[var] = named.get(var.name) or [None] * var.ndim
        elif isinstance(var.owner.op, DimShuffle):
            dims[var] = [None if i == "x" else inherited[0][i] for i in var.owner.op.new_order]
        else:
            dims[var] = [next(filter(None, axis), None) for axis in zip(*inherited, strict=True)]
    return dims[variable]


def as_pandas(data: Any) -> Any:
    """A frame or a column of any library, or a dict, as pandas holds it. Other data are kept."""
    if isinstance(data, xr.Dataset):
        return data.to_pandas()
    if isinstance(data, Mapping):
        if any(map(pd.api.types.is_list_like, data.values())):
            return pd.DataFrame(data)
        return pd.Series(list(data.values()), as_labels(data))
    if isinstance(data, pd.Series | pd.DataFrame | pd.Index):
        return data
    frame = nw.from_native(data, pass_through=True, allow_series=True)
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    if isinstance(frame, nw.DataFrame):
        return pd.DataFrame({column.name: _as_series(column) for column in frame.iter_columns()})
    return _as_series(frame) if isinstance(frame, nw.Series) else data


def _as_series(column: Any) -> pd.Series:
    # Not to_pandas, which needs pyarrow.
    values = column.to_numpy()
    if nw.is_ordered_categorical(column):
        values = pd.Categorical(values, column.cat.get_categories().to_list(), ordered=True)
    return pd.Series(values, name=column.name or None)


def labels_of(data: Any) -> list[Labels]:
    """The labels of each axis. It is empty for a list or an array."""
    if isinstance(data, Variable):
        return coords_of(dims_of(data))
    if isinstance(data, xr.DataArray):
        return [data.indexes.get(dim) for dim in data.dims]
    if not isinstance(table := as_pandas(data), pd.Series | pd.DataFrame):
        return []
    # pandas numbers the rows of other libraries' frames, which have no labels.
    is_numbered = table is not data and is_default(table.index)
    return [None if is_numbered else table.index, *table.axes[1:]]


def last_labels(data: Any, n_axes: int = 1) -> list[Labels]:
    """The labels of the last ``n_axes`` axes."""
    return [*[None] * n_axes, *labels_of(data)][-n_axes:]


def as_floats(what: str, data: Any) -> np.ndarray:
    """Any numbers as floats, with NaN for each missing one."""
    data = evaluate(data) if isinstance(data, Variable) else as_pandas(data)
    try:
        if isinstance(data, pd.Series | pd.DataFrame | pd.Index):
            if pd.DataFrame(data).select_dtypes(["datetime", "datetimetz", "timedelta"]).size:
                raise TypeError("they are times, which need a unit")
            data = np.where(data.isna(), np.nan, data.to_numpy())
        if (dtype := np.ma.asarray(data).dtype).kind in "cmM":
            raise TypeError(f"they are {dtype}")
        return np.ma.filled(np.ma.asarray(data, dtype=float), np.nan)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{what} must be a rectangular array of real numbers ({error}).") from error


def aligned(value: Any, labels: Sequence[Labels], what: str, of: str) -> Any:
    """A parameter whose last axes follow ``labels``. One that is in order is returned as it is."""
    found = labels_of(value)
    for axis in range(-min(len(found), len(labels)), 0):
        if isinstance(value, Variable):
            check_coords(found[axis], labels[axis], what, of)
        elif not isinstance(order := match(found[axis], labels[axis], what, of), slice):
            value = np.take(np.asarray(as_pandas(value)), order, axis)
    return value


def follow(
    value: Any, observed: Any, what: str = "a parameter", last: Sequence[Labels] = ()
) -> Any:
    """A parameter in the order of the observations.

    Its last axes follow ``last``, and each of the others the axis with which it shares most ids.
    """

    def partner(own: Labels) -> Labels:
        if own is None:
            return None
        axes = (axis for axis in labels_of(observed) if axis is not None and len(axis) == len(own))
        if isinstance(value, Variable):
            return next((axis for axis in axes if _are_reordered(own, axis)), None)
        return next((x for x in axes if x.equals(own) or np.mean(find(own, x) >= 0) > 0.5), None)

    value = transposed(value, observed.dims if isinstance(observed, xr.DataArray) else None)
    leading = labels_of(value)[: -len(last) or None]
    return aligned(value, [*map(partner, leading), *last], what, "the data")


def _are_reordered(coords: pd.Index, rows: Labels) -> bool:
    """Whether coords hold the rows' ids in another order. ``range(n)`` says nothing of that."""
    counts = (pd.RangeIndex(start, start + len(coords)) for start in (0, 1))
    if rows is None or is_default(rows) or any(map(coords.equals, (rows, *counts))):
        return False
    return bool((find(coords, rows) >= 0).all())


def transposed(data: Any, dims: Any) -> Any:
    """A DataArray with its axes in the order of ``dims``, if they name them all."""
    dims = convert_dims(dims) or ()
    if isinstance(data, xr.DataArray) and set(data.dims) <= set(dims):
        return data.transpose(*(dim for dim in dims if dim in data.dims))
    return data


def axis_labels(name: str, found: Sequence[Labels], dims: Any, event_ndim: int) -> list[Labels]:
    """The labels of a variable's last axes: its observations' own, or else those of its dims."""
    coords = coords_of(dims)
    n_axes = max(len(found), len(coords), event_ndim)
    found, coords = ([*[None] * (n_axes - len(each)), *each] for each in (found, coords))
    for axis, (own, coord) in enumerate(zip(found, coords, strict=True), -n_axes):
        if coord is not None and (axis >= -event_ndim or _are_reordered(coord, own)):
            check_coords(coord, own, repr(name), "its observations")
    return [
        x if is_default(own) and x is not None else own
        for own, x in zip(found, coords, strict=True)
    ]


def square_labels(matrix: Any, what: str) -> tuple[Any, Labels]:
    """An adjacency table with its columns in the order of its rows, and their labels."""
    rows, columns = last_labels(matrix, 2)
    matrix = np.asarray(matrix) if isinstance(matrix, np.matrix) else as_pandas(matrix)
    if isinstance(matrix, pd.DataFrame) and matrix.shape[1] == len(matrix) + 1 and is_default(rows):
        rows, columns, matrix = as_labels(matrix.iloc[:, 0]), matrix.columns[1:], matrix.iloc[:, 1:]
    if (
        not isinstance(matrix, Variable)
        and columns is not None
        and (matrix.ndim < 2 or len(columns) < matrix.shape[-2])
    ):
        return matrix, None  # A list of ties, perhaps: the caller says what it takes.
    order: np.ndarray | slice = slice(None)
    if isinstance(matrix, Variable):
        check_coords(columns, rows, f"the columns of {what}", "its rows")
    elif columns is not None:
        order = match(columns, rows, f"the columns of {what}", "its rows")
        matrix = as_floats(what.capitalize(), matrix)[..., order]
    labels = columns if is_default(rows) and isinstance(order, slice) else rows
    if labels is None or (is_default(labels) and isinstance(labels, pd.RangeIndex)):
        return matrix, None
    check_distinct(labels, what)
    return matrix, as_labels(labels)


def rely_on_labels(observed: Any, labels: Labels, what: str) -> None:
    """Note that ``what`` was matched with the last axis of the observations, once and for all."""
    if not isinstance(observed, Variable):
        return
    if is_default(labels):
        raise ValueError(
            f"pm.Data drops the labels of its data, so {what} cannot be matched with them. Give it "
            'dims whose coords are those labels: pm.Data(..., dims=("row", "item")), in '
            'pm.Model(coords={"item": frame.columns}). Or pass the data themselves.'
        )
    model, dim = pm.modelcontext(None), dims_of(observed)[-1]
    if model.coords.get(dim):
        observed.tag.matched_coords = dim, model.coords[dim], what


def check_matched_coords(model: pm.Model) -> None:
    """Raise if ``pm.set_data`` has changed coords that a distribution relies on."""
    for data in model.data_vars:
        dim, coords, what = getattr(data.tag, "matched_coords", (None, None, None))
        if model.coords.get(dim) != coords:
            raise ValueError(
                f"The coords {dim!r} have changed since {what} was matched with them. Give "
                f"{data.name!r} its new data in the old order, or build the model again."
            )


def is_graph(item: Any) -> bool:
    import networkx as nx

    return isinstance(item, nx.Graph)


def graph_labels(graph: Any, what: str) -> pd.Index:
    """The nodes of a networkx graph."""
    labels = as_labels(graph)
    check_distinct(labels, what)
    apart = [
        (node, *graph[node]) for node in graph if isinstance(node, str) and len(graph[node]) == 1
    ]
    for pair in apart:
        names = {tidy(end).strip('"').lower() for end in pair}
        if names in ({"source", "target"}, {"from", "to"}) and graph.degree(pair[1]) == 1:
            raise ValueError(
                f"The edge {pair} of {what} is the header of a file. Remove its two nodes."
            )
    return labels
