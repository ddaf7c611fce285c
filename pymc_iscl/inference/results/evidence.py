"""The marginal likelihood, by bridge sampling between the posterior and a normal distribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from scipy.optimize import brentq
from scipy.special import expit

from pymc_iscl.arguments import generator
from pymc_iscl.errors import PrecisionError, UnsupportedError
from pymc_iscl.inference.adaptation.adapt import adapt
from pymc_iscl.inference.adaptation.check import draws_as_sample, flat_draws
from pymc_iscl.inference.adaptation.refine import refine
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.inference.model.provenance import check_result, model_of
from pymc_iscl.inference.model.session import activity

_MAX_DRAWS = 2000
_MIN_DRAWS = 50
# Each bridge needs about this many draws' worth of overlap for its error to be believed.
_MIN_OVERLAP = 10.0


@dataclass(frozen=True)
class Evidence:
    """The log marginal likelihood ``value`` and its standard error ``se``.

    ``se_z`` is the part of that error which comes from Zhat.
    """

    value: float
    se: float
    se_z: float

    def __repr__(self) -> str:
        return f"log evidence {self.value:.3f} +/- {self.se:.2g} (from Zhat: {self.se_z:.2g})"


def _refuse_unsuitable(idata: xr.DataTree, model: pm.Model) -> None:
    if method := idata["posterior"].attrs.get("generalised_posterior"):
        raise UnsupportedError(
            f"This is a generalised posterior from {method}, whose cost is not a likelihood, so it "
            'has no evidence. Use iscl.sample with method="GA".'
        )
    for rv in model.free_RVs:
        if isinstance(rv.owner.op, pm.Flat | pm.HalfFlat):
            raise UnsupportedError(f"The evidence needs proper priors, and {rv.name} is flat.")
        if not rv.dtype.startswith("float"):
            raise UnsupportedError(
                f"log_evidence needs continuous variables, and {rv.name} is discrete. Sum it out, "
                "or compare the models by az.loo."
            )


def _bridge(of_posterior: np.ndarray, of_normal: np.ndarray) -> tuple[float, float]:
    """The log ratio of two normalisers and its error, from the log ratios of their densities.

    ``of_posterior`` (chains, n) is at posterior draws, and ``of_normal`` at as many normal ones.
    """
    import arviz as az  # Slow to import, and needed only here.

    def imbalance(value: float) -> float:
        return expit(of_normal - value).mean() - expit(value - of_posterior).mean()

    value = brentq(imbalance, of_posterior.min() - 100, of_posterior.max() + 100)
    normal, posterior = expit(of_normal - value), expit(value - of_posterior)
    if normal.sum() < _MIN_OVERLAP:
        raise PrecisionError(
            "The posterior is too far from normal for its evidence to be estimated from these "
            "draws. Take more draws, or reparameterise the model."
        )
    variance = normal.var() / normal.size + posterior.var() / float(
        az.ess(posterior, method="mean")
    )
    return value, float(np.sqrt(variance) / normal.mean())


def _shrunk(vectors: np.ndarray, shrinkage: float) -> np.ndarray:
    scatter = np.atleast_2d(np.cov(vectors.T))
    return (1 - shrinkage) * scatter + shrinkage * np.diag(np.diag(scatter))


def _normal(objective: LogDensity, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of a normal distribution that is close to the posterior.

    The noise in the covariance of n draws of P parameters costs P^2 / 4n in divergence. Where that
    matters, the fit minimises the Fisher divergence, which has no noise for a normal posterior.
    """
    n_draws, size = draws.shape
    if size**2 < n_draws:
        return draws.mean(0), _shrunk(draws, size / (size + n_draws))
    slopes = np.array([objective(draw)[1] for draw in draws])
    root = np.linalg.cholesky(_shrunk(draws, 1e-5))
    values, vectors = np.linalg.eigh(root.T @ _shrunk(slopes, 1e-5) @ root)
    half = root @ vectors / values**0.25
    return draws.mean(0) + half @ (slopes.mean(0) @ half), half @ half.T


def _log_density_ratios(
    objective: LogDensity, points: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The arguments of `_bridge`, from draws (chains, n, P). The first half fits the normal."""
    early, late = np.array_split(points, 2, axis=1)
    late = late[:, :: -(-late[..., 0].size // _MAX_DRAWS)]
    mean, covariance = _normal(objective, early.reshape(-1, points.shape[2]))
    root = np.linalg.cholesky(covariance)
    log_volume = np.log(np.diag(root)).sum() + len(mean) / 2 * np.log(2 * np.pi)

    def log_ratios(points: np.ndarray) -> np.ndarray:
        flat = points.reshape(-1, len(mean))
        log_normal = -(np.linalg.solve(root, (flat - mean).T) ** 2).sum(0) / 2 - log_volume
        values = np.array([objective(point)[0] for point in flat]) - log_normal
        return np.where(np.isnan(values), -np.inf, values).reshape(points.shape[:-1])

    return log_ratios(late), log_ratios(mean + rng.standard_normal(late.shape) @ root.T)


def _prepared(model: pm.Model, posterior: xr.Dataset, rng: np.random.Generator) -> LogDensity:
    """The objective on the model's own pools, or on new ones if it has none."""
    objective = LogDensity(model, "posterior", rng, reuse=True)
    if not all(marker.op.normaliser for marker in objective.markers):
        objective = LogDensity(model, "posterior", rng)
        adapt(objective, None, rng)
        refine(objective, draws_as_sample(objective, posterior, rng), 0.05, rng, strict=False)
    return objective


def log_evidence(
    idata: xr.DataTree,
    *,
    model: pm.Model | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Evidence:
    """The log marginal likelihood of a model, with an error that includes Zhat's.

    The difference between two models' values is their log Bayes factor. A model of built-in
    distributions, sampled by ``pm.sample``, works too.

    Parameters
    ----------
    idata : DataTree
        A posterior of continuous variables with proper priors.
    model : Model, optional
        Needed for a result of ``pm.sample``, and for one that was read from a file.
    random_seed : int or Generator, optional
        By default the same result gives the same value.
    progressbar : bool
    """
    model, rng = model_of(idata, model), generator(0 if random_seed is None else random_seed)
    _refuse_unsuitable(idata, model)
    posterior = idata["posterior"].to_dataset()
    if posterior.sizes["draw"] < _MIN_DRAWS:
        raise ValueError(f"log_evidence needs at least {_MIN_DRAWS} draws in each chain.")
    with activity("Estimating the evidence", progressbar):
        check_result(idata, model)
        objective = _prepared(model, posterior, rng)
        points = flat_draws(objective.variables, posterior)
        value, se = _bridge(*_log_density_ratios(objective, points, rng))
        probes = objective.probes(draws_as_sample(objective, posterior, rng))
        variance = sum(n.error(probe, rng).absolute ** 2 for n, probe in probes)
        for offset in (n.offsets.total(n.counts) for n in objective.normalisers if n.offsets):
            value, variance = value - offset.value, variance + offset.se**2
    return Evidence(float(value), float(np.sqrt(se**2 + variance)), float(np.sqrt(variance)))
