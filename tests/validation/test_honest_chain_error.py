"""mcse_z of MCMC pools against the true shift, which quadrature gives without a sampler's error."""

import networkx as nx
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy.special import softmax

import pymc_iscl as iscl
from pymc_iscl.inference.adaptation.adapt import adapt
from pymc_iscl.inference.adaptation.check import check_draws
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.normalisers.mcmc.budget import MCMCBudget
from tests.distributions.ergm.cases import TERMS, reference
from tests.helpers import grid_posterior
from tests.strips import equal_pairs, potts_image, strip_log_z

pytestmark = pytest.mark.validation


def mean_and_error(model, name, seed):
    """The posterior mean under a small pool, by quadrature, and its mcse_z."""
    rng = np.random.default_rng(seed)
    objective = LogDensity(model, "posterior", rng)
    # With the usual extra effort the error would be no larger than the reference's own.
    objective.normalisers[0].budget = MCMCBudget(free_seconds=0)
    adaptation = adapt(objective, 0.1, rng)
    objective.install(adaptation.points[-1])
    size = len(adaptation.optimum.point)
    scores = np.reshape(np.meshgrid(*[np.linspace(-5.5, 5.5, 19)] * size), (size, -1))
    grid = adaptation.optimum.point + (adaptation.optimum.root @ scores).T
    weights = softmax([objective(point)[0] for point in grid])
    values = np.array([objective.variables.natural(point)[name] for point in grid])
    drawn = values[rng.choice(len(grid), (2, 1000), p=weights)]
    dims = ["chain", "draw", "term"][: drawn.ndim]
    idata = xr.DataTree.from_dict({"posterior": xr.Dataset({name: (dims, drawn)})})
    table = iscl.summary(idata, model=model, random_seed=seed, kind="stats")
    return np.ravel(weights @ values), table["mcse_z"].to_numpy()


@pytest.mark.parametrize("case", ["karate", "heather"])
def test_mcse_z_is_honest(case, public_data):
    with pm.Model() as model:
        if case == "karate":
            exact, sds = (reference(case)["posterior"][key] for key in ("mean", "sd"))
            theta = pm.Normal("theta", 0, 10, shape=3)
            iscl.ERGM("y", theta, TERMS[case], observed=nx.karate_club_graph())
        else:
            image = public_data("heather_coarse.csv", header=None).to_numpy()[:, :12]
            exact, sds = grid_posterior(
                lambda beta: beta * equal_pairs(image) - strip_log_z(image.shape, beta),
                np.linspace(0.85, 1.08, 47),
            )
            iscl.Potts("y", pm.Uniform("theta", 0, 2), observed=image)
    means, errors = np.stack([mean_and_error(model, "theta", seed) for seed in range(30)], axis=1)
    ratio = np.sqrt(np.mean(((means - exact) / errors) ** 2))
    print(f"{case}: rms shift / mcse_z {ratio:.2f}; mcse_z {np.mean(errors / sds):.3f} sds")
    assert 0.7 < ratio < 1.4


def test_mcse_z_is_honest_with_ten_parameters():
    """With so many, part of the error at the draws is put down to their roughness.

    The image is one row, so Z is a power of a transfer matrix.
    """
    length, colours, rng = 600, 10, np.random.default_rng(0)
    image = potts_image((1, length), colours, [1.0])
    with pm.Model() as model:
        theta = pm.Normal("theta", shape=colours)
        iscl.Potts("y", theta[0], field=pm.math.concatenate([[0], theta[1:]]), observed=image)

    def exact_log_z(theta):
        roots = np.exp(np.c_[np.zeros(len(theta)), theta[:, 1:]] / 2)
        transfer = roots[:, None] * roots[..., None] * np.exp(theta[:, :1, None] * np.eye(colours))
        values, vectors = np.linalg.eigh(transfer)
        return (length - 1) * np.log(values[:, -1]) + np.log(
            np.vecdot(roots, vectors[..., -1]) ** 2
        )

    observed, ratios = np.r_[equal_pairs(image), np.bincount(image[0])[1:]], []
    for _ in range(12):
        objective = LogDensity(model, "posterior", rng)
        [normaliser], optimum = objective.normalisers, adapt(objective, 0.1, rng).optimum
        scores = rng.standard_normal((40_000, colours))
        points = optimum.point + scores @ optimum.root.T
        log_phi = points @ observed - (points**2).sum(1) / 2 + (scores**2).sum(1) / 2
        ours = softmax(log_phi - normaliser.log_z(objective.targets(points)[0])[:, 0])
        shifts = (ours - softmax(log_phi - exact_log_z(points))) @ points
        drawn = points[rng.choice(len(points), (4, 1000), p=ours)]
        posterior = xr.Dataset({"theta": (["chain", "draw", "entry"], drawn)})
        errors = check_draws(objective, posterior, rng).mcse_z(posterior)["theta"].values
        ratios.append(shifts / errors)
    ratio = np.sqrt(np.mean(np.square(ratios)))
    print(f"ten parameters: rms shift / mcse_z {ratio:.2f}")
    assert 0.7 < ratio < 1.4
