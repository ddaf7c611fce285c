"""The base of the ready-made distributions that bring their own statistics and sampler."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.distributions.core.random_variable import UnnormalizedRV, random_variable
from pymc_iscl.energy.trace import as_parameter
from pymc_iscl.simulation.family import Family
from pymc_iscl.term import FamilyTerm


class FamilyDistribution(pm.Distribution):
    """A subclass's ``dist`` builds a `Family` and its natural parameters, and passes them here."""

    rv_type = UnnormalizedRV

    def __init_subclass__(cls) -> None:
        # PyMC gives None to each subclass that does not name its own.
        cls.rv_op = staticmethod(random_variable)

    @classmethod
    def dist(cls, eta: Any, *, family: Family, typical: Any, **kwargs: Any) -> TensorVariable:
        """``eta`` is (..., K), and ``typical`` an event at which chains start."""
        eta, size = pt.atleast_1d(as_parameter(eta).astype("float64")), len(family.names)
        if eta.type.shape[-1] not in (None, size):
            raise ValueError(
                f"{cls.__name__} has {size} statistics ({', '.join(family.names[:12])}), but got "
                f"{eta.type.shape[-1]} coefficients. Give the last axis a length of {size}."
            )
        eta = pt.specify_shape(eta, (*[None] * (eta.ndim - 1), size))
        return super().dist([eta], term=FamilyTerm(family, typical), **kwargs)
