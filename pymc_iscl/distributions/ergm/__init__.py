"""Terms of exponential random graph models, with statnet's names and values."""

from pymc_iscl.distributions.ergm.covariates import *  # noqa: F403
from pymc_iscl.distributions.ergm.custom import Network as Network
from pymc_iscl.distributions.ergm.custom import term as term
from pymc_iscl.distributions.ergm.distribution import ERGM as ERGM
from pymc_iscl.distributions.ergm.distribution import names as names
from pymc_iscl.distributions.ergm.distribution import statistics as statistics
from pymc_iscl.distributions.ergm.terms import *  # noqa: F403
