"""Bases for graph operations that run our own code: in Python, or as a Numba kernel."""

import warnings
from collections.abc import Callable
from hashlib import sha256
from typing import Any, Self

from pytensor.compile import optdb
from pytensor.graph import Apply, FunctionGraph, Op, Variable, node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.link.numba.dispatch.basic import (
    generate_fallback_impl,
    numba_funcify,
    numba_njit,
    register_funcify_and_cache_key,
)
from pytensor.tensor import specify_shape

from pymc_iscl.backend import private
from pymc_iscl.backend.caches import source_digest

type Kernel = Callable[..., Any]


class Dispatched(Op):
    """An operation with rules of its own for PyMC and PyTensor: the methods named in ``rules``.

    Their registries are `private`, so the rules enter them when one is first made or unpickled.
    """

    rules: tuple[str, ...]
    _is_registered: bool

    def __new__(cls, *_: Any, **__: Any) -> Self:
        if "_is_registered" not in vars(cls):
            for rule in cls.rules:
                private.find(rule).register(cls, getattr(cls, rule))
            cls._is_registered = True
        return super().__new__(cls)


class InPython(Op):
    """An operation whose ``perform`` runs under every backend but JAX."""


@numba_funcify.register(InPython)
def _for_numba(op: Op, node: Apply, **kwargs: Any) -> Callable[..., Any]:
    # PyTensor would warn of object mode, which is the design here and nothing to act on.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return generate_fallback_impl(op, node, **kwargs)


class KernelOp(Op):
    """An operation with one kernel for Python and Numba, and a plain graph for JAX."""

    def kernel(self, jit: Callable[[Kernel], Kernel]) -> Kernel:
        """The function from the inputs to the tuple of outputs, with ``jit`` on each new part."""
        raise NotImplementedError

    def for_numba(self) -> tuple[Kernel, str | None]:
        """The kernel, and PyTensor's key for any graph inside it; None if that has no key."""
        return self.kernel(numba_njit), ""

    def for_jax(self, *inputs: Variable) -> list[Variable] | None:
        """The outputs in operations that JAX knows; None once JAX knows this one."""
        raise NotImplementedError

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        values = self.kernel(lambda function: function)(*inputs)
        for output, value in zip(outputs, values, strict=True):
            output[0] = value


def _built_in(value: Any) -> Any:
    """The values that a kernel closes over, which Numba compiles into it."""
    if not callable(value):
        return value
    function = getattr(value, "py_func", value)
    return [
        function.__qualname__,
        *(_built_in(c.cell_contents) for c in function.__closure__ or ()),
    ]


@register_funcify_and_cache_key(KernelOp)
def _kernel_and_key(op: KernelOp, node: Apply, **_: Any) -> tuple[Kernel, str | None]:
    kernel, inner_key = op.for_numba()
    parts = source_digest(type(op).__module__), _built_in(kernel), inner_key
    return kernel, None if inner_key is None else sha256(repr(parts).encode()).hexdigest()


@node_rewriter([KernelOp])
def _for_jax(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    if (outputs := node.op.for_jax(*node.inputs)) is None:
        return None
    pairs = zip(node.outputs, outputs, strict=True)
    return [specify_shape(new, old.type.shape) for old, new in pairs]


optdb.register("iscl_kernels_for_jax", in2out(_for_jax, ignore_newtrees=False), "jax", position=0.8)
