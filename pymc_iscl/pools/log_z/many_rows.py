"""The general evaluator for many rows that have few parameters each."""

from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.across_rows import CHUNK_TERMS, AcrossRows, across_rows
from pymc_iscl.energy import Energy
from pymc_iscl.pools.log_z.evaluators import GeneralEvaluator, Tables, Tensors


class ManyRowsEvaluator(GeneralEvaluator):
    """Takes the parameters, whose shapes are ``cores``, as the columns of `across_rows`."""

    def __init__(
        self, energy: Energy, careful: bool, cores: list[tuple[int, ...]], interpolates: bool
    ) -> None:
        super().__init__(energy, careful)
        self.cores, self.interpolates = cores, interpolates
        self._edges: list[int] = np.cumsum([0, *map(prod, cores)]).tolist()

    @property
    def variant(self) -> tuple:
        return self.name, self.careful, "across rows", self.interpolates

    def _unpack(self, columns: Any) -> list[Any]:
        """Parameters (B, *core) from columns (K, B)."""
        spans = zip(self._edges, self._edges[1:], self.cores, strict=False)
        return [
            columns[start:end].T.reshape((-1, *core)) if core else columns[start]
            for start, end, core in spans
        ]

    def log_z(self, tables: Tables, params: list[np.ndarray], frames: np.ndarray) -> np.ndarray:
        def exactly(columns: np.ndarray, frames: np.ndarray) -> np.ndarray:
            return GeneralEvaluator.log_z(self, tables, self._unpack(columns), frames)[None]

        columns = np.vstack([param.reshape(len(frames), -1).T for param in params], dtype=float)
        at_rows = across_rows(exactly, 1, self.interpolates)
        return at_rows(np.ascontiguousarray(columns), frames.copy(), len(frames), ())[0]

    def agrees(self, tables: Tables, params: list[np.ndarray], frames: np.ndarray) -> bool:
        """Whether interpolation is right at every row.

        Its own test sees the nodes alone, and any energy may do something between two of them,
        such as test a covariate for equality.
        """
        if not self.interpolates:
            return True
        exact = GeneralEvaluator.log_z(self, tables, params, frames)
        return np.allclose(self.log_z(tables, params, frames), exact, 1e-11, 1e-8, equal_nan=True)

    def log_z_graph(
        self, tables: Tensors, params: Tensors, frames: TensorVariable
    ) -> TensorVariable:
        def graph(columns: TensorVariable, frames: TensorVariable, *tables: Tensors) -> tuple:
            log_z = GeneralEvaluator.log_z_graph(self, tables, self._unpack(columns), frames)
            return log_z, pt.grad(log_z.sum(), columns, disconnected_inputs="ignore")

        n_rows, pairs = frames.type.shape[0], zip(params, self.cores, strict=True)
        columns = [
            pt.broadcast_to(
                param.reshape((-1, prod(core))).T if core else param, (prod(core), n_rows)
            )
            for param, core in pairs
        ]
        chunk_rows = 1 + CHUNK_TERMS // tables[1][0].size
        op = AcrossRows(graph, self._edges[-1], tables, self.interpolates)
        return op(pt.concatenate(columns).astype("float64"), frames, chunk_rows, *tables)[0]
