"""The library's own errors."""

from collections.abc import Sequence

from xarray import DataTree


class ISCLError(Exception):
    """Base of the library's errors.

    Attributes
    ----------
    idata : DataTree or None
        The draws made before the error, if any. They failed a check: do not report them.
    """

    idata: DataTree | None = None


class NotPreparedError(ISCLError):
    """A gradient was asked of a term whose pool is missing, or was fitted to other data."""


class PrecisionError(ISCLError):
    """The error of Zhat cannot be brought below the tolerance."""


class ReachError(PrecisionError):
    """A model with many parameters is beyond the reach of a normaliser from moments."""


class NotIntegrableError(ISCLError):
    """phi has no finite, positive integral at some parameter values.

    Attributes
    ----------
    anchors : sequence of int
        Which of the parameter values under test failed.
    """

    def __init__(self, message: str, anchors: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.anchors = anchors


class EnergyError(ISCLError, ValueError):
    """``log_phi`` gave NaN or +inf at a point of the support."""


class NotIdentifiedError(ISCLError):
    """The data alone do not determine a variable."""


class UnsupportedError(ISCLError):
    """The model is valid, but outside what the library or the chosen method can do."""


class DegenerateError(ISCLError):
    """The model puts its mass in a phase that is nothing like the data."""
