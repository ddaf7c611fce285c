"""Tools for compiled samplers whose moves draw their random numbers in many functions."""

import numpy as np
from numba import njit

from pymc_iscl.simulation import uniforms

# For a hot loop and its helpers. They allocate nothing, so their arrays need no reference counts.
hot_loop = njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
inlined = njit(cache=True, nogil=True, forceinline=True, error_model="numpy", _nrt=False)


def streams(seed: int, n_chains: int) -> np.ndarray:
    """The state of one stream for each chain: (C, 1)."""
    return uniforms.stream_starts(seed, n_chains)[:, None]


@inlined
def uniform(stream: np.ndarray) -> float:
    """A draw from [0, 1), which advances the stream."""
    stream[0] += 1
    return uniforms.uniform(stream[0])


@inlined
def below(stream: np.ndarray, n: int) -> int:
    """A draw from 0, ..., n - 1."""
    return int(uniform(stream) * n)
