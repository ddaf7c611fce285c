"""A term's observations, and formulas of them that are built once and run on any arrays."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import vectorize_graph
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.energy import Split, find_split
from pymc_iscl.energy.batching import batchable
from pymc_iscl.energy.trace import Params, batched
from pymc_iscl.estimators.proposals.reference import site_labels
from pymc_iscl.numerics.arrays import tally
from pymc_iscl.term import Term

# Each of a term's parameters is (1, *core) if all observations share it, and otherwise (N, *core).
type Tensors = Sequence[TensorVariable]
type Tables = Mapping[str, Any]


def by_row(term: Term, value: TensorVariable, params: Tensors) -> list[TensorVariable]:
    """Parameters that broadcast against a batch of events, as `Params`."""
    ndims = term.energy.signature.param_ndims
    pairs = [(value, len(term.value_support.shape)), *zip(params, ndims, strict=True)]
    batch = pt.broadcast_shape(*(tensor[(..., *[0] * ndim)] for tensor, ndim in pairs))
    rows = []
    for (param, ndim), like in zip(pairs[1:], term.energy.params, strict=True):
        n_batch = param.ndim - ndim
        if all(param.type.broadcastable[:n_batch]):
            rows.append(param.squeeze(tuple(range(n_batch)))[None])
        else:
            core = tuple(param.shape)[n_batch:]
            flat = pt.broadcast_to(param, (*batch, *core)).reshape((-1, *core))
            rows.append(pt.specify_shape(flat, (None, *like.type.shape)))
    return rows


def take(params: Tensors, index: TensorVariable) -> list[TensorVariable]:
    """The parameters of some of the observations."""
    return [param if param.type.broadcastable[0] else param[index] for param in params]


def log_phi(term: Term, x: TensorVariable, params: Tensors) -> TensorVariable:
    """log phi (n, ...) at events (n, ..., *event), with a row of parameters for each of the n."""
    event = term.support.shape
    inner = x.ndim - len(event) - 1
    x = pt.specify_shape(x, (None,) * (inner + 1) + event) if event else x
    return term.energy(x, [pt.expand_dims(param, tuple(range(1, inner + 1))) for param in params])


def of_events(term: Term, function: Callable[..., Any], x: TensorVariable) -> TensorVariable:
    """A user's vector function of one event, at events (..., *event): (..., K)."""
    try:
        result = function(term.energy.x)
        parts = result if isinstance(result, list | tuple) else [result]
        core = pt.concatenate([pt.as_tensor(part).ravel() for part in parts]).astype("float64")
    except Exception as error:
        raise TypeError(
            f"{function!r} failed on a symbolic observation ({type(error).__name__}: {error}). "
            "Write it in PyTensor, for ONE observation."
        ) from error
    return vectorize_graph(batchable(core, [term.energy.x]), {term.energy.x: x})


class CostGraph:
    """``build(params, tables)`` as NumPy functions. It gives a scalar, then any other outputs."""

    def __init__(
        self, build: Callable[..., Tensors], params: Tensors, varying: Sequence[bool], like: Tables
    ) -> None:
        self.build, self._params = build, params
        self._varying = [param for param, varies in zip(params, varying, strict=True) if varies]
        self._tables = {
            name: pt.tensor(dtype=np.asarray(table).dtype.name, shape=(None,) * np.ndim(table))
            for name, table in like.items()
        }
        self._outputs = build(params, self._tables)

    def _function(self, outputs: Tensors) -> Callable[[Params, Tables], list[np.ndarray]]:
        function = ArrayFunction([*self._tables.values(), *self._params], outputs)
        return lambda params, tables: function(*(tables[name] for name in self._tables), *params)

    @cached_property
    def value_and_gradients(self) -> Callable[[Params, Tables], list[np.ndarray]]:
        """The scalar, and its gradient in each parameter that varies."""
        value = self._outputs[0]
        gradients = pt.grad(value, self._varying, disconnected_inputs="ignore")
        return self._function([value, *gradients])

    @cached_property
    def others(self) -> Callable[[Params, Tables], list[np.ndarray]]:
        return self._function(self._outputs[1:])

    def graph(self, params: Tensors, tables: Tables) -> TensorVariable:
        constants = {name: pt.constant(np.asarray(table)) for name, table in tables.items()}
        return self.build(params, constants)[0]


@dataclass(frozen=True, eq=False)
class Observations:
    """The N observations of one term.

    Attributes
    ----------
    values : ndarray, (N, *event)
    row_of : ndarray, (N,)
        Equal for observations whose parameters are always equal.
    shared, varying : tuple of bool
        For each parameter, whether all observations share it, and whether it is estimated.
    example : list of ndarray or None
        Some value of the parameters, without which the energy is not split.
    built : dict
        Whatever was built for the term. It outlives the values.
    simulated : list, optional
        The events of a family, where they are not the ones that the values stand for.
    """

    name: str
    term: Term
    values: np.ndarray
    row_of: np.ndarray
    shared: tuple[bool, ...]
    varying: tuple[bool, ...]
    example: Params | None
    built: dict[Hashable, Any] = field(default_factory=dict)
    simulated: list[Any] | None = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def are_alike(self) -> bool:
        """Whether one density serves every observation."""
        return all(self.shared)

    @property
    def split(self) -> Split | None:
        """The exponential-family form of the energy, if it shows one."""
        if self.example is None:
            return None
        example = [param[0] for param in self.example]
        key = ("split", *(value.shape for value in example))
        return self.once(
            key, lambda: find_split(self.term.energy, example, self.term.reduce(self.values))
        )

    @property
    def is_log_linear(self) -> bool:
        return self.term.family is not None or self.split is not None

    def events(self, index: np.ndarray) -> list[Any]:
        """Some of the observations, in the form that the term's simulator takes."""
        if self.simulated:
            return [self.simulated[i] for i in index]
        return self.term.events(self.values[index])

    @cached_property
    def has_free_sites(self) -> bool:
        """Whether an event is an array whose entries each take any of a few values."""
        support, family = self.term.value_support, self.term.family
        if (labels := site_labels(support)) is None or family is None:
            return labels is not None
        # A family may leave some entries unused, as outside the mask of an image.
        values = np.full((1, *support.shape), labels[-1])
        states = family.start(family.to_events(values))
        return np.array_equal(family.to_values(family.events(states)), values)

    @cached_property
    def n_alternatives(self) -> int:
        """How many other values a site can take; 0 if the term has no sites."""
        family, labels = self.term.family, site_labels(self.term.value_support)
        if family is None:
            return 0 if labels is None else len(labels) - 1
        changes = family.changes(self.events(np.arange(1)))
        return 0 if changes is None else changes.offsets.shape[1]

    def with_events(self, events: Sequence[Any]) -> "Observations":
        """Other observations of the same rows."""
        family, dtype = self.term.family, self.values.dtype
        values = family.to_values(events) if family else np.asarray(events)
        return replace(self, values=values.astype(dtype), simulated=list(events))

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The observations that stand for all the others, and for how many."""
        if self.are_alike and self.term.value_support.dtype == "int64":
            return tally(self.values)
        return np.arange(len(self)), np.ones(len(self))

    def placeholders(self) -> list[TensorVariable]:
        pairs = zip(self.term.energy.params, self.shared, strict=True)
        return [batched(param, 1 if shared else None) for param, shared in pairs]

    def once[T](self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self.built:
            self.built[key] = make()
        return self.built[key]

    def _check_energy(self) -> None:
        if self.example is not None and self.term.family is None:
            some = self.values[:: 1 + len(self) // 16]
            self.term.energy.check(some, [param[0] for param in self.example])

    def formula(
        self, build: Callable[..., Tensors], like: Tables, *options: Hashable, n_extra: int = 0
    ) -> CostGraph:
        """``build(term, params, tables, *options)``, for tables of the kinds in ``like``.

        ``n_extra`` free scalars follow the term's own parameters.
        """
        kinds = tuple((name, np.asarray(t).dtype, np.ndim(t)) for name, t in like.items())
        term = self.term
        self.once("checked", self._check_energy)
        return self.once(
            (build, options, kinds),
            lambda: CostGraph(
                lambda params, tables: build(term, params, tables, *options),
                [*self.placeholders(), *(pt.dscalar() for _ in range(n_extra))],
                self.varying + (True,) * n_extra,
                like,
            ),
        )
