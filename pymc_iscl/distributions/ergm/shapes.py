"""Hubs, cliques, bipartite blocks and random graphs of every size, with their statistics."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import special, stats

from pymc_iscl.distributions.ergm.formula import Formula

_SIZES, _BINS, _MAX_GROUPS, _PROBES = 24, 4, 32, 2**15
# A user's term has no closed form, so fewer and smaller shapes are built and measured.
_MEASURED_SIZES, _MEASURED_TIES = 8, 50_000
_NO_TIES = np.empty((0, 2), np.int32)


@dataclass(frozen=True, eq=False)
class Motifs:
    """S shapes. Each is some copies of a core and a rim, and leaves the other nodes isolated.

    ``links`` (2, 2) says whether ties go from the core or the rim to each. They draw their nodes
    from ``pools``, and have ``sizes`` (S, 2).
    """

    links: np.ndarray
    pools: tuple[np.ndarray, np.ndarray]
    sizes: np.ndarray
    copies: np.ndarray

    @property
    def kinds(self) -> np.ndarray:
        kind = "hubs" if self.sizes[0, 1] else "cliques"
        return np.where(self.copies > 1, f"many {kind}", kind)

    def label(self, s: int) -> str:
        (core, rim), copies = self.sizes[s], self.copies[s]
        name = f"a clique of {core} nodes"
        if rim:
            name = f"{core} hubs that share" if core > 1 else "a hub with"
            name = f"{name} {rim} neighbours"
        return f"a graph with {f'{copies} copies of ' * int(copies > 1)}{name}"

    @property
    def pairs(self) -> np.ndarray:
        """The ordered pairs of nodes (S, 2, 2) from each part to each, in all the copies."""
        return (
            self.copies[:, None, None] * self.sizes[..., None] * (self.sizes[:, None] - np.eye(2))
        )

    def ties(self, s: int, directed: bool, rng: np.random.Generator) -> np.ndarray:
        (core, rim), copies = self.sizes[s], self.copies[s]
        cores = rng.permutation(self.pools[0])[: copies * core]
        rims = rng.permutation(np.setdiff1d(self.pools[1], cores))[: copies * rim]
        nodes = np.hstack([cores.reshape(copies, core), rims.reshape(copies, rim)])
        part = np.repeat([0, 1], [core, rim])
        local = np.argwhere(self.links[part][:, part])
        local = local[local[:, 0] != local[:, 1] if directed else local[:, 0] < local[:, 1]]
        return nodes[:, local].reshape(-1, 2).astype(np.int32)

    def log_labellings(self) -> np.ndarray:
        used, (cores, rims) = self.copies[:, None] * self.sizes, self.pools
        room = np.c_[0 * self.copies + len(cores), len(rims) - used[:, 0] * (cores[0] in rims)]
        ways = special.gammaln(room + 1) - special.gammaln(room - used + 1)
        ways -= self.copies[:, None] * special.gammaln(self.sizes + 1)
        return ways.sum(1) - special.gammaln(self.copies + 1)

    def structure(self, formula: Formula) -> np.ndarray:
        """The statistics (S, K) less the empty graph's, but for the part that sums over ties."""
        at, tables, directed = formula.features, formula.tables, formula.nodes.directed
        links, sizes, pairs = self.links, self.sizes, self.pairs / (2 - directed)
        own, members = np.diag(links), self.copies[:, None] * sizes
        partners = np.einsum("ac,cb,sc->sab", links, links, sizes) - links * (own[:, None] + own)

        def summed(start: int, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
            values, counts = values.reshape(len(sizes), -1), counts.reshape(len(sizes), -1)
            return np.einsum("sv,svk->sk", counts, tables[start + values.clip(0)])

        total = summed(at.tie_partners, partners, pairs * links)
        tabulated = [
            (at.dyad_partners, partners, pairs),
            (at.degree, sizes @ links.T - own, members),
        ]
        tabulated += [(at.degree + len(formula.nodes), sizes @ links - own, members)] * directed
        for start, values, counts in tabulated:
            total += summed(start, values, counts) - summed(start, 0 * values, counts)
        counted = [
            -members.sum(1),
            (pairs * links * links.T).sum((1, 2)) / 2,
            (pairs * links * partners).sum((1, 2)) / (1 if directed else 3),
            (pairs * links.T * partners).sum((1, 2)) / 3,
        ]
        return (
            total
            + np.transpose(counted) @ tables[[at.isolated, at.mutual, at.transitive, at.cyclic]]
        )


def _sizes(least: int, most: int, count: int) -> np.ndarray:
    return np.unique(np.geomspace(least, most, count).round().astype(int))


def _groups(formula: Formula) -> list[np.ndarray]:
    """All the nodes, and then the largest sets that share a level, or a range, of an attribute."""
    n, found = len(formula.nodes), {}
    for part, field in product(formula.parts, ("match", "position", "sender", "receiver")):
        if (values := getattr(part, field)) is not None:
            if field != "match":
                values = np.searchsorted(np.sort(values), values) * _BINS // n
            levels, counts = np.unique(values, return_counts=True)
            for level in levels[np.argsort(-counts)[:_MAX_GROUPS]]:
                found[(values == level).tobytes()] = np.flatnonzero(values == level)
    groups = sorted((g for g in found.values() if 2 < len(g) < n), key=len, reverse=True)
    return [np.arange(n), *groups[:_MAX_GROUPS]]


def _all_motifs(formula: Formula, groups: list[np.ndarray], count: int) -> Iterator[Motifs]:
    everyone, ways = groups[0], [(1, 1), (1, 0), (0, 1)][: 1 + 2 * formula.nodes.directed]

    def repeated(links: list, pools: tuple, sizes: np.ndarray) -> Motifs:
        most = len(pools[0]) // sizes.sum(1) * (pools[0] is pools[1])
        copies = np.r_[np.ones(len(sizes), int), most[most > 1]]
        return Motifs(np.array(links), pools, np.vstack([sizes, sizes[most > 1]]), copies)

    for group in groups:
        yield repeated(
            [[1, 0], [0, 0]], (group,) * 2, np.outer(_sizes(2, len(group), count), [1, 0])
        )
        others = [] if group is everyone else [everyone, np.setdiff1d(everyone, group)]
        for rims in [group, *others]:
            overlaps = group[0] in rims
            if (most := min(len(group), (len(rims) - 1) // (1 + overlaps))) < 1:
                continue
            sizes = [
                (core, rim)
                for core in _sizes(1, most, count)
                for rim in _sizes(core + 1, len(rims) - core * overlaps, count // 2)
            ]
            for tied, (out, back) in product((0, 1), ways):
                yield repeated([[tied, out], [back, 0]], (group, rims), np.array(sizes))


def _mean_change(
    formula: Formula, sources: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """What a tie between two sets of nodes adds, on average, to the sums over ties: (K,)."""
    size = len(sources) * len(targets)
    rows, columns = np.divmod(rng.choice(size, min(size, _PROBES), replace=False), len(targets))
    dyads = np.c_[sources[rows], targets[columns]]
    dyads, change = dyads[dyads[:, 0] != dyads[:, 1]], np.zeros(len(formula.names))
    if len(dyads):
        change[formula.independent] = formula.changes(_NO_TIES, dyads, formula.independent).mean(0)
    return change


def density_label(density: float) -> str:
    return "the complete graph" if density > 0.9 else f"a graph of density {density:.2g}"


@dataclass(frozen=True, eq=False)
class RandomGraphs:
    """S graphs on n nodes whose ties are independent, with ``densities`` (S,)."""

    n: int
    densities: np.ndarray

    @property
    def kinds(self) -> np.ndarray:
        return np.full(len(self.densities), "random")

    def label(self, s: int) -> str:
        return density_label(self.densities[s])

    def ties(self, s: int, directed: bool, rng: np.random.Generator) -> np.ndarray:
        ties = np.argwhere(rng.random((self.n, self.n), np.float32) < self.densities[s])
        return ties[ties[:, 0] != ties[:, 1] if directed else ties[:, 0] < ties[:, 1]]

    def structure(self, formula: Formula) -> np.ndarray:
        """The mean statistics (S, K), but for the part that sums over ties."""
        at, nodes, n, p = formula.features, formula.nodes, self.n, self.densities[:, None]
        counts, triples = np.zeros((len(p), len(formula.tables))), n * (n - 1) * (n - 2) * p**3
        degrees = stats.binom.pmf(np.arange(n), n - 1, p)
        partners = nodes.n_dyads * stats.binom.pmf(np.arange(n), n - 2, p**2)
        counts[:, at.degree : at.tie_partners] = n * np.tile(degrees, 1 + nodes.directed)
        counts[:, at.tie_partners : at.isolated] = np.c_[p * partners, partners]
        counts[:, at.isolated] = n * degrees[:, 0] ** (1 + nodes.directed)
        counts[:, [at.mutual, at.cyclic]] = np.c_[nodes.n_dyads / 2 * p**2, triples / 3]
        counts[:, [at.transitive]] = triples if nodes.directed else triples / 6
        return counts @ formula.tables


class Catalogue:
    """Shapes, with their statistics (S, K) averaged over their labellings, and log counts (S,).

    By Jensen's inequality, Z is at least exp(eta . statistics + log count) for each. The last
    two are the random graph of the data's ``density``, and the complete graph.
    """

    def __init__(self, formula: Formula, complete: np.ndarray | None, density: float) -> None:
        rng, nodes, n = np.random.default_rng(0), formula.nodes, len(formula.nodes)
        self.empty = formula.measure(_NO_TIES)[0]
        is_custom, groups = any(part.custom for part in formula.parts), _groups(formula)
        self._parts: list[tuple[Motifs | RandomGraphs, int]] = []
        columns: list[tuple] = []
        changes: dict[tuple[bytes, ...], np.ndarray] = {}

        def add(shapes: Motifs | RandomGraphs, records: np.ndarray, *others: np.ndarray) -> None:
            for s in range(len(records) * is_custom):
                is_small = others[0][s] <= _MEASURED_TIES
                ties = shapes.ties(s, nodes.directed, rng) if is_small else None
                records[s] = np.nan if ties is None else formula.measure(ties)[0]
            self._parts += [(shapes, s) for s in range(len(records))]
            columns.append((records, *others, shapes.kinds))

        count = _MEASURED_SIZES if is_custom else _SIZES
        for motifs in _all_motifs(formula, groups[: 1 if is_custom else None], count):
            n_ties = motifs.pairs * motifs.links / (2 - nodes.directed)
            records = self.empty + motifs.structure(formula)
            for a, b in np.argwhere(motifs.links):
                ends = motifs.pools[a], motifs.pools[b]
                if (key := tuple(pool.tobytes() for pool in ends)) not in changes:
                    changes[key] = _mean_change(formula, *ends, rng)
                records += n_ties[:, a, b, None] * changes[key]
            add(motifs, records, n_ties.sum((1, 2)), motifs.log_labellings())

        p = np.r_[special.expit(np.linspace(-np.log(n), 3, count)), density, 1]
        random, n_ties = RandomGraphs(n, p), nodes.n_dyads * p
        sums = np.outer(n_ties, _mean_change(formula, groups[0], groups[0], rng))
        entropy = nodes.n_dyads * (special.entr(p) + special.entr(1 - p))
        add(random, random.structure(formula) + sums, n_ties, entropy)
        joined = map(np.concatenate, zip(*columns, strict=True))
        self.records, self.n_ties, self.log_counts, self.kinds = joined
        self.records[-1] = np.nan if complete is None else complete

    def __getitem__(self, index: int) -> tuple[Motifs | RandomGraphs, int]:
        """The shapes that hold an entry, and its place among them."""
        return self._parts[index]
