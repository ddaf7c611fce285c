"""How much to simulate for a chain pool, and where."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import ceil, prod

import numpy as np

from pymc_iscl.energy.trace import Params
from pymc_iscl.errors import ISCLError, PrecisionError
from pymc_iscl.normalisers.error import MANY_PARAMETERS, PosteriorSample, ZError
from pymc_iscl.normalisers.mcmc.error import chain_error, misfit, pool_error
from pymc_iscl.normalisers.mcmc.normaliser import MCMCNormaliser
from pymc_iscl.pools.base import Targets
from pymc_iscl.pools.log_z.coreset import ROUGH, CoresetBuilder, values_to_match
from pymc_iscl.pools.mcmc.pool import SHORT_RUN, ChainPool
from pymc_iscl.pools.mcmc.snapshot import remember, warm_start
from pymc_iscl.simulation.driver import MAX_SECONDS
from pymc_iscl.simulation.workers import outlook

_MAX_STEPS, _MAX_GROWTH = 10, 24.0
_REFERENCE_SIZE = 2**15
_CALIBRATION_WORK = 2**30
_FRESH_PAIRS = 12
# After a shift of this many sds a sample is no guide to the precision that is needed.
ASTRAY = 0.5
# About this many correlation times go into one search for other phases.
_SCOUTING = 200
# Simulation that takes less than this many nominal seconds is always worth doing.
_FREE_SECONDS, _FREE_EFFORT = 0.3, 8000
# A posterior is worth this much, to bring the error down to the size of a sampler's own.
_CHEAP_SECONDS, _CHEAP_GAIN = 3.0, 1.5
# Above this, a wide margin under the tolerance costs more than an occasional second run.
_DEAR_SECONDS = 10.0


@contextmanager
def _named(normaliser: MCMCNormaliser) -> Iterator[None]:
    try:
        yield
    except ISCLError as error:
        error.args = (f"{normaliser.name}: {error}",)
        raise


def _spread_evenly(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    ticks = (np.arange(count) + rng.random()) / count * weights.sum()
    return rng.permutation(np.searchsorted(np.cumsum(weights), ticks))


def _remoteness(sample: PosteriorSample) -> np.ndarray:
    """Each point's mean square distance from the mean, in sds."""
    points = sample.parameters
    sds = np.sqrt(sample.weights @ (centred := points - sample.weights @ points) ** 2)
    return ((centred[:, sds > 0] / sds[sds > 0]) ** 2).mean(1)


def add_chains(
    normaliser: MCMCNormaliser,
    targets: Targets,
    sample: PosteriorSample,
    effort: float,
    rng: np.random.Generator,
    scout: bool = False,
    draws: np.ndarray | None = None,
) -> None:
    """Spend ``effort`` correlation times at anchors from the sample, or at some ``draws`` of it."""
    n_rows, n_free = targets.shape[1], sample.parameters.shape[1]
    if draws is None:
        most = 64 if effort < 5e4 and n_free < MANY_PARAMETERS else 128
        n_pairs = int(np.clip(effort / (8 * SHORT_RUN), 32, most))
        n_pairs = max(n_pairs, min(8 * n_rows, 128), min(4 * n_free, 64))
        draws = _spread_evenly(sample.weights * (1 + _remoteness(sample)), n_pairs, rng)
        if normaliser.counts.min() >= max(20, n_free):
            # The posterior is then far narrower than the reach of one anchor.
            draws[:] = 0
    rows = np.resize(rng.permutation(n_rows), len(draws))
    n_times, centre = max(SHORT_RUN, effort / (2 * len(draws))), targets.at(0, slice(1))
    with _named(normaliser):
        is_cheap = normaliser.pool.driver.cost(_SCOUTING) < _FREE_SECONDS / 3
        scouted = targets.flat if scout or is_cheap else None
        normaliser.pool.extend(targets.at(draws, rows), rows, n_times, centre, rng, scouted)
    remember(normaliser.term, normaliser.pool)


def _coresets(
    pool: ChainPool,
    points: np.ndarray,
    log_weights: np.ndarray,
    params: Params,
    rng: np.random.Generator,
) -> Callable[[int], tuple[np.ndarray, np.ndarray]]:
    """Gives the points and log weights of a coreset of any size."""
    recorder = pool.recorder

    def log_terms(chosen: np.ndarray | slice, values: slice) -> np.ndarray:
        return recorder.log_phi(points[chosen], [p[values] for p in params]) + log_weights[chosen]

    def coreset(size: int) -> tuple[np.ndarray, np.ndarray]:
        chosen, boosts = builder.coreset(size, rng)
        return points[chosen], log_weights[chosen] + boosts

    builder = CoresetBuilder(log_terms, recorder.log_z(points, log_weights, params), len(points))
    for phase_pool in pool.phase_pools:
        if phase_pool.is_heavy:
            # Its wall may lie beyond all the values matched, yet a sampler must not pass it.
            builder.importance[(points == phase_pool.centre).all(1)] += (
                builder.importance.sum() / 200
            )
    return coreset


def compress(
    normaliser: MCMCNormaliser,
    targets: Targets,
    sensitivity: np.ndarray,
    sample: PosteriorSample,
    goal: float,
    rng: np.random.Generator,
) -> None:
    """Put the pool to use, through a small coreset that moves the posterior under ``goal``."""
    pool, n_free = normaliser.pool, sample.parameters.shape[1]
    points, log_weights = pool.merged()
    most = 192 if n_free < MANY_PARAMETERS else 512
    # Some of the values are left out, so that the misfit shows.
    n_far = min(prod(targets.shape) * 2 // 3, most, max(12, _CALIBRATION_WORK // points.size))
    matched = values_to_match(targets, 0.5 + _remoteness(sample), n_free, n_far, rng)
    coreset = _coresets(pool, points, log_weights, matched, rng)
    normaliser.reference = coreset(max(_REFERENCE_SIZE, 128 * n_free))
    size = max(normaliser.coreset_size, 512, 32 * n_free, 4096 * (n_free >= MANY_PARAMETERS))
    for _ in range(_MAX_STEPS):
        whole = 1.5 * size > len(normaliser.reference[0])
        normaliser.use(*normaliser.reference if whole else coreset(size), targets, rng)
        if whole:
            break
        shifts, spread = misfit(normaliser, targets, sensitivity, sample)
        if (excess := max(shifts.max() / goal, spread / max(ROUGH, goal))) <= 1:
            break
        size *= 2 if excess < 2 else 4
    normaliser.coreset_size = min(size, len(normaliser.reference[0]))


def _limit(normaliser: MCMCNormaliser) -> float:
    """The effort at which the pool runs out of memory or time."""
    return min(normaliser.pool.max_effort, MAX_SECONDS / normaliser.pool.driver.cost(1.1))


def chain_forecast(normaliser: MCMCNormaliser, shift: float, tolerance: float) -> str:
    pool = normaliser.pool
    needed = pool.effort * (shift / tolerance) ** 2
    if needed < _limit(normaliser):
        return (
            "The posterior keeps moving to where the chains have not been, as it does when the "
            "data say little or the model is near a phase transition. Use tighter priors."
        )
    return (
        f"It would take about {needed:.1e} independent draws and "
        f"{pool.driver.cost(needed) / 3600:,.1f} CPU hours, and memory and time allow "
        f"{_limit(normaliser):.1e} draws. The error grows with the square root of the "
        f"{normaliser.counts.sum():,.0f} observations: use fewer, or accept a larger tolerance=."
    )


def _is_stale(
    normaliser: MCMCNormaliser, targets: Targets, sensitivity: np.ndarray, sample: PosteriorSample
) -> bool:
    """Whether new chains have moved the posterior from its sample, as another phase does."""
    if sample.spreads is False:
        return False
    now = normaliser.recorder.log_z(*normaliser.pool.merged(), targets.flat)
    changes = (now.reshape(targets.shape) - normaliser.log_z(targets)) * sensitivity
    return bool(sample.shift(changes.sum(-1)).max() > ASTRAY)


def refine_chains(
    normaliser: MCMCNormaliser,
    targets: Targets,
    sensitivity: np.ndarray,
    sample: PosteriorSample,
    goal: float,
    tolerance: float | None,
    rng: np.random.Generator,
) -> ZError:
    """Simulate until the error is near the goal. Raises early if ``tolerance`` is out of reach."""
    pool, expected, can_sharpen = normaliser.pool, np.inf, True
    outlook.get()(0.0)
    with _named(normaliser):
        warm_start(normaliser.term, pool, targets, rng)
    for step in range(_MAX_STEPS):
        error, from_bridges = pool_error(normaliser, targets, sensitivity, sample)
        is_surprise = error.total.max() > 2 * expected
        if is_surprise and _is_stale(normaliser, targets, sensitivity, sample):
            break
        if from_bridges > 0.8 * goal and can_sharpen:
            with _named(normaliser):
                can_sharpen = pool.sharpen_offsets(min(4, 1.8 * from_bridges / goal), rng)
            continue
        shift, limit = error.total.max(), _limit(normaliser)
        if tolerance and pool.effort * (shift / tolerance) ** 2 > limit * (4 if step < 2 else 1):
            raise PrecisionError(
                f"{normaliser.name}: the error of Zhat cannot be brought below the tolerance of "
                f"{tolerance:g} sds. {chain_forecast(normaliser, shift, tolerance)}"
            )
        free = min(_FREE_SECONDS / pool.driver.cost(1), _FREE_EFFORT)
        needed = pool.effort * (shift / goal) ** 2
        if sample.spreads is not False and not step:
            free = max(free, min(_CHEAP_SECONDS / pool.driver.cost(1), needed * _CHEAP_GAIN**2))
        wanted = min(max(needed, free), limit)
        is_dear = pool.driver.cost(wanted - pool.effort) > _DEAR_SECONDS
        is_close = shift < (1.45 if is_dear else 1.2 * (wanted < 1.5 * pool.effort)) * goal
        if is_close or wanted < 1.05 * pool.effort:
            break
        outlook.get()(pool.driver.cost(wanted - pool.effort))
        # A rough forecast is met in steps, each of which improves it.
        wanted /= _MAX_GROWTH ** (ceil(np.log(wanted / pool.effort) / np.log(_MAX_GROWTH)) - 1)
        # An error that simulation did not lower is the mark of a phase that chains seldom cross.
        effort = max(wanted, 1.5 * pool.effort) - pool.effort
        effort = min(effort, 2 * pool.effort) if is_surprise else effort
        expected = shift * np.sqrt(pool.effort / (pool.effort + effort))
        add_chains(normaliser, targets, sample, effort, rng, scout=is_surprise)
        outlook.get()(0.0)
    compress(normaliser, targets, sensitivity, sample, goal / 4, rng)
    return chain_error(normaliser, targets, sensitivity, sample)


def fresh_shift(
    normaliser: MCMCNormaliser,
    targets: Targets,
    sensitivity: np.ndarray,
    sample: PosteriorSample,
    error: ZError,
    rng: np.random.Generator,
) -> float:
    """The shift, in sds, that new chains at the remotest draws reveal, if chance cannot explain it.

    The pairs of chains cannot see a region where none has been, nor another phase. The new points
    stay in the pool.
    """
    used = normaliser.log_z(targets)
    draws = np.argsort(-_remoteness(sample) * rng.uniform(0.5, 1, len(used)))[:_FRESH_PAIRS]
    pool, params = normaliser.pool, targets.flat
    old = pool.main.points, pool.main.log_weights, len(pool.phase_pools), pool.driver.simulator
    add_chains(normaliser, targets, sample, 0.0, rng, scout=True, draws=draws)
    if len(old[0]) > 2 * _REFERENCE_SIZE and old[2:] == (
        len(pool.phase_pools),
        pool.driver.simulator,
    ):
        # Only the part that the new points hold is worth computing.
        new = slice(len(old[0]), None)
        share = pool.recorder.log_z(pool.main.points[new], pool.main.log_weights[new], params)
        level = pool.main.log_z([p[:1] for p in params]) - used[0, 0]
        expected = np.log1p(-len(pool.main.points[new]) / len(pool.main.points))
        now = np.logaddexp(used + expected, share.reshape(used.shape) - level)
    else:
        now = pool.recorder.log_z(*pool.merged(), params).reshape(used.shape)
    shift = sample.shift(((used - now) * sensitivity).sum(-1))
    return float(np.max(shift, where=shift > 2 * error.total, initial=0.0))
