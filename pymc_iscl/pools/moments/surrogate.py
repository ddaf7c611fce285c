"""A convex log Z with the simulated gradient and Hessian, on average over the anchors.

By Stein's identity, an error whose gradient and Hessian average to zero over a near-normal
posterior moves neither its means nor its covariance, to first order.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from pymc_iscl.pools.moments.moments import Moments

# Counts in the whole data that get a ridge: as they stand, and as a start for least squares.
_RARE, _SMALL, _MAX_RIDGES = 4.0, 100.0, 256
# Least squares finds about this many numbers for each statistic, times the number of statistics.
UNKNOWNS = 1.5
# It takes this many anchors for each statistic, and serves up to this many statistics.
ANCHORS_PER_STATISTIC, MAX_REGRESSED, _ITERATIONS = 4, 128, 100

# Their rates (S,) and jumps (S, K), and the covariance (K, K) that they leave.
type Ridges = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Surrogate:
    """log Z = slope . d + d' curvature d / 2 + sum(exp(log_rates + jumps d)), d = eta - centre.

    It is the cumulant function of a normal vector plus Poisson numbers of ``jumps`` (S, K). Those
    ridges give a rare count its one-sided likelihood. Past ``log_caps``, which no anchor reaches,
    they go on in straight lines, off which a sampler bounces. The curvature has been divided by one
    plus ``widening``. ``n_regressed`` numbers were fitted to each statistic's means.
    """

    centre: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray
    log_rates: np.ndarray
    log_caps: np.ndarray
    jumps: np.ndarray
    widening: float = 0.0
    n_regressed: float = 0.0

    @classmethod
    def quadratic(
        cls, centre: np.ndarray, slope: np.ndarray, curvature: np.ndarray | None = None
    ) -> "Surrogate":
        """One without ridges. Without a curvature it is linear, and costs nothing."""
        curvature, none = np.zeros((0, 0)) if curvature is None else curvature, np.zeros(0)
        return cls(centre, slope, curvature, none, none, np.zeros((0, len(centre))))

    def _excess(self, natural: np.ndarray) -> np.ndarray:
        return self.log_rates + (natural - self.centre) @ self.jumps.T - self.log_caps

    def rates(self, natural: np.ndarray) -> np.ndarray:
        return np.exp(self.log_caps + np.minimum(self._excess(natural), 0))

    def __call__(self, natural: np.ndarray) -> np.ndarray:
        step = natural - self.centre
        ridges = self.rates(natural) * (1 + np.maximum(self._excess(natural), 0))
        return (step * (self.slope + step @ self.curvature / 2)).sum(-1) + ridges.sum(-1)

    def gradient(self, natural: np.ndarray) -> np.ndarray:
        linear = self.slope + (natural - self.centre) @ self.curvature
        return linear + self.rates(natural) @ self.jumps

    def hessian(self, natural: np.ndarray) -> np.ndarray:
        """At one point, (K,)."""
        return self.curvature + (self.jumps.T * self.rates(natural)) @ self.jumps

    def residuals(self, moments: Moments) -> np.ndarray:
        """The simulated means less the gradient: (A, 2, K)."""
        return moments.means - self.gradient(moments.natural)[:, None]


def _rare_counts(moments: Moments, most: float) -> Ridges:
    """Peel off the rarest count in turn, as a Poisson number of the jumps that come with it.

    Stops at a mean of ``most``.
    """
    (low, high), mean = moments.bounds, moments.mean
    variances = np.diag(moments.covariance).copy()
    # A count is measured from a bound that the draws press against, or else from zero.
    signs = np.where(high - mean < mean - low, -1.0, 1.0)
    origins = moments.bounds[(signs < 0).astype(int), range(len(mean))]
    signs = np.where(low == high, np.sign(mean - low), signs)
    is_far = np.abs(mean - origins) > 2 * np.sqrt(variances) + (low == high)
    signs = np.where(is_far, low >= 0, signs)
    origins = np.where(is_far, 0.0, origins)
    counts, sampled = signs * (mean - origins), signs * (moments.sample_mean - origins)
    # A count so rare that the covariance's records never saw it is taken to jump alone, by one.
    unseen = np.flatnonzero((low == high) & (counts > 0))
    rates = list(counts[unseen])
    jumps = [signs[k] * (np.arange(len(mean)) == k) for k in unseen]
    factors, floor = np.zeros((0, len(mean))), np.maximum(1e-6 * variances, 1e-300)
    for _ in range(_MAX_RIDGES):
        sds = np.sqrt(np.maximum(variances, floor))
        is_count = (variances > floor) & (counts > 0)
        is_count &= sampled > 0.2 * sds * np.minimum(1, 1e3 * np.sqrt(floor))
        sizes = np.where(is_count, counts * sampled / sds**2, np.inf)
        if sizes[k := sizes.argmin()] > most:
            break
        column = moments.covariance[k] - factors[:, k] @ factors
        rates.append(sizes[k])
        jumps.append(signs[k] * column / sampled[k])
        factors = np.vstack([factors, column / sds[k]])
        taken = signs * signs[k] * column / variances[k]
        counts, sampled = counts - counts[k] * taken, sampled - sampled[k] * taken
        variances -= factors[-1] ** 2
    rest = moments.covariance - factors.T @ factors if len(factors) else moments.covariance
    return np.array(rates), np.reshape(jumps, (len(rates), len(mean))), rest


def _regressed(
    moments: Moments, rates: np.ndarray, jumps: np.ndarray, rest: np.ndarray, scale: float
) -> Ridges:
    """The same three, moved to where the gradient best predicts the means across the anchors.

    That finds rare combinations of the statistics, and is Stein's condition for a posterior that
    is not normal. It works in the whitened span of the anchors, for ``scale`` observations.
    """
    weights, means = moments.weights, moments.means.mean(1)
    steps = moments.natural - weights @ moments.natural
    _, sds, axes = np.linalg.svd(steps * np.sqrt(weights)[:, None], full_matrices=False)
    sds, axes = sds[sds > 1e-8 * sds[0]], axes[sds > 1e-8 * sds[0]]
    root, inverse, size = axes.T * sds, axes / sds[:, None], len(sds)
    z, y = steps @ inverse.T, scale * (means - weights @ means) @ root
    values, vectors = np.linalg.eigh(scale * root.T @ rest @ root)
    # A ridge's share of the curvature is better conditioned than its rate.
    heights = np.sqrt(scale * rates) * np.linalg.norm(jumps @ root, axis=1)
    # What no count explains starts on nearly straight ridges too, which can turn to any skew.
    spare = (np.arange(size) >= len(rates)) & (values > 0.04)
    heights = np.r_[heights, np.sqrt(values[spare] - 0.02)]
    factor = (vectors * np.sqrt(np.where(spare, 0.02, np.maximum(values, 0.02)))).T
    rows = np.vstack([factor, jumps @ root, 0.1 * vectors.T[spare]])

    def unpack(flat: np.ndarray) -> tuple[np.ndarray, ...]:
        rows, heights = flat[:n_entries].reshape(-1, size), flat[n_entries:]
        return rows[:size], rows[size:], heights, (rows[size:] ** 2).sum(1) + 1e-300

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        factor, directions, heights, squares = unpack(flat)
        rates, logs = heights**2 / squares, z @ directions.T
        ridges = np.exp(logs - logs.max(0))
        ridges /= weights @ ridges
        residuals = z @ factor.T @ factor + (ridges - 1) * rates @ directions - y
        weighted = weights[:, None] * residuals
        along, outer = weighted @ directions.T, z.T @ weighted
        in_rates = ((ridges - 1) * along).sum(0)
        in_logs = ridges * (along - weights[:, None] * (ridges * along).sum(0)) * rates
        in_directions = ((ridges - 1) * rates).T @ weighted + in_logs.T @ z
        in_directions -= (2 * in_rates * rates / squares)[:, None] * directions
        slopes = factor @ (outer + outer.T), in_directions, in_rates * 2 * heights / squares
        return (weighted * residuals).sum() / 2, np.concatenate([each.ravel() for each in slopes])

    n_entries, options = rows.size, {"maxiter": _ITERATIONS}
    start = np.r_[rows.ravel(), heights]
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    factor, directions, heights, squares = unpack(best.x)
    factor = factor @ inverse
    return heights**2 / squares / scale, directions @ inverse, factor.T @ factor / scale


def _matched(moments: Moments, ridges: Ridges, most: float = 0.0) -> Surrogate:
    """The surrogate whose ridges and whose gradient have the right means over the anchors.

    The ridges stay exponential up to a rate of ``most``, at the least.
    """
    (rates, jumps, rest), weights = ridges, moments.weights
    centre = weights @ moments.natural
    logs = (moments.natural - centre) @ jumps.T
    log_rates = np.log(rates + 1e-300) - logsumexp(logs, axis=0, b=weights[:, None])
    log_caps = np.maximum(log_rates + logs.max(0), np.log(most + 1e-300))
    return Surrogate(centre, moments.mean - rates @ jumps, rest, log_rates, log_caps, jumps)


def misfit(surrogate: Surrogate, moments: Moments, n_observations: float) -> tuple[float, float]:
    """The mean square error of the log-likelihood's gradient, and the information.

    Both are summed over the directions, on the scale on which the anchors have unit variance.
    """
    weights, steps = moments.weights, moments.natural - surrogate.centre
    along = n_observations * surrogate.residuals(moments) @ steps.T
    # The two chains' noise is independent. An anchor's error is no guide along its own direction.
    products = along[:, 0] * along[:, 1]
    np.fill_diagonal(products, 0)
    information = weights @ (steps @ moments.covariance * steps).sum(1)
    return max(weights @ products @ weights, 0.0), n_observations * information


def fit_surrogate(moments: Moments, n_observations: float, is_spread: bool) -> Surrogate:
    """``is_spread`` says that the anchors are draws from the posterior, and not near one point."""
    plain = _matched(
        moments, _rare_counts(moments, _RARE / n_observations), 4 * _RARE / n_observations
    )
    if not is_spread:
        return plain
    n_anchors, size = moments.natural.shape
    share = np.divide(*misfit(plain, moments, n_observations))
    noise = UNKNOWNS * size * n_observations / moments.draws.sum()
    if noise < share and size <= min(n_anchors / ANCHORS_PER_STATISTIC, MAX_REGRESSED):
        start = _rare_counts(moments, _SMALL / n_observations)
        fitted = _matched(moments, _regressed(moments, *start, n_observations))
        return replace(fitted, n_regressed=UNKNOWNS * size)
    # To second order, the true posterior's variance is larger by the misfit.
    widening = min(share, 0.25) if share > 0 else 0.0
    return replace(plain, curvature=plain.curvature / (1 + widening), widening=widening)
