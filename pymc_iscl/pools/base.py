"""Weighted points, the recipes that make them, and the densities that they must serve."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from pymc_iscl.energy import Energy
from pymc_iscl.errors import EnergyError, NotIntegrableError
from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.supports import Support

REPLICATES = 8
# A log phi this large can grow tenfold in its exponent before it overflows.
MODERATE = 1e30


@dataclass(frozen=True, eq=False)
class Grid:
    """One pool for each of P frames. Rows whose densities lie close together share a frame.

    ``points`` is (P, M, *event) and ``log_weights`` (P, M); an unused slot has weight zero.
    """

    points: np.ndarray
    log_weights: np.ndarray

    @property
    def size(self) -> int:
        return self.log_weights.shape[1]

    @classmethod
    def compact(cls, points: np.ndarray, log_weights: np.ndarray, filler: np.ndarray) -> "Grid":
        """Move unused slots to the end, and put a harmless point, ``filler`` (P, *event), there."""
        used = log_weights > -np.inf
        order = np.argsort(~used, axis=1, kind="stable")[:, : used.sum(1).max()]
        frames = np.arange(len(points))[:, None]
        points, used = points[frames, order], used[frames, order]
        points[~used] = filler[np.nonzero(~used)[0]]
        return cls(points, log_weights[frames, order])


@dataclass(frozen=True, eq=False)
class Targets:
    """The densities that a pool must serve: R rows, each at A anchors (parameter values).

    Each of ``params`` is (A, R, *core), and anchor 0 is the most plausible. ``data`` holds
    observations (n, *event), which show where mass may hide, and ``data_rows`` their rows.
    ``n_observations`` is the factor by which the likelihood multiplies the error of log Zhat.
    """

    energy: Energy
    support: Support
    params: tuple[np.ndarray, ...]
    shape: tuple[int, int]
    data: np.ndarray
    data_rows: np.ndarray
    n_observations: int

    def at(
        self, anchors: np.ndarray | slice | int, rows: np.ndarray | slice | int
    ) -> list[np.ndarray]:
        return [param[anchors, rows] for param in self.params]

    @property
    def flat(self) -> list[np.ndarray]:
        """The parameters as (A * R, *core)."""
        return [param.reshape(-1, *param.shape[2:]) for param in self.params]

    def first(self, n_anchors: int) -> "Targets":
        return self.part(slice(n_anchors))

    def part(self, anchors: slice) -> "Targets":
        shape = (len(range(self.shape[0])[anchors]), self.shape[1])
        return replace(self, params=tuple(param[anchors] for param in self.params), shape=shape)

    def extremes(self, n_columns: int = 3) -> "Targets":
        """The first anchor, then for each row those at which a parameter is least and greatest."""
        if self.shape[0] <= 2 * n_columns + 1:
            return self
        columns = [p[:, :, *entry] for p in self.params for entry in np.ndindex(p.shape[2:])]
        columns.sort(key=lambda column: -np.ptp(column, axis=0).max())
        rows, blocks = np.arange(self.shape[1]), list(chunks(self.shape[1], self.shape[0]))
        ends = [
            np.concatenate([pick(column[:, block], axis=0) for block in blocks])
            for pick in (np.argmin, np.argmax)
            for column in columns[:n_columns]
        ]
        anchors = np.vstack([0 * rows, *ends])
        return replace(self, params=tuple(self.at(anchors, rows)), shape=anchors.shape)

    def describe(self, anchor: int, row: int) -> str:
        values = (np.array2string(p[anchor, row], precision=4, threshold=8) for p in self.params)
        return f"parameters ({', '.join(values)})"

    def bad_value(self, value: float, x: np.ndarray, anchor: int, row: int) -> Exception:
        place = f"x = {np.array2string(x, precision=4, threshold=8)}, {self.describe(anchor, row)}"
        if np.isnan(value):
            return EnergyError(
                f"log_phi returned NaN at {place}. It must be a number or -inf on all of "
                f"{self.support!r}. Narrow the support, guard the expression with pt.switch, or "
                "give the parameters priors that keep them valid."
            )
        return self.not_integrable([anchor], row, f"log_phi is +inf at {place}")

    def not_integrable(self, anchors: np.ndarray | list[int], row: int, cause: str) -> Exception:
        return NotIntegrableError(
            f"phi cannot be integrated over {self.support!r} at "
            f"{self.describe(anchors[0], row)}: {cause}. Check the signs in log_phi, give the "
            "parameters priors that exclude such values, or bound the support.",
            np.unique(anchors).tolist(),
        )


class Plan(ABC):
    """A recipe for pools. Each level about doubles the number of points.

    ``frame_of_row`` (R,) assigns rows to frames; ``centres`` (P, *event) lie near their mass.
    """

    route: str
    frame_of_row: np.ndarray
    centres: np.ndarray
    refinable = True
    # At best, the error falls as the number of points to the power of minus this.
    best_rate = 2.0

    @abstractmethod
    def draw(self, level: int, rng: np.random.Generator) -> Grid:
        """A pool whose Zhat is unbiased for Z."""

    def is_finest(self, level: int) -> bool:
        """Whether a higher level would add nothing."""
        return not self.refinable

    def replicates(self, grid: Grid, level: int, rng: np.random.Generator) -> list[Grid]:
        """Grids whose disagreement shows the error of ``grid``; none if it is exact."""
        return [grid, *(self.draw(level, rng) for _ in range(REPLICATES - 1))]

    def errors(self, log_z: np.ndarray) -> np.ndarray:
        """Plausible errors of log Zhat, from its values on the replicates; both (n, ...)."""
        return (log_z - log_z.mean(0)) * np.sqrt(len(log_z) / (len(log_z) - 1))

    def shake(
        self, x: np.ndarray, rows: np.ndarray, targets: Targets, rng: np.random.Generator
    ) -> np.ndarray:
        """Move resampled pool points off the pool, without changing their distribution."""
        return x


def log_terms(
    energy: Energy, grid: Grid, params: list[np.ndarray], frames: np.ndarray
) -> np.ndarray:
    """The logs of the terms of Zhat, (B, M), for B parameter values and their frames."""
    points = grid.points if len(grid.points) == 1 else grid.points[frames]
    log_weights = grid.log_weights[frames]
    with np.errstate(invalid="ignore"):
        return np.where(
            log_weights > -np.inf, energy.evaluate(points, params) + log_weights, -np.inf
        )


def log_sum(terms: np.ndarray) -> np.ndarray:
    """logsumexp over the last axis, silent on infinities."""
    with np.errstate(all="ignore"):
        return logsumexp(terms, axis=-1)
