"""Exact draws and means of phi(x) = exp(log_rate * x) / x!^nu, which is log-concave in x."""

from math import erfc, lgamma

import numba
import numpy as np

# Floating point holds every whole number up to this.
LARGEST = 2.0**53
_NEGLIGIBLE = -45.0
# Broad sums hand over from whole numbers to an integral here, smoothly over this sd.
_HANDOVER, _BLUR = 24.0, 3.0
_MAX_TERMS, _MAX_STEPS, _MAX_REJECTIONS = 2000, 200, 1000
_LOG_FACTORIALS = np.array([lgamma(x + 1) for x in range(1000)])

_jit = numba.njit(cache=True, error_model="numpy", nogil=True)


@_jit
def _log_factorial_ratio(x: float, anchor: float) -> float:
    """log(x! / anchor!) - (x - anchor) log(anchor + 1), which keeps its digits at any size."""
    gap = x - anchor
    if min(x, anchor) < 1000:
        return lgamma(x + 1) - lgamma(anchor + 1) - gap * np.log1p(anchor)
    return (x + 0.5) * np.log1p(gap / (anchor + 1)) - gap - gap / (12 * (x + 1) * (anchor + 1))


@_jit
def _log_height(x: float, mode: float, log_rate: float, nu: float) -> float:
    """log phi(x) - log phi(mode)."""
    if x < 0:
        return -np.inf
    return (x - mode) * (log_rate - nu * np.log1p(mode)) - nu * _log_factorial_ratio(x, mode)


@_jit
def _mode(log_rate: float, nu: float) -> float:
    return np.floor(np.exp(log_rate / nu)) if log_rate >= 0 else 0.0


@_jit
def _reach(direction: float, mode: float, log_rate: float, nu: float) -> float:
    """A count on one side of the mode at which phi has fallen by e, or just has."""
    step = 1.0
    while step < LARGEST and _log_height(mode + direction * step, mode, log_rate, nu) > -1:
        step *= 2
    return max(mode + direction * step, -1.0)


@_jit
def draw(log_rates: np.ndarray, nus: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One draw (n,) for each pair of parameters; NaN where the counts pass `LARGEST`.

    By rejection from an envelope that is flat around the mode, with geometric tails.
    """
    draws = np.full(len(nus), np.nan)
    for i in range(len(nus)):
        log_rate, nu = log_rates[i], nus[i]
        mode = _mode(log_rate, nu)
        if not (mode < LARGEST / 2 and _log_height(LARGEST, mode, log_rate, nu) < _NEGLIGIBLE):
            continue
        left, right = _reach(-1.0, mode, log_rate, nu), _reach(1.0, mode, log_rate, nu)
        left_top = _log_height(left, mode, log_rate, nu)
        right_top = _log_height(right, mode, log_rate, nu)
        left_decay = log_rate - nu * np.log(left) if left > 0 else 100.0
        right_decay = nu * np.log1p(right) - log_rate
        flat = right - left - 1
        left_mass = np.exp(left_top) / -np.expm1(-left_decay)
        right_mass = np.exp(right_top) / -np.expm1(-right_decay)
        for _ in range(_MAX_REJECTIONS):
            place = rng.random() * (flat + left_mass + right_mass)
            if place < flat:
                x, envelope = left + 1 + np.floor(place), 0.0
            elif place < flat + left_mass:
                steps = np.floor(rng.standard_exponential() / left_decay)
                x, envelope = left - steps, left_top - steps * left_decay
            else:
                steps = np.floor(rng.standard_exponential() / right_decay)
                x, envelope = right + steps, right_top - steps * right_decay
            if _log_height(x, mode, log_rate, nu) - envelope > -rng.standard_exponential():
                draws[i] = x
                break
    return draws


@_jit
def _moments(log_rate: float, nu: float) -> tuple[float, float, float]:
    """The mean and variance of x, and its covariance with log x!, from a few hundred terms.

    A broad phi is smooth, so beyond the first counts its sum equals its integral. The trapezoid
    rule in log x gives that to rounding error.
    """
    mode = _mode(log_rate, nu)
    is_broad = _log_height(mode + 64, mode, log_rate, nu) > _NEGLIGIBLE
    spacing, start = min(0.07, 0.6 / np.sqrt(nu * mode)), max(mode, _HANDOVER)
    log_mode = np.log1p(mode)
    total = first = second = log_first = cross = 0.0
    # Up and down from the mode by whole numbers, or from zero and then both ways in log x.
    for walk in range(3 if is_broad else 2):
        for step in range(_MAX_TERMS):
            signed = -step - 1.0 if walk == 1 else float(step)
            if not is_broad:
                x, weight = mode + signed, 1.0
            elif walk == 2:
                x, weight = signed, erfc((step - _HANDOVER) / _BLUR / np.sqrt(2)) / 2
            else:
                x = start * np.exp(spacing * signed)
                weight = x * spacing * erfc((_HANDOVER - x) / _BLUR / np.sqrt(2)) / 2
            if x < 0 or (walk == 2 and x > 2 * _HANDOVER) or (is_broad and walk == 1 and x < 1):
                break
            gap = x - mode
            if (walk == 2 or not is_broad) and max(x, mode) < len(_LOG_FACTORIALS):
                log_ratio = _LOG_FACTORIALS[int(x)] - _LOG_FACTORIALS[int(mode)] - gap * log_mode
            else:
                log_ratio = _log_factorial_ratio(x, mode)
            log_height = gap * (log_rate - nu * log_mode) - nu * log_ratio
            weight *= np.exp(log_height)
            total, first, second = total + weight, first + weight * gap, second + weight * gap**2
            log_first, cross = log_first + weight * log_ratio, cross + weight * gap * log_ratio
            # Where the mode is 0, the mean is as small as the second term.
            if log_height < _NEGLIGIBLE + min(log_rate, 0) and walk < 2:
                break
    shift = first / total
    variance = second / total - shift**2
    return mode + shift, variance, (cross - shift * log_first) / total + log_mode * variance


@_jit
def solve_log_rate(columns: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """For columns (2, n) of log mean and nu: the log rate and its slopes in both, (3, n)."""
    result = np.full((3, len(frames)), np.nan)
    for i in range(len(frames)):
        log_mean, nu = columns[0, i], columns[1, i]
        if not (-700 < log_mean < np.log(LARGEST) - 4 and 0 <= nu < np.inf):
            continue
        mean = np.exp(log_mean)
        # The geometric distribution has the largest mean for its rate.
        lower, upper = -np.log1p(1 / mean), nu * np.log(mean + 2)
        log_rate = lower + nu * np.log1p(mean)
        for _ in range(_MAX_STEPS):
            value, variance, covariance = _moments(log_rate, nu)
            excess = np.log(value) - log_mean
            lower, upper = (lower, log_rate) if excess > 0 else (log_rate, upper)
            step = excess * value / variance if excess else 0.0
            if abs(excess) < 1e-13 or min(abs(step), upper - lower) <= 1e-15 * abs(log_rate):
                result[0, i] = min(max(log_rate - step, lower), upper)
                result[1, i], result[2, i] = value / variance, covariance / variance
                break
            log_rate = log_rate - step if lower < log_rate - step < upper else (lower + upper) / 2
    return result
