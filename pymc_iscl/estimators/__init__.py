"""The methods of `fit` as objects, for those who want to set their options."""

from pymc_iscl.estimators.base import Method
from pymc_iscl.estimators.conditional import CompositeLikelihood, PseudoLikelihood, RatioMatching
from pymc_iscl.estimators.contrast import FORMS, log_mean, point_costs
from pymc_iscl.estimators.contrastive import Contrastive
from pymc_iscl.estimators.registry import METHODS
from pymc_iscl.estimators.score_matching import DenoisingScoreMatching, ScoreMatching
from pymc_iscl.estimators.stein_kernel import KSD
from pymc_iscl.estimators.stein_ratio import SteinDensityRatio
from pymc_iscl.estimators.stochastic import (
    ContrastiveDivergence,
    Moments,
    OneStep,
    PersistentContrastiveDivergence,
    StochasticApproximation,
)

__all__ = [
    "FORMS",
    "KSD",
    "METHODS",
    "CompositeLikelihood",
    "Contrastive",
    "ContrastiveDivergence",
    "DenoisingScoreMatching",
    "Method",
    "Moments",
    "OneStep",
    "PersistentContrastiveDivergence",
    "PseudoLikelihood",
    "RatioMatching",
    "ScoreMatching",
    "SteinDensityRatio",
    "StochasticApproximation",
    "log_mean",
    "point_costs",
]
