"""The distribution of an unnormalised log density."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_iscl.distributions.core.labels import follow
from pymc_iscl.distributions.core.observed import convert_observed
from pymc_iscl.distributions.core.random_variable import UnnormalizedRV, random_variable
from pymc_iscl.energy import Energy, Signature
from pymc_iscl.energy.relabelling import find_relabelling
from pymc_iscl.energy.trace import as_parameter
from pymc_iscl.pools.given import Pool
from pymc_iscl.supports import Permutations, Support
from pymc_iscl.supports.base import check_support
from pymc_iscl.term import Term


def _is_drawn_from(param: TensorVariable, support: Support) -> bool:
    """Whether a parameter holds whole events of a random variable on the same permutations."""
    op = param.owner and param.owner.op
    if isinstance(op, UnnormalizedRV):
        return isinstance(op.term.support, Permutations) and op.term.support.shape == support.shape
    if isinstance(op, Subtensor | AdvancedSubtensor | DimShuffle):
        source = param.owner.inputs[0]
        is_shuffle = isinstance(op, DimShuffle)
        last = op.new_order[-1] if is_shuffle else max(len(op.idx_list), source.ndim - 1)
        return last == source.ndim - 1 and _is_drawn_from(source, support)
    return False


def _with_standard(term: Term, params: Sequence[TensorVariable]) -> Term:
    """The term, told of any latent consensus on which its Z does not depend."""
    energy, support = term.energy, term.support
    for index, param in enumerate(params):
        suits = isinstance(support, Permutations) and energy.params[index].ndim == 1
        if suits and _is_drawn_from(param, support) and (found := find_relabelling(energy, index)):
            standard = Term(found.at_identity(energy), support, None, support.interior_point)
            return replace(term, standard=(found, standard))
    return term


class Unnormalized(pm.Distribution):
    """A distribution known up to its normaliser: phi(x | params) / Z(params).

    Parameters
    ----------
    name : str
    *params : tensor_like
        Each is (..., *core). Leading axes broadcast against the observations.
    log_phi : callable
        ``log_phi(x, *params)``, written in PyTensor for ONE observation. It returns a scalar.
    support : Support
        One of `pymc_iscl.supports`. It gives the shape of one observation.
    signature : str, optional
        Core dimensions, such as ``"(k),()->(d)"``. By default every parameter is a scalar.
    pool : Pool, optional
        Points for Zhat, used as given and never adapted. By default the pool is automatic.
    **kwargs
        As for any PyMC distribution: ``observed`` (..., *event), ``dims``, ``shape`` and so on.
    """

    rv_type = UnnormalizedRV
    rv_op = staticmethod(random_variable)

    def __new__(
        cls, name: str, *params: Any, support: Support, observed: Any = None, **kwargs: Any
    ) -> TensorVariable:
        check_support(support)
        if observed is not None:
            params = tuple(follow(param, observed) for param in params)
            dims = kwargs.get("dims")
            observed, kwargs["typical"] = convert_observed(name, observed, support, dims)
        if isinstance(support, Permutations) and np.ma.is_masked(observed):
            is_partial = (observed.mask.any(-1) & ~observed.mask.all(-1)).any()
            kwargs["completed"] = observed.data.astype("int64") if is_partial else None
        return super().__new__(cls, name, *params, support=support, observed=observed, **kwargs)

    @classmethod
    def dist(
        cls,
        *params: Any,
        log_phi: Callable[..., Any],
        support: Support,
        signature: str | None = None,
        pool: Pool | None = None,
        typical: np.ndarray | None = None,
        completed: np.ndarray | None = None,
        **kwargs: Any,
    ) -> TensorVariable:
        """The distribution outside a model. ``typical`` is an event at which samplers start."""
        check_support(support)
        if pool is not None and not isinstance(pool, Pool):
            raise TypeError(
                f"pool must be an iscl.Pool, such as Pool.draw(proposal, size): {pool!r}"
            )
        if pool is not None and pool.points.shape[1:] != support.shape:
            raise ValueError(
                f"The pool's points have shape {pool.points.shape[1:]}, but the events of "
                f"{support!r} have shape {support.shape}."
            )
        tensors = [as_parameter(param) for param in params]
        parsed = Signature.parse(signature, len(params), support.shape)
        if not params and callable(log_phi):
            # The parameters' shapes tell a pool of its rows, so an energy needs one.
            given, tensors, parsed = log_phi, [as_parameter(0.0)], replace(parsed, param_ndims=(0,))
            log_phi = lambda x, _: given(x)  # noqa: E731
        energy = Energy(log_phi, tensors, parsed, support.shape, support.argument_dtype)
        typical = support.interior_point if typical is None else typical
        term = Term(energy, support, pool, typical, completed)
        term = _with_standard(term, tensors) if pool is None else term
        return super().dist(tensors, term=term, **kwargs)
