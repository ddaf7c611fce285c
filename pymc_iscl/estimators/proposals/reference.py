"""Densities fitted to the observations, which can be both drawn from and evaluated.

They never see phi, so a factor c(theta) cannot change them. Each has few parameters, because a
density that follows the observations too closely biases a contrastive estimate.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy  # Its stats and cluster modules, which are slow to import, load on first use.
from scipy.special import logsumexp, stdtr

from pymc_iscl.pools.given import Pool
from pymc_iscl.supports import ContinuousSupport, Counts, Discrete, Permutations, Support

# The share of a wide component, which bounds the weights where the observations are silent.
_DEFENSIVE = 0.1
_MAX_CLUSTERS, _ROWS_PER_PARAMETER, _MAX_ROWS = 8, 25, 4096
_DEGREES = 10


class Reference(ABC):
    """A normalised density on a support."""

    @abstractmethod
    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Independent events, (size, *event)."""

    @abstractmethod
    def log_density(self, x: np.ndarray) -> np.ndarray:
        """(n,) at events (n, *event)."""

    def pool(self, size: int, rng: np.random.Generator) -> Pool:
        return Pool(self.draw(size, rng), log_q=self.log_density)


def _clusters(
    rows: np.ndarray, n_parameters: int, rng: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray]:
    """Groups of rows that each suffice to fit a component, and the shares of those and one more."""
    count = min(_MAX_CLUSTERS, len(rows) // (_ROWS_PER_PARAMETER * n_parameters))
    groups = [rows]
    if count > 1:
        scaled = (rows - rows.mean(0)) / np.where(rows.std(0) > 0, rows.std(0), 1)
        centres = scipy.cluster.vq.kmeans(scaled, count, iter=1, rng=rng)[0]
        labels = scipy.cluster.vq.vq(scaled, centres)[0]
        groups = [rows[labels == label] for label in np.unique(labels)]
        groups = [group for group in groups if len(group) > 5 * n_parameters]
    sizes = np.array([len(group) for group in groups])
    return groups, np.r_[(1 - _DEFENSIVE) * sizes / sizes.sum(), _DEFENSIVE]


def robust_spread(rows: np.ndarray) -> np.ndarray:
    """A scale for each column that wild values do not inflate, and ties do not erase."""
    spread = scipy.stats.iqr(rows, axis=0, scale="normal")
    return np.where(spread > 0, spread, np.where(rows.std(0) > 0, rows.std(0), 1.0))


class _OnChart(Reference):
    """A mixture of Student-t densities in a continuous support's chart."""

    def __init__(self, support: ContinuousSupport, data: np.ndarray, rng: np.random.Generator):
        self.support, n = support, support.dimension
        u = support.to_chart(data)
        u = u[np.isfinite(u).all(1)]
        if len(u) < 2:
            raise ValueError("The observations lie on the boundary, so no reference fits them.")
        self.centre, self.scale = np.median(u, axis=0), robust_spread(u)
        z = np.clip((u - self.centre) / self.scale, -10, 10)
        groups, self.shares = _clusters(z, n * (n + 3) // 2, rng)

        def component(rows: np.ndarray, widening: float, degrees: int) -> Any:
            cov = np.atleast_2d(np.cov(rows.T))
            shape = cov + np.diag(np.diag(cov) * n / len(rows) + 1e-6)
            return scipy.stats.multivariate_t(rows.mean(0), widening * shape, df=degrees)

        # A cluster is cut off where it meets the next, so it is narrower than its share of phi.
        widening = 1 + (len(groups) > 1) / n
        self.components = [component(group, widening, _DEGREES) for group in groups]
        self.components.append(component(z, 2.0, 1))

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        pairs = zip(self.components, rng.multinomial(size, self.shares), strict=True)
        z = np.vstack([c.rvs(n, random_state=rng).reshape(n, c.dim) for c, n in pairs if n])
        x = self.support.from_chart(self.centre + self.scale * rng.permutation(z))[0]
        # Past the reach of floating point, a draw is kept as one at which phi is zero.
        with np.errstate(all="ignore"):
            lost = ~((self.support.headroom(x) > 0) & np.isfinite(self._inside(x)))
        x[lost] = self._nowhere
        return x

    @property
    def _nowhere(self) -> float:
        return -1e150 if np.isfinite(getattr(self.support, "lower", 0.0)).any() else 1e150

    @np.errstate(all="ignore")
    def _inside(self, x: np.ndarray) -> np.ndarray:
        u = self.support.to_chart(x)
        finite = np.isfinite(u).all(1)
        z = np.where(finite[:, None], (u - self.centre) / self.scale, 0.0)
        parts = np.array([np.atleast_1d(component.logpdf(z)) for component in self.components])
        log_q = logsumexp(parts.T + np.log(self.shares), axis=1) - np.log(self.scale).sum()
        return np.where(finite, log_q - self.support.from_chart(u)[1], np.nan)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        log_q = self._inside(x)
        # The boundary has no mass, so any finite value there leaves q a density.
        return np.where(np.isfinite(log_q), log_q, -np.log(self.scale).sum())


class _Rounded(Reference):
    """A mixture of Student-t densities, rounded. A draw outside the range counts as phi = 0."""

    def __init__(self, data: np.ndarray, rng: np.random.Generator) -> None:
        rows = data[:, None].astype(float)
        groups, self.shares = _clusters(rows, 2, rng)
        self.centres = np.array([*(group.mean() for group in groups), np.median(rows)])
        self.scales = (
            np.array([*(group.std() for group in groups), 2 * robust_spread(rows)[0]]) + 0.3
        )
        self.degrees = np.r_[np.full(len(groups), _DEGREES), 1]

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        own = rng.choice(len(self.shares), size, p=self.shares)
        return np.rint(self.centres[own] + self.scales[own] * rng.standard_t(self.degrees[own]))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        values, index = np.unique(x, return_inverse=True)
        # In the lower tail the distribution function keeps its digits.
        z = -np.abs(values[:, None] - self.centres) / self.scales
        upper, lower = (stdtr(self.degrees, z + side / self.scales) for side in (0.5, -0.5))
        return np.log((upper - lower) @ self.shares)[index]


def _frequencies(rows: np.ndarray, n_values: int) -> np.ndarray:
    """Smoothed shares (sites, values)."""
    counts = 1 + (rows[..., None] == np.arange(n_values)).sum(0)
    return counts / counts.sum(1, keepdims=True)


def _choose(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A column for each row of unnormalised probabilities."""
    cumulative = probabilities.cumsum(1)
    return (cumulative <= rng.random((len(cumulative), 1)) * cumulative[:, -1:]).sum(1)


class _LatentClasses(Reference):
    """A mixture of densities under which the sites are independent."""

    def __init__(self, labels: np.ndarray, data: np.ndarray, rng: np.random.Generator) -> None:
        self.labels, self.shape = labels, data.shape[1:]
        rows = np.searchsorted(labels, data.reshape(len(data), -1)).astype(float)
        groups, self.shares = _clusters(rows, max(1, rows.shape[1] // 4), rng)
        tables = [_frequencies(group, len(labels)) for group in groups]
        flattened = (_frequencies(rows, len(labels)) + 1 / len(labels)) / 2
        self.tables = np.stack([*tables, flattened], axis=1)

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        own = rng.choice(len(self.shares), size, p=self.shares)
        sites = [_choose(table[own], rng) for table in self.tables]
        return self.labels[np.stack(sites, axis=1)].reshape(size, *self.shape)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        colours = np.searchsorted(self.labels, x.reshape(len(x), -1))
        sites = zip(np.log(self.tables), colours.T, strict=True)
        parts = sum(table.T[values] for table, values in sites)
        return logsumexp(parts + np.log(self.shares), axis=1)


class _Sequential(Reference):
    """Fills each position with an unused item, in proportion to how often it was seen there."""

    def __init__(self, data: np.ndarray) -> None:
        self.table = _frequencies(data, data.shape[1])

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        unused, items = np.ones((size, len(self.table))), []
        for shares in self.table:
            items.append(_choose(shares * unused, rng))
            unused[np.arange(size), items[-1]] = 0
        return np.stack(items, axis=1)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        rests = (shares[x[:, position:].astype(int)] for position, shares in enumerate(self.table))
        return np.sum([np.log(rest[:, 0] / rest.sum(1)) for rest in rests], axis=0)


def site_labels(support: Support) -> np.ndarray | None:
    """The sorted values that each entry of an event can take, if the support is of that kind."""
    if isinstance(support, Discrete):
        return np.arange(support.n_values)
    values = getattr(support, "values", None)
    return None if values is None else np.sort(values)


def can_fit_reference(support: Support) -> bool:
    has_sites = site_labels(support) is not None
    return has_sites or isinstance(support, ContinuousSupport | Counts | Permutations)


def fit_reference(support: Support, data: np.ndarray, rng: np.random.Generator) -> Reference:
    """A density that resembles the observations (N, *event), and is positive on the support."""
    data = data[rng.permutation(len(data))[:_MAX_ROWS]]
    if isinstance(support, ContinuousSupport):
        return _OnChart(support, data, rng)
    if (labels := site_labels(support)) is not None:
        return _LatentClasses(labels, data, rng)
    return _Sequential(data) if isinstance(support, Permutations) else _Rounded(data, rng)
