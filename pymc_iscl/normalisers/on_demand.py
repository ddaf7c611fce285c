"""A term's log Z and draws at any parameters, outside a prepared posterior."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from pymc_iscl.normalisers.rows import flatten_data
from pymc_iscl.numerics.arrays import as_table, distinct_rows
from pymc_iscl.pools.base import Targets
from pymc_iscl.pools.mcmc.on_demand import ChainResolver
from pymc_iscl.pools.mcmc.records import recorder_for
from pymc_iscl.pools.quadrature.choose import needs_chains
from pymc_iscl.pools.quadrature.on_demand import Resolver, draw
from pymc_iscl.term import FamilyTerm, Term


def targets_at(
    term: Term, params: Sequence[np.ndarray], value: np.ndarray | None
) -> tuple[Targets, np.ndarray]:
    """The distinct densities in a batch of parameters, and the row of each entry of the batch."""
    support, batches = term.support, term.energy.signature.batch_shapes(params)
    cores = [param.shape[len(own) :] for param, own in zip(params, batches, strict=True)]
    batch = np.broadcast_shapes(*batches)
    flat = [
        np.broadcast_to(param, batch + core).reshape(-1, *core)
        for param, core in zip(params, cores, strict=True)
    ]
    leaders, row_of = distinct_rows(as_table(flat)) if prod(batch) > 1 else (np.zeros(1, int),) * 2
    row_of = row_of.reshape(batch)
    data, data_rows = flatten_data(term.typical if value is None else value, support.shape, row_of)
    usable = support.contains(data) & (value is not None)
    targets = Targets(
        term.energy,
        support,
        tuple(param[leaders][None] for param in flat),
        (1, len(leaders)),
        data[usable].astype(support.argument_dtype),
        data_rows[usable],
        len(data),
    )
    return targets, row_of


class Source:
    """A term's log Z and draws at any parameters. It keeps recent pools for the next call."""

    def __init__(self, term: Term, thorough: bool = False) -> None:
        self.term, self._resolver = term, Resolver(thorough=thorough)
        self._chains: ChainResolver | None = None
        # A fixed seed: the same calls give the same log Z.
        self._rng = np.random.default_rng(0)

    def _chains_for(self, targets: Targets) -> ChainResolver:
        if self._chains is None:
            term, example = self.term, [param[0, 0] for param in targets.params]
            recorder = recorder_for(term.energy, term.typical, example)
            [start] = (
                [term.start] if isinstance(term, FamilyTerm) else term.events(term.typical[None])
            )
            self._chains = ChainResolver(recorder, term.simulator_at(example), start)
        return self._chains

    def log_z(self, params: Sequence[np.ndarray], value: np.ndarray | None) -> np.ndarray:
        """For a batch of parameters, as precisely as the observations ``value`` need."""
        targets, row_of = targets_at(self.term, params, value)
        if self.term.needs_chains:
            rows = targets.at(0, slice(None))
            log_z = self._chains_for(targets).log_z(rows, targets.n_observations, self._rng)
        else:
            precision = 0.03 / np.sqrt(max(targets.n_observations, 10))
            log_z = self._resolver.resolve(targets, precision)[1]
        return np.asarray(log_z[row_of])

    def draw_by_chains(
        self, params: Sequence[np.ndarray], size: Sequence[int], rng: np.random.Generator
    ) -> list[Any]:
        """A flat list of the simulator's events."""
        targets, row_of = targets_at(self.term, params, None)
        rows = np.broadcast_to(row_of, tuple(size)).ravel()
        return self._chains_for(targets).draw(targets.at(0, slice(None)), rows, rng)

    def draw(
        self, params: Sequence[np.ndarray], size: Sequence[int] | None, rng: np.random.Generator
    ) -> np.ndarray:
        """Values of shape (*size, *event); without a size, one for each entry of the batch."""
        term, support = self.term, self.term.value_support
        if size is not None and prod(size) == 0:
            return np.empty((*size, *support.shape), support.dtype)
        targets, row_of = targets_at(term, params, None)
        rows = row_of if size is None else np.broadcast_to(row_of, tuple(size))
        if term.family or needs_chains(support):
            events = self.draw_by_chains(params, rows.shape, rng)
            x = term.family.to_values(events) if term.family else np.array(events)
        else:
            exact = term.exact_draws(targets.at(0, rows.ravel()), rng)
            x = draw(self._resolver, targets, rows.ravel(), rng) if exact is None else exact
        return x.reshape(rows.shape + support.shape).astype(support.dtype)
