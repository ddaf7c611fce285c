"""The methods of `fit` as objects, for those who want to set their options."""

from pymc_iscl.estimators.base import Method
from pymc_iscl.estimators.contrast import FORMS, log_mean, point_costs
from pymc_iscl.estimators.contrastive import Contrastive
from pymc_iscl.estimators.registry import METHODS

__all__ = ["FORMS", "METHODS", "Contrastive", "Method", "log_mean", "point_costs"]
