"""Normalised densities q of positions, from which a path to phi starts."""

from collections.abc import Sequence
from math import lgamma
from typing import Protocol

import numpy as np
from scipy.special import expit, log_expit, logit

# Above this many coordinates, covariances are diagonal.
MAX_DENSE = 512


class Base(Protocol):
    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log q (B,) at positions (B, d), and a gradient that broadcasts to (B, d)."""

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Positions (n, d)."""


def times(rows: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """``rows @ factor``, where a vector stands for a diagonal matrix."""
    return rows @ factor if factor.ndim == 2 else rows * factor


class Gaussian:
    """Its sds are ``width`` times those of the positions."""

    def __init__(self, positions: np.ndarray, width: float) -> None:
        n, d = positions.shape
        self.mean = positions.mean(0)
        sds = np.maximum(positions.std(0), 1e-12 * np.abs(self.mean) + 1e-100)
        scaled, sds = (positions - self.mean) / sds, width * sds
        self.factor, self.whitener, half_log_det = sds, 1 / sds, np.log(sds).sum()
        if d <= min(MAX_DENSE, n / 4):
            root = np.linalg.cholesky(scaled.T @ scaled / n + 1e-10 * np.eye(d)).T
            self.factor, self.whitener = root * sds, np.linalg.inv(root) / sds[:, None]
            half_log_det += np.log(np.diag(root)).sum()
        self.constant = -half_log_det - d / 2 * np.log(2 * np.pi)

    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = times(positions - self.mean, self.whitener)
        return self.constant - np.vecdot(z, z) / 2, -times(z, self.whitener.T)

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.mean + times(rng.standard_normal((n, len(self.mean))), self.factor)


class IndependentSites:
    """The frequencies at each site, with a share ``smoothing`` spread over all values."""

    def __init__(self, positions: np.ndarray, n_values: int, smoothing: float) -> None:
        self.starts = n_values * np.arange(positions.shape[1])
        counts = np.bincount((positions + self.starts).ravel(), None, n_values * len(self.starts))
        chances = (1 - smoothing) * counts.reshape(-1, n_values) / len(
            positions
        ) + smoothing / n_values
        self.log_chances, self.cumulative = np.log(chances), chances.cumsum(1)[:, :-1]

    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slope = self.log_chances[:, 1] - self.log_chances[:, 0]
        return self.log_chances.take(positions + self.starts).sum(1), slope

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return (rng.random((n, len(self.starts), 1)) >= self.cumulative).sum(2)


class RoundedLogistic:
    """Independent logistic variables, rounded and cut to the range ``lower`` to ``upper``."""

    def __init__(self, positions: np.ndarray, lower: float, upper: float, width: float) -> None:
        self.centre, self.scale = positions.mean(0), width * (0.6 * positions.std(0) + 0.2)
        self.lower, self.upper = lower, upper
        self.ends = expit((np.array([[lower - 0.5], [upper + 0.5]]) - self.centre) / self.scale)
        self.constant = np.log(-np.expm1(-1 / self.scale) / (self.ends[1] - self.ends[0])).sum()

    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z, half = (positions - self.centre) / self.scale, 0.5 / self.scale
        return self.constant + (log_expit(half + z) + log_expit(half - z)).sum(1), np.zeros(1)

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        x = self.centre + self.scale * logit(
            rng.uniform(self.ends[0], self.ends[1], (n, len(self.centre)))
        )
        return np.clip(x.round(), self.lower, self.upper).astype(np.int64)


class UniformOrder:
    def __init__(self, size: int) -> None:
        self.size = size

    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.full(len(positions), -lgamma(self.size + 1)), np.zeros(1)

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.random((n, self.size)).argsort(1)


class Mixture:
    def __init__(self, components: Sequence[Base], sizes: Sequence[int]) -> None:
        self.components, self.weights = components, np.array(sizes) / sum(sizes)

    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(self.components) == 1:
            return self.components[0].evaluate(positions)
        values, slopes = zip(*(each.evaluate(positions) for each in self.components), strict=True)
        terms = np.array(values) + np.log(self.weights)[:, None]
        total = np.logaddexp.reduce(terms)
        shares = np.exp(terms - total)[..., None]
        return total, np.sum([s * slope for s, slope in zip(shares, slopes, strict=True)], axis=0)

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        counts = zip(self.components, rng.multinomial(n, self.weights), strict=True)
        return rng.permutation(np.vstack([each.draw(count, rng) for each, count in counts]))
