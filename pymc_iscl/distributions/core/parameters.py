"""The shapes of a family's parameters."""

from typing import Any

import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.evaluate import ArrayFunction, evaluate
from pymc_iscl.energy.trace import as_parameter


def known_shape(shape: Any) -> tuple[int, ...] | None:
    """A ``shape`` argument as numbers. PyMC makes it from ``dims`` as tensors."""
    if shape is None:
        return None
    lengths = shape if isinstance(shape, tuple | list) else [shape]
    return tuple(int(n) for part in lengths for n in evaluate(pt.as_tensor(part)).ravel())


def current_shape(tensor: TensorVariable) -> tuple[int, ...]:
    """The shape under the model's present data and coords."""
    if None not in tensor.type.shape:
        return tensor.type.shape
    return tuple(ArrayFunction([], [tensor.shape])()[0].tolist())


def as_float_tensor(value: Any, core_ndim: int = 0) -> TensorVariable:
    """A parameter whose last ``core_ndim`` lengths are static, as they are not under ``dims``."""
    symbolic = isinstance(value, list | tuple) and any(isinstance(v, Variable) for v in value)
    tensor = as_parameter(pt.stack(value) if symbolic else value).astype("float64")
    tensor = pt.atleast_Nd(tensor, n=core_ndim)
    batch_ndim = tensor.ndim - core_ndim
    if None not in tensor.type.shape[batch_ndim:]:
        return tensor
    return pt.specify_shape(tensor, (None,) * batch_ndim + current_shape(tensor)[batch_ndim:])


def side_by_side(*parts: TensorVariable) -> TensorVariable:
    """Parameters joined along their last axis; the other axes broadcast."""
    ndim = max(part.ndim for part in parts)
    return pt.concat_with_broadcast([pt.atleast_Nd(part, n=ndim) for part in parts], axis=-1)
