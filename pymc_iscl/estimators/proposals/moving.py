"""A proposal that moves with the parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.energy import Energy
from pymc_iscl.pools.given import Pool


@dataclass(frozen=True)
class MovingProposal:
    """Points ``transform(noise, *params)``, for use as ``auxiliary=``.

    The noise is held fixed, so Zhat is smooth in the parameters; its gradient passes through the
    points. Zhat is exact where the points follow phi.

    Parameters
    ----------
    noise : Pool
        M points, each with the shape of one observation.
    transform : callable
        ``transform(noise, *params)``, in PyTensor for ONE point, with the parameters of
        ``log_phi``. It must be smooth and one-to-one, and must reach all of phi's mass.
    """

    noise: Pool
    transform: Callable[..., Any]

    def __post_init__(self) -> None:
        if not isinstance(self.noise, Pool) or self.noise.points.dtype.kind != "f":
            raise TypeError(f"noise must be an iscl.Pool of real points; got {self.noise!r}.")
        if not callable(self.transform):
            raise TypeError(f"transform must be a function; got {self.transform!r}.")

    @property
    def size(self) -> int:
        return self.noise.size


def move(
    energy: Energy,
    transform: Callable[..., Any],
    noise: TensorVariable,
    rows: Sequence[TensorVariable],
) -> tuple[TensorVariable, TensorVariable]:
    """Points (R, M, *event) and log Jacobians (R, M), for noise (M, *event) and R parameters."""
    core = pt.as_tensor(transform(energy.x, *energy.params))
    if core.ndim != energy.x.ndim:
        raise ValueError(
            f"transform must return one event, of shape {energy.event_shape}; "
            f"it returned shape {core.type.shape}."
        )
    event = energy.event_shape
    n_rows = next((row.shape[0] for row in rows if not row.type.broadcastable[0]), 1)
    # Each row has its own copy, so that one gradient gives a line of every Jacobian.
    copies = pt.broadcast_to(noise, (n_rows, noise.shape[0], *event))
    x = energy.bind(core, [row[:, None] for row in rows], {energy.x: copies})
    x = x if x.ndim == copies.ndim else x[None]
    shape = (n_rows, noise.shape[0], prod(event))
    flat = x.reshape(shape)
    lines = [pt.grad(flat[..., i].sum(), copies).reshape(shape) for i in range(prod(event))]
    determinant = lines[0][..., 0] if len(lines) == 1 else pt.linalg.det(pt.stack(lines, axis=-2))
    return x, pt.log(pt.abs(determinant))
