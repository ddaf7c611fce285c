"""Compare a simulator's draws with an enumeration of its space."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import chi2


def repeated(params, n_chains):
    return [np.broadcast_to(param, (n_chains, *np.shape(param))) for param in params]


def last_events(simulator, event, params, n_chains, n_sweeps):
    """Where independent chains are after some sweeps."""
    states = simulator.start([event] * n_chains)
    states, _ = simulator.run(states, repeated(params, n_chains), 1, n_sweeps, seed=0)
    return np.array(simulator.events(states))


def assert_frequencies(draws, values, probabilities):
    """A chi-square test at the 0.1% level, with the rare values in one cell."""
    index = {tuple(value.ravel()): i for i, value in enumerate(values)}
    counts = np.bincount([index[tuple(draw.ravel())] for draw in draws], minlength=len(values))
    expected = len(draws) * np.asarray(probabilities)
    assert not counts[expected == 0].any()
    cells = np.where(expected < 5, expected.argmax(), np.arange(len(values)))
    counts, expected = (np.bincount(cells, each)[np.unique(cells)] for each in (counts, expected))
    assert chi2.sf(((counts - expected) ** 2 / expected).sum(), len(counts) - 1) > 1e-3


def assert_pseudo_likelihood(family, events, eta):
    """`changes` against the conditional probabilities that an enumeration gives."""
    values = family.all_values()
    energies, expected = family.statistics(values) @ eta, 0.0
    for event in events:
        differs = (values != event).reshape(len(values), -1)
        for site in np.flatnonzero(differs.any(0)):
            alike = ~np.delete(differs, site, axis=1).any(1)
            expected += energies[~differs.any(1)][0] - logsumexp(energies[alike])
    changes = family.changes(events)
    logits = (changes.differences @ eta).reshape(changes.offsets.shape) + changes.offsets
    np.testing.assert_allclose(-changes.weights @ np.log1p(np.exp(logits).sum(1)), expected)
