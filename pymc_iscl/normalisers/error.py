"""How far an error in log Zhat moves a posterior."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_iscl.pools.base import Targets

MANY_PARAMETERS = 8
# With that many, a chain pool is measured at this many points.
MANY_POINTS = 1500


@dataclass(frozen=True, eq=False)
class PosteriorSample:
    """S points (S, P) that stand for a posterior, with the V quantities (S, V) to be accurate.

    ``sds`` (V,) are the quantities' posterior sds, the unit of error. ``spreads`` says whether
    the sds must be accurate too, or only the means. Points whose ``ranks`` (S,) are close may be
    dependent, as neighbours in a chain and mirror images are.
    """

    points: np.ndarray
    weights: np.ndarray
    values: np.ndarray
    sds: np.ndarray
    spreads: bool | np.ndarray = True
    ranks: np.ndarray | None = None

    @classmethod
    def of_points(cls, points: np.ndarray, weights: np.ndarray | None = None) -> "PosteriorSample":
        weights = np.full(len(points), 1 / len(points)) if weights is None else weights
        moves = points - points[0]
        return cls(points, weights, points, np.sqrt(weights @ (moves - weights @ moves) ** 2))

    @property
    def parameters(self) -> np.ndarray:
        """The points without their whole-number entries, which belong to hidden variables."""
        is_whole = np.all(self.points == self.points.round(), axis=0)
        return self.points if is_whole.all() else self.points[:, ~is_whole]

    @property
    def remoteness(self) -> np.ndarray:
        """Each point's mean square distance from the mean, in sds."""
        points = self.parameters
        sds = np.sqrt(self.weights @ (centred := points - self.weights @ points) ** 2)
        return ((centred[:, sds > 0] / sds[sds > 0]) ** 2).mean(1)

    def spread_evenly(self, boosts: Any, count: int, rng: np.random.Generator) -> np.ndarray:
        """The indices of a systematic resample, by the weights times some boosts."""
        weights = self.weights * boosts
        ticks = (np.arange(count) + rng.random()) / count * weights.sum()
        return rng.permutation(np.searchsorted(np.cumsum(weights), ticks))

    @property
    def means(self) -> np.ndarray:
        return self.weights @ self.values

    @np.errstate(all="ignore")
    def response(self, errors: np.ndarray) -> np.ndarray:
        """The change (2, n, V) in each mean and sd, in sds, from n errors (n, S) in log density.

        The change is taken to first order. Re-weighting gives the same where the error is small,
        but saturates where it is large.
        """
        centred = self.values - self.means
        scores = np.where(self.sds > 0, centred / self.sds, 0.0)
        tilts = (errors - (errors @ self.weights)[:, None]) * self.weights
        changes = np.array([tilts @ scores, tilts @ scores**2 / 2 * self.spreads])
        return np.nan_to_num(changes, nan=np.inf, posinf=np.inf, neginf=np.inf)

    def roughness(self, errors: np.ndarray) -> np.ndarray:
        """The variance (2, V) in `response`, summed over the errors, from having only S points.

        With many parameters an error varies from point to point like noise. The whole posterior
        averages that away, and a sample of it does not. With few, an error is smooth, and one
        point that stands out is a warning, so nothing is put down to chance.
        """
        if self.parameters.shape[1] < MANY_PARAMETERS or self.spreads is False:
            return np.zeros((2, len(self.sds)))
        scores = (self.values - self.means) / np.where(self.sds > 0, self.sds, np.inf)
        squares = (((errors - (errors @ self.weights)[:, None]) * self.weights) ** 2).sum(0)
        return np.array([squares @ scores**2, squares @ (scores**2 - 1) ** 2 / 4 * self.spreads])

    def shift(self, error: np.ndarray) -> np.ndarray:
        """The size (2, V) of the response to one error (S,), less what roughness explains."""
        squares = self.response(error[None])[:, 0] ** 2
        explained = 2 * np.log(4 * squares.size) * self.roughness(error[None])
        return np.sqrt(np.maximum(squares - np.nan_to_num(explained, posinf=0), 0))

    @np.errstate(all="ignore")
    def misfit(self, errors: np.ndarray, sensitivity: np.ndarray) -> tuple[np.ndarray, float]:
        """The `shift` from errors (S, R) in log Zhat, and their sd over the points."""
        spread = np.sqrt(self.weights @ (errors - self.weights @ errors) ** 2).mean()
        error, n_free = (errors * sensitivity).sum(-1), self.parameters.shape[1]
        # An error in the curvature looks like roughness, yet it widens every parameter.
        variance = self.weights @ (error - self.weights @ error) ** 2
        widening = variance / n_free * (n_free >= MANY_PARAMETERS and self.spreads is not False)
        return np.hypot(self.shift(error), np.array([[0], [widening]])), spread


@dataclass(frozen=True, eq=False)
class Probe:
    """A posterior as one term sees it.

    ``targets`` are the term's densities at the sample's points, and ``sensitivity`` (S or 1, R) is
    the derivative of the log posterior in each row's log Zhat.
    """

    targets: Targets
    sensitivity: np.ndarray
    sample: PosteriorSample

    def effect(self, errors: np.ndarray) -> np.ndarray:
        """The change (..., S) in the log posterior from errors (..., S, R) in log Zhat."""
        return (errors * self.sensitivity).sum(-1)


@np.errstate(over="ignore")
def rms(changes: np.ndarray) -> np.ndarray:
    return np.sqrt((changes**2).sum(1) / max(1, changes.shape[1]))


@dataclass(frozen=True, eq=False)
class ZError:
    """A term's effect on posterior means and sds, in posterior sds.

    ``replicated`` (2, n, V) holds the effect of each replicate's error, and ``cut`` (2, V) that
    of the bias, as from mass near the end of the range of floating point. ``absolute`` is
    the typical error of the log-likelihood itself, and ``pointwise`` (S,) that of its change from
    the first point to each.
    """

    replicated: np.ndarray
    cut: np.ndarray
    absolute: float
    pointwise: np.ndarray

    @classmethod
    def none(cls, sample: PosteriorSample) -> "ZError":
        zeros = np.zeros((2, len(sample.sds)))
        return cls(zeros[:, None], zeros, 0.0, np.zeros(len(sample.points)))

    @property
    def random(self) -> np.ndarray:
        return rms(self.replicated)

    @property
    def total(self) -> np.ndarray:
        return np.hypot(self.random, self.cut)

    @property
    def covariance(self) -> np.ndarray:
        """Of the errors in the means: (V, V)."""
        shifts = self.replicated[0]
        return shifts.T @ shifts / len(shifts) + np.diag(self.cut[0] ** 2)


def worst(errors: list[ZError]) -> float:
    """The largest error in any posterior mean or sd, in sds, from all the terms together."""
    return float(np.max(combined(errors), initial=0.0))


def combined(errors: list[ZError]) -> np.ndarray:
    return np.hypot.reduce([error.total for error in errors], axis=0, initial=0.0)
