"""Pools on counts: every value in the window that holds the mass, and blocks beyond it."""

import numpy as np

from pymc_iscl.numerics.arrays import CHUNK_ELEMENTS, chunks
from pymc_iscl.pools.base import Grid, Plan, Targets, log_sum
from pymc_iscl.pools.quadrature import landmarks as in_graph
from pymc_iscl.supports import Counts

_SCAN = 48
_MAX_ZOOMS = 12
_FEW_ROWS = 64
# A value that is this many nats below the mode needs no place in a window.
_FAINT = 30
_SHARED_WIDTH = 512
_TAIL_GROWTH = np.array([4.0, 16.0, 2.0**8, 2.0**16, 2.0**28, 2.0**44])


class WindowPlan(Plan):
    """``windows`` (P, 3) holds the first value, the mode and the last value of each frame.

    A window wider than the level allows is cut into blocks, finest at the mode and at the lower
    end, and ``landmarks`` (values in the data or the graph) keep a block to themselves.
    """

    route = "count window"

    def __init__(
        self,
        support: Counts,
        windows: np.ndarray,
        frame_of_row: np.ndarray,
        landmarks: np.ndarray,
        tails: bool = True,
    ) -> None:
        self.support, self.windows, self.frame_of_row = support, windows, frame_of_row
        self.landmarks, self.tails = landmarks, tails
        self.centres = windows[:, 1].astype(support.argument_dtype)

    def is_finest(self, level: int) -> bool:
        return bool(np.all(self.windows[:, 2] + 1 - self.windows[:, 0] <= 8 * 2 ** (6 + level)))

    def _edges(self, window: np.ndarray, n_blocks: int) -> np.ndarray:
        first, mode, last = window
        width = last + 1 - first
        if width <= 8 * n_blocks:
            inner = np.arange(first, last + 2)
        else:
            steps = np.geomspace(1, width, n_blocks // 2)
            marks = self.landmarks[: n_blocks // 2]
            pieces = [np.linspace(first, last + 1, n_blocks), first + steps, marks, marks + 1]
            inner = np.clip(np.concatenate([*pieces, mode - steps, mode + steps]), first, last + 1)
        outer = (
            [last + 1 + width * _TAIL_GROWTH, first - width * _TAIL_GROWTH] if self.tails else []
        )
        edges = np.clip(np.concatenate([inner, *outer]), self.support.lower, self.support.last + 1)
        return np.unique(np.round(edges))

    def draw(self, level: int, rng: np.random.Generator) -> Grid:
        pools = []
        for window in self.windows:
            edges = self._edges(window, n_blocks=2 ** (6 + level))
            starts, widths = edges[:-1], np.diff(edges)
            offsets = np.floor(rng.random(len(starts)) * widths)
            # A mirrored second point cancels the slope of phi across a block.
            paired = (widths > 1) & (starts >= window[0]) & (starts <= window[2])
            weights = widths / (1 + paired)
            mirrored = (starts + widths - 1 - offsets)[paired]
            pools.append((np.r_[starts + offsets, mirrored], np.r_[weights, weights[paired]]))
        shape = (len(pools), max(len(points) for points, _ in pools))
        grid = Grid(np.repeat(self.centres[:, None], shape[1], axis=1), np.full(shape, -np.inf))
        for frame, (points, weights) in enumerate(pools):
            grid.points[frame, : len(points)] = points
            grid.log_weights[frame, : len(points)] = np.log(weights)
        return grid


def _log_phi(targets: Targets, x: np.ndarray, anchor: int, rows: np.ndarray) -> np.ndarray:
    values = targets.energy.evaluate(x, targets.at(anchor, rows))
    return np.broadcast_to(values, (len(rows), x.shape[1]))


@np.errstate(all="ignore")
def _scan(
    targets: Targets, support: Counts, x: np.ndarray, anchor: int, rows: np.ndarray
) -> np.ndarray:
    """Windows (B, 3) that hold the mass, as far as sorted values x, (B or 1, n), show it."""
    values = _log_phi(targets, x, anchor, rows)
    x = np.broadcast_to(x, values.shape)
    gaps = np.diff(x, axis=1, prepend=x[:, :1] - 1, append=x[:, -1:] + 1)
    widths = np.maximum(np.minimum(gaps[:, 1:], gaps[:, :-1]), 1)
    terms = np.where(values < np.inf, values + np.log(widths), -np.inf)
    log_shares = terms - log_sum(terms)[:, None]
    held = log_shares > np.log(1e-7 / targets.n_observations)
    end, each = x.shape[1] - 1, np.arange(len(x))
    lowest, highest = x[each, held.argmax(1), None], x[each, end - held[:, ::-1].argmax(1), None]
    first, last = np.maximum((x < lowest).sum(1) - 1, 0), np.minimum((x <= highest).sum(1), end)
    inside = (x >= x[each, first, None]) & (x <= x[each, last, None])
    for row, point in np.argwhere(inside & ~(values < np.inf))[:1]:
        raise targets.bad_value(values[row, point], x[row, point], anchor, rows[row])
    for failed, cause in (
        (~held.any(1), "it is zero wherever it was probed"),
        ((np.exp(log_shares) * (support.headroom(x) < 1)).sum(1) > 0.5, "it does not decay"),
    ):
        if failed.any():
            raise targets.not_integrable([anchor], rows[failed][0], cause)
    modes = np.where(values < np.inf, values, -np.inf).argmax(1)
    return np.column_stack([x[each, first], x[each, modes], x[each, last]])


def _row_windows(targets: Targets, support: Counts, anchor: int, rows: np.ndarray) -> np.ndarray:
    span = support.last - support.lower
    offsets = np.r_[np.arange(12.0), np.geomspace(12, max(span, 12), _SCAN)]
    start = support.lower + np.unique(np.round(np.minimum(offsets, span)))
    windows = _scan(targets, support, start[None], anchor, rows)
    active = np.arange(len(rows))
    for _ in range(_MAX_ZOOMS):
        widths = windows[:, 2] - windows[:, 0]
        active = active[widths[active] > _SCAN]
        if not active.size:
            break
        first, mode, last = windows[active].T
        # Even steps find a narrow peak; geometric ones weigh a power law rightly.
        steps = np.geomspace(1, last - first, _SCAN // 4, axis=1)
        x = np.c_[
            np.linspace(first, last, _SCAN // 2, axis=1), mode[:, None] + np.c_[steps, -steps], mode
        ]
        x = np.sort(np.round(np.clip(x, first[:, None], last[:, None])), axis=1)
        windows[active] = _scan(targets, support, x, anchor, rows[active])
        active = active[windows[active, 2] - windows[active, 0] < widths[active] / 2]
    return windows


def _landmarks(data: np.ndarray) -> np.ndarray:
    values, frequencies = np.unique(data, return_counts=True)
    return values[np.argsort(-frequencies, kind="stable")].astype(float)


def _named_values(targets: Targets, support: Counts) -> np.ndarray:
    """The graph's constants, and the ends of each part of the first row's phi."""
    found, params = [in_graph.constants(targets.energy)], [p[0, 0] for p in targets.params]
    steps = np.r_[0, np.geomspace(1, support.last - support.lower + 1, 4 * _SCAN)]
    if (parts := in_graph.components(targets.energy)) is not None:
        for part in range(min(parts(np.array([support.lower]), *params)[0].shape[1], _SCAN)):
            summit, last = float(support.lower), np.nan
            for _ in range(_MAX_ZOOMS):
                x = np.clip(np.round(summit + np.r_[steps, -steps]), support.lower, support.last)
                values = np.nan_to_num(parts(x, *params)[0][:, part], nan=-np.inf)
                if (summit := x[values.argmax()]) == last:
                    break
                last = summit
            held = x[values >= values.max() - _FAINT / 1.5]
            found.append(np.array([held.min(), summit, held.max()]))
    values = np.unique(np.round(np.concatenate(found)))
    return values[(values >= support.lower) & (values <= support.last)]


def plan_windows(targets: Targets, support: Counts) -> Plan:
    """A plan whose windows hold the mass of every row at the anchors."""
    if targets.shape[1] > _FEW_ROWS and targets.params:
        targets = targets.extremes()
    n_anchors, n_rows = targets.shape
    windows = np.empty((n_rows, 3))
    for block in chunks(n_rows, 8 * _SCAN):
        rows = np.arange(n_rows)[block]
        scans = np.array(
            [_row_windows(targets, support, anchor, rows) for anchor in range(n_anchors)]
        )
        windows[block] = np.c_[scans[..., 0].min(0), scans[0, :, 1], scans[..., 2].max(0)]

    # The scan can step over a spike, but the data will have fallen on it, or the graph names it.
    named = _named_values(targets, support)
    some = np.arange(n_rows)[:: 1 + n_rows * len(named) // CHUNK_ELEMENTS]
    x = np.r_[targets.data, np.tile(named, len(some))]
    rows = np.r_[targets.data_rows, np.repeat(some, len(named))]
    strays = (x < windows[rows, 0]) | (x > windows[rows, 2])
    x, rows, marks = x[strays], rows[strays], _landmarks(targets.data)
    if len(x):
        values = _log_phi(targets, np.c_[x, windows[rows, 1]], 0, rows)
        heavy = values[:, 0] > values[:, 1] - _FAINT
        np.minimum.at(windows[:, 0], rows[heavy], x[heavy])
        np.maximum.at(windows[:, 2], rows[heavy], x[heavy])
        marks = np.r_[np.intersect1d(named, x[heavy]), marks]

    # Rounding the ends outward lets rows share frames.
    unit = 2.0 ** np.ceil(np.log2((windows[:, 2] - windows[:, 0] + 1) / 8).clip(2))
    first = support.lower + unit * np.floor((windows[:, 0] - support.lower) / unit)
    last = np.minimum(first + unit * np.ceil((windows[:, 2] - first) / unit), support.last)
    if last.max() - first.min() <= min(1.25 * (last - first).max(), _SHARED_WIDTH):
        # Every row pays for the widest window anyway, and one frame shares the work in x.
        first[:], last[:] = first.min(), last.max()
    _, leaders, frame_of_row = np.unique(
        np.c_[first, last], axis=0, return_index=True, return_inverse=True
    )
    frames = np.c_[first, windows[:, 1], last][leaders]
    return WindowPlan(support, frames, frame_of_row, marks)


def plan_around_counts(support: Counts, data: np.ndarray, n_rows: int, margin: float) -> Plan:
    """A plan that reaches ``margin`` times as far as the data."""
    low, middle, high = np.quantile(data, [0, 0.5, 1], method="lower").astype(float)
    tails, margin = margin > 1e3, min(margin, 8)
    first = max(support.lower, np.floor(middle - margin * (middle - low + 4)))
    last = min(support.last, np.ceil(middle + margin * (high - middle + 4)))
    window = np.array([[first, middle, last]])
    return WindowPlan(support, window, np.zeros(n_rows, dtype=int), _landmarks(data), tails)
