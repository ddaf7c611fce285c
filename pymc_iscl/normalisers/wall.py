"""Where a state far from the data makes log Z rise by hundreds of nats within one posterior sd."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_iscl.pools.base import Targets
from pymc_iscl.pools.log_z.evaluators import Tables
from pymc_iscl.pools.mcmc.pool import ChainPool
from pymc_iscl.pools.mcmc.records import StatisticsRecorder

# In nats per posterior sd: the slope that is softened, what it becomes, and one that is named.
_STEEP, _SOFT, _SHEER = 12.0, 6.0, 50.0
# In posterior sds: a wall this near is met by a trajectory, and one this near shapes the posterior.
_MET, _CUTS = 6.0, 3.0
_VALUES, _ROWS = 256, 16


@dataclass(frozen=True, eq=False)
class Wall:
    """The terms of a Z whose wall is soft. ``label`` names the phase, if it cuts the posterior."""

    recorder: StatisticsRecorder
    points: np.ndarray
    log_weights: np.ndarray
    label: str | None

    @property
    def tables(self) -> Tables:
        return self.recorder.tables(self.points, self.log_weights)

    def log_z(self, targets: Targets) -> np.ndarray:
        log_z = self.recorder.log_z(self.points, self.log_weights, targets.flat)
        return log_z.reshape(targets.shape)

    def sentence(self, name: str) -> str:
        if self.label is None:
            return ""
        return (
            f"{name}: {self.label} cuts the posterior off, because beyond a wall in the "
            "parameters it outweighs everything like the data; other software, whose chains stay "
            "near the data, ignores this and so gives other estimates."
        )


def find_wall(
    recorder: StatisticsRecorder,
    points: np.ndarray,
    log_weights: np.ndarray,
    targets: Targets,
    pool: ChainPool | None = None,
) -> Wall | None:
    """The wall, if any, that a sum over some statistics sets near a sample of the posterior."""
    points, log_weights = points.astype(float), log_weights.copy()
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
        # A point that is far from one row may be typical of another.
        is_far &= pool.phase_of(points) > 0 if pool else False
    far = np.flatnonzero(is_far)
    distances = -leads.mean(0).max(0)[far] / slopes[far]
    if not np.any(distances < _MET):
        return None
    # The slopes pivot where all the far points together would cost a tenth of the density.
    pivot, shares = level - np.log(10 * len(far) * targets.n_observations), _SOFT / slopes[far]
    cuts = (distances < _CUTS) & (slopes[far] > _SHEER)
    nearest = far[cuts][np.argsort(distances[cuts])]
    labels = [pool.label_of(point) for point in points[nearest]] if pool else []
    points[far] = centre + shares[:, None] * (points[far] - centre)
    log_weights[far] = pivot + shares * (log_weights[far] - pivot)
    return Wall(recorder, points, log_weights, next(filter(None, labels), None))
