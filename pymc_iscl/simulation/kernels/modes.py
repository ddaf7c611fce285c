"""A short run that shows the modes in which some chains sit, and their shapes."""

from collections.abc import Sequence

import numpy as np

from pymc_iscl.energy.trace import Params
from pymc_iscl.simulation.kernels.walk import Chain, Kernel

_FEWEST_CHAINS, _MOST_CHAINS = 64, 512
_RECORDS, _ELEMENTS = 48, 2**24
_MAX_MODES = 16


def survey(
    kernel: Kernel, starts: Sequence[Chain], params: Params, rng: np.random.Generator
) -> tuple[list[Chain], list[np.ndarray]]:
    """Tuned chains from the starts, and their positions (m, d) by mode. Both inputs are cycled."""
    most = np.clip(_ELEMENTS // (_RECORDS * len(kernel.typical)), 8, _MOST_CHAINS)
    n_chains = min(max(len(starts), _FEWEST_CHAINS), most)
    picks = np.arange(n_chains) * len(starts) // n_chains
    cycled = [param[np.arange(n_chains) % len(param)] for param in params]
    with np.errstate(all="ignore"):
        walk = kernel.walk([starts[i] for i in picks], cycled, rng, None)
        walk.tune(0)
        traces = []
        for _ in range(_RECORDS):
            walk.advance(2)
            traces.append(walk.positions.copy())
        lost = walk.finish()
    return walk.chains(), group_by_mode(np.stack(traces, axis=1)[~lost | lost.all()])


def group_by_mode(traces: np.ndarray) -> list[np.ndarray]:
    """The positions of chains (C, n, d), in a group (m, d) for each mode that they sit in.

    All are one group if the modes are too many to fit one by one.
    """
    # Halves far apart choose a direction and measure along it, so that noise parts no chains.
    early, late = np.array_split(traces.astype(float), 2, axis=1)
    means, variances = early.mean(1), early.var(1).mean(0)
    variances += 1e-3 * means.var(0) + 1e-300
    groups: list[list[int]] = []
    for chain in range(len(traces)):
        for group in groups:
            direction = (means[chain] - means[group].mean(0)) / variances
            ours, theirs = late[chain] @ direction, late[group[:16]] @ direction
            if ours.mean() - theirs.mean() <= 1.25 * (ours.std() + theirs.std()):
                group.append(chain)
                break
        else:
            groups.append([chain])
        if len(groups) > _MAX_MODES:
            groups = [list(range(len(traces)))]
            break
    return [traces[group].reshape(-1, traces.shape[2]) for group in groups]
