"""What every sample space provides."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable

from pymc_iscl.errors import UnsupportedError


class Support(ABC):
    """A sample space. Its events have shape ``shape``; arrays of them are ``(..., *shape)``."""

    shape: tuple[int, ...]
    dtype = "int64"

    def __repr__(self) -> str:
        # A saved pool is matched by this text, so it must not hold an address.
        return f"{type(self).__name__}({self.shape})"

    @property
    def argument_dtype(self) -> str:
        """The dtype in which ``log_phi`` receives an observation."""
        return self.dtype

    @property
    def event_axes(self) -> tuple[int, ...]:
        return tuple(range(-len(self.shape), 0))

    @property
    @abstractmethod
    def interior_point(self) -> np.ndarray:
        """Some event, at which a sampler can start."""

    @abstractmethod
    def contains(self, x: Any) -> Any:
        """Membership of each event of ``x``, which may be an array or a tensor."""

    def complete(self, x: np.ndarray) -> np.ndarray:
        """Events that agree with ``x`` wherever it is not NaN, if there are such."""
        return np.where(np.isnan(x), self.interior_point, x)

    def headroom(self, x: np.ndarray) -> np.ndarray:
        """How far each event is from where floating point ends the space.

        At most 0 beyond the end, and below 1 in the outermost shell. Mass in that shell is
        the sign that more lies out of reach.
        """
        return np.full(x.shape[: x.ndim - len(self.shape)], np.inf)

    def transform(self) -> Transform | None:
        """The PyMC transform of an unobserved variable on this space."""
        return None


class ContinuousSupport(Support):
    """A space that one chart maps onto ``dimension`` unconstrained coordinates."""

    dtype = "float64"
    dimension: int

    @property
    def interior_point(self) -> np.ndarray:
        # Off centre, because energies often have a pole or a zero at the centre.
        return self.from_chart(np.full(self.dimension, 0.1))[0]

    @abstractmethod
    def from_chart(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Events ``(..., *shape)`` and log Jacobians ``(...)`` at ``u``, ``(..., dimension)``."""

    @abstractmethod
    def to_chart(self, x: np.ndarray) -> np.ndarray:
        """The inverse of `from_chart`; infinite on the boundary."""


class FiniteSupport(Support):
    """A space of ``n_states`` events, under counting measure."""

    n_states: int

    @abstractmethod
    def states(self) -> np.ndarray:
        """Every event, ``(n_states, *shape)``."""


def check_support(support: Any) -> None:
    if not isinstance(support, Support):
        raise TypeError(
            f"support must be a sample space, such as iscl.supports.Real(); got {support!r}."
        )


def refuse_symbolic(*bounds: Any) -> None:
    for bound in bounds:
        if isinstance(bound, list | tuple):
            refuse_symbolic(*bound)
    if any(isinstance(bound, Variable) for bound in bounds):
        raise UnsupportedError(
            "The bounds of a support must be numbers: a support that depends on a model variable "
            "is not supported. Shift or rescale the data so that the bounds are fixed."
        )
