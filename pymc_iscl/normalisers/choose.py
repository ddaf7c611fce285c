"""The one place that picks the kind of a term's normaliser."""

from collections.abc import Sequence
from dataclasses import dataclass

from pymc_iscl.normalisers.base import Normaliser
from pymc_iscl.normalisers.bound import BoundTerm
from pymc_iscl.normalisers.exact import ExactNormaliser
from pymc_iscl.normalisers.mcmc.normaliser import MCMCNormaliser
from pymc_iscl.normalisers.moments.form import FamilyForm, form_of
from pymc_iscl.normalisers.moments.normaliser import MomentNormaliser
from pymc_iscl.normalisers.quadrature.normaliser import QuadratureNormaliser
from pymc_iscl.pools.mcmc.snapshot import PoolSnapshot
from pymc_iscl.supports import FiniteSupport

# Parameters: from which moments are the cheaper, and up to which a chain pool still has a chance,
# for one observation and for many.
_MANY, _MOST_FOR_ONE, _MOST_FOR_MANY = 13, 24, 200
# Each row has a covariance of its own.
_MAX_ROWS, _MAX_ENTRIES = 16, 2**26
# Seconds for an exact gradient, past which simulation is quicker: for a posterior, and for a fit.
_SLOW_TO_SAMPLE, _SLOW_TO_FIT = 1e-4, 5e-3


@dataclass(frozen=True)
class Use:
    """A term's place in its model.

    It is ``absolute`` if the posterior depends on log Z itself, as in a mixture. Its parameters
    depend on ``n_free`` entries of the model's variables.
    """

    bound: BoundTerm
    absolute: bool
    is_observed: bool
    n_free: int


def _plain(use: Use) -> Normaliser:
    term = use.bound.term
    if term.needs_chains:
        return MCMCNormaliser(use.bound, use.absolute)
    if term.exact_log_z(term.energy.params) is not None:
        return ExactNormaliser(use.bound)
    return QuadratureNormaliser(use.bound)


def _form(use: Use) -> FamilyForm | None:
    """The term as an exponential family, if moments can serve it."""
    bound, term = use.bound, use.bound.term
    can_simulate = term.needs_chains or term.family or isinstance(term.support, FiniteSupport)
    if use.absolute or not use.is_observed or term.pool or not can_simulate:
        return None
    if bound.rows.n_rows > _MAX_ROWS or isinstance(term.snapshots.offered, PoolSnapshot):
        return None
    form = form_of(bound)
    return form if form and bound.rows.n_rows * form.size**2 <= _MAX_ENTRIES else None


def _wants_moments(use: Use, samples: bool) -> bool:
    if use.n_free < _MANY or not (form := _form(use)) or form.size < _MANY:
        return False
    term = use.bound.term
    if term.needs_chains:
        return True
    if term.family:
        seconds = 1e-9 * term.census[0].size if term.census else term.family.exact_seconds
    else:
        seconds = 1e-9 * form.size * term.support.n_states  # type: ignore[attr-defined]
    # With few observations the misfit would send it back to the exact sum.
    is_plenty = use.bound.counts.min() >= min(use.n_free, form.size)
    return is_plenty and seconds > (_SLOW_TO_SAMPLE if samples else _SLOW_TO_FIT)


def normalisers_for(uses: Sequence[Use], samples: bool) -> list[Normaliser]:
    """``samples`` says that they serve a posterior, which takes many more gradients than a fit."""
    wants = [_wants_moments(use, samples) for use in uses]
    if any(wants):
        # One search for the mode serves all the terms that simulate, so they are of one kind.
        forms = {
            use: _form(use)
            for use, wanted in zip(uses, wants, strict=True)
            if wanted or use.bound.term.needs_chains
        }
        if all(forms.values()):
            return [MomentNormaliser(f) if (f := forms.get(use)) else _plain(use) for use in uses]
    return list(map(_plain, uses))


def fallbacks_for(uses: Sequence[Use]) -> list[Normaliser] | None:
    """Dearer normalisers for a model beyond the reach of moments, unless they have no hope."""
    for use in uses:
        most = _MOST_FOR_MANY if use.bound.counts.min() >= 20 else _MOST_FOR_ONE
        if use.bound.term.needs_chains and use.n_free > most:
            return None
    return list(map(_plain, uses))
