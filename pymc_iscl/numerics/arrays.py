"""Cut a table into chunks, and find its equal rows in time that grows only as its size."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd


def as_table(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays (n, ...) side by side, as (n, K)."""
    return np.hstack([array.reshape(len(array), -1) for array in arrays])


def distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row of (n, ...) first appears, and which of those each row equals."""
    flat = table.reshape(len(table), -1)
    salt = 2 * np.random.default_rng(0).integers(2**63, size=flat.shape[1], dtype=np.uint64) + 1
    keys = np.empty(len(flat), dtype=np.uint64)
    for rows in chunks(*flat.shape):
        # Adding zero gives -0.0 the bits of 0.0.
        block = np.add(flat[rows], 0, dtype=float, order="C")
        keys[rows] = pd.util.hash_array(block.ravel()).reshape(block.shape) @ salt
    labels = pd.factorize(keys)[0]
    return np.flatnonzero(np.diff(np.maximum.accumulate(labels), prepend=-1)), labels


def tally(table: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first appears, and the number or total weight of its copies."""
    leaders, labels = distinct_rows(table)
    return leaders, np.bincount(labels, weights).astype(float)


# Elements of one temporary array, wherever work is cut into chunks.
CHUNK_ELEMENTS = 2**21


def chunks(n_rows: int, elements_per_row: int) -> Iterable[slice]:
    """Slices of ``range(n_rows)`` that each cover about `CHUNK_ELEMENTS` elements."""
    step = max(1, CHUNK_ELEMENTS // max(1, elements_per_row))
    return (slice(start, start + step) for start in range(0, n_rows, step))
