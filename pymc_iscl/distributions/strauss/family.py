"""The Strauss process, as a family with its own sampler."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable
from scipy import sparse, spatial

from pymc_iscl.distributions.strauss.sampler import empty_pattern, load, run_chain
from pymc_iscl.numerics.random import streams
from pymc_iscl.simulation.base import Extreme, State
from pymc_iscl.simulation.family import Changes, Family
from pymc_iscl.supports.statistics import Statistics

# Dummy points per data point in the logistic form of the pseudo-likelihood, which tends to
# Besag's as they grow many. They are only weights on a grid, so their number costs nothing.
_DUMMIES = 1e4


class PatternFamily(Family):
    """Events and states are points (n, 2), and values their statistics (2,).

    ``known`` are patterns at which chains can start, and ``size`` is a typical number of points.
    """

    names = ("points", "close_pairs")
    support = Statistics(2)
    has_objects = True

    def __init__(
        self, radius: float, window: np.ndarray, known: list[np.ndarray], size: int
    ) -> None:
        # A pair at exactly the radius counts in any units, whatever the rounding.
        self.radius, self.known = radius * (1 + 1e-9), known
        self.settings = f"with radius {radius!r} in {window.tolist()}"
        self.origin, self.sides = window[:, 0], window[:, 1] - window[:, 0]
        self.area, self.sweep = self.sides.prod(), max(size, 8)
        self.max_points = max(10 * size, 10_000)
        nearby = min(1, 16 * radius**2 / self.area) * size
        self.seconds_per_sweep = self.sweep * (4e-8 + 2e-9 * nearby)

    def statistics(self, values: np.ndarray) -> np.ndarray:
        return values

    def to_values(self, events: Sequence[Any]) -> np.ndarray:
        return np.array([(len(x), self._near(x, x).sum() / 2 - len(x) / 2) for x in events])

    def _near(self, points: np.ndarray, places: np.ndarray) -> np.ndarray:
        return spatial.KDTree(points).query_ball_point(places, self.radius, return_length=True)

    def to_events(self, values: np.ndarray) -> list[Any]:
        nearest = spatial.KDTree(self.to_values(self.known)).query(values)[1]
        return [self.known[index] for index in nearest]

    def start(self, events: Sequence[Any]) -> list[State]:
        return [np.ascontiguousarray(points - self.origin) for points in events]

    def events(self, states: Sequence[State]) -> list[Any]:
        return [points + self.origin for points in states]

    def run(
        self,
        states: Sequence[State],
        params: Sequence[np.ndarray],
        n_records: int,
        spacing: int,
        seed: int,
        tune: bool = False,
    ) -> tuple[list[State], np.ndarray]:
        """A chain that runs away is left where it started."""
        room = max([self.max_points, *map(len, states)])
        pattern = empty_pattern(self.sides, self.radius, self.sweep, room)
        ends, records = list(states), np.empty((len(states), n_records, 2))
        rates, randomness = np.exp(np.minimum(params[0], 600.0)), streams(seed, len(states))
        for c, points in enumerate(states):
            load(pattern, points)
            if run_chain(pattern, *rates[c], randomness[c], int(spacing) * self.sweep, records[c]):
                ends[c] = pattern.points[: pattern.counts[0]].copy()
            else:
                records[c] = np.nan
        return ends, records

    def base(self, events: Sequence[Any]) -> tuple[np.ndarray, float]:
        """The Poisson process with as many points."""
        size = max(float(np.mean([len(points) for points in events])), 0.5)
        return np.array([np.log(size / self.area), 0]), size - self.area

    def changes(self, events: Sequence[Any]) -> Changes:
        size = max(1, *map(len, events))
        spacing = np.sqrt(self.area / np.clip(16 * size, 2**16, 2**21))
        axes = [np.arange(0.5, n) / n for n in np.clip(np.ceil(self.sides / spacing), 1, 2**21)]
        grid = self.origin + self.sides * np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)
        deaths = np.bincount(np.concatenate([self._near(x, x) - 1 for x in events]))
        births = np.bincount(np.concatenate([self._near(x, grid) for x in events]))
        signs = np.repeat([-1, 1], [len(deaths), len(births)])
        near = np.r_[: len(deaths), : len(births)]
        weights = np.r_[deaths, births * _DUMMIES * size / len(grid)]
        rows = signs[:, None] * np.column_stack([np.ones(len(near)), near])
        offsets = -signs[:, None] * np.log(_DUMMIES * size / self.area)
        kept = weights > 0
        return Changes(sparse.csr_array(rows[kept]), offsets[kept], weights[kept])

    def is_valid(self, eta: TensorVariable) -> TensorVariable:
        return eta[1] <= 0

    def recessions(self, values: np.ndarray) -> np.ndarray:
        return -np.eye(2)[(values == 0).all(0)]

    def extremes(self, rng: np.random.Generator) -> list[Extreme]:
        return [Extreme("the empty pattern", np.zeros(2), np.empty((0, 2)))]
