"""The part of a chain pool that lies in one phase."""

import numpy as np

from pymc_iscl.energy.trace import Params
from pymc_iscl.numerics import mbar
from pymc_iscl.numerics.arrays import as_table, chunks, distinct_rows
from pymc_iscl.pools.mcmc.records import Recorder
from pymc_iscl.simulation.base import State
from pymc_iscl.simulation.stepping_stone import LogZ

# Points times pairs of chains, beyond which the error is measured on the start of each chain.
_ERROR_ELEMENTS = 2**22


class PhasePool:
    """Points from pairs of chains, weighted as one mixture.

    Attributes
    ----------
    centre : ndarray
        A typical point.
    is_heavy : bool
        Whether that point alone, a `HeavyState`, stands for the phase.
    states : dict
        Chains in this phase from which new ones can start, by the row that they served.
    anchors, rows : list of ndarray, ndarray
        The parameters (A, *core) of each pair of chains, and the row (A,) that it serves.
    points, chain_of, log_weights : ndarray, (M, ...)
        Chains 2 i and 2 i + 1 are pair i. The weights are right up to a constant, unless the
        pool is ``bridged`` to a known log Z at some parameters (1, *core).
    """

    mixture: mbar.Mixture

    def __init__(
        self, label: str, recorder: Recorder, centre: np.ndarray, is_heavy: bool = False
    ) -> None:
        self.label, self.recorder, self.centre, self.is_heavy = label, recorder, centre, is_heavy
        self.states: dict[int, list[State]] = {}
        self.bridged: tuple[Params, LogZ] | None = None
        self.rows_when_bridged = 0
        self.anchors: list[np.ndarray] = []
        self.rows = self.chain_of = self._leaders = self._anchor_of = np.zeros(0, dtype=int)
        self.points, self.log_weights = np.zeros(0), np.zeros(0)

    def add(self, anchors: Params, rows: np.ndarray, points: np.ndarray) -> None:
        """Take the points (2 A, n, ...) of new pairs of chains."""
        chain_of = 2 * len(self.rows) + np.repeat(np.arange(len(points)), points.shape[1])
        points = points.reshape(-1, *points.shape[2:])
        if len(self.rows):
            anchors = [np.concatenate(pair) for pair in zip(self.anchors, anchors, strict=True)]
            points = np.concatenate([self.points, points])
        self.anchors, self.points = list(anchors), points
        self.rows, self.chain_of = np.r_[self.rows, rows], np.r_[self.chain_of, chain_of]

    def restrict(self, inside: np.ndarray) -> None:
        """Keep the points that are ``inside`` (M,), from pairs whose chains both have some."""
        if inside.all():
            return
        lengths = np.bincount(self.chain_of[inside], minlength=2 * len(self.rows))
        served = lengths.reshape(-1, 2).min(1) >= 4
        kept = inside & served[self.chain_of // 2]
        renumbered = 2 * (np.cumsum(served) - 1)[self.chain_of // 2] + self.chain_of % 2
        self.anchors, self.rows = [p[served] for p in self.anchors], self.rows[served]
        self.points, self.chain_of = self.points[kept], renumbered[kept]

    def _log_phi(self, points: np.ndarray) -> np.ndarray:
        return self.recorder.log_phi(points, [p[self._leaders] for p in self.anchors])

    def weigh(self) -> None:
        self._leaders, self._anchor_of = distinct_rows(as_table(self.anchors))
        firsts, point_of = distinct_rows(self.points)
        self.mixture = mbar.join(
            lambda block: self._log_phi(self.points[firsts[block]]),
            self._anchor_of[self.chain_of // 2],
            point_of,
        )
        self.log_weights = self.mixture.log_weights
        if self.bridged:
            self.set_offset(*self.bridged)

    def set_offset(self, params: Params, log_z: LogZ) -> None:
        self.bridged = params, log_z
        self.log_weights = self.log_weights + log_z.value - self.log_z(params)[0]

    def log_z(self, params: Params) -> np.ndarray:
        return self.recorder.log_z(self.points, self.log_weights, params)

    @property
    def groups(self) -> np.ndarray:
        """For each pair of chains, a label that it shares with those whose points overlap."""
        return self.mixture.groups[self._anchor_of]

    def gaps(self, across_rows: bool) -> np.ndarray:
        """The closest pairs (n, 2) of anchors that should overlap, and are in different groups."""
        groups, links = self.groups, self._leaders[self.mixture.tree]
        links = links[groups[links[:, 0]] != groups[links[:, 1]]]
        if across_rows:
            return links
        serves = np.zeros((groups.max() + 1, self.rows.max() + 1), dtype=bool)
        serves[groups, self.rows] = True
        is_split = (serves & (serves.sum(0) > 1)).any(1)
        return links[is_split[groups[links]].any(1)]

    def errors(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        """log Zhat (B,), roughly, and the error (A, B) that each pair of chains adds to it."""
        if not len(self.rows):
            return self.log_z(params), np.zeros((0, len(params[0])))
        lengths = np.bincount(self.chain_of)
        share = min(1, max(_ERROR_ELEMENTS / len(self.rows), 2**14) / len(self.points))
        place = np.arange(len(self.points)) - (np.cumsum(lengths) - lengths)[self.chain_of]
        # Short chains stay whole: a piece of one would not show its autocorrelation.
        shares = np.minimum(1, np.maximum(share, 32 / lengths.reshape(-1, 2).max(1)))
        used = np.flatnonzero(place < (np.repeat(shares, 2) * lengths)[self.chain_of])
        (firsts, point_of), chain_of = distinct_rows(self.points[used]), self.chain_of[used]
        points = self.points[used[firsts]]
        boosts = 1 / shares[chain_of // 2]
        changes = mbar.perturbations(
            self._log_phi(points),
            self._anchor_of[chain_of // 2],
            chain_of,
            point_of,
            boosts,
            self.mixture.log_z,
        )
        log_weights = self.log_weights[used[firsts]] + np.log(np.bincount(point_of, boosts))

        def respond(params: Params) -> np.ndarray:
            weights, log_z = mbar.softmax(self.recorder.log_phi(points, params) + log_weights, 1)
            return np.c_[log_z, weights @ changes]

        blocks = chunks(len(params[0]), len(points))
        table = np.vstack([respond([p[block] for p in params]) for block in blocks])
        errors = table[:, 1:] - (respond(self.bridged[0])[:, 1:] if self.bridged else 0)
        return table[:, 0], (errors * np.sqrt(shares)).T
