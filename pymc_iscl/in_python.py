"""Graph operations that call back into Python."""

import warnings
from collections.abc import Callable
from typing import Any

from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify


class InPython(Op):
    """An operation whose ``perform`` runs under every backend but JAX."""


@numba_funcify.register(InPython)
def _for_numba(op: Op, node: Apply, **kwargs: Any) -> Callable[..., Any]:
    # PyTensor would warn of object mode, which is the design here and nothing to act on.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return generate_fallback_impl(op, node, **kwargs)
