"""Costs made of the conditionals of a few sites given the rest, in which Z cancels."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Self

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable
from scipy import sparse

from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.energy import Split
from pymc_iscl.energy.trace import Params
from pymc_iscl.estimators import needs
from pymc_iscl.estimators.base import Cost, CostMethod, Influence, Stencil
from pymc_iscl.estimators.conditional.blocks import Blocks, Sites, default_blocks
from pymc_iscl.estimators.natural import NaturalCost, statistics
from pymc_iscl.estimators.observations import Observations, Tables, Tensors, log_phi
from pymc_iscl.estimators.row_sum import RowSum
from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.simulation.family import Changes
from pymc_iscl.simulation.pseudo_likelihood import information_of
from pymc_iscl.term import Term

# A family's observations are grouped past this many; the groups' scatter is that of the rows.
_MAX_GROUPS = 2048
_MAX_FAMILY_ENTRIES = 2**23
# From so many statistics on, a Hessian costs less than the differences of gradients would.
_MANY_STATISTICS = 100

type SiteLoss = Callable[[TensorVariable], TensorVariable]


def _log_loss(logits: TensorVariable) -> TensorVariable:
    """Minus the log chance of what was seen, given the log odds (S, V) of the alternatives."""
    top = disconnected_grad(pt.maximum(logits.max(1), 0))
    return top + pt.log(pt.exp(-top) + pt.exp(logits - top[:, None]).sum(1))


def _squared_loss(logits: TensorVariable) -> TensorVariable:
    return pt.sigmoid(logits[:, 0]) ** 2


@cache
def _losses_and_slopes(loss: SiteLoss) -> ArrayFunction:
    logits = pt.dmatrix()
    losses = loss(logits)
    return ArrayFunction([logits], [losses, pt.grad(losses.sum(), logits)])


def _of_blocks(term: Term, params: Tensors, tables: Tables, loss: SiteLoss) -> TensorVariable:
    energies = log_phi(term, tables["x"], params)
    return tables["weights"] * loss(energies[:, 1:] - energies[:, 0, None] + tables["offsets"])


def _statistics(term: Term, params: Tensors, tables: Tables, split: Split) -> Tensors:
    return [pt.zeros(()), statistics(term, split, tables["x"], tables["centre"])]


class _OnChanges(NaturalCost):
    """The conditionals of an exponential family, from its sparse change statistics.

    Without ``blocks``, they are those that a ready-made family gives for single sites.
    """

    def __init__(self, observations: Observations, loss: SiteLoss, blocks: Blocks | None) -> None:
        super().__init__(observations)
        # The last expansion: its centre, value, gradient, Hessian and radius.
        self._expansion: tuple[np.ndarray, float, np.ndarray, np.ndarray, float] | None = None
        self._is_expanded = False
        self.loss, (self._kept, self._counts) = loss, observations.distinct()
        found = self._of_family() if blocks is None else self._of_blocks(blocks)
        parts, owners = zip(*found, strict=True)
        self.owners = np.concatenate(owners)
        self.offsets = np.concatenate([part.offsets for part in parts])
        self.weights = np.concatenate([part.weights for part in parts])
        self.matrix = sparse.vstack([part.differences for part in parts], format="csr")
        if not observations.are_alike:
            # Each observation has its own stretch of the natural parameters.
            entries, size = self.matrix.tocoo(), self.matrix.shape[1]
            columns = entries.col + size * self.owners[entries.row // self.offsets.shape[1]]
            shape = self.matrix.shape[0], size * len(observations)
            self.matrix = sparse.csr_array((entries.data, (entries.row, columns)), shape)

    def _of_family(self) -> Iterator[tuple[Changes, np.ndarray]]:
        observations, family = self.observations, self.observations.term.family
        groups: list[np.ndarray] = list(self._kept[:, None])
        if observations.are_alike and len(groups) > _MAX_GROUPS:
            groups = [np.arange(i, len(observations), _MAX_GROUPS) for i in range(_MAX_GROUPS)]
            self._counts = np.ones(_MAX_GROUPS)
        for owner, group in enumerate(groups):
            changes = family.changes(observations.events(group))  # type: ignore[union-attr]
            assert changes is not None
            yield changes, np.full(len(changes.weights), owner)

    def _table(self, x: np.ndarray) -> np.ndarray:
        """T and the base measure, (..., K + 1)."""
        observations = self.observations
        if family := observations.term.family:
            table = family.statistics(x.reshape(-1, *x.shape[2:])).reshape(*x.shape[:2], -1)
            return np.pad(table, [(0, 0), (0, 0), (0, 1)])
        tables = {"x": x, "centre": self.centre}
        formula = observations.formula(_statistics, tables, self.split)
        return formula.others(observations.example or [], tables)[0]

    def _of_blocks(self, blocks: Blocks) -> Iterator[tuple[Changes, np.ndarray]]:
        values, (n_blocks, n_values) = self.observations.values[self._kept], blocks.offsets.shape
        size = self.split.size if self.split else self.observations.term.support.shape[0]
        for part in chunks(total := len(values) * n_blocks, 2 * n_values * (size + values[0].size)):
            owners, own = np.divmod(np.arange(*part.indices(total)), n_blocks)
            table = self._table(blocks.around(values[owners], own))
            moves = table[:, 1:] - table[:, :1]
            differences = sparse.csr_array(moves[..., :-1].reshape(-1, size), dtype=float)
            offsets = blocks.offsets[own] + moves[..., -1]
            yield Changes(differences, offsets, blocks.weights[own]), owners

    def _losses(self, natural: np.ndarray) -> list[np.ndarray]:
        logits = (self.matrix @ natural).reshape(self.offsets.shape) + self.offsets
        return _losses_and_slopes(self.loss)(logits)

    def near(self, params: Params) -> Self:
        size = self.matrix.shape[1]
        is_worthwhile = size >= _MANY_STATISTICS and size**2 < self.matrix.nnz * 2
        if not (is_worthwhile and self.loss is _log_loss and self.observations.are_alike):
            return self
        [natural] = self._natural(params)
        if self._expansion is None or not np.array_equal(natural, self._expansion[0]):
            changes = Changes(self.matrix, self.offsets, self.weights * self._counts[self.owners])
            hessian = information_of(changes, self._losses(natural)[1].ravel())
            # While no log odds moves by over 1/2, the curvature changes by less than a factor e.
            radius = 0.5 / np.sqrt(self.matrix.power(2).sum(1).max())
            self._expansion = natural.copy(), *self.at_natural(natural), hessian, radius
        twin = copy(self)
        twin._is_expanded = True
        return twin

    def at_natural(self, natural: np.ndarray) -> tuple[float, np.ndarray]:
        if self._is_expanded and self._expansion:
            centre, value, gradient, hessian, radius = self._expansion
            if np.linalg.norm(step := natural - centre) < radius:
                change = hessian @ step
                return value + (gradient + change / 2) @ step, gradient + change
        (losses, slopes), weights = self._losses(natural), self.weights * self._counts[self.owners]
        return weights @ losses, (weights[:, None] * slopes).ravel() @ self.matrix

    def graph_of_natural(self, natural: TensorVariable) -> TensorVariable:
        entries = self.matrix.tocoo()
        logits = pt.as_tensor(self.offsets.ravel())[entries.row].inc(
            entries.data * natural[entries.col]
        )
        losses = self.loss(logits.reshape(self.offsets.shape))
        return (self.weights * self._counts[self.owners] * losses).sum()

    def influence(self, natural: np.ndarray, slopes: np.ndarray) -> Influence:
        shares = (self.weights[:, None] * self._losses(natural)[1]).ravel()
        places = self.owners.repeat(self.offsets.shape[1]), np.arange(len(shares))
        by_owner = sparse.csr_array((shares, places), (len(self._counts), len(shares)))
        return Influence(by_owner @ self.matrix @ slopes, self._counts)


def _costs(
    observations: Observations, loss: SiteLoss, blocks: Blocks | None
) -> Callable[[Observations], Cost]:
    if observations.term.family or (observations.are_alike and observations.split):
        return lambda data: _OnChanges(data, loss, blocks)
    assert blocks is not None
    n_blocks, n_values = blocks.offsets.shape

    def cost(data: Observations) -> Cost:
        def tables(owners: np.ndarray, own: np.ndarray) -> Tables:
            x = blocks.around(data.values[owners], own)
            return {"x": x, "offsets": blocks.offsets[own], "weights": blocks.weights[own]}

        width = (1 + n_values) * data.values[0].size
        return RowSum(data, tables, _of_blocks, loss, width=width, n_parts=n_blocks)

    return cost


def _single_sites(observations: Observations) -> Blocks | None:
    if observations.term.family:
        return None
    sites = default_blocks(observations.term.support, 0)
    return Blocks.of(sites, np.ones(len(sites)), observations.term.support)


@dataclass(frozen=True)
class PseudoLikelihood(CostMethod):
    """The product of each site's conditional given the rest; for permutations, each pair's."""

    name = "pseudo-likelihood"
    needs = (needs.conditionals,)
    is_convex = in_nats = True

    def costs(
        self, observations: Observations, stencil: Stencil | None, rng: np.random.Generator
    ) -> Callable[[Observations], Cost]:
        return _costs(observations, _log_loss, _single_sites(observations))


@dataclass(frozen=True)
class RatioMatching(CostMethod):
    """The summed squares of each binary site's conditional chance of the value not seen."""

    name = "ratio-matching"
    needs = (needs.conditionals, needs.binary)

    @property
    def pilot(self) -> CostMethod:
        return PseudoLikelihood()

    def costs(
        self, observations: Observations, stencil: Stencil | None, rng: np.random.Generator
    ) -> Callable[[Observations], Cost]:
        return _costs(observations, _squared_loss, _single_sites(observations))


@dataclass(frozen=True, eq=False)
class CompositeLikelihood(CostMethod):
    """The product of the conditionals of blocks of sites, each given all other sites.

    Parameters
    ----------
    blocks : list of lists of int, optional
        Sites are counted along the flattened observation, and blocks may overlap. By default all
        pairs of up to 12 sites, or else consecutive pairs; for permutations, consecutive triples.
    weights : array_like, optional
        A positive weight for each block.
    """

    blocks: Sites | None = None
    weights: ArrayLike | None = None

    name = "composite-likelihood"
    needs = (needs.sites,)
    is_convex = True

    def __post_init__(self) -> None:
        if self.blocks is not None and not len(self.blocks):
            raise ValueError("blocks is empty. Give lists of sites, such as [[0, 1], [2, 3]].")
        weights = np.asarray(1.0 if self.weights is None else self.weights, dtype=float)
        fits = self.weights is None or (
            self.blocks is not None and weights.shape == (len(self.blocks),)
        )
        if not (fits and np.all((weights > 0) & (weights < np.inf))):
            raise ValueError("weights must hold one positive number for each of the blocks.")

    def obstacle(self, observations: Observations) -> str:
        n_sites = prod(observations.term.value_support.shape)
        n_blocks = n_sites if self.blocks is None else len(self.blocks)
        if observations.term.family and n_sites * n_blocks > _MAX_FAMILY_ENTRIES:
            return f"it recounts the whole event for each block, and {n_sites:,} sites are too many"
        return super().obstacle(observations)

    def costs(
        self, observations: Observations, stencil: Stencil | None, rng: np.random.Generator
    ) -> Callable[[Observations], Cost]:
        support = observations.term.value_support
        sites = default_blocks(support, 1) if self.blocks is None else self.blocks
        weights = np.ones(len(sites)) if self.weights is None else np.asarray(self.weights, float)
        return _costs(observations, _log_loss, Blocks.of(sites, weights, support))
