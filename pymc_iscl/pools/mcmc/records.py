"""What a pool keeps of a chain's records: the events, or their statistics if those are smaller."""

from math import prod

import numpy as np

from pymc_iscl.energy import Energy, find_split
from pymc_iscl.energy.trace import Params
from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.numerics.mbar import softmax
from pymc_iscl.pools.base import Grid
from pymc_iscl.pools.log_z.evaluators import GeneralEvaluator, StatisticsEvaluator, Tables

_SUMMARIES = 8


def _narrowed(values: np.ndarray) -> np.ndarray:
    """Whole numbers in the smallest type that holds them."""
    if not np.all(np.abs(values) < 2**15) or (values.dtype.kind == "f" and np.any(values % 1)):
        return values
    return values.astype("int8" if np.abs(values).max() < 128 else "int16")


class Recorder:
    """Keeps events. ``centre`` is a typical one."""

    evaluator: GeneralEvaluator

    def __init__(self, energy: Energy, centre: np.ndarray) -> None:
        self.energy, self.centres, self.evaluator = (
            energy,
            centre[None],
            GeneralEvaluator(energy, False),
        )

    def keep(self, records: np.ndarray) -> np.ndarray:
        """The points (C, n, ...) of a pool, from records (C, n, *event)."""
        return _narrowed(records)

    def log_phi(self, points: np.ndarray, params: Params) -> np.ndarray:
        """log phi (B, M) at M points, for B values of the parameters."""
        return self.energy.evaluate(points[None], params)

    def tables(self, points: np.ndarray, log_weights: np.ndarray) -> Tables:
        grid = Grid(points[None].astype(self.energy.x.dtype), log_weights[None])
        return self.evaluator.tables(grid, self.centres.astype(self.energy.x.dtype))

    def log_z(self, points: np.ndarray, log_weights: np.ndarray, params: Params) -> np.ndarray:
        """log Zhat (B,)."""
        total = np.full(len(params[0]), -np.inf)
        for block in chunks(len(points), max(len(total), points[0].size)):
            terms = self.log_phi(points[block], params) + log_weights[block]
            total = np.logaddexp(total, softmax(terms, 1)[1])
        return total

    def sketch(self, points: np.ndarray, params: Params) -> np.ndarray:
        """A few numbers (C, n, D) per point, among them those to which the posterior responds."""
        flat = points.reshape(prod(points.shape[:2]), -1).astype(float)
        if flat.shape[1] > _SUMMARIES:
            mixer = np.random.default_rng(0).standard_normal((flat.shape[1], _SUMMARIES // 2))
            probes = [p[:: max(1, len(p) // _SUMMARIES)] for p in params]
            energies = self.log_phi(np.nan_to_num(points.reshape(-1, *points.shape[2:])), probes)
            flat = np.c_[flat.sum(1), flat @ mixer, energies.T]
        return flat.reshape(*points.shape[:2], -1)

    def summarise(self, records: np.ndarray, params: Params) -> np.ndarray:
        return self.sketch(self.keep(records), params)


class StatisticsRecorder(Recorder):
    """Keeps the statistics of an exponential family, with its base as a last column."""

    evaluator: StatisticsEvaluator

    def __init__(self, evaluator: StatisticsEvaluator, centre: np.ndarray) -> None:
        super().__init__(evaluator.energy, centre.astype(evaluator.energy.x.dtype))
        self.evaluator = evaluator

    def _centres(self, count: int) -> np.ndarray:
        return np.broadcast_to(self.centres, (count, *self.centres.shape[1:]))

    def keep(self, records: np.ndarray) -> np.ndarray:
        flat = records.reshape(-1, *records.shape[2:])
        columns = np.column_stack(self.evaluator.statistics(flat, self._centres(len(flat))))
        return _narrowed(columns).reshape(*records.shape[:2], -1)

    def log_phi(self, points: np.ndarray, params: Params) -> np.ndarray:
        n_values = len(params[0])
        natural, offset = self.evaluator.natural(list(params), self._centres(n_values))
        natural = np.broadcast_to(natural, (n_values, points.shape[1] - 1))
        values = np.c_[natural, np.ones(n_values)] @ points.T.astype(float, copy=False)
        values += np.reshape(offset, (-1, 1))
        return values

    def tables(self, points: np.ndarray, log_weights: np.ndarray) -> Tables:
        statistics = np.ascontiguousarray(points[:, :-1].T, dtype=float)
        return [self.centres, statistics[None], (log_weights + points[:, -1])[None]]


def recorder_for(energy: Energy, centre: np.ndarray, example: Params) -> Recorder:
    """The recorder that keeps least, given a typical event and one value of the parameters."""
    split = find_split(energy, example, centre[None])
    if split is None or split.size > centre.size:
        return Recorder(energy, centre)
    return StatisticsRecorder(StatisticsEvaluator(energy, split), centre)
