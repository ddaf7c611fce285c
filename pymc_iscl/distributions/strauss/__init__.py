"""The Strauss point process."""

from pymc_iscl.distributions.strauss.distribution import Strauss

__all__ = ["Strauss"]
