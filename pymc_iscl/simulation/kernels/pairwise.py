"""Recognise an energy as an Ising, Potts or ordinal model, and borrow the sampler of those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.energy import Energy, find_split
from pymc_iscl.energy.trace import Params, batched
from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.simulation.colouring import MAX_COLOURS, Graph
from pymc_iscl.simulation.kernels.bases import Base, IndependentSites
from pymc_iscl.simulation.kernels.sites import DiscreteWalk, SiteKernel
from pymc_iscl.simulation.kernels.walk import Chain, Heat, Walk
from pymc_iscl.simulation.scores import ScoreGraph, is_dense
from pymc_iscl.supports import Discrete

# The search for edges gives up past this many sites, summed over the events of one round.
_MAX_WORK = 2e9
_ROUNDING = 1e-9

# Maps positions (n, d) to K features, of which log phi is a weighted sum.
type Features = Callable[[np.ndarray], np.ndarray]


def _painted(
    features: Features, size: int, width: int, blocks: np.ndarray, colours: np.ndarray | int = 1
) -> sparse.csr_array:
    """Features of blank events, each with some blocks (n, m) of ``width`` sites painted."""
    parts, colours = [], np.broadcast_to(colours, len(blocks))
    for rows in chunks(len(blocks), 4 * size):
        events = np.zeros((len(blocks[rows]), -(-size // width), width), dtype=np.int64)
        events[np.arange(len(events))[:, None], blocks[rows]] = colours[rows, None, None]
        parts.append(sparse.csr_array(features(events.reshape(len(events), -1)[:, :size])))
    return sparse.vstack(parts or [sparse.csr_array(features(np.zeros((1, size), int))[:0])], "csr")


def _interactions(features: Features, size: int, width: int, pairs: np.ndarray) -> sparse.csr_array:
    """What painting both blocks of each pair adds to painting them one at a time."""
    alone = _painted(features, size, width, np.arange(-(-size // width))[:, None])
    return _painted(features, size, width, pairs) - alone[pairs[:, 0]] - alone[pairs[:, 1]]


def _find_edges(score: Features, size: int, noise: float) -> np.ndarray | None:
    """The pairs of sites that interact, by halving the pairs of blocks that do."""
    width = 2 ** max(0, int(np.log2(size)) - 7)
    pairs = np.column_stack(np.triu_indices(-(-size // width), 1))
    while len(pairs) * size <= _MAX_WORK:
        pairs = pairs[np.abs(_interactions(score, size, width, pairs).toarray()[:, 0]) > noise]
        if width == 1:
            return pairs
        within = 2 * np.arange(-(-size // width))[:, None] + [0, 1]
        across = (2 * pairs[:, None] + [[0, 0], [0, 1], [1, 0], [1, 1]]).reshape(-1, 2)
        pairs, width = np.vstack([within, across]), width // 2
        pairs = pairs[pairs[:, 1] * width < size]
    return None


@dataclass(frozen=True, eq=False)
class Pairwise:
    """An energy's coupling (E, K) and field (d * n_values, K), for each of its features."""

    graph: Graph
    coupling: sparse.csr_array
    field: sparse.csr_array

    def potentials(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        field = (self.field @ weights.T).T
        return (self.coupling @ weights.T).T, field.reshape(len(weights), self.graph.n_sites, -1)

    @classmethod
    def find(cls, features: Features, size: int, n_values: int) -> "Pairwise | None":
        """``features`` are 0 at the blank event."""
        rng = np.random.default_rng(0)
        probes = rng.integers(1, n_values, (32, size)) * (
            rng.random((32, size)) < rng.random((32, 1))
        )
        expected = features(probes)
        weights = rng.uniform(1, 2, expected.shape[1]) / (np.abs(expected).max(0) + _ROUNDING)
        noise = _ROUNDING * np.abs(expected @ weights).max()

        def score(positions: np.ndarray) -> np.ndarray:
            return features(positions) @ weights[:, None]

        # A third difference shows a higher order at once.
        subsets = np.indices((2, 2, 2)).reshape(3, 8).T
        thirds = (
            subsets[:, rng.integers(3, size=size)] * probes[probes.astype(bool).sum(1).argmax()]
        )
        if not abs((-1) ** subsets.sum(1) @ score(thirds)[:, 0]) <= noise:
            return None
        if (edges := _find_edges(score, size, noise)) is None:
            return None
        coupling = _interactions(features, size, 1, edges)
        sites, colours = np.divmod(np.arange(size * n_values), n_values)
        field = _painted(features, size, 1, sites[:, None], colours)
        # Painting one site also breaks its agreement with each neighbour.
        ends = np.ones(edges.size), (edges.ravel(), np.arange(edges.size) // 2)
        broken = (sparse.csr_array(ends, shape=(size, len(edges))) @ coupling / 2)[sites]
        agreement = sparse.csr_array(field + broken * (colours > 0)[:, None])
        # With two values both forms hold, and the first is the quicker on this graph.
        forms = [
            cls(Graph(size, edges), coupling / 2, agreement),
            cls(ScoreGraph(np.full(size, n_values), edges), coupling, field),
        ]
        for model in forms[:: -1 if is_dense(size, len(edges)) else 1]:
            log_phi = model.graph.log_phi(probes, *model.potentials(weights[None]))
            if np.ptp(log_phi - expected @ weights) <= size * noise:
                return model
        return None


class PairwiseKernel(SiteKernel):
    """Gibbs and cluster sweeps as proposals, accepted by the energy itself: exact in any case."""

    def __init__(
        self,
        energy: Energy,
        support: Discrete,
        typical: np.ndarray,
        model: Pairwise,
        natural: ArrayFunction,
    ) -> None:
        super().__init__(energy, support, typical)
        self.model, self.natural = model, natural
        self.seconds_per_sweep = 2 * model.graph.seconds_per_sweep(self.n_values)

    def outputs(self) -> list:
        return super(SiteKernel, self).outputs()

    def walk(
        self, chains: Sequence[Chain], params: Params, rng: np.random.Generator, heat: Heat | None
    ) -> Walk:
        weights = np.ones((len(chains), self.model.coupling.shape[1]))
        [weights[:, :-1]] = self.natural(*params)
        coupling, field = self.model.potentials(weights)
        if heat is not None:
            assert isinstance(heat.base, IndependentSites)
            t = heat.t[:, None, None]
            coupling, field = t[:, 0] * coupling, t * field + (1 - t) * heat.base.log_chances
        walk = PairwiseWalk(self, self.density.bind(params, often=False), chains, rng, heat)
        walk.graph, walk.potentials = self.model.graph, (coupling, field)
        return walk

    def fit_modes(self, groups: Sequence[np.ndarray], weights: Sequence[int]) -> Base:
        # A mixture is not pairwise, and cluster moves cross between modes without one.
        return self.fit_base(np.vstack(groups))


class PairwiseWalk(DiscreteWalk):
    warm_up, refresher = 0, 0
    graph: Graph
    potentials: tuple[np.ndarray, np.ndarray]

    def sweep(self, tune: bool) -> None:
        self.advance(1)

    def advance(self, n_sweeps: int, tune: bool = False) -> None:
        old, (coupling, field) = self.point.position, self.potentials
        new = self.graph.advance(old, coupling, field, 1, n_sweeps, self.rng)[:, 0].astype(np.int64)
        before, after = (self.graph.log_phi(each, coupling, field) for each in (old, new))
        self.accept(self.propose(new), before - after)
        self.jump()


def _features(function: ArrayFunction, shape: tuple[int, ...], positions: np.ndarray) -> np.ndarray:
    statistics, base = function(positions.reshape(-1, *shape))
    return np.column_stack([statistics, np.broadcast_to(base, len(positions))])


def site_kernel(
    energy: Energy, support: Discrete, typical: np.ndarray, example: Params
) -> SiteKernel:
    """The pairwise kernel if the energy allows it, or else the general one."""
    events = np.random.default_rng(0).integers(support.n_values, size=(8, *support.shape))
    split = find_split(energy, example, events) if support.n_values <= MAX_COLOURS else None
    if split is not None:
        x, params = batched(energy.x, None), [batched(param, None) for param in energy.params]
        blank = {split.centre: split.centre.type.make_constant(np.zeros(support.shape, int))}
        graphs = [split.statistics, split.base, split.natural]
        statistics, base, natural = energy.bind(graphs, params, {energy.x: x, **blank})
        features = partial(_features, ArrayFunction([x], [statistics, base]), support.shape)
        with np.errstate(all="ignore"):
            model = Pairwise.find(features, typical.size, support.n_values)
        if model is not None:
            return PairwiseKernel(energy, support, typical, model, ArrayFunction(params, [natural]))
    return SiteKernel(energy, support, typical)
