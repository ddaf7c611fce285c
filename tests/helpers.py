"""Shared ways to build a model and to compare its posterior with an exact one."""

import numpy as np
import pymc as pm
import pytensor

import pymc_iscl as iscl
from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.inference.adaptation.adapt import adapt
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.normalisers.error import PosteriorSample

QUIET = {"random_seed": 1, "progressbar": False}
# For graphs that run a few times: no compiler.
UNCOMPILED = pytensor.compile.Mode(linker="py", optimizer="fast_compile")


def model_of(priors, log_phi, support, data, **kwargs):
    with pm.Model() as model:
        iscl.Unnormalized("y", *priors(), log_phi=log_phi, support=support, observed=data, **kwargs)
    return model


def value_of(graph):
    return ArrayFunction([], [graph])()[0]


def adapted(model, seed=0):
    """The model's objective with its pools fitted, and points that span its posterior."""
    rng = np.random.default_rng(seed)
    objective = LogDensity(model, "posterior", rng)
    return objective, adapt(objective, 0.05, rng).points


def largest_shift(points, errors):
    """How far errors in the log posterior at the points move its means and sds, in sds."""
    return np.abs(PosteriorSample.of_points(points).response(np.asarray(errors)[None])).max()


def shift_against_log_z(model, exact_log_z):
    """The posterior shift that the adapted pool causes, given log Z of the term's parameters."""
    objective, points = adapted(model)
    [normaliser], [targets] = objective.normalisers, objective.targets(points)
    exact = [exact_log_z(*targets.at(anchor, 0)) for anchor in range(len(points))]
    return largest_shift(points, (normaliser.log_z(targets)[:, 0] - exact) * normaliser.counts[0])


def shift_against_model(model, twin):
    """The same, given a twin model that is normalised exactly."""
    objective, points = adapted(model)
    exact = LogDensity(twin, "posterior", np.random.default_rng(0))
    return largest_shift(points, [objective(point)[0] - exact(point)[0] for point in points])


def grid_posterior(log_density, *axes):
    """Means and sds of a log density of arrays, by quadrature on a grid."""
    grids = np.meshgrid(*axes, indexing="ij")
    values = log_density(*grids)
    weights = np.exp(values - values.max())
    means = np.array([np.average(grid, weights=weights) for grid in grids])
    variances = [
        np.average((g - m) ** 2, weights=weights) for g, m in zip(grids, means, strict=True)
    ]
    return means, np.sqrt(variances)


def moments(idata, names):
    draws = [idata["posterior"][name].stack(sample=["chain", "draw"]).values for name in names]
    draws = np.vstack([each.reshape(-1, each.shape[-1]) for each in draws])
    return draws.mean(1), draws.std(1)


def assert_posterior(idata, names, means, sds):
    """Means within 0.15 sd, and sds within 10%."""
    our_means, our_sds = moments(idata, names)
    np.testing.assert_array_less(np.abs(our_means - means) / sds, 0.15)
    np.testing.assert_allclose(our_sds, sds, rtol=0.1)
