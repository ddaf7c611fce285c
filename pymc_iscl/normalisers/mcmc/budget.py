"""How much to simulate for a chain pool."""

from dataclasses import dataclass
from math import ceil

import numpy as np

# After a shift of this many sds a sample is no guide to the precision that is needed.
ASTRAY = 0.5


@dataclass(frozen=True)
class MCMCBudget:
    """Effort is the length of all chains together, in correlation times. Seconds are nominal."""

    # Rounds of simulation in one refinement.
    max_steps: int = 10
    # The factor by which one round may grow the effort: a rough forecast improves on the way.
    max_growth: float = 24.0
    # Simulation within both of these, in seconds and in effort, is always worth doing.
    free_seconds: float = 0.3
    free_effort: float = 8000
    # Seconds that a posterior is worth, to lower its error by this factor, to a sampler's own.
    cheap_seconds: float = 3.0
    cheap_gain: float = 1.5
    # Seconds above which a margin under the tolerance costs more than an occasional second run.
    dear_seconds: float = 10.0
    # The effort of one search for other phases.
    scouting: float = 200
    # Pairs of chains in an audit: enough to reach the remotest draws on every side.
    fresh_pairs: int = 12
    # Points of the coreset against which smaller ones are checked, since a pool may be vast.
    reference_size: int = 2**15
    # Products of a point's entries and a parameter value that may go into matching a coreset.
    matching_work: int = 2**30
    # Seconds of one run from the data, in a search for the mode that has stalled.
    detour_seconds: float = 5.0
    # The effort for each observation that a first forecast assumes, at the default tolerance.
    usual_effort: float = 3000


def wanted_effort(
    excess: float, effort: float, cost: float, limit: float, is_keen: bool, budget: MCMCBudget
) -> float | None:
    """The effort to reach, if the error is ``excess`` times its goal; None to stop.

    ``cost`` is the seconds of a unit of effort. If ``is_keen``, cheap precision is worth having.
    """
    free, needed = min(budget.free_seconds / cost, budget.free_effort), effort * excess**2
    if is_keen:
        free = max(free, min(budget.cheap_seconds / cost, needed * budget.cheap_gain**2))
    wanted = min(max(needed, free), limit)
    is_dear = cost * (wanted - effort) > budget.dear_seconds
    is_close = excess < (1.45 if is_dear else 1.2 * (wanted < 1.5 * effort))
    return None if is_close or wanted < 1.05 * effort else wanted


def next_effort(wanted: float, effort: float, is_surprise: bool, budget: MCMCBudget) -> float:
    """The effort to add in one round, on the way to that which is wanted."""
    wanted /= budget.max_growth ** (ceil(np.log(wanted / effort) / np.log(budget.max_growth)) - 1)
    step = max(wanted, 1.5 * effort) - effort
    # An error that simulation did not lower is the mark of a phase that chains seldom cross.
    return min(step, 2 * effort) if is_surprise else step
