"""The normal approximation around an estimate."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtri

from pymc_iscl.arguments import check_probability, generator, whole_number
from pymc_iscl.errors import ISCLError
from pymc_iscl.inference.fitting.estimate import Estimate, surface_of
from pymc_iscl.inference.fitting.surface import Surface


def high_probability_region(estimate: Estimate, prob: float = 0.9) -> pd.DataFrame:
    """The smallest box that holds the joint region of the Laplace approximation.

    Returns a row for each parameter, with ``lower`` and ``upper`` on the natural scale. The box
    suits the nodes of `optimal_pool`, a grid, or a bounded prior.
    """
    surface, labels = _regular(estimate), estimate.cov.index
    check_probability(prob)
    variables, root = surface.variables, surface.spread

    def natural(point: np.ndarray) -> np.ndarray:
        values = variables.natural(point)
        return variables.join([values[name] for name in estimate.params])

    centre = surface.optimum.point[: len(root)]
    slopes = np.array([natural(centre + 1e-4 * d) - natural(centre - 1e-4 * d) for d in root.T]).T
    lengths = np.linalg.norm(slopes, axis=1, keepdims=True).clip(1e-300)
    reach = np.sqrt(chdtri(root.shape[1], 1 - prob)) * (slopes / lengths) @ root.T
    ends = [[natural(centre + side * step)[i] for side in (-1, 1)] for i, step in enumerate(reach)]
    return pd.DataFrame(ends, labels, ["lower", "upper"])


def _regular(estimate: Estimate) -> Surface:
    surface = surface_of(estimate)
    if not estimate.converged:
        raise ISCLError(f"The estimate has no Laplace approximation. {estimate.message}")
    return surface


def laplace(estimate: Estimate, draws: int = 4000, *, random_seed: Any = None) -> xr.DataTree:
    """Draws from the normal approximation around an estimate, as an ArviZ result.

    It is normal on the unconstrained scale, so the draws keep to the priors' supports, and it has
    the estimate's covariance, Monte Carlo part included. From ``fit("MAP")`` it approximates the
    posterior.

    Returns
    -------
    DataTree
        A ``posterior`` group with one chain, and the model's dims and coords.
    """
    import arviz as az  # Slow to import, and needed only here.

    surface, rng = _regular(estimate), generator(random_seed)
    root, variables = surface.spread, surface.variables
    scores = rng.standard_normal((whole_number("draws", draws, 1), root.shape[1]))
    points = [variables.natural(surface.optimum.point[: len(root)] + root @ s) for s in scores]
    posterior = {name: np.array([[point[name] for point in points]]) for name in estimate.params}
    model = variables.model
    coords = {dim: list(values) for dim, values in model.coords.items() if values is not None}
    dims = {name: list(dims) for name, dims in model.named_vars_to_dims.items() if all(dims)}
    idata = az.from_dict({"posterior": posterior}, coords=coords, dims=dims)
    idata["posterior"].attrs["approximation"] = f"Laplace, around the {estimate.method} estimate"
    return idata
