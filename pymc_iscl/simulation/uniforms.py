"""Random numbers that a compiled loop can inline: SplitMix64, addressed by a counter."""

import numba
import numpy as np


def stream_starts(seed: int | np.random.Generator, n_streams: int) -> np.ndarray:
    """An int64 counter for each of some independent streams. Add 1 to it after each draw."""
    return np.random.default_rng(seed).integers(2**62, size=n_streams)


@numba.njit(inline="always")
def uniform(counter: int) -> float:
    """The number in [0, 1) at one place of the sequence."""
    bits = np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53
