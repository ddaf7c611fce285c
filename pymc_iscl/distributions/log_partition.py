"""log Zhat from a given pool, as an expression for any graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.distributions.core.marker import TermMarker
from pymc_iscl.energy import Energy, Signature
from pymc_iscl.energy.trace import as_parameter
from pymc_iscl.pools.given import Pool
from pymc_iscl.pools.log_z.graph import log_z_graph
from pymc_iscl.supports import Support
from pymc_iscl.term import Term


class _PoolSupport(Support):
    """Wherever a pool's proposal is positive. Only the pool's points are ever tested."""

    def __init__(self, pool: Pool) -> None:
        self.shape, self.dtype = pool.points.shape[1:], pool.points.dtype.name
        self._centre = pool.points[pool.log_q.argmax()]

    def __repr__(self) -> str:
        return "the pool"

    @property
    def interior_point(self) -> np.ndarray:
        return np.asarray(self._centre)

    def contains(self, x: Any) -> Any:
        return (abs(x) < np.inf).all(self.event_axes)


class _BareTerm(Term):
    """A term without an observation, so that its log density is -log Z."""

    def log_phi(self, x: TensorVariable, params: Sequence[TensorVariable]) -> TensorVariable:
        cores = zip(params, self.energy.signature.param_ndims, strict=True)
        return pt.zeros_like(pt.add(0, *(p[(..., *[0] * ndim)] for p, ndim in cores)), "float64")


def log_partition(
    log_phi: Callable[..., Any], *params: Any, pool: Pool, signature: str | None = None
) -> TensorVariable:
    """log Zhat(params), as a deterministic and differentiable PyTensor expression.

    Parameters
    ----------
    log_phi : callable
        ``log_phi(x, *params)``, written in PyTensor for one observation.
    *params : tensor_like
        Each is (..., *core); the leading axes broadcast against each other.
    pool : Pool
        M points, all of them in the support of phi.
    signature : str, optional
        The core dimensions, such as ``"(k),()->()"``. By default all parameters are scalars.

    Returns
    -------
    TensorVariable
        With the broadcast batch shape of ``params``. Where it enters a model's log density,
        `sample`, `fit` and `diagnose` measure its error, as they do for any given pool.
    """
    if not isinstance(pool, Pool):
        raise TypeError(
            f"pool must be an iscl.Pool, such as Pool.draw(proposal, size); got {pool!r}."
        )
    tensors, event_shape = [as_parameter(param) for param in params], pool.points.shape[1:]
    parsed = Signature.parse(signature, len(params), event_shape)
    energy = Energy(log_phi, tensors, parsed, event_shape, pool.points.dtype.name)
    support = _PoolSupport(pool)
    term = _BareTerm(energy, support, pool, support.interior_point)
    tables = map(pt.constant, (pool.points, pool.log_weights))
    nothing = pt.constant(np.full(event_shape, np.nan))
    logp = term.log_phi(nothing, tensors) - log_z_graph(energy, tensors, *tables)
    return -TermMarker(term)(logp, logp.sum(), nothing, *tensors)
