"""The methods of `fit` as objects, for those who want to set their options."""

from pymc_iscl.estimators.base import Method
from pymc_iscl.estimators.conditional.methods import (
    CompositeLikelihood,
    PseudoLikelihood,
    RatioMatching,
)
from pymc_iscl.estimators.contrastive.formula import FORMS, log_mean, point_costs
from pymc_iscl.estimators.contrastive.method import Contrastive
from pymc_iscl.estimators.registry import METHODS
from pymc_iscl.estimators.score.score_matching import DenoisingScoreMatching, ScoreMatching
from pymc_iscl.estimators.score.stein_kernel import KSD
from pymc_iscl.estimators.score.stein_ratio import SteinDensityRatio
from pymc_iscl.estimators.stochastic.methods import (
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
