"""Data simulated from a fit."""

from collections.abc import Iterator
from math import ceil, prod

import numpy as np

from pymc_iscl.energy.trace import Params
from pymc_iscl.estimators.chains import Chains
from pymc_iscl.estimators.observations import Observations
from pymc_iscl.pools.base import Targets
from pymc_iscl.pools.quadrature.on_demand import Resolver, draw


def _resampled(
    observations: Observations, params: Params, count: int, rng: np.random.Generator
) -> np.ndarray:
    term, rows = observations.term, observations.row_of
    leaders = np.unique(rows, return_index=True)[1]
    distinct = tuple(param[leaders if len(param) > 1 else 0 * leaders][None] for param in params)
    shape, values = (1, len(leaders)), observations.values
    targets = Targets(term.energy, term.support, distinct, shape, values, rows, len(rows))
    rows = np.tile(rows, count)
    exact = term.exact_draws(targets.at(0, rows), rng)
    x = draw(Resolver(), targets, rows, rng) if exact is None else exact
    return x.reshape(count, *values.shape)


def replicas(
    observations: Observations, params: Params, count: int, rng: np.random.Generator
) -> Iterator[Observations]:
    """At least ``count`` data sets like the observed one, drawn at the parameters."""
    term, n_rows = observations.term, len(observations)
    is_cheap = getattr(term.support, "dimension", 1) <= 3 and prod(term.support.shape) <= 16
    if not term.family and not term.needs_chains and is_cheap:
        yield from map(observations.with_events, _resampled(observations, params, count, rng))
        return
    chains = Chains(observations, rng, by_row=True)
    chains.settle(params)
    copies = len(chains.index) // n_rows
    for _ in range(ceil(count / copies)):
        chains.run(params, 1)
        events = chains.events
        yield from (observations.with_events(events[copy::copies]) for copy in range(copies))
