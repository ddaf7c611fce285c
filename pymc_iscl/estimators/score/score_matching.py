"""Score matching, plain and denoising."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import prod
from numbers import Real

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.arguments import whole_number
from pymc_iscl.energy import Split
from pymc_iscl.energy.trace import Params
from pymc_iscl.estimators import needs
from pymc_iscl.estimators.base import Cost, CostMethod, Influence, Stencil
from pymc_iscl.estimators.natural import NaturalCost, statistics
from pymc_iscl.estimators.observations import Observations, Tables, Tensors, log_phi
from pymc_iscl.estimators.proposals.reference import robust_spread
from pymc_iscl.estimators.row_sum import RowSum
from pymc_iscl.estimators.score.geometry import (
    derivatives,
    fields,
    score,
    score_along_fields,
    typical_square,
)
from pymc_iscl.estimators.score.smoothness import check_smooth
from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.term import Term

_MAX_CURVATURES = 2**22


def _matching(term: Term, params: Tensors, tables: Tables) -> TensorVariable:
    first, laplacian = derivatives(term, lambda x: log_phi(term, x, params), tables)
    return (first**2).sum(1) + 2 * laplacian


def _of_statistics(term: Term, params: Tensors, tables: Tables, split: Split) -> Tensors:
    both = derivatives(term, lambda x: statistics(term, split, x, tables["centre"]), tables)
    return [pt.zeros(()), *both]


def _of_score(term: Term, params: Tensors, tables: Tables) -> Tensors:
    return [pt.zeros(()), score_along_fields(term, params, tables)]


def _has_leverage(observations: Observations, n_parameters: int) -> bool:
    size = n_parameters * max(n_parameters, observations.values[0].size)
    return len(observations) * size <= _MAX_CURVATURES


def _curvatures(slopes: np.ndarray) -> np.ndarray:
    """Each row's (P, P), from the derivatives (n, D, P) of its score.

    Rows in the tails hold much of the total, which makes the plain sandwich too narrow.
    """
    return 2 * slopes.mT @ slopes


class _Quadratic(NaturalCost):
    """The cost of an exponential family is a quadratic, found in one pass over the data."""

    def __init__(self, observations: Observations) -> None:
        super().__init__(observations)
        size = self.split.size + 1  # type: ignore[union-attr]
        self._square, self._linear = np.zeros((size, size)), np.zeros(size)
        for first, laplacian in self._derivatives():
            flat = first.reshape(-1, first.shape[-1])
            self._square += flat.T @ flat
            self._linear += laplacian.sum(0)

    def _derivatives(self) -> Iterator[list[np.ndarray]]:
        observations, split = self.observations, self.split
        assert split is not None and observations.example is not None
        for rows in chunks(len(observations), 4 * (self.centre.size + 1) * split.size):
            tables = fields(observations.term.support, observations.values[rows])
            tables["centre"] = self.centre
            formula = observations.formula(_of_statistics, tables, split)
            yield formula.others(observations.example, tables)

    def at_natural(self, natural: np.ndarray) -> tuple[float, np.ndarray]:
        eta = np.r_[natural, 1]
        half_slope = self._square @ eta + self._linear
        return (half_slope + self._linear) @ eta, 2 * half_slope[:-1]

    def graph_of_natural(self, natural: TensorVariable) -> TensorVariable:
        eta = pt.concatenate([natural, np.ones(1)])
        return (eta @ self._square + 2 * self._linear) @ eta

    def influence(self, natural: np.ndarray, slopes: np.ndarray) -> Influence:
        eta, scores, bends = np.r_[natural, 1], [], []
        for first, laplacian in self._derivatives():
            scores.append(
                2 * (np.einsum("nj,njk->nk", first @ eta, first) + laplacian)[:, :-1] @ slopes
            )
            if _has_leverage(self.observations, slopes.shape[1]):
                bends.append(_curvatures(first[..., :-1] @ slopes))
        ones = np.ones(len(self.observations))
        return Influence(np.vstack(scores), ones, curvatures=np.vstack(bends) if bends else None)


class _ByRow(RowSum):
    def __init__(self, data: Observations) -> None:
        support = data.term.support
        width = (prod(support.shape) + 1) ** 2
        super().__init__(
            data, lambda rows, _: fields(support, data.values[rows]), _matching, width=width
        )

    def influences(self, stencil: Stencil) -> list[Influence]:
        [influence], data = super().influences(stencil), self.observations
        if not _has_leverage(data, len(stencil.neighbours)):
            return [influence]
        tables = fields(data.term.support, data.values)
        formula = data.formula(_of_score, tables)
        [slopes] = stencil.slopes(lambda params: formula.others(params, tables))
        return [replace(influence, curvatures=_curvatures(slopes))]


class SmoothMethod(CostMethod):
    """A method that differentiates log phi in the observation."""

    needs = (needs.continuous,)
    allows_kinks = False

    def check(self, observations: Observations, params: Params) -> None:
        check_smooth(observations, params, self.allows_kinks)


@dataclass(frozen=True)
class ScoreMatching(SmoothMethod):
    """Match the gradient of log phi in the observation to that of the data's density.

    On a bounded support each coordinate has a weight that vanishes at its bounds: the squared
    distance on a half-line. On a sphere or a simplex the derivatives stay within it.
    """

    name = "score-matching"
    is_convex = True

    def unit(self, observations: Observations) -> float:
        return 2 * typical_square(fields(observations.term.support, observations.values))

    def costs(
        self, observations: Observations, stencil: Stencil | None, rng: np.random.Generator
    ) -> Callable[[Observations], Cost]:
        return _Quadratic if observations.are_alike and observations.split else _ByRow


def _denoising(term: Term, params: Tensors, tables: Tables) -> TensorVariable:
    # Each noise comes with its mirror image, which cancels the part that grows as 1 / sigma.
    noise = pt.concatenate([tables["noise"], -tables["noise"]], axis=1)
    gradient = score(term, params, tables["u"][:, None] + tables["sigma"] * noise)
    return ((gradient + noise / tables["sigma"]) ** 2).sum(2).mean(1)


@dataclass(frozen=True)
class DenoisingScoreMatching(SmoothMethod):
    """Score matching on observations with added normal noise. It needs only first derivatives.

    Parameters
    ----------
    sigma : float, optional
        The sd of the noise. By default a tenth of the spread of the narrowest coordinate.
    n_pairs : int
        Pairs of opposite noises for each observation.
    """

    sigma: float | None = None
    n_pairs: int = 4

    name = "denoising-score-matching"
    needs = (needs.continuous, needs.unbounded)  # type: ignore[assignment]
    bias = "it fits the density of the observations after the noise is added"
    allows_kinks = is_convex = True

    def __post_init__(self) -> None:
        whole_number("n_pairs", self.n_pairs, 1)
        if self.sigma is not None and not (isinstance(self.sigma, Real) and float(self.sigma) > 0):
            raise ValueError(f"sigma must be a positive number; got {self.sigma!r}.")

    def unit(self, observations: Observations) -> float:
        return ScoreMatching().unit(observations)

    def costs(
        self, observations: Observations, stencil: Stencil | None, rng: np.random.Generator
    ) -> Callable[[Observations], Cost]:
        flat = observations.values.reshape(len(observations), -1)
        sigma, size = np.float64(self.sigma or robust_spread(flat).min() / 10), flat.shape[1]

        def cost(data: Observations) -> Cost:
            u = data.values.reshape(flat.shape)
            noise = rng.standard_normal((len(u), self.n_pairs, size))
            return RowSum(
                data,
                lambda owners, _: {"u": u[owners], "noise": noise[owners], "sigma": sigma},
                _denoising,
                width=2 * self.n_pairs * size,
            )

        return cost
