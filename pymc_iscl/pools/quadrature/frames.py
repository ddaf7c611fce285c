"""Frames: a location and scale for each group of similar rows, in a support's chart."""

from dataclasses import dataclass

import numpy as np

from pymc_iscl.pools.base import Targets
from pymc_iscl.pools.quadrature.ellipsoids import Ellipsoids, locate
from pymc_iscl.supports import ContinuousSupport


@dataclass(frozen=True, eq=False)
class Frames:
    """Chart coordinates are ``origins + scales * w``, both (P, d); one design in w serves all."""

    support: ContinuousSupport
    origins: np.ndarray
    scales: np.ndarray
    of_row: np.ndarray

    def place(self, w: np.ndarray, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Events (B, n, *event) and log Jacobians (B, n) of w, (n, d) or (B, n, d), in B frames.

        The log Jacobian is -inf where floating point cannot hold the event.
        """
        scales = self.scales[frames, None]
        x, log_jacobian = self.support.from_chart(self.origins[frames, None] + scales * w)
        in_reach = (self.support.headroom(x) > 0) & np.isfinite(log_jacobian)
        return x, np.where(in_reach, log_jacobian + np.log(scales).sum(-1), -np.inf)

    def coordinates(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        frames = self.of_row[rows]
        return (self.support.to_chart(x) - self.origins[frames]) / self.scales[frames]

    def log_density(
        self, targets: Targets, w: np.ndarray, anchors: np.ndarray | int, rows: np.ndarray
    ) -> np.ndarray:
        """log phi as a density of w, (B, n), for B pairs of an anchor and a row."""
        x, log_jacobian = self.place(w, self.of_row[rows[:1] if len(self.origins) == 1 else rows])
        in_reach = log_jacobian > -np.inf
        x = np.where(
            np.expand_dims(in_reach, self.support.event_axes), x, self.support.interior_point
        )
        values = targets.energy.evaluate(x, targets.at(anchors, rows))
        with np.errstate(invalid="ignore"):
            values = np.where(in_reach, values + log_jacobian, -np.inf)
        return np.broadcast_to(values, (len(rows), values.shape[1]))


def single_frame(support: ContinuousSupport, n_rows: int) -> Frames:
    shape = (1, support.dimension)
    return Frames(support, np.zeros(shape), np.ones(shape), np.zeros(n_rows, dtype=int))


def chart_data(support: ContinuousSupport, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Chart coordinates of the observations that are off the boundary, and which those are."""
    u = support.to_chart(data)
    inside = np.isfinite(u).all(1)
    return u[inside], inside


def data_ellipsoid(u: np.ndarray) -> Ellipsoids:
    """The median and a robust scale of chart coordinates (n, d); the unit ball if n is 0."""
    if not len(u):
        return Ellipsoids.upright(np.zeros((1, u.shape[1])), np.ones(1))
    lower, median, upper = np.quantile(u, [0.16, 0.5, 0.84], axis=0)
    spread = np.where(upper > lower, (upper - lower) / 2, u.std(0))
    return Ellipsoids.upright(median[None], np.where(spread > 0, spread, 1 + 1e-3 * np.abs(median)))


def find_frames(
    targets: Targets, support: ContinuousSupport, rng: np.random.Generator
) -> tuple[Frames, Ellipsoids]:
    """Frames for the rows at the first anchor, and the typical ellipsoid within a frame."""
    n_rows = targets.shape[1]
    chart = single_frame(support, n_rows)
    u, inside = chart_data(support, targets.data)
    start = data_ellipsoid(u)[np.zeros(n_rows, dtype=int)]

    def located(start: Ellipsoids, rows: np.ndarray) -> Ellipsoids:
        return locate(lambda w, which: chart.log_density(targets, w, 0, rows[which]), start, rng)

    if n_rows > 1:
        # A row's own observation and the scale of a few other rows save most of the steps.
        start.centres[targets.data_rows[inside]] = u
        few = rng.choice(n_rows, min(n_rows, 16), replace=False)
        start.roots[:] = np.median(located(start[few], few).roots, axis=0)
    ellipsoids = located(start, np.arange(n_rows))

    typical = np.argsort(ellipsoids.log_volumes)[n_rows // 2]
    origin, unit = ellipsoids.centres[typical], ellipsoids.scales[typical]
    scales = unit * 2.0 ** np.round(np.log2(ellipsoids.scales / unit))
    origins = origin + scales * np.round((ellipsoids.centres - origin) / scales)
    distinct, of_row = np.unique(np.hstack([origins, scales]), axis=0, return_inverse=True)
    frames = Frames(support, distinct[:, : len(unit)], distinct[:, len(unit) :], of_row)
    return frames, Ellipsoids(np.zeros((1, len(unit))), ellipsoids.roots[[typical]] / unit[:, None])
