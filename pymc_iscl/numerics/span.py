"""The linear span of a random vector, on a basis whose coordinates are entries of the vector."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_iscl.numerics.arrays import CHUNK_ELEMENTS

# Relative to the largest singular value: those of the span lie above one, rounding below the other.
_SIGNAL, _ROUNDING = 1e-9, 1e-12


@dataclass(frozen=True, eq=False)
class Span:
    """Each vector v (K,) of the span is ``v[pivots] @ basis``, with ``basis`` (r, K).

    The basis depends on the span alone. Its entries are of order one, and where the vectors'
    entries come in equal groups, they are the groups' indicators.
    """

    pivots: np.ndarray
    basis: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray) -> "Span":
        """That of independent vectors (r, K)."""
        rows = np.linalg.qr(vectors.T)[0].T
        rest, pivots = rows.copy(), []
        for _ in rows:
            # LAPACK's pivoting would leave ties to rounding.
            squares = np.einsum("ij,ij->j", rest, rest)
            pivots.append(pivot := np.argmax(squares > (1 - 1e-6) * squares.max()))
            rest -= np.outer(rest[:, pivot], rest[:, pivot] @ rest / squares[pivot])
        basis = np.linalg.solve(rows[:, sorted(pivots)], rows)
        whole = basis.round() + 0.0
        return cls(np.sort(pivots), np.where(abs(basis - whole) < 10 * _ROUNDING, whole, basis))

    def excludes(self, vectors: Any) -> Any:
        """Whether any of some vectors (..., K), an array or a tensor, lies outside."""
        coordinates = vectors[..., self.pivots]
        gaps = abs(coordinates @ self.basis - vectors)
        return (gaps > 1e-6 * (1 + abs(coordinates).max())).any()


def find_span(draw: Callable[[bool], np.ndarray], most: int) -> Span | None:
    """The span, unless it has over ``most`` dimensions or rounding blurs it.

    ``draw(True)`` is a generic vector (K,) of it, and ``draw(False)`` any.
    """
    drawn = [draw(True)]
    # A term far smaller than the others shows only in a few of the draws that are not generic.
    count = int(np.clip(CHUNK_ELEMENTS // len(drawn[0]), 16, 128))
    for _ in range(most.bit_length() + 1):
        drawn += [draw(i % 2 == 0) for i in range(len(drawn), count)]
        if not np.isfinite(vectors := np.array(drawn)).all() or not vectors.any():
            break
        scales = abs(vectors).max(0) + 1e-300
        vectors /= scales
        vectors /= abs(vectors).max(1, keepdims=True) + 1e-300
        # The squares miss small singular values, but show a large rank for a tenth of the cost.
        squares = np.linalg.eigvalsh(vectors @ vectors.T)
        rank = (squares > _ROUNDING * squares[-1]).sum()
        if rank <= most and rank < count / 2:
            _, values, rows = np.linalg.svd(vectors, full_matrices=False)
            rank = (values > _ROUNDING * values[0]).sum()
        if rank > most:
            break
        if rank < count / 2:
            is_clear = values[rank - 1] > _SIGNAL * values[0]
            return Span.of(rows[:rank] * scales) if is_clear else None
        count *= 2
    return None
