"""The one place that picks the kind of a term's normaliser."""

from pymc_iscl.normalisers.base import Normaliser
from pymc_iscl.normalisers.bound import BoundTerm
from pymc_iscl.normalisers.exact import ExactNormaliser
from pymc_iscl.normalisers.mcmc.normaliser import MCMCNormaliser
from pymc_iscl.normalisers.quadrature.normaliser import QuadratureNormaliser


def normaliser_for(bound: BoundTerm, absolute: bool) -> Normaliser:
    """With ``absolute``, the posterior depends on log Z itself, as in a mixture."""
    term = bound.term
    if term.needs_chains:
        return MCMCNormaliser(bound, absolute)
    if term.exact_log_z(term.energy.params) is not None:
        return ExactNormaliser(bound)
    return QuadratureNormaliser(bound)
