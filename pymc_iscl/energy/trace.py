"""Trace ``log_phi`` for one observation, and apply it to batches."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.model.core import BlockModelAccess
from pytensor.compile import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Constant, FunctionGraph, Variable, vectorize_graph
from pytensor.graph.rewriting.basic import MergeOptimizer
from pytensor.graph.traversal import ancestors
from pytensor.link.vm import VMLinker
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RNGConsumerOp

from pymc_iscl.backend.evaluate import (
    ArrayFunction,
    ForCompiler,
    flatten,
    with_booleans_counted,
    without_dims,
)
from pymc_iscl.backend.numpy_ops import is_due, probes
from pymc_iscl.energy.batching import batchable
from pymc_iscl.numerics.arrays import chunks

type Params = Sequence[np.ndarray]

_EXPONENTIAL = (ps.Exp, ps.Expm1, ps.Exp2, ps.Cosh, ps.Sinh, ps.Pow, ps.Gamma, ps.Erfc)
_LOGARITHMS = (ps.Log, ps.Log1p, ps.Log2, ps.Log10)
# Functions that are constant on a range, if only by rounding.
_FLAT = (
    *(ps.Maximum, ps.Minimum, ps.Clip, ps.Switch, ps.LogicalComparison, ps.Abs, ps.Sign),
    *(ps.Erf, ps.Tanh, ps.Sigmoid, ps.Floor, ps.Ceil),
)
_CORE = r"\((?:\w+(?:,\w+)*)?,?\)"


@dataclass(frozen=True)
class Signature:
    """The number of core dimensions of each parameter, and of one event."""

    param_ndims: tuple[int, ...]
    event_ndim: int

    @classmethod
    def parse(cls, text: str | None, n_params: int, event_shape: tuple[int, ...]) -> "Signature":
        if text is None:
            return cls((0,) * n_params, len(event_shape))
        compact = text.replace(" ", "")
        if not re.fullmatch(rf"({_CORE}(,{_CORE})*)?->{_CORE}", compact):
            raise ValueError(f'Cannot read signature={text!r}. Write it like "(k),()->(d)".')
        *params, event = (len(re.findall(r"\w+", core)) for core in re.findall(_CORE, compact))
        if len(params) != n_params:
            raise ValueError(f"signature={text!r} has {len(params)} inputs, for {n_params} params.")
        if event != len(event_shape):
            raise ValueError(
                f"signature={text!r} gives an observation {event} dimension(s), but the support "
                f"or pool has events of shape {event_shape}. Make them agree: for vectors of "
                'length 3, use "->(d)" with Real(3), or with an Interval whose bounds are arrays.'
            )
        return cls(tuple(params), event)

    def batch_shapes(self, params: Sequence[Any]) -> list[tuple]:
        """The shape of each parameter, an array or a tensor's type, less its core dimensions."""
        pairs = zip(params, self.param_ndims, strict=True)
        return [param.shape[: param.ndim - ndim] for param, ndim in pairs]

    def __str__(self) -> str:
        def core(prefix: str, ndim: int) -> str:
            return f"({','.join(f'{prefix}{axis}' for axis in range(ndim))})"

        inputs = ",".join(core(f"p{i}_", ndim) for i, ndim in enumerate(self.param_ndims))
        return f"{inputs}->{core('x', self.event_ndim)}"


def as_parameter(value: Any) -> TensorVariable:
    """A tensor in double precision: PyTensor would store 0.5 as float32, and 2 as int8."""
    if np.ma.is_masked(value):
        raise ValueError("A parameter has masked entries. Fill them in, or drop their rows.")
    if isinstance(value, Variable) and value.ndim == 0:
        value = without_dims(value)
    tensor = pt.as_tensor(value if isinstance(value, Variable) else np.asarray(value))
    dtype = "float64" if tensor.dtype.startswith("float") else "int64"
    return with_booleans_counted(tensor.astype(dtype))


def drop_padding(tensor: TensorVariable, core_ndim: int) -> TensorVariable:
    """Remove leading batch axes of length one, so that shared work is not batched."""
    batch = tensor.type.broadcastable[: tensor.ndim - core_ndim]
    padding = (*batch, False).index(False)
    return tensor.squeeze(tuple(range(padding))) if padding else tensor


def _refuse_closures(output: Variable, inputs: Sequence[Variable]) -> None:
    foreign = [
        var
        for var in ancestors([output])
        if (var.owner is None and not isinstance(var, Constant) and var not in inputs)
        or (var.owner is not None and isinstance(var.owner.op, RNGConsumerOp))
    ]
    if foreign:
        names = sorted({var.name for var in foreign if var.name}) or ["a random variable"]
        kind = "data" if all(isinstance(var, SharedVariable) for var in foreign) else "variable"
        raise ValueError(
            f"log_phi closes over the model {kind} {', '.join(names)}. Make it an argument of "
            "log_phi and pass it as a parameter: Unnormalized(name, a, b, log_phi=...)."
        )


def _trace(log_phi: Callable[..., Any], inputs: list[TensorVariable]) -> TensorVariable:
    shapes = ", ".join(str(var.type.shape).replace("None", "?") for var in inputs)
    context = (
        f"It was called for ONE observation, as log_phi(x, *params) with shapes {shapes}. A "
        'vector or matrix parameter needs a signature, such as "(k),()->()".'
    )
    try:
        with BlockModelAccess(error_msg_on_access="log_phi cannot create model variables."):
            output = pt.as_tensor(log_phi(*inputs))
    except Exception as error:
        raise TypeError(
            f"log_phi failed on symbolic inputs ({type(error).__name__}: {error}). Write it with "
            "pytensor.tensor or pm.math (pt.log, pt.gammaln, pt.switch), not with NumPy, SciPy, "
            f"math or Python's if. {context}"
        ) from error
    _refuse_closures(output, inputs)
    if not all(output.type.broadcastable):
        raise ValueError(
            f"log_phi must return a scalar, but returned shape {output.type.shape}. Sum over the "
            f"entries of the observation. {context}"
        )
    output = output.squeeze().astype("float64")
    if inputs[0] not in ancestors([output]):
        output += pt.zeros_like(inputs[0].sum(), dtype="float64")
    fgraph = FunctionGraph(inputs, [output], clone=True, copy_inputs=False)
    flatten(fgraph)
    MergeOptimizer().rewrite(fgraph)
    return fgraph.outputs[0]


def batched(variable: Variable, *batch: int | None) -> TensorVariable:
    """A placeholder for a batch of values of a variable."""
    return pt.tensor(dtype=variable.dtype, shape=(*batch, *variable.type.shape))


class Energy:
    """The graph of log phi for one observation ``x`` and one value of each of ``params``."""

    def __init__(
        self,
        log_phi: Callable[..., Any],
        params: Sequence[TensorVariable],
        signature: Signature,
        event_shape: tuple[int, ...],
        dtype: str,
    ) -> None:
        if not callable(log_phi):
            raise TypeError(f"log_phi must be a function log_phi(x, *params), got {log_phi!r}.")
        self.signature, self.event_shape = signature, event_shape
        self.x = pt.tensor("x", dtype=dtype, shape=event_shape)
        self.params = []
        for i, (param, ndim) in enumerate(zip(params, signature.param_ndims, strict=True)):
            if param.ndim < ndim:
                raise ValueError(
                    f"The signature gives parameter {i + 1} {ndim} dimension(s), "
                    f"but it has {param.ndim}."
                )
            core_shape = param.type.shape[param.ndim - ndim :]
            self.params.append(pt.tensor(dtype=param.dtype, shape=core_shape))
        self._as_written = _trace(log_phi, [self.x, *self.params])
        self.output = batchable(self._as_written, [self.x, *self.params])
        self._functions: dict[bool, ArrayFunction] = {}
        self._calls, self._needs_compiler = 0, False

    @property
    def grows_exponentially(self) -> bool:
        """Whether a step of the graph may overflow at a moderate x, with log phi finite."""
        nodes = (var.owner for var in ancestors([self._as_written]) if var.owner)
        return any(
            isinstance(getattr(node.op, "scalar_op", None), _EXPONENTIAL)
            and self.x in ancestors(node.inputs[-1:])
            for node in nodes
        )

    @cached_property
    def can_vanish(self) -> bool:
        """Whether phi may be 0 on a part of the support, though it is not at the values in hand."""

        def steps(outputs: list[Variable], kinds: tuple[type, ...]) -> list[Variable]:
            found = (var for var in ancestors(outputs) if var.owner)
            found = (v for v in found if isinstance(getattr(v.owner.op, "scalar_op", None), kinds))
            return [var for var in found if self.x in ancestors([var])]

        conditions = [var.owner.inputs[0] for var in steps([self._as_written], (ps.Switch,))]
        sources = (set(ancestors([condition])) for condition in conditions)
        moves = any(self.x in each and not each.isdisjoint(self.params) for each in sources)
        return moves or bool(steps(steps([self._as_written], _LOGARITHMS), _FLAT))

    def bind(
        self, graphs: Any, params: Sequence[TensorVariable], others: dict[Variable, TensorVariable]
    ) -> Any:
        """Apply graphs of this energy's inputs to batches, whose leading axes broadcast."""
        values = {**dict(zip(self.params, params, strict=True)), **others}
        if self._needs_compiler:
            values = {var: ForCompiler()(value) for var, value in values.items()}
        return vectorize_graph(
            graphs,
            {var: drop_padding(value, var.ndim).astype(var.dtype) for var, value in values.items()},
        )

    def __call__(self, x: TensorVariable, params: Sequence[TensorVariable]) -> TensorVariable:
        """log phi as a tensor, with the broadcast batch shape of ``x`` and ``params``."""
        ndims = [value.ndim - var.ndim for value, var in zip(params, self.params, strict=True)]
        batch_ndim = max([x.ndim - self.x.ndim, *ndims])
        return pt.atleast_Nd(self.bind(self.output, params, {self.x: x}), n=batch_ndim)

    def evaluate(self, points: np.ndarray, params: Params) -> np.ndarray:
        """log phi ``(B, M)`` at points ``(B or 1, M, *event)``, for parameters ``(B, *core)``."""
        n_rows, n_points = max([len(points), *map(len, params)]), points.shape[1]
        shared = len(points) == 1
        if shared not in self._functions:
            x = batched(self.x, None) if shared else batched(self.x, None, None)
            values = [batched(param, None) for param in self.params]
            self._functions[shared] = ArrayFunction(
                [x, *values], [self(x, [value[:, None] for value in values])]
            )
        result = np.empty((n_rows, n_points))
        width = prod(self.event_shape) + max((p[0].size for p in params), default=0) // 4
        for rows in chunks(n_rows, n_points * width):
            for columns in chunks(n_points, width):
                block = points[0, columns] if shared else points[rows, columns]
                [result[rows, columns]] = self._functions[shared](block, *(p[rows] for p in params))
        self._calls += 1
        if is_due(self._calls) and not self._needs_compiler:
            self._compare(result, points, params)
            if self._needs_compiler:
                return self.evaluate(points, params)
        return result

    def check(self, events: np.ndarray, params: Params) -> None:
        """The check that `evaluate` makes, at a few events and one value of the parameters."""
        x = batched(self.x, len(events))
        [values] = ArrayFunction([x, *self.params], [self(x, self.params)])(events, *params)
        self._compare(values[None], events[None], [param[None] for param in params])

    def _compare(self, values: np.ndarray, points: np.ndarray, params: Params) -> None:
        """Leave this energy's graphs to the compiler, unless some values are PyTensor's own."""
        for row, column in probes(values.shape, self._calls):
            x = points[row % len(points), column]
            theirs = self.reference(x, [param[row % len(param)] for param in params])
            # As written, a formula may overflow where its rewritten form does not.
            if np.isfinite(theirs) and not np.isclose(values[row, column], theirs, 1e-5, 1e-6):
                self._needs_compiler, self._functions = True, {}

    @cached_property
    def _reference(self) -> Callable[..., np.ndarray]:
        inputs, mode = [self.x, *self.params], Mode(VMLinker(use_cloop=False, c_thunks=False), None)
        return pytensor.function(inputs, self._as_written, mode, on_unused_input="ignore")

    @np.errstate(all="ignore")
    def reference(self, x: np.ndarray, params: Params) -> float:
        """PyTensor's value of log phi for one event: no rewrite, no batch, no compilation.

        It is NaN where PyTensor has none, as at an index out of range.
        """
        dtypes = (var.dtype for var in (self.x, *self.params))
        try:
            with warnings.catch_warnings(action="ignore"):
                return float(self._reference(*map(np.asarray, (x, *params), dtypes)))
        except (ArithmeticError, AssertionError, IndexError, NotImplementedError, ValueError):
            return np.nan

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_reference"}
