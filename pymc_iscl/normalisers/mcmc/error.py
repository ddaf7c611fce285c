"""How far the error of a chain pool moves a posterior."""

import numpy as np

from pymc_iscl.normalisers.error import Probe, ZError
from pymc_iscl.pools.mcmc.pool import ChainPool


@np.errstate(all="ignore")
def pool_error(pool: ChainPool, probe: Probe) -> tuple[ZError, float]:
    """The pool's error, and the largest part of it that comes from bridges."""
    targets, sensitivity, sample = probe.targets, probe.sensitivity, probe.sample
    of_chains, of_bridges = (
        probe.effect(errors.reshape(-1, *targets.shape)) for errors in pool.errors(targets.flat)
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
