"""A user's ``log_phi``, traced once: batching, and the exponential-family split."""

from pymc_iscl.energy.split import Split, find_split
from pymc_iscl.energy.trace import Energy, Signature

__all__ = ["Energy", "Signature", "Split", "find_split"]
