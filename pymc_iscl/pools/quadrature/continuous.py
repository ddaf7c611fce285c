"""Pools on continuous supports: shifted lattices in few dimensions, Sobol points in more."""

from abc import abstractmethod

import numpy as np

from pymc_iscl.errors import UnsupportedError
from pymc_iscl.pools.base import MODERATE, Grid, Plan, Targets, log_sum
from pymc_iscl.pools.quadrature import rules
from pymc_iscl.pools.quadrature.ellipsoids import Ellipsoids
from pymc_iscl.pools.quadrature.frames import (
    Frames,
    chart_data,
    data_ellipsoid,
    find_frames,
    single_frame,
)
from pymc_iscl.pools.quadrature.peaks import find_peaks, sample_pairs
from pymc_iscl.supports import ContinuousSupport

MAX_DIMENSION = 24
# NaN within this many scales of a peak is a fault; further out it is overflow in a dead tail.
_NEAR = 10.0
_SPACING = 0.2
_OUTLINE = 24


class ContinuousPlan(Plan):
    """A design around each ellipsoid, joined by a smooth partition of unity."""

    def __init__(self, frames: Frames, ellipsoids: Ellipsoids, targets: Targets | None) -> None:
        self.frames, self.ellipsoids, self.frame_of_row = frames, ellipsoids, frames.of_row
        self.dimension = frames.support.dimension
        self._all_frames = np.arange(len(frames.origins))
        self.centres = frames.place(ellipsoids.centres[:1], self._all_frames)[0][:, 0]
        self._energy = targets.energy if targets else None
        if targets:
            rows = np.unique(frames.of_row, return_index=True)[1]
            self._probes = [targets.at(anchor, rows) for anchor in range(targets.shape[0])[:4]]

    @abstractmethod
    def _design(
        self, ellipsoid: int, level: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Standard points (n, d), their log weights (n,), and which of them are mere guards."""

    @abstractmethod
    def _log_claim(self, v: np.ndarray) -> np.ndarray:
        """Each ellipsoid's claim (K, n) on points given in its coordinates (K, n, d)."""

    def _weighted(
        self, ellipsoid: int, v: np.ndarray, log_weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Frame coordinates of one ellipsoid's points, and weights cut to its share."""
        w = self.ellipsoids[[ellipsoid]].place(v)[0]
        if len(self.ellipsoids) > 1:
            claims = self._log_claim(self.ellipsoids.standardise(w))
            log_weights = log_weights + claims[ellipsoid] - log_sum(claims.T)
        return w, log_weights + self.ellipsoids.log_volumes[ellipsoid]

    @np.errstate(all="ignore")
    def draw(self, level: int, rng: np.random.Generator) -> Grid:
        parts = []
        for ellipsoid in range(len(self.ellipsoids)):
            v, log_weights, is_guard = self._design(ellipsoid, level, rng)
            parts.append((*self._weighted(ellipsoid, v, log_weights), is_guard))
        w, log_weights, is_guard = map(np.concatenate, zip(*parts, strict=True))
        x, log_jacobian = self.frames.place(w, self._all_frames)
        log_weights = np.nan_to_num(log_jacobian + log_weights, nan=-np.inf, neginf=-np.inf)
        # Guards make Zhat huge where Z is infinite. Those close to overflow would make it NaN.
        safe = np.full(log_weights[:, is_guard].shape, self._energy is not None)
        if self._energy is not None and safe.size:
            for params in self._probes:
                safe &= np.abs(self._energy.evaluate(x[:, is_guard], params)) < MODERATE
        log_weights[:, is_guard] = np.where(safe, log_weights[:, is_guard], -np.inf)
        return Grid.compact(x, log_weights, self.centres)

    @np.errstate(all="ignore")
    def shake(
        self, x: np.ndarray, rows: np.ndarray, targets: Targets, rng: np.random.Generator
    ) -> np.ndarray:
        w = self.frames.coordinates(x, rows)
        current = self.frames.log_density(targets, w[:, None], 0, rows)[:, 0]
        for step in range(max(4, len(self.ellipsoids))):
            root = (
                self.ellipsoids.roots[step % len(self.ellipsoids)] * 0.4 / np.sqrt(self.dimension)
            )
            moved = w + rng.standard_normal(w.shape) @ root.T
            proposed = self.frames.log_density(targets, moved[:, None], 0, rows)[:, 0]
            accept = proposed - current > -rng.standard_exponential(len(w))
            w, current = np.where(accept[:, None], moved, w), np.where(accept, proposed, current)
        return self.frames.place(w[:, None], self.frame_of_row[rows])[0][:, 0]

    def _scout(
        self,
        targets: Targets,
        designs: list[tuple[np.ndarray, np.ndarray]],
        pairs: tuple[np.ndarray, np.ndarray],
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Check phi on a design (v, log weights) per ellipsoid.

        Returns, for each design, the logs of each point's share of each target's mass and of
        its density, both (B, n).
        """
        weighted = [self._weighted(ellipsoid, *design) for ellipsoid, design in enumerate(designs)]
        w, log_weights = map(np.concatenate, zip(*weighted, strict=True))
        anchors, rows = pairs
        values = self.frames.log_density(targets, w, anchors, rows)
        near = (rules.length(self.ellipsoids.standardise(w)) < _NEAR).any(0)
        self._refuse_bad_values(targets, w[near], values[:, near], pairs)
        terms = np.nan_to_num(values + log_weights, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        log_shares = terms - log_sum(terms)[:, None]
        shares = np.exp(log_shares)
        frames = self.frame_of_row[rows] if len(self._all_frames) > 1 else self._all_frames
        # The edge begins part of the way from the centre to the end of floating point.
        headroom = self.frames.support.headroom
        edge = np.clip(0.6 * headroom(self.centres[frames]), 0.3, 2)
        in_shell = headroom(self.frames.place(w, frames)[0]) < edge[:, None]
        for failed, cause in (
            (np.isnan(shares).any(1), "it is zero wherever it was probed"),
            ((shares * in_shell).sum(1) > 0.5, "it does not decay toward the edge of the support"),
        ):
            if failed.any():
                raise targets.not_integrable(anchors[failed], rows[failed][0], cause)
        ends = np.cumsum([len(v) for v, _ in designs])[:-1]
        return np.split(log_shares, ends, axis=1), np.split(values, ends, axis=1)

    def _refuse_bad_values(
        self, targets: Targets, w: np.ndarray, values: np.ndarray, pairs: tuple[np.ndarray, ...]
    ) -> None:
        for pair, point in np.argwhere(~(values < np.inf))[:1]:
            anchor, row = pairs[0][pair], pairs[1][pair]
            x = self.frames.place(w[[point]], self.frame_of_row[[row]])[0][0, 0]
            raise targets.bad_value(values[pair, point], x, anchor, row)


class LatticePlan(ContinuousPlan):
    """A lattice over the box, in stretched coordinates, that holds all but a trace of the mass."""

    route = "lattice"
    boxes: np.ndarray

    @property
    def best_rate(self) -> float:  # type: ignore[override]
        return 9 / self.dimension

    @np.errstate(all="ignore")
    def fit(self, targets: Targets, rng: np.random.Generator) -> None:
        dimension, pairs = self.dimension, sample_pairs(targets, rng)
        size, cut = (512, 2048, 4096)[dimension - 1], np.log(1e-6 / targets.n_observations)
        self.boxes = np.tile([[-rules.Z_MAX], [rules.Z_MAX]], (len(self.ellipsoids), 1, dimension))
        for _ in range(min(dimension, 2)):
            widths = self.boxes[:, 1] - self.boxes[:, 0]
            z = self.boxes[:, :1] + widths[:, None] * rules.sobol(size, dimension, rng)
            v, log_cells = rules.stretch(z), np.log(widths.prod(1) / size)[:, None]
            designs = zip(v, rules.log_stretch_slope(v).sum(-1) + log_cells, strict=True)
            log_shares, values = self._scout(targets, list(designs), pairs)
            for ellipsoid, log_share in enumerate(each.max(0) for each in log_shares):
                # Few scouts land on a thin ridge, but the best few outline it.
                held = z[ellipsoid, log_share > min(cut, np.sort(log_share)[-_OUTLINE * dimension])]
                held = np.vstack([held, np.zeros(dimension)])
                margin = (
                    widths[ellipsoid] / size ** (1 / dimension) * (1.0, 0.8, 0.6)[dimension - 1]
                )
                self.boxes[ellipsoid] = held.min(0) - margin, held.max(0) + margin
        for ellipsoid, box in enumerate(self.boxes):
            inside = _in_box(z[ellipsoid], box)
            w = self.ellipsoids[[ellipsoid]].place(v[ellipsoid, inside])[0]
            self._refuse_bad_values(targets, w, values[ellipsoid][:, inside], pairs)

    def _design(
        self, ellipsoid: int, level: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        spacing = _SPACING * 2.0 ** (-level / self.dimension)
        core = rules.stretch(rules.lattice(self.boxes[ellipsoid], spacing, rng))
        n_guards = max(12, len(core) // 16)
        guards = rules.far_points(n_guards, self.dimension, rng)
        guards = guards[~_in_box(rules.unstretch(guards), self.boxes[ellipsoid])]
        log_weights = [
            rules.log_stretch_slope(core).sum(1) + self.dimension * np.log(spacing),
            -rules.log_far_density(guards) - np.log(n_guards),
        ]
        is_guard = np.arange(len(core) + len(guards)) >= len(core)
        return np.vstack([core, guards]), np.concatenate(log_weights), is_guard

    def _log_claim(self, v: np.ndarray) -> np.ndarray:
        # The inverse fourth power of the local spacing. A plain mixture density would leave a
        # kink in the coarser lattice's integrand.
        log_spacing = self.ellipsoids.log_volumes[:, None] / self.dimension
        return -4 * (log_spacing + np.log(np.hypot(3.0, rules.length(v))))


def _in_box(z: np.ndarray, box: np.ndarray) -> np.ndarray:
    return ((z >= box[0]) & (z <= box[1])).all(-1)


class SobolPlan(ContinuousPlan):
    """Scrambled Sobol points through a heavy-tailed mixture."""

    route = "Sobol"
    best_rate = 1.0

    def __init__(self, frames: Frames, ellipsoids: Ellipsoids, targets: Targets | None) -> None:
        super().__init__(frames, ellipsoids, targets)
        self.maps = [rules.Johnson()] * len(ellipsoids)

    @np.errstate(all="ignore")
    def fit(self, targets: Targets, rng: np.random.Generator) -> None:
        pairs = sample_pairs(targets, rng)
        for _ in range(3):
            designs = [
                self._design(ellipsoid, 0, rng)[:2] for ellipsoid in range(len(self.ellipsoids))
            ]
            shares = map(np.exp, self._scout(targets, designs, pairs)[0])
            for ellipsoid, ((v, _), share) in enumerate(zip(designs, shares, strict=True)):
                weights = np.minimum(share.mean(0), np.quantile(share.mean(0), 0.998))
                if weights.sum() > 0:
                    self.maps[ellipsoid] = self.maps[ellipsoid].fitted(v, weights / weights.sum())

    def _design(
        self, ellipsoid: int, level: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        size, johnson = 2 ** (11 + level), self.maps[ellipsoid]
        v = johnson.guarded_points(size, self.dimension, rng)
        return v, -johnson.log_guarded_density(v) - np.log(size), np.arange(len(v)) >= size

    def _log_claim(self, v: np.ndarray) -> np.ndarray:
        densities = [
            each.log_guarded_density(mine) for each, mine in zip(self.maps, v, strict=True)
        ]
        return np.array(densities) - self.ellipsoids.log_volumes[:, None]


def _plan_type(support: ContinuousSupport) -> type[LatticePlan | SobolPlan]:
    if support.dimension > MAX_DIMENSION:
        raise UnsupportedError(
            f"Automatic pools serve continuous supports of up to {MAX_DIMENSION} dimensions, and "
            f"this one has {support.dimension}. Split the observation into independent parts, or "
            "pass a pool of your own with pool=."
        )
    return LatticePlan if support.dimension <= rules.MAX_LATTICE_DIMENSION else SobolPlan


def plan_continuous(targets: Targets, support: ContinuousSupport, rng: np.random.Generator) -> Plan:
    """A plan fitted to the target densities."""
    plan_type = _plan_type(support)
    frames, typical = find_frames(targets, support, rng)
    plan = plan_type(frames, find_peaks(targets, frames, typical, rng), targets)
    plan.fit(targets, rng)
    return plan


def plan_around_data(
    support: ContinuousSupport, data: np.ndarray, n_rows: int, margin: float
) -> Plan:
    """A plan that reaches ``margin`` times as far as the data."""
    u = chart_data(support, data)[0]
    ellipsoid = data_ellipsoid(u)
    if len(u) > 10 * support.dimension > 10:
        clipped = np.clip(ellipsoid.standardise(u)[0], -4, 4)
        scatter = clipped.T @ clipped / len(u) + 1e-6 * np.eye(support.dimension)
        ellipsoid = Ellipsoids(ellipsoid.centres, ellipsoid.roots @ np.linalg.cholesky(scatter))
    plan = _plan_type(support)(single_frame(support, n_rows), ellipsoid, None)
    if isinstance(plan, LatticePlan):
        v = np.vstack([ellipsoid.standardise(u)[0], np.outer([-3, 3], np.ones(support.dimension))])
        reach = rules.unstretch(margin * np.array([[v.min(0), v.max(0)]]))
        limit = (rules.Z_MAX, 3.5, 2.5)[support.dimension - 1]
        plan.boxes = np.clip(reach, -limit, limit)
    return plan
