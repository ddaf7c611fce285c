"""The kernel Stein discrepancy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist

from pymc_iscl.arguments import whole_number
from pymc_iscl.estimators import needs
from pymc_iscl.estimators.base import Cost, CostMethod, GraphCost, Influence, Stencil
from pymc_iscl.estimators.observations import Observations, Tables, Tensors
from pymc_iscl.estimators.proposals.reference import robust_spread
from pymc_iscl.estimators.score.geometry import fields, score_along_fields, typical_square
from pymc_iscl.estimators.score.score_matching import ScoreMatching, SmoothMethod
from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.term import Term

_PAIRS, _SMALLEST_BLOCK = 2**22, 32
_MEDIAN_ROWS = 512
# A kernel as wide as the data blurs fine shape, and the U-statistic is then biased at modest N.
_LENGTH_SHARE = 0.25


def _build(term: Term, params: Tensors, tables: Tables) -> Tensors:
    stein = score_along_fields(term, params, tables) + tables["divergence"]
    in_blocks = stein[tables["blocks"]]
    quadratic = (in_blocks * pt.matmul(tables["kernel"], in_blocks)).sum()
    return [quadratic + 2 * (stein * tables["linear"]).sum() + tables["constant"], stein]


class _Pairs(NamedTuple):
    """Some rows n of a block, against all its rows m. The weights make each n's sum a mean."""

    block: int
    place: slice
    rows: np.ndarray
    others: np.ndarray
    kernel: np.ndarray
    # The derivatives (n, m, D) of the kernel along the fields at n, and at m.
    at_row: np.ndarray
    at_other: np.ndarray
    constant: float


class _Discrepancy(GraphCost):
    """N times the U-statistic of the pairs within each block."""

    def __init__(
        self, observations: Observations, lengths: np.ndarray, blocks: list[np.ndarray]
    ) -> None:
        self.lengths, self.blocks = lengths, blocks
        self.fields = fields(observations.term.support, observations.values)
        size = len(blocks[0])
        kernel, linear = np.zeros((len(blocks), size, size)), np.zeros_like(self.fields["u"])
        constant = np.float64(0)
        for pairs in self._pairs():
            kernel[pairs.block, pairs.place][: len(pairs.rows), : len(pairs.others)] = pairs.kernel
            linear[pairs.rows] = pairs.at_other.sum(1)
            constant += pairs.constant
        padded = np.array([np.resize(block, size) for block in blocks])
        sums = {"blocks": padded, "kernel": kernel, "linear": linear, "constant": constant}
        self.tables = self.fields | sums
        self.formula = observations.formula(_build, self.tables)

    def _pairs(self) -> Iterator[_Pairs]:
        precision = self.lengths**-2
        for block, others in enumerate(self.blocks):
            v, along_v, inward_v = (self.fields[key][others] for key in ("u", "along", "inward"))
            for place in chunks(len(others), 8 * v.size):
                rows, u, along, inward = (each[place] for each in (others, v, along_v, inward_v))
                gaps = u[:, None] - v
                pull = gaps * precision
                base = 1 / (1 + np.einsum("nmj,nmj->nm", gaps, pull))
                kernel = np.sqrt(base) * (rows[:, None] != others) / (len(others) - 1)
                at_u, at_v = along[:, None] * pull, along_v * pull
                crossed = (along * precision) @ along_v.T
                if inward_v.any():
                    at_u -= inward[:, None] * np.einsum("nj,nmj->nm", u, pull)[..., None]
                    at_v -= inward_v * np.einsum("mj,nmj->nm", v, pull)[..., None]
                    crossed += (inward @ inward_v.T) * ((u * precision) @ v.T)
                    crossed -= (along * precision) @ (inward_v * v).T
                    crossed -= (inward * u * precision) @ along_v.T
                slope = kernel * base
                constant = slope * (crossed - 3 * base * np.einsum("nmj,nmj->nm", at_u, at_v))
                at_u, at_v = -slope[..., None] * at_u, slope[..., None] * at_v
                yield _Pairs(block, place, rows, others, kernel, at_u, at_v, constant.sum())

    def influences(self, stencil: Stencil) -> list[Influence]:
        [stein] = self.formula.others(stencil.params, self.tables)
        [slopes] = stencil.slopes(lambda params: self.formula.others(params, self.tables))
        scores = np.empty((len(stein), slopes.shape[-1]))
        for pairs in self._pairs():
            rows, others = pairs.rows, pairs.others
            own = pairs.kernel @ stein[others] + self.tables["linear"][rows]
            theirs = pairs.kernel[..., None] * stein[rows, None] + pairs.at_row
            scores[rows] = np.einsum("nj,njp->np", own, slopes[rows])
            scores[rows] += np.tensordot(theirs, slopes[others])
        # Each observation is in a pair as its first member, and as its second.
        return [Influence(2 * scores, np.ones(len(stein)))]


@dataclass(frozen=True)
class KSD(SmoothMethod):
    """Minimise the kernel Stein discrepancy, with the kernel (1 + |u - v|^2 / length^2)^(-1/2).

    Parameters
    ----------
    length : float or array_like, optional
        For all coordinates, or for each. By default a quarter of the median distance between
        observations, with each coordinate in units of its own spread.
    block_size : int, optional
        Only pairs within random blocks of this size count, which bounds time and memory. By
        default all pairs count up to 2,048 observations, and about four million beyond.
    """

    length: ArrayLike | None = None
    block_size: int | None = None

    name = "KSD"
    needs = (needs.continuous, needs.several_rows(5))  # type: ignore[assignment]
    allows_kinks = is_convex = True

    def __post_init__(self) -> None:
        if self.block_size is not None:
            whole_number("block_size", self.block_size, 4)
        if self.length is not None and not np.all(np.asarray(self.length, dtype=float) > 0):
            raise ValueError(f"length must be positive; got {self.length!r}.")

    @property
    def pilot(self) -> CostMethod:
        return ScoreMatching()

    def unit(self, observations: Observations) -> float:
        return typical_square(fields(observations.term.support, observations.values)) / 2

    def costs(
        self, observations: Observations, stencil: Stencil | None, rng: np.random.Generator
    ) -> Callable[[Observations], Cost]:
        n_rows = len(observations)
        flat = observations.values.reshape(n_rows, -1)
        if self.length is None:
            spread = robust_spread(flat)
            distances = pdist(flat[:: ceil(n_rows / _MEDIAN_ROWS)] / spread)
            lengths = spread * (np.median(distances) or 1.0) * _LENGTH_SHARE
        else:
            lengths = np.broadcast_to(self.length, observations.term.support.shape).ravel() * 1.0
        size = self.block_size or max(_SMALLEST_BLOCK, _PAIRS // n_rows)
        blocks = np.array_split(rng.permutation(n_rows), ceil(n_rows / size))
        return lambda data: _Discrepancy(data, lengths, blocks)
