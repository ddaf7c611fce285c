"""The two ways to evaluate a likelihood on a grid: for any energy, and for exponential families.

Each reduces a grid to a list of arrays, its tables. Graphs take the tables as inputs, so a new
pool needs no new graph.
"""

from collections.abc import Sequence
from math import prod

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.across_rows import MANY_ROWS
from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.energy import Energy, Split
from pymc_iscl.energy.trace import batched
from pymc_iscl.numerics.arrays import CHUNK_ELEMENTS, chunks, distinct_rows
from pymc_iscl.pools.base import MODERATE, Grid, log_sum, log_terms
from pymc_iscl.pools.log_z.fused import log_z_graph_of_rows, log_z_of_rows
from pymc_iscl.pools.log_z.graph import in_chunks, log_z_graph

_MAX_TABLE_ELEMENTS = 2**28

type Tables = list[np.ndarray]
type Tensors = Sequence[TensorVariable]


class GeneralEvaluator:
    """Evaluates ``log_phi`` at every pool point and every observation.

    Its graph guards against overflow if ``careful``, and takes ``chunk_rows`` rows at a time.
    """

    name = "general"

    def __init__(self, energy: Energy, careful: bool = True, chunk_rows: int | None = None) -> None:
        self.energy, self.careful, self.chunk_rows = energy, careful, chunk_rows

    @classmethod
    def suited_to(
        cls, grid: Grid, energy: Energy, params: list[np.ndarray], frames: np.ndarray, n_rows: int
    ) -> "GeneralEvaluator":
        """The cheapest variant that is safe for a grid, judged at B parameter values."""
        outer = np.unique(np.r_[: grid.size : max(1, grid.size // 256), np.arange(grid.size)[-64:]])
        values = energy.evaluate(grid.points[:, outer][frames], params)
        width = grid.points[0].size
        chunk_rows = 2 ** int(np.log2(max(1, CHUNK_ELEMENTS // width)))
        chunked = n_rows > 2 * chunk_rows
        careful = energy.grows_exponentially or energy.can_vanish
        careful |= not np.all(np.abs(values) < 1e10 * MODERATE)
        return cls(energy, careful, chunk_rows if chunked else None)

    @property
    def variant(self) -> tuple:
        """Equal for evaluators that build the same graph."""
        return self.name, self.careful, self.chunk_rows

    def tables(self, grid: Grid, centres: np.ndarray) -> Tables:
        return [centres, grid.points, grid.log_weights]

    def data_tables(self, data: np.ndarray, rows: np.ndarray, centres: np.ndarray) -> Tables:
        """What `graphs` needs of the observations, given their rows and each row's centre."""
        if data.ndim > 1 or np.any(data[:64] % 1):
            return []
        # Counts repeat, so each distinct one is evaluated once.
        values, codes = np.unique(data, return_inverse=True)
        pairs, repeats = np.unique(rows * len(values) + codes, return_counts=True)
        if len(pairs) > len(data) / 2:
            return []
        return [values[pairs % len(values)], pairs // len(values), repeats.astype(float)]

    def log_z(self, tables: Tables, params: list[np.ndarray], frames: np.ndarray) -> np.ndarray:
        """log Zhat (B,) for B values of the parameters, each in a frame."""
        grid = Grid(*tables[1:])
        return np.concatenate(
            [
                log_sum(log_terms(self.energy, grid, [p[rows] for p in params], frames[rows]))
                for rows in chunks(len(frames), grid.points[0].size)
            ]
        )

    def part(
        self, tables: Tables, points: np.ndarray | slice, boosts: np.ndarray | float = 0.0
    ) -> Tables:
        """The tables of some of the points, with ``boosts`` added to their log weights."""
        return [tables[0], tables[1][:, points], tables[2][:, points] + boosts]

    def log_terms(self, tables: Tables, params: list[np.ndarray]) -> np.ndarray:
        """The logs (B, M) of the terms of Zhat in the first frame."""
        return log_terms(self.energy, Grid(*tables[1:]), params, np.zeros(len(params[0]), int))

    def log_z_graph(
        self, tables: Tensors, params: Tensors, frames: TensorVariable
    ) -> TensorVariable:
        """log Zhat (R,), for ``params`` that are each (R or 1, *core)."""
        _, points, log_weights = tables

        def at_rows(frames: TensorVariable, *params: TensorVariable) -> TensorVariable:
            own = 0 if points.type.broadcastable[0] else frames
            log_z = log_z_graph(self.energy, params, points[own], log_weights[own], self.careful)
            return pt.broadcast_arrays(log_z, frames)[0]

        if self.chunk_rows is not None:
            return in_chunks(at_rows, [frames, *params], self.chunk_rows)
        return at_rows(frames, *(p[0] if p.type.broadcastable[0] else p for p in params))

    def graphs(
        self, tables: Tensors, params: Tensors, frames: TensorVariable, counts: TensorVariable
    ) -> tuple[TensorVariable, TensorVariable | None]:
        """log Zhat (R,), and the summed log-likelihood if it has a short cut.

        ``tables`` ends with the data tables; ``params`` are each (R or 1, *core).
        """
        log_z, distinct_data = self.log_z_graph(tables[:3], params, frames), tables[3:]
        if not distinct_data:
            return log_z, None
        values, rows, repeats = distinct_data
        params = [param if param.type.broadcastable[0] else param[rows] for param in params]
        return log_z, (repeats * self.energy(values, params)).sum() - (counts * log_z).sum()


class StatisticsEvaluator(GeneralEvaluator):
    """Reduces the pool and the data to the statistics of an exponential family."""

    name = "exponential family"

    def __init__(self, energy: Energy, split: Split) -> None:
        super().__init__(energy)
        self.split = split
        x, centres = batched(energy.x, None), batched(energy.x, None)
        params = [batched(param, None) for param in energy.params]
        places = {energy.x: x, split.centre: centres}
        self._of_x = ArrayFunction(
            [x, centres], energy.bind([split.statistics, split.base], params, places)
        )
        self._of_params = ArrayFunction(
            [centres, *params], energy.bind([split.natural, split.offset], params, places)
        )
        self._at_one_centre = ArrayFunction(
            [split.centre, *params], energy.bind([split.natural, split.offset], params, {})
        )
        # Products such as x_i x_j and x_j x_i give equal columns, which are worth merging.
        self._merges = bool(energy.event_shape) and split.size > 4

    def fits(self, grid: Grid) -> bool:
        return grid.log_weights.size * self.split.size <= _MAX_TABLE_ELEMENTS

    def statistics(self, x: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The statistics (n, K) and base (n,) of events, each measured from a centre."""
        statistics, base = np.empty((len(x), self.split.size)), np.empty(len(x))
        for rows in chunks(len(x), self.split.size + prod(self.energy.event_shape)):
            statistics[rows], base[rows] = self._of_x(x[rows], centres[rows])
        return statistics, base

    def natural(self, params: list[np.ndarray], centres: np.ndarray) -> list[np.ndarray]:
        """The natural parameters (B, K) and the offset (B,)."""
        return self._of_params(centres, *params)

    @np.errstate(all="ignore")
    def tables(self, grid: Grid, centres: np.ndarray) -> Tables:
        n_frames = len(centres)
        points = grid.points.reshape(-1, *self.energy.event_shape)
        statistics, base = self.statistics(points, np.repeat(centres, grid.size, axis=0))
        log_weights = grid.log_weights.ravel() + base
        unused = ~(np.isfinite(statistics).all(1) & np.isfinite(log_weights))
        statistics[unused], log_weights[unused] = 0.0, -np.inf
        merge = []
        if self._merges:
            sketch = statistics[:: max(1, len(statistics) // 4096) | 1]
            leaders, column_of = distinct_rows(sketch.T)
            columns = range(self.split.size)
            twins = [k for k in columns if leaders[column_of[k]] != k]
            if not all(np.array_equal(*statistics.T[[k, leaders[column_of[k]]]]) for k in twins):
                leaders = column_of = np.arange(self.split.size)
            statistics, merge = statistics[:, leaders], [np.eye(len(leaders))[column_of]]
        if n_frames == 1 and grid.points.dtype.kind == "i" and grid.size > 256:
            statistics, log_weights = self._merge_points(statistics, log_weights)
        statistics = statistics.reshape(n_frames, -1, statistics.shape[1]).mT
        return [
            centres,
            np.ascontiguousarray(statistics),
            log_weights.reshape(n_frames, -1),
            *merge,
        ]

    @staticmethod
    def _merge_points(
        statistics: np.ndarray, log_weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        leaders, group = distinct_rows(statistics)
        if len(leaders) > len(group) / 2:
            return statistics, log_weights
        merged = np.full(len(leaders), -np.inf)
        np.logaddexp.at(merged, group, log_weights)
        return statistics[leaders], merged

    def data_tables(self, data: np.ndarray, rows: np.ndarray, centres: np.ndarray) -> Tables:
        sums, base = np.zeros((len(centres), self.split.size)), 0.0
        for block in chunks(len(data), self.split.size):
            statistics, bases = self.statistics(data[block], centres[rows[block]])
            for k, column in enumerate(statistics.T):
                sums[:, k] += np.bincount(rows[block], column, minlength=len(sums))
            base += bases.sum()
        return [sums, np.array([base])]

    @np.errstate(all="ignore")
    def log_z(self, tables: Tables, params: list[np.ndarray], frames: np.ndarray) -> np.ndarray:
        natural, offset = self._merged_natural(tables, params, frames)
        return log_z_of_rows(natural, tables[1], tables[2], frames.copy()) + offset

    def part(
        self, tables: Tables, points: np.ndarray | slice, boosts: np.ndarray | float = 0.0
    ) -> Tables:
        statistics = np.ascontiguousarray(tables[1][..., points])
        return [tables[0], statistics, tables[2][:, points] + boosts, *tables[3:]]

    @np.errstate(all="ignore")
    def log_terms(self, tables: Tables, params: list[np.ndarray]) -> np.ndarray:
        natural, offset = self._merged_natural(tables, params, np.zeros(len(params[0]), int))
        return natural @ tables[1][0] + tables[2] + np.reshape(offset, (-1, 1))

    def _merged_natural(
        self, tables: Tables, params: list[np.ndarray], frames: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        centres, _, _, *merge = tables
        if len(centres) == 1 and len(frames) >= MANY_ROWS:
            natural, offset = self._at_one_centre(centres[0], *params)
        else:
            natural, offset = self.natural(params, centres[frames])
        natural = np.broadcast_to(natural, (len(frames), self.split.size))
        return natural @ merge[0] if merge else natural.copy(), offset

    def graphs(
        self, tables: Tensors, params: Tensors, frames: TensorVariable, counts: TensorVariable
    ) -> tuple[TensorVariable, TensorVariable]:
        centres, statistics, log_weights, *merge, sums, base = tables
        n_rows, split = frames.type.shape[0], self.split
        row_centres = centres[0] if n_rows == 1 else centres[frames]
        natural, offset = self.energy.bind(
            [split.natural, split.offset], params, {split.centre: row_centres}
        )
        natural = pt.specify_shape(pt.atleast_2d(natural), (None, split.size))
        if n_rows > 1 and natural.type.broadcastable[0]:
            natural = pt.broadcast_to(natural, (n_rows, split.size))
        merged = (natural[:, :, None] * merge[0]).sum(1) if merge else natural
        log_z = log_z_graph_of_rows(merged, statistics, log_weights, frames)
        total = (natural * sums).sum() + base.sum() - (counts * log_z).sum()
        # The offset cancels from the likelihood, but carries log_phi's parameter checks.
        return log_z + offset, total + pt.switch(offset > -np.inf, 0.0, -np.inf).sum()

    @np.errstate(all="ignore")
    def agrees(
        self,
        grid: Grid,
        centres: np.ndarray,
        params: list[np.ndarray],
        frames: np.ndarray,
        x: np.ndarray,
    ) -> bool:
        """Whether the split reproduces log Zhat, and log phi at x, for B parameter values."""
        general = GeneralEvaluator(self.energy)
        # A thinned grid tests the algebra as well as the whole.
        step = max(1, grid.size // 1024) | 1
        used, frames = np.unique(frames, return_inverse=True)
        grid, centres = (
            Grid(grid.points[used, ::step], grid.log_weights[used, ::step]),
            centres[used],
        )
        log_z = [each.log_z(each.tables(grid, centres), params, frames) for each in (self, general)]
        (statistics, base), (natural, offset) = (
            self.statistics(x, centres[frames]),
            self.natural(params, centres[frames]),
        )
        direct = self.energy.evaluate(x[:, None], params)[:, 0]
        split = (statistics * natural).sum(1) + base + offset
        return all(
            np.allclose(ours[np.isfinite(theirs)], theirs[np.isfinite(theirs)], 1e-10, 1e-8)
            and not np.isfinite(ours[~np.isfinite(theirs)]).any()
            for ours, theirs in (log_z, (split, direct))
        )
