"""Bayesian inference in PyMC for models whose normalising constant is unknown."""

from pymc_iscl import errors, supports
from pymc_iscl.distributions.unnormalized import Unnormalized
from pymc_iscl.errors import ISCLError
from pymc_iscl.inference.diagnose import diagnose, summary
from pymc_iscl.inference.estimate import Estimate
from pymc_iscl.inference.fit import fit
from pymc_iscl.inference.prepare import prepare
from pymc_iscl.inference.sample import sample
from pymc_iscl.partition.general import log_partition
from pymc_iscl.partition.pool import Pool

__all__ = [
    "Estimate",
    "ISCLError",
    "Pool",
    "Unnormalized",
    "diagnose",
    "errors",
    "fit",
    "log_partition",
    "prepare",
    "sample",
    "summary",
    "supports",
]
