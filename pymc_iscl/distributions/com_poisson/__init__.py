"""The Conway-Maxwell-Poisson distribution."""

from pymc_iscl.distributions.com_poisson.distribution import COMPoisson

__all__ = ["COMPoisson"]
