"""Bayesian inference in PyMC for models whose normalising constant is unknown."""

from pymc_iscl.backend import private as _private  # noqa: F401
from pymc_iscl.distributions import ergm
from pymc_iscl.distributions.com_poisson import COMPoisson
from pymc_iscl.distributions.core.spike_and_slab import SpikeAndSlab
from pymc_iscl.distributions.ergm import ERGM
from pymc_iscl.distributions.exponential_family import ExponentialFamily
from pymc_iscl.distributions.fields.ising import Ising
from pymc_iscl.distributions.fields.ordinal import OrdinalMRF
from pymc_iscl.distributions.fields.potts import Potts
from pymc_iscl.distributions.log_partition import log_partition
from pymc_iscl.distributions.strauss import Strauss
from pymc_iscl.distributions.unnormalized import Unnormalized
from pymc_iscl.errors import ISCLError
from pymc_iscl.estimators.expression import cost
from pymc_iscl.estimators.proposals.moving import MovingProposal
from pymc_iscl.estimators.proposals.optimal import OptimalProposal, optimal_pool
from pymc_iscl.inference.fitting.compare import compare_estimates
from pymc_iscl.inference.fitting.estimate import Estimate
from pymc_iscl.inference.fitting.fit import fit
from pymc_iscl.inference.fitting.grid import evaluate_grid
from pymc_iscl.inference.fitting.laplace import high_probability_region, laplace
from pymc_iscl.inference.results.diagnose import diagnose, summary
from pymc_iscl.inference.results.evidence import Evidence, log_evidence
from pymc_iscl.inference.results.goodness_of_fit import goodness_of_fit
from pymc_iscl.inference.results.inclusion import inclusion
from pymc_iscl.inference.results.saving import load_pools, save_pools
from pymc_iscl.inference.results.simulate import simulate
from pymc_iscl.inference.sampling.prepare import prepare
from pymc_iscl.inference.sampling.sample import sample
from pymc_iscl.inference.steps.gibbs import LatentGibbs
from pymc_iscl.plots import plot_coverage, plot_errors, plot_estimates, plot_grid
from pymc_iscl.plots.goodness_of_fit import plot_goodness_of_fit
from pymc_iscl.plots.network import plot_network
from pymc_iscl.pools.given import Pool

__all__ = [
    "ERGM",
    "COMPoisson",
    "Estimate",
    "Evidence",
    "ExponentialFamily",
    "ISCLError",
    "Ising",
    "LatentGibbs",
    "MovingProposal",
    "OptimalProposal",
    "OrdinalMRF",
    "Pool",
    "Potts",
    "SpikeAndSlab",
    "Strauss",
    "Unnormalized",
    "compare_estimates",
    "cost",
    "diagnose",
    "ergm",
    "errors",
    "estimators",
    "evaluate_grid",
    "fit",
    "goodness_of_fit",
    "high_probability_region",
    "inclusion",
    "laplace",
    "load_pools",
    "log_evidence",
    "log_partition",
    "optimal_pool",
    "plot_coverage",
    "plot_errors",
    "plot_estimates",
    "plot_goodness_of_fit",
    "plot_grid",
    "plot_network",
    "prepare",
    "sample",
    "save_pools",
    "simulate",
    "summary",
    "supports",
]
