"""Exact results for a two-colour Potts model on a narrow image, by transfer matrix."""

import numpy as np

from pymc_iscl.distributions.fields.edges import lattice_edges
from pymc_iscl.distributions.fields.potts_family import PottsFamily
from tests.frequencies import last_events


def equal_pairs(image):
    return int((image[1:] == image[:-1]).sum() + (image[:, 1:] == image[:, :-1]).sum())


def strip_log_z(shape, beta, h=0.0):
    """log Z of beta * equal pairs + h * ones. ``beta`` and ``h`` broadcast."""
    (n_rows, width), (beta, h) = shape, np.broadcast_arrays(beta, h)
    bits = np.indices((2,) * width).reshape(width, -1)
    within = np.exp(np.outer(beta, (bits[1:] == bits[:-1]).sum(0)) + np.outer(h, bits.sum(0)))
    weights, log_z, bonus = within, np.zeros(beta.size), np.exp(beta).reshape(-1, 1, 1, 1)
    for _ in range(n_rows - 1):
        for column in range(width):
            weights = weights.reshape(beta.size, 2**column, 2, -1)
            weights = bonus * weights + weights[:, :, ::-1]
        weights = weights.reshape(within.shape) * within
        log_z += np.log(total := weights.sum(1))
        weights /= total[:, None]
    return (log_z + np.log(weights.sum(1))).reshape(beta.shape)


def potts_image(shape, n_colours, eta):
    """A draw from the Potts sampler, which is tested by itself."""
    mask = np.ones(shape, dtype=bool)
    family = PottsFamily(mask, lattice_edges(mask, False), n_colours, field=len(eta) > 1)
    return last_events(family, 0 * mask, [eta], 1, 500)[0].astype(int)
