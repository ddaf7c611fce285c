"""Tools for compiled samplers whose moves draw their random numbers in many functions."""

import numpy as np
from numba import njit

from pymc_iscl.simulation import uniforms

# For a hot loop and its helpers. They allocate nothing, so their arrays need no reference counts.
# Only a hot loop can be called from Python; its cache holds its helpers too.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
hot_loop = njit(cache=True, nogil=True, **_OPTIONS)
helper = njit(no_cpython_wrapper=True, **_OPTIONS)
inlined = njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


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
