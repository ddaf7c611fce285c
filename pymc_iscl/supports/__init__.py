"""Sample spaces: membership, base measure, charts and enumeration."""

from pymc_iscl.supports.base import ContinuousSupport, FiniteSupport, Support
from pymc_iscl.supports.counts import Counts
from pymc_iscl.supports.finite import Binary, Discrete, Permutations
from pymc_iscl.supports.interval import Interval, Real
from pymc_iscl.supports.simplex import Simplex
from pymc_iscl.supports.sphere import Sphere

__all__ = [
    "Binary",
    "ContinuousSupport",
    "Counts",
    "Discrete",
    "FiniteSupport",
    "Interval",
    "Permutations",
    "Real",
    "Simplex",
    "Sphere",
    "Support",
]
