"""Size a coreset by what it does to a posterior."""

from collections.abc import Callable, Iterable

import numpy as np

from pymc_iscl.normalisers.error import Probe

# Past this sd of its error in log Zhat, a coreset has holes that a sampler would find.
_ROUGH = 0.05


def misfit(probe: Probe, errors: np.ndarray, goal: float) -> np.ndarray:
    """The shift (2, V) from a coreset's errors (S, R) in log Zhat; infinite if it has holes."""
    shift, spread = probe.sample.misfit(errors, probe.sensitivity)
    return shift if spread <= max(_ROUGH, goal) else np.full_like(shift, np.inf)


def first_to_fit[T](
    coresets: Iterable[T], log_z: Callable[[T], np.ndarray], whole: T, probe: Probe, goal: float
) -> T:
    """The first whose `misfit` is within the goal, or else the whole."""
    exact = log_z(whole)
    fitting = (c for c in coresets if misfit(probe, log_z(c) - exact, goal).max() <= goal)
    return next(fitting, whole)
