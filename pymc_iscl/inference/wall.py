"""Where a state far from the data makes log Z rise by hundreds of nats within one posterior sd."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_iscl.distributions.normaliser import Normaliser
from pymc_iscl.distributions.simulated import SimulatedNormaliser
from pymc_iscl.partition.grid import Targets
from pymc_iscl.partition.paths import Tables
from pymc_iscl.partition.records import StatisticsRecorder

# In nats per posterior sd: the slope that is a wall with few parameters, and what it becomes.
_STEEP, _SOFT = 12.0, 6.0
# In posterior sds: a wall this near is met by a trajectory, and one this near shapes the posterior.
_MET, _CUTS = 6.0, 3.0
_VALUES, _ROWS = 256, 16


@dataclass(frozen=True, eq=False)
class Wall:
    """``soft`` tables stand for the pool's. ``label`` names the phase, if it cuts the posterior."""

    soft: Tables
    label: str | None

    def sentence(self, name: str) -> str:
        if self.label is None:
            return ""
        return (
            f"{name}: {self.label} cuts the posterior off, because beyond a wall in the "
            "parameters it outweighs everything like the data; other software, whose chains stay "
            "near the data, ignores this and so gives other estimates."
        )


def find_wall(normaliser: Normaliser, targets: Targets) -> Wall | None:
    """The wall that a term's pool sets near a sample of the posterior, if any."""
    if not isinstance(normaliser, SimulatedNormaliser):
        return None
    pool, recorder = normaliser.pool, normaliser.recorder
    if not isinstance(recorder, StatisticsRecorder):
        return None
    points, log_weights = normaliser.grid.points[0].astype(float), normaliser.grid.log_weights[0]
    n_rows = min(targets.shape[1], _ROWS)
    params = [p[: _VALUES // n_rows, :n_rows].reshape(-1, *p.shape[2:]) for p in targets.params]
    # log Zhat is convex, so it is never below its tangent: one point, with a weight.
    middle = [p.mean(0, keepdims=True).astype(p.dtype) for p in params]
    terms = recorder.log_phi(points, middle)[0] + log_weights
    centre = softmax(terms) @ points
    level = logsumexp(terms) - recorder.log_phi(centre[None], middle).item()
    leads = recorder.log_phi(points, params) - recorder.log_phi(centre[None], params)
    leads = (leads + log_weights - level).reshape(-1, n_rows, len(points))
    slopes = leads.std(0).max(0)
    is_far = slopes > _STEEP + 3 * np.sqrt(points.shape[1])
    if n_rows > 1:
        is_far &= pool.phase_of(points) > 0
    far = np.flatnonzero(is_far)
    distances = -leads.mean(0).max(0)[far] / slopes[far]
    if not np.any(distances < _MET):
        return None
    # The slopes pivot where all the far points together would cost a tenth of the density.
    pivot, shares = level - np.log(10 * len(far) * normaliser.counts.sum()), _SOFT / slopes[far]
    labels = [
        pool.label_of(points[i]) for i in far[np.argsort(distances)][: sum(distances < _CUTS)]
    ]
    points[far] = centre + shares[:, None] * (points[far] - centre)
    log_weights = log_weights.copy()
    log_weights[far] = pivot + shares * (log_weights[far] - pivot)
    return Wall(recorder.tables(points, log_weights), next(filter(None, labels), None))
