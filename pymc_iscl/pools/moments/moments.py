"""The means and the covariance of the statistics at many anchors."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Moments:
    """What two chains at each of A anchors say about K statistics.

    Attributes
    ----------
    natural : ndarray, (A, K)
        The anchors, as natural parameters.
    means : ndarray, (A, 2, K)
        Each chain's mean.
    draws : ndarray, (A,)
        The independent draws that each pair of chains is worth, at the least.
    covariance, sample_mean, bounds : ndarray, (K, K), (K,), (2, K)
        The covariance within an anchor, averaged over the anchors, with the mean and the extremes
        of the ``n_records`` records that it rests on.
    """

    natural: np.ndarray
    means: np.ndarray
    draws: np.ndarray
    covariance: np.ndarray
    sample_mean: np.ndarray
    bounds: np.ndarray
    n_records: int

    @property
    def weights(self) -> np.ndarray:
        return self.draws / self.draws.sum()

    @property
    def mean(self) -> np.ndarray:
        return self.weights @ self.means.mean(1)

    def __add__(self, other: "Moments") -> "Moments":
        n_records = self.n_records + other.n_records
        share = other.n_records / n_records
        bounds = np.vstack([self.bounds, other.bounds])
        return Moments(
            np.concatenate([self.natural, other.natural]),
            np.concatenate([self.means, other.means]),
            np.concatenate([self.draws, other.draws]),
            (1 - share) * self.covariance + share * other.covariance,
            (1 - share) * self.sample_mean + share * other.sample_mean,
            np.array([bounds.min(0), bounds.max(0)]),
            n_records,
        )


@dataclass(frozen=True, eq=False)
class MomentSnapshot:
    """Each row's moments, with some ``anchors`` as parameters and ``events`` where chains ended.

    The statistics are measured about the event ``centre``.
    """

    moments: list[Moments]
    anchors: list[np.ndarray]
    centre: np.ndarray
    events: list
    kind: str = "moments"
