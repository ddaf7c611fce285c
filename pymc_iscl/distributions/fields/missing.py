"""The sum of phi over every way to complete a row's missing answers."""

from collections.abc import Iterator

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.distributions.fields.item_family import ItemFamily

# The completions of all rows together. A gradient then takes about a millisecond.
_MAX_COMPLETIONS = 2**16
# Rows are summed in groups, whose numbers of completions differ by about this factor.
_GROUP_FACTOR = 25


def _widths(n_missing: np.ndarray, n_levels: int) -> np.ndarray:
    """The number of items that each row is summed over: few kinds keep the graph small."""
    step = max(1, int(np.log(_GROUP_FACTOR + 1) / np.log(n_levels)))
    return np.minimum(-(-n_missing // step) * step, n_missing.max())


def most_summable(n_missing: np.ndarray, n_levels: int) -> int:
    """The most answers that a row may lack, for the sum over all such rows to be quick."""
    most = 0
    for limit in np.unique(n_missing):
        kept = n_missing[(n_missing > 0) & (n_missing <= limit)]
        if len(kept) and (float(n_levels) ** _widths(kept, n_levels)).sum() > _MAX_COMPLETIONS:
            break
        most = int(limit)
    return most


def log_gains(
    family: ItemFamily, colours: np.ndarray, gaps: np.ndarray, eta: TensorVariable, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, TensorVariable]]:
    """Some of the ``colours`` (n, d), and log(the sum of phi over their ``gaps`` / phi).

    Their natural parameters are the ``rows`` (n,) of ``eta`` (R, K).
    """
    n_sites, n_levels = family.columns.shape
    # Pairs without an edge point to any parameter, and multiply it by 0.
    column = np.zeros((n_sites, n_sites), dtype=int)
    column[*family.graph.edges.T] = column[*family.graph.edges.T[::-1]] = family.coupling_of_edge
    widths, flat = _widths(gaps.sum(1), n_levels), eta.ravel()

    def take(group: np.ndarray, columns: np.ndarray) -> TensorVariable:
        index = (columns.T + rows[group] * len(family.names)).T
        return flat[index.ravel()].reshape(index.shape)

    for width in np.unique(widths[widths > 0]):
        [group] = np.nonzero(widths == width)
        # A row with fewer gaps takes in answered items too, and rules out their other levels.
        sites = np.argsort(~gaps[group], axis=1, kind="stable")[:, :width]
        own, is_gap = colours[group[:, None], sites], gaps[group[:, None], sites]
        allowed = np.where(
            is_gap[..., None], family.is_level[sites], own[..., None] == range(n_levels)
        )
        states = np.indices([n_levels] * width).reshape(width, -1)
        offsets = np.where(allowed[:, np.arange(width)[:, None], states].all(1), 0, -np.inf)

        others = family.scores[colours[group]].astype(float)
        np.put_along_axis(others, sites, 0, 1)
        rest = (take(group, column[sites]) * ((column[sites] > 0) * others[:, None])).sum(2)
        fields = take(group, family.columns[sites]) * family.amounts
        fields += rest[..., None] * family.scores
        left, right = np.triu_indices(width, 1)
        pairs = column[sites[:, left], sites[:, right]]
        local = [fields.reshape((len(group), -1)), take(group, pairs) * (pairs > 0)]
        indicators = (states[:, None] == np.arange(n_levels)[:, None]).reshape(width * n_levels, -1)
        table = np.vstack([indicators, family.scores[states[left]] * family.scores[states[right]]])
        terms, table = pt.concatenate(local, axis=1), table.astype(float)
        present = table.T[np.ravel_multi_index(tuple(own.T), [n_levels] * width)]
        yield group, pt.logsumexp(terms @ table + offsets, axis=1) - (terms * present).sum(1)
