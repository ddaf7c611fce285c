"""Grow the pools until their error does not matter, or say why they cannot."""

import numpy as np

from pymc_iscl.errors import PrecisionError
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.normalisers.error import PosteriorSample, ZError, worst


def refine(
    objective: LogDensity,
    sample: PosteriorSample,
    tolerance: float,
    rng: np.random.Generator,
    strict: bool = True,
) -> list[ZError]:
    """Refine each term until it has its share of half the tolerance, or cannot get there.

    If ``strict``, a term that has no hope of the tolerance raises before it simulates.
    """
    goal = tolerance / 2 / np.sqrt(max(1, len(objective.normalisers)))
    return [n.refine(probe, goal, tolerance, strict, rng) for n, probe in objective.probes(sample)]


def precision_error(
    objective: LogDensity, errors: list[ZError], missed: list[float], tolerance: float
) -> PrecisionError:
    """The error that explains why the worst term fails the tolerance."""
    index = int(np.argmax([max(worst([e]), m) for e, m in zip(errors, missed, strict=True)]))
    normaliser, shift = objective.normalisers[index], max(worst(errors), missed[index])
    pool, share = normaliser.summary(), max(worst([errors[index]]), missed[index]) / shift
    return PrecisionError(
        f"{normaliser.name}: the error of Zhat ({pool.route}, {pool.n_drawn:,} points) moves the "
        f"posterior by {shift:.2g} sds, and the tolerance is {tolerance:g}. "
        + normaliser.remedy(errors[index], missed[index], tolerance * np.fmin(share, 1))
    )
