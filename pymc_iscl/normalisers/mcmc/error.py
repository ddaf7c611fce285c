"""How far the error of a chain pool moves a posterior."""

from dataclasses import replace

import numpy as np

from pymc_iscl.normalisers.error import PosteriorSample, ZError
from pymc_iscl.normalisers.mcmc.normaliser import MCMCNormaliser
from pymc_iscl.pools.base import Targets


def misfit(
    normaliser: MCMCNormaliser, targets: Targets, sensitivity: np.ndarray, sample: PosteriorSample
) -> tuple[np.ndarray, float]:
    """`PosteriorSample.misfit` of the coreset."""
    is_smaller = normaliser.grid.size < len(normaliser.reference[0])
    larger = normaliser.reference if is_smaller else normaliser.pool.merged()
    full = normaliser.recorder.log_z(*larger, targets.flat)
    return sample.misfit(normaliser.log_z(targets) - full.reshape(targets.shape), sensitivity)


@np.errstate(all="ignore")
def pool_error(
    normaliser: MCMCNormaliser, targets: Targets, sensitivity: np.ndarray, sample: PosteriorSample
) -> tuple[ZError, float]:
    """The pool's error, and the largest part of it that comes from bridges."""
    of_chains, of_bridges = (
        (errors.reshape(-1, *targets.shape) * sensitivity).sum(-1)
        for errors in normaliser.pool.errors(targets.flat)
    )
    errors = np.vstack([of_chains, of_bridges])
    # Where the draws are sparse, log Zhat is low by half its variance. That widens a posterior.
    centred = of_chains - (of_chains @ sample.weights)[:, None]
    bias = (centred**2).sum(0) / 2 / np.abs(sensitivity).sum(-1).clip(1)
    replicated = sample.response(errors)
    # What is put down to roughness is itself uncertain, so a little of it stays.
    explained = sample.roughness(errors) * max(0, 1 - np.sqrt(2 / len(errors)))
    kept = np.fmax(1 - explained / (replicated**2).sum(1), 0.25)
    replicated *= np.sqrt(len(errors) * kept)[:, None]
    from_bridges = np.linalg.norm(sample.response(of_bridges), axis=1).max()
    absolute = float(np.sqrt((errors**2).sum(0).mean()))
    pointwise = np.linalg.norm(errors - errors[:, :1], axis=0)
    return ZError(replicated, sample.shift(bias), absolute, pointwise), from_bridges


def chain_error(
    normaliser: MCMCNormaliser, targets: Targets, sensitivity: np.ndarray, sample: PosteriorSample
) -> ZError:
    """The error of the pool together with that of its coreset."""
    error = pool_error(normaliser, targets, sensitivity, sample)[0]
    cut = np.hypot(error.cut, misfit(normaliser, targets, sensitivity, sample)[0])
    return replace(error, cut=cut)
