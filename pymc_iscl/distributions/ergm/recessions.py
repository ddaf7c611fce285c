"""Directions of the coefficients along which the likelihood of some networks never falls."""

import numpy as np
from scipy import linalg, optimize

from pymc_iscl.distributions.ergm.formula import Formula
from pymc_iscl.distributions.ergm.pseudo_likelihood import MAX_DYADS, toggles

_MAX_ROWS = 20_000


def _tidy(directions: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.where(abs(directions) > 1e-7, directions, 0) / scale


def _null_directions(rows: np.ndarray) -> np.ndarray:
    scale = abs(rows).max(0).clip(1e-300)
    triangle = np.linalg.qr(rows / scale, mode="r")
    null = _tidy(linalg.null_space(triangle, 1e-12).T, scale)
    return np.vstack([null, -null])


def _collinear(formula: Formula) -> np.ndarray:
    """Combinations of the statistics that no feature of a network enters.

    The ties at each node, its degree and whether it is isolated are features that depend on each
    other, so the tables are first brought to a form in which they do not.
    """
    tables, at, n = formula.tables.copy(), formula.features, len(formula.nodes)
    ends, degrees = (
        part.reshape(-1, n, len(formula.names))
        for part in (tables[: at.match], tables[at.degree : at.tie_partners])
    )
    if not formula.nodes.directed:
        degrees[0, 0] += tables[at.isolated]
        tables[at.isolated] = 0
    degrees -= degrees[:, :1].copy()
    slopes = degrees[:, 1:2].copy()
    degrees -= slopes * np.arange(n)[:, None]
    ends += slopes
    if formula.nodes.directed:
        ends += np.array([1, -1])[:, None, None] * ends[1, 0].copy()
    return _null_directions(tables[:-1])


def _at_limits(formula: Formula, networks: list[np.ndarray]) -> np.ndarray:
    """Single statistics that are at a limit in every network."""
    observed = np.vstack([formula.measure(ties) for ties in networks])
    signed = [
        part.custom is not None or (part.covariate is not None and part.covariate.min() < 0)
        for part in formula.parts
    ]
    counts = (formula.tables >= 0).all(0) & ~np.array(signed)
    return -np.eye(len(counts))[counts & (observed == 0).all(0)]


def _separating(formula: Formula, networks: list[np.ndarray]) -> np.ndarray:
    """Combinations of the independent terms that no toggle of a dyad raises."""
    columns, none = formula.independent, np.empty((0, len(formula.names)))
    if not columns.any() or formula.nodes.n_dyads > MAX_DYADS:
        return none
    rows = toggles(formula, networks, columns)[0]
    if len(rows) > _MAX_ROWS:
        return none
    scale = abs(rows).max(0).clip(1e-300)
    # The combination with the least sum of absolute values, as its positive and negative parts.
    both = np.hstack([rows, -rows]) / np.tile(scale, 2)
    limits = np.r_[np.zeros(len(rows)), -1]
    found = optimize.linprog(np.ones(both.shape[1]), np.vstack([both, both.sum(0)]), limits)
    combinations = _null_directions(rows)
    if found.success:
        separating = _tidy(np.subtract(*np.split(found.x / found.x.max(), 2)), scale)
        combinations = np.vstack([combinations, separating])
    return combinations @ np.eye(len(columns))[columns]


def recessions(formula: Formula, networks: list[np.ndarray]) -> np.ndarray:
    """Directions d (D, K) for which no network has a greater d . T than these."""
    found = _collinear(formula), _at_limits(formula, networks), _separating(formula, networks)
    return np.vstack(found)
