"""For compiled samplers: their decorators, and SplitMix64, which is small enough to inline."""

import numpy as np
from numba import njit

# For a hot loop and its helpers. They allocate nothing, so their arrays need no reference counts.
# Only a hot loop can be called from Python; its cache holds its helpers too.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
hot_loop = njit(cache=True, nogil=True, **_OPTIONS)
helper = njit(no_cpython_wrapper=True, **_OPTIONS)
inlined = njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def streams(seed: int, n_chains: int) -> np.ndarray:
    """The state of one stream for each chain: (C, 1)."""
    return np.random.default_rng(seed).integers(2**64, size=(n_chains, 1), dtype=np.uint64)


@inlined
def uniform(stream: np.ndarray) -> float:
    """A draw from [0, 1), which advances the stream."""
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    z = stream[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@inlined
def below(stream: np.ndarray, n: int) -> int:
    """A draw from 0, ..., n - 1."""
    return int(uniform(stream) * n)
