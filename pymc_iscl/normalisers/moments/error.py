"""How far the error of a surrogate log Z moves a posterior.

Let r be the error of the log-likelihood's gradient along the direction in which a quantity
responds, in its sds. The mean of r over the anchors moves that quantity's mean. With that gone,
the mean m of r^2 makes its variance too small by the share m, and moves its mean by about
m^1.5 / 2. Two chains at one anchor give m without their own noise.
"""

import numpy as np

from pymc_iscl.normalisers.error import PosteriorSample, ZError
from pymc_iscl.pools.moments.moments import Moments
from pymc_iscl.pools.moments.surrogate import Surrogate

_BLOCKS = 16


def _products(errors: np.ndarray, scores: np.ndarray, sample: PosteriorSample) -> np.ndarray:
    """The products (A, V) of the shifts that two errors (2, A, S) cause, from independent points.

    A point's product with itself, or with one that depends on it, only reflects that the sample
    is finite. So those share a block, and no block meets itself.
    """
    ranks = np.arange(len(scores)) if sample.ranks is None else sample.ranks
    blocks = ranks * _BLOCKS // (ranks.max() + 1)
    products = np.prod(errors @ scores, axis=0)
    for block in range(_BLOCKS):
        products -= np.prod(errors[..., blocks == block] @ scores[blocks == block], axis=0)
    return products / max(1 - (np.bincount(blocks, sample.weights) ** 2).sum(), 1 / _BLOCKS)


def _pooled(terms: np.ndarray, weights: np.ndarray, varies: np.ndarray) -> np.ndarray:
    """The means (V,) of terms (A, V), drawn together as far as noise explains their differences.

    Otherwise the largest of thousands would measure that noise.
    """
    means = weights @ terms
    if not varies.any():
        return means
    noise, level = weights**2 @ (terms - means) ** 2, means[varies].mean()
    signal = max(means[varies].var() - noise[varies].mean(), 0)
    return varies * np.maximum(level + signal / (signal + noise + 1e-300) * (means - level), 0)


@np.errstate(all="ignore")
def surrogate_error(
    surrogate: Surrogate,
    moments: Moments,
    count: float,
    natural: np.ndarray,
    sample: PosteriorSample,
) -> ZError:
    """The error from one row of ``count`` observations, whose ``natural`` parameters are (S, K)."""
    weights, varies = moments.weights, sample.sds > 0
    steps = natural - sample.weights @ natural
    scores = np.where(varies, (sample.values - sample.means) / sample.sds, 0.0)
    scores *= sample.weights[:, None]
    # What each chain says of the error in the log posterior at each point: (2, A, S).
    errors = count * np.moveaxis(surrogate.residuals(moments), 1, 0) @ steps.T
    noise = errors.mean(0) * weights[:, None] * np.sqrt(len(weights))
    replicated = noise @ scores
    pointwise = np.sqrt(((noise - noise[:, :1]) ** 2).mean(0))
    absolute = float(np.sqrt((noise**2).mean()))
    if sample.spreads is False:
        none = np.zeros((2, len(varies)))
        return ZError(np.array([replicated, 0 * replicated]), none, absolute, pointwise)
    even = np.full(len(weights), 1 / len(weights))
    variance = _pooled(_products(np.array([noise, noise]), scores, sample), even, varies)
    replicated *= np.sqrt(variance / ((replicated**2).mean(0) + 1e-300))
    # Beside the wall of a rare count the posterior is narrower, and an error there does less.
    rates, ridges = surrogate.rates(moments.natural), (surrogate.jumps @ steps.T @ scores) ** 2
    curvature = np.maximum(1 + count * (rates - weights @ rates) @ ridges, 1)
    products = _products(errors, scores, sample) / curvature
    # Least squares takes as much noise out of these anchors as it puts in everywhere else.
    misfit = _pooled(products, weights, varies) + 2 * surrogate.n_regressed * variance
    narrowing = np.hypot(misfit - surrogate.widening * varies, misfit / 4) / 2
    cut = np.array([misfit**1.5 / 2, narrowing * sample.spreads])
    return ZError(np.array([replicated, replicated / 2 * sample.spreads]), cut, absolute, pointwise)


def joined(errors: list[ZError]) -> ZError:
    """The error from several independent rows."""
    replicated = np.concatenate([error.replicated for error in errors], axis=1)
    sizes = np.concatenate([[e.replicated.shape[1]] * e.replicated.shape[1] for e in errors])
    return ZError(
        replicated * np.sqrt(len(sizes) / sizes)[:, None],
        np.hypot.reduce([error.cut for error in errors], axis=0),
        float(np.linalg.norm([error.absolute for error in errors])),
        np.linalg.norm([error.pointwise for error in errors], axis=0),
    )


def is_stale(moments: Moments, count: float, natural: np.ndarray, sample: PosteriorSample) -> bool:
    """Whether the anchors no longer stand for the posterior, in the likelihood's own metric."""
    step = 1 + len(natural) // 256
    centre, weights = sample.weights @ natural, sample.weights[::step]

    def size(steps: np.ndarray) -> np.ndarray:
        return count * (steps @ moments.covariance * steps).sum(-1)

    shift = size(moments.weights @ moments.natural - centre)
    anchors = moments.weights @ size(moments.natural - centre) - shift
    if sample.spreads is False:
        return bool(shift + anchors > 0.1 * len(centre))
    spread = np.average(size(natural[::step] - centre), weights=weights)
    slack = 0.15 + 3 / np.sqrt(len(moments.natural) * max(spread, 1e-9))
    return bool(shift > 0.1 * max(spread, 1) or not abs(anchors - spread) < slack * max(spread, 1))
