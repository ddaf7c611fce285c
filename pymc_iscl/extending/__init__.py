"""What it takes to write a new family. The ready-made families use nothing else."""

from pymc_iscl.arguments import whole_number
from pymc_iscl.backend.evaluate import evaluate, is_data
from pymc_iscl.backend.ops import Kernel, KernelOp
from pymc_iscl.distributions.core import labels
from pymc_iscl.distributions.core.family import FamilyDistribution
from pymc_iscl.distributions.core.observed import for_pymc, read_observed, refuse_values
from pymc_iscl.distributions.core.parameters import (
    as_float_tensor,
    current_shape,
    known_shape,
    side_by_side,
)
from pymc_iscl.energy.trace import as_parameter
from pymc_iscl.extending.check import check_family
from pymc_iscl.numerics import random
from pymc_iscl.numerics.arrays import chunks, tally
from pymc_iscl.numerics.fast_exp import exp_nonpositive
from pymc_iscl.simulation import colouring, scores
from pymc_iscl.simulation.base import Extreme, HeavyState, Simulator, State
from pymc_iscl.simulation.family import Changes, Family
from pymc_iscl.simulation.pseudo_likelihood import maximise_pseudo_likelihood
from pymc_iscl.supports.statistics import Statistics

__all__ = [
    "Changes",
    "Extreme",
    "Family",
    "FamilyDistribution",
    "HeavyState",
    "Kernel",
    "KernelOp",
    "Simulator",
    "State",
    "Statistics",
    "as_float_tensor",
    "as_parameter",
    "check_family",
    "chunks",
    "colouring",
    "current_shape",
    "evaluate",
    "exp_nonpositive",
    "for_pymc",
    "is_data",
    "known_shape",
    "labels",
    "maximise_pseudo_likelihood",
    "random",
    "read_observed",
    "refuse_values",
    "scores",
    "side_by_side",
    "tally",
    "whole_number",
]
