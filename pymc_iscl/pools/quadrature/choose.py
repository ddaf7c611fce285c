"""Choose how to fill a pool, from the support."""

import numpy as np

from pymc_iscl.errors import UnsupportedError
from pymc_iscl.pools.base import Plan, Targets
from pymc_iscl.pools.quadrature.continuous import plan_around_data, plan_continuous
from pymc_iscl.pools.quadrature.counts import plan_around_counts, plan_windows
from pymc_iscl.pools.quadrature.fixed import EnumerationPlan, can_enumerate
from pymc_iscl.supports import ContinuousSupport, Counts, FiniteSupport, Support

# The budget: points in one pool, and evaluations of phi for one value of the likelihood.
MAX_POINTS = 2**19
MAX_WORK = 2**26
_MAX_SOBOL_DIMENSION = 10


def max_size(n_rows: int) -> int:
    return min(MAX_POINTS, MAX_WORK // n_rows)


def needs_chains(support: Support) -> bool:
    """Whether a support is too large for lattices, Sobol points and enumeration."""
    if isinstance(support, FiniteSupport):
        return not can_enumerate(support)
    return isinstance(support, ContinuousSupport) and support.dimension > _MAX_SOBOL_DIMENSION


def plan_for(targets: Targets, rng: np.random.Generator) -> Plan:
    """A plan fitted to the target densities."""
    match support := targets.support:
        case ContinuousSupport():
            return plan_continuous(targets, support, rng)
        case Counts():
            return plan_windows(targets, support)
        case FiniteSupport():
            return EnumerationPlan(support, targets)
    raise UnsupportedError(f"There is no automatic pool for {support!r}. Pass pool=.")


def plan_for_data(targets: Targets, margin: float, rng: np.random.Generator) -> Plan:
    """A first plan, which needs no sensible parameter values: it covers the data."""
    support, data, n_rows = targets.support, targets.data, targets.shape[1]
    if len(data) and isinstance(support, ContinuousSupport):
        return plan_around_data(support, data, n_rows, margin)
    if len(data) and isinstance(support, Counts):
        return plan_around_counts(support, data, n_rows, margin)
    return plan_for(targets, rng)
