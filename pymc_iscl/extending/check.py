"""Tests that any family must pass."""

import pickle
from math import ceil
from typing import Any

import cloudpickle
import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy import spatial, special, stats

from pymc_iscl.arguments import generator
from pymc_iscl.backend.evaluate import evaluate
from pymc_iscl.simulation.driver import Driver
from pymc_iscl.simulation.family import Changes, Family

# Chains at each of two values of eta, and their nearly independent records.
_CHAINS, _RECORDS = 32, 256
# The chance that one statistical test fails a right family.
_FALSE_ALARM = 1e-6


def _require(holds: Any, message: str) -> None:
    if not holds:
        raise AssertionError(message)


def _require_zero_mean(samples: np.ndarray, message: str, least_se: Any = 0.0) -> None:
    """A t test of each column of independent samples (n, D)."""
    n, size = samples.shape
    se = np.maximum(samples.std(0, ddof=1) / np.sqrt(n), least_se) + 1e-9
    worst = (abs(samples.mean(0)) / se).max()
    limit = stats.t.isf(_FALSE_ALARM / (2 * size), n - 1)
    _require(worst < limit, f"{message}: it is off by {worst:.3g} standard errors.")


def _require_moments(draws: np.ndarray, exact: np.ndarray, logits: np.ndarray, what: str) -> None:
    """Independent runs of T, (n, m, K), have the means and squares of the exact T, (M, K)."""
    chances = special.softmax(logits)
    draws, exact = (
        np.concatenate([t, t**2], -1) for t in (draws - draws[0, 0], exact - draws[0, 0])
    )
    mean = chances @ exact
    least_se = np.sqrt(chances @ (exact - mean) ** 2 / draws[..., 0].size)
    _require_zero_mean(draws.mean(1) - mean, f"{what} disagrees with all_values", least_se)


def _statistics(family: Family, events: list[Any]) -> np.ndarray:
    return family.statistics(family.to_values(events))


def _check_protocol(family: Family, eta: np.ndarray, event: Any, rng: np.random.Generator) -> None:
    states, params, shape = family.start([event] * 4), [np.tile(eta, (4, 1))], (4, 20, len(eta))
    before = cloudpickle.dumps(states)
    ends, records = family.run(states, params, 20, 2, 1)
    _require(np.shape(records) == shape, f"run gave records {np.shape(records)}, not {shape}.")
    _require(cloudpickle.dumps(states) == before, "run changed the states that it was given.")
    events = family.events(ends)
    _require(family.support.contains(family.to_values(events)).all(), "run left the support.")
    is_last = np.allclose(records[:, -1], _statistics(family, events))
    _require(is_last, "run's last records are not the statistics of the states that it returned.")
    again = pickle.loads(cloudpickle.dumps(family)).run(states, params, 20, 2, 1)[1]
    _require(np.array_equal(records, again), "run gave other records for the same seed.")
    other = family.run(states, params, 20, 2, 2)[1]
    _require(not np.array_equal(records, other), "run gave the same records for another seed.")
    _require((records != records[0]).any(), "run seeds all its chains alike.")
    for each in family.extremes(rng):
        is_right = each.event is None or np.allclose(each.record, _statistics(family, [each.event]))
        _require(is_right, f"extremes: the record of {each.label} is not its statistics.")


def _score(changes: Changes, eta: np.ndarray) -> np.ndarray:
    """The slope (K,) of minus the log pseudo-likelihood."""
    logits = (changes.differences @ eta).reshape(changes.offsets.shape) + changes.offsets
    chances = np.exp(logits - np.logaddexp.reduce(logits, axis=1, initial=0.0)[:, None])
    return changes.differences.T @ (changes.weights[:, None] * chances).ravel()


def _check_redraw(
    family: Family, values: np.ndarray, eta: np.ndarray, rng: np.random.Generator
) -> None:
    exact, size, evidence = family.statistics(values), _CHAINS * _RECORDS // 4, None
    logits = exact @ eta
    if family.labels is not None:
        tilt = rng.normal(size=(*family.support.shape, len(family.labels)))
        logits += (tilt * (values[..., None] == family.labels)).reshape(len(values), -1).sum(1)
        evidence = np.broadcast_to(tilt, (size, *tilt.shape))
    first = drawn = values[rng.choice(len(values), size, p=special.softmax(logits))]
    for seed, share in enumerate((0, 0.5, 1, 0.5, 1)):
        free = rng.random(first.shape) < share
        drawn = family.redraw(drawn.copy(), free, np.tile(eta, (size, 1)), seed, evidence)
        _require((drawn != first).any() == (share > 0), "redraw must move free entries, only.")
    _require_moments(family.statistics(drawn)[:, None], exact, logits, "redraw")


def check_family(
    family: Family, eta: ArrayLike, event: Any = None, *, random_seed: Any = 0
) -> list[str]:
    """Raise an ``AssertionError`` that names the first method of a family that is wrong.

    Check an instance that is small enough to have ``all_values``, which give the exact answers.
    Without them, ``base``, ``exact_log_z`` and ``redraw`` go unchecked, and the sampler is only
    compared with itself at another eta, and with ``changes``.

    Parameters
    ----------
    family : Family
    eta : array_like
        Natural parameters (K,), none of them zero, at which the chains mix well.
    event : optional
        Where chains start. By default, the first of ``all_values``.
    random_seed : int or Generator

    Returns
    -------
    list of str
        What was checked.
    """
    eta, rng, values = np.ravel(eta).astype(float), generator(random_seed), family.all_values()
    if len(eta) != len(family.names) or not eta.all():
        raise ValueError(f"eta needs an entry other than 0 for each of {list(family.names)}.")
    if event is None:
        if values is None:
            raise ValueError("The family has no all_values, so pass an event to start from.")
        [event] = family.to_events(values[:1])
    _check_protocol(family, eta, event, rng)
    checked = ["seeding", "run against itself"]

    driver, etas = (
        Driver(family, lambda records, _: records, len(eta)),
        np.tile(eta, (2 * _CHAINS, 1)),
    )
    states, pilot, is_settled = driver.settle(family.start([event] * len(etas)), [etas], 16, rng, 6)
    _require(is_settled, "run's chains do not settle at this eta.")
    step, spacing = eta * min(0.5, 1 / ((pilot @ eta).std() + 1e-9)), ceil(driver.time)
    etas[1::2] -= step
    states = family.run(states, [etas], 1, 8 * spacing, int(rng.integers(2**62)), tune=True)[0]
    states, records = family.run(states, [etas], _RECORDS, spacing, int(rng.integers(2**62)))
    # Reweighted to the eta midway between them, both sets of chains have the same mean.
    centred, signs = records - records.mean((0, 1)), np.resize([-1, 1], (len(etas), 1))
    weights = np.exp(signs * (centred @ step) / 2)[..., None]
    high, low = ((weights * centred)[i::2].mean(1) / weights[i::2].mean() for i in (0, 1))
    _require_zero_mean(high - low, "run does not follow each chain's eta as exp(eta . T) does")

    if averaged := family.averaged():
        means = averaged.run(states, [etas], _RECORDS, spacing, int(rng.integers(2**62)))[1]
        _require_zero_mean(means.mean(1) - records.mean(1), "averaged disagrees with run")
        checked.append("averaged")
    events = family.events(states)[::2]
    if values is not None:
        exact = family.statistics(values)
        _require_moments(records[::2], exact, exact @ eta, "run")
        origin, log_z = family.base(events)
        truth = special.logsumexp(exact @ origin)
        _require(np.isclose(log_z, truth), f"base gave log Z = {log_z}, but it is {truth}.")
        checked += ["run", "base"]
        if (graph := family.exact_log_z(pt.as_tensor(eta[None]))) is not None:
            log_z, truth = evaluate(graph)[0], special.logsumexp(exact @ eta)
            _require(np.isclose(log_z, truth), f"exact_log_z gave {log_z}, but it is {truth}.")
            checked.append("exact_log_z")
        if family.can_redraw:
            _check_redraw(family, values, eta, rng)
            checked.append("redraw")
    if (changes := family.changes(events[:1])) is None:
        return checked
    if values is not None:
        rows = changes.differences.toarray()[changes.offsets.ravel() > -np.inf]
        gaps = spatial.KDTree(np.unique(exact, axis=0)).query(
            _statistics(family, events[:1]) + rows
        )
        _require(gaps[0].max() < 1e-6, "changes leads to statistics that no value has.")
    runs = [states[::2]]
    for seed in rng.integers(2**62, size=_RECORDS // 16).tolist():
        runs.append(family.run(runs[-1], [etas[::2]], 1, spacing, seed)[0])
    scores = [_score(family.changes(family.events(run)), eta) for run in zip(*runs, strict=True)]  # type: ignore[arg-type]
    _require_zero_mean(np.array(scores), "changes gives a pseudo-likelihood that run contradicts")
    return [*checked, "changes"]
