"""Points from an earlier chain pool, with which a new one need not simulate again."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_iscl.energy.trace import Params
from pymc_iscl.numerics.mbar import softmax
from pymc_iscl.pools.base import Targets
from pymc_iscl.pools.mcmc.pool import ChainPool
from pymc_iscl.pools.mcmc.records import StatisticsRecorder

_MAX_ROWS, _PROBE_POINTS, _PROBE_VALUES, _MAX_PAIRS = 128, 2048, 64, 1024


@dataclass(frozen=True, eq=False)
class PoolSnapshot:
    """The main phase of a pool, as in `PhasePool`, with the pool's ``effort``.

    ``centre`` is the recorder's, ``kind`` names the recorder and says if the chains were tempered,
    and ``events`` are a few places where chains ended.
    """

    anchors: list[np.ndarray]
    points: np.ndarray
    chain_of: np.ndarray
    centre: np.ndarray
    effort: float
    kind: str
    events: list


@dataclass(eq=False)
class SnapshotStore:
    """What a term's chains last held, as a pool or as moments, and what the next start from.

    Only loading a file or an interrupt sets the second, so that otherwise a seed decides a result.
    """

    latest: Any = None
    offered: Any = None


def _kind(pool: ChainPool) -> str:
    kept = "statistics" if isinstance(pool.recorder, StatisticsRecorder) else "events"
    return f"{kept}, tempered" if pool.driver.is_tempered else kept


def snapshot_of(pool: ChainPool) -> PoolSnapshot:
    """A pool's arrays are replaced, never changed, so this copies nothing."""
    main = pool.main
    states = [state for group in main.states.values() for state in group][:4]
    events, centre = pool.driver.simulator.events(states), pool.recorder.centres[0]
    return PoolSnapshot(
        main.anchors, main.points, main.chain_of, centre, pool.effort, _kind(pool), events
    )


def _recentred(snapshot: PoolSnapshot, pool: ChainPool, params: Params) -> np.ndarray | None:
    """The points as the pool would keep them, if that can be told from log phi at ``params``.

    Statistics are taken about a centre, and those about another are an affine function of them.
    """
    new = pool.recorder
    if not isinstance(new, StatisticsRecorder) or np.array_equal(snapshot.centre, new.centres[0]):
        return snapshot.points
    old, size = StatisticsRecorder(new.evaluator, snapshot.centre), snapshot.points.shape[1]
    probes = np.vstack([np.eye(size), np.zeros(size)])
    before, after = (recorder.log_phi(probes, params) for recorder in (old, new))
    slopes, gaps = after[:, :-1] - after[:, -1:], before - after
    gaps[:, :-1] -= gaps[:, -1:]
    scale = np.linalg.norm(slopes, axis=0).clip(1e-300)
    change, _, rank, _ = np.linalg.lstsq(slopes / scale, gaps, rcond=1e-11)
    change /= scale[:, None]
    if rank > len(slopes) - 8 or np.abs(slopes @ change - gaps).max() > 1e-8 * np.abs(before).max():
        return None
    return snapshot.points + snapshot.points @ change[:, :-1].T + change[:, -1]


def _rows_served(
    snapshot: PoolSnapshot, points: np.ndarray, pool: ChainPool, targets: Targets
) -> np.ndarray:
    """For each pair of chains, the row whose posterior it lies in; -1 if none."""
    main, log_phi, n_pairs = pool.main, pool.recorder.log_phi, len(snapshot.anchors[0])
    step = 1 + len(main.points) // _PROBE_POINTS
    probes, log_weights = main.points[::step], main.log_weights[::step]
    ends = points[np.searchsorted(snapshot.chain_of, 2 * np.arange(n_pairs) + 1) - 1]
    at_anchors = log_phi(probes, snapshot.anchors)
    # An earlier posterior's anchors lie about one sd out in each parameter, and still overlap.
    margin = 2 + min(sum(p[0].size for p in snapshot.anchors), 16)
    rows, best = np.full(n_pairs, -1), np.ones(n_pairs)
    for row in np.unique(main.rows)[:_MAX_ROWS]:
        at_targets = log_phi(probes, [p[:_PROBE_VALUES, row] for p in targets.params])
        weights = softmax(at_targets[0] + log_weights, 0)[0]

        def variance(values: np.ndarray, weights: np.ndarray = weights) -> np.ndarray:
            return (values - (values @ weights)[..., None]) ** 2 @ weights

        # The squared distance from the mode, in sds of the likelihood of one observation.
        reach = margin + 2 * variance(at_targets - at_targets[0]).max()
        distance = variance(at_anchors - at_targets[0]) / reach
        # Chains in another phase may have the same parameters, but not the same energy.
        gaps = log_phi(ends, targets.at(0, slice(row, row + 1)))[0] - at_targets[0] @ weights
        distance[gaps**2 > (100 + 10 * reach) * variance(at_targets[0])] = np.inf
        rows, best = np.where(distance < best, row, rows), np.fmin(distance, best)
    return rows


def warm_start(
    snapshot: PoolSnapshot, pool: ChainPool, targets: Targets, rng: np.random.Generator
) -> None:
    """Add to a pool those chains of a snapshot that lie in the targets' range."""
    main = pool.main
    if snapshot.kind != _kind(pool) or snapshot.points.shape[1:] != main.points.shape[1:]:
        return
    flat = [p[:2048] for p in targets.flat]
    points = _recentred(
        snapshot, pool, [np.r_[pair] for pair in zip(flat, snapshot.anchors, strict=True)]
    )
    if points is None:
        return
    rows = _rows_served(snapshot, points, pool, targets)

    def signatures(anchors: Params, points: np.ndarray, chain_of: np.ndarray) -> list[bytes]:
        starts = np.searchsorted(chain_of, 2 * np.arange(len(anchors[0])))
        return [
            b"".join(p[i].tobytes() for p in anchors) + points[at : at + 4].astype(float).tobytes()
            for i, at in enumerate(starts)
        ]

    # A run with the snapshot's seed has repeated its first chains, and must not repeat the rest.
    known = set(signatures(main.anchors, main.points, main.chain_of))
    rng.random(2**16 + len(points) % 2**16)
    kept = (rows >= 0) & [
        s not in known for s in signatures(snapshot.anchors, points, snapshot.chain_of)
    ]
    kept[np.flatnonzero(kept)[:-_MAX_PAIRS]] = False
    inside = kept[snapshot.chain_of // 2]
    if inside.any():
        pair_of = len(main.rows) + np.cumsum(kept) - 1
        chain_of = 2 * pair_of[snapshot.chain_of[inside] // 2] + snapshot.chain_of[inside] % 2
        main.anchors = [
            np.r_[a, b[kept]] for a, b in zip(main.anchors, snapshot.anchors, strict=True)
        ]
        main.points = np.concatenate([main.points, points[inside]])
        main.rows, main.chain_of = np.r_[main.rows, rows[kept]], np.r_[main.chain_of, chain_of]
        pool.effort += snapshot.effort * inside.mean()
        pool.weigh(main, rng)
