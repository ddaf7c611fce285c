"""What a result keeps of a sparse prior, and which of its draws tell whether the chains mixed."""

import numpy as np
import pymc as pm
import xarray as xr

from pymc_iscl.backend.evaluate import evaluate, is_data
from pymc_iscl.distributions.core.spike_and_slab import INCLUDED, SLAB, Parts
from pymc_iscl.inference.model.networks import networks

# Draws of a prior probability of inclusion: their mean is right to about a percent.
_BATCHES, _DRAWS = 8, 1000
# The probability of inclusion below which r_hat rests on a few visits to the slab.
_RARE = 0.02


def prior_inclusion(model: pm.Model, parts: Parts, rng: np.random.Generator) -> xr.Dataset:
    """The prior probability and its error, which broadcast against the entries; and any pairs."""
    if is_data(parts.inclusion):
        mean, error = (known := evaluate(parts.inclusion)), 0 * known
    else:
        try:
            draw = pm.compile([], parts.inclusion, random_seed=int(rng.integers(2**30)))
            means = [np.mean([draw() for _ in range(_DRAWS)], axis=0) for _ in range(_BATCHES)]
        except NotImplementedError:  # An improper prior gives no odds.
            means = [np.array(np.nan)] * _BATCHES
        mean, error = np.mean(means, axis=0), np.std(means, axis=0, ddof=1) / _BATCHES**0.5
    axes = [f"axis_{i}" for i in range(mean.ndim)]
    record = xr.Dataset({"prior": (axes, mean), "mcse_prior": (axes, error)})
    for network in networks(model):
        if (edges := network.edges_of(model[parts.name])) is not None:
            names = [item if isinstance(item, int) else str(item) for item in network.items]
            record["items"] = ("edge", "end"), np.array(names)[network.edges[edges]]
    return record


def recorded(idata: xr.DataTree) -> dict[str, xr.DataTree]:
    """The `prior_inclusion` of each variable, as `sample` left it in a result."""
    return dict(idata["iscl/inclusion"].children) if "/iscl/inclusion" in idata.groups else {}


def with_meaningful_r_hat(idata: xr.DataTree) -> xr.Dataset:
    """The posterior without the parts of sparse priors, and with their rare entries held at 0."""
    posterior = idata["posterior"].to_dataset()
    whole = {name for name in posterior if {name + INCLUDED, name + SLAB} <= set(posterior)}
    for name in (whole | set(recorded(idata))) & set(posterior):
        is_rare = (posterior[name] != 0).mean(["chain", "draw"]) < _RARE
        posterior[name] = posterior[name].where(~is_rare, 0)
        posterior = posterior.drop_vars([name + INCLUDED, name + SLAB], errors="ignore")
    return posterior
