"""Frozen points and their density."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.distributions.shape_utils import change_dist_size
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RNGConsumerOp

from pymc_iscl.arguments import whole_number
from pymc_iscl.backend.evaluate import ArrayFunction, is_data
from pymc_iscl.numerics.arrays import chunks
from pymc_iscl.supports import Support


def _check_proposal(proposal: Any) -> None:
    owner = getattr(proposal, "owner", None)
    if owner is None or not isinstance(owner.op, RNGConsumerOp):
        raise TypeError(
            f"A proposal is a PyMC distribution, such as pm.Normal.dist(0, 3); got {proposal!r}."
        )


def _proposal_density(proposal: TensorVariable, dtype: np.dtype) -> ArrayFunction:
    """The log density of a batch of draws; one draw of the proposal is one point."""
    points = pt.tensor(dtype=dtype.name, shape=(None,) * (proposal.ndim + 1))
    log_q = pm.logp(proposal, points, warn_rvs=False)
    return ArrayFunction([points], [log_q.sum(tuple(range(1, log_q.ndim)))])


class Pool:
    """Points drawn independently from a normalised density q, and held fixed.

    Parameters
    ----------
    points : array_like, (M, *event)
    proposal : TensorVariable, optional
        The PyMC distribution of one point, such as ``pm.Normal.dist(0, 3)``.
    log_q : array_like (M,) or callable, optional
        In place of ``proposal``: log q at the points, or a function from an array of points
        (n, *event) to log q (n,). A contrastive cost needs q at the data, so it needs a function.

    Attributes
    ----------
    points : ndarray, (M, *event)
    log_q : ndarray, (M,)
    log_weights : ndarray, (M,)
        ``-log_q - log M``, so that Zhat is the weighted sum of phi.
    """

    def __init__(
        self,
        points: ArrayLike,
        proposal: TensorVariable | None = None,
        log_q: ArrayLike | Callable[[np.ndarray], ArrayLike] | None = None,
    ) -> None:
        if (proposal is None) == (log_q is None):
            raise TypeError("Give the density of the points as either proposal= or log_q=.")
        array = np.asarray(points)
        self.points = array.astype("int64" if array.dtype.kind in "biu" else "float64")
        if array.ndim == 0 or len(array) < 2 or not np.isfinite(self.points).all():
            raise ValueError("A pool needs an array of at least 2 points, all finite.")
        self._density = log_q if callable(log_q) else None
        self._proposal = proposal
        if proposal is not None:
            _check_proposal(proposal)
            if proposal.ndim > array.ndim - 1:
                raise ValueError(
                    f"One draw of the proposal has {proposal.ndim} dimension(s), but one point "
                    f"has shape {array.shape[1:]}. The first axis of points counts the points."
                )
        self.log_q = self.log_density(self.points) if self.has_density else np.array(log_q, float)
        if self.log_q.shape != (self.size,):
            raise ValueError(
                f"log_q must have one value per point, shape ({self.size},); "
                f"got {self.log_q.shape}."
            )
        if not np.isfinite(self.log_q).all():
            raise ValueError(
                f"log q is not finite at {np.sum(~np.isfinite(self.log_q))} of the points. They "
                "must be draws from q: check the proposal's parameters and its support."
            )
        self.log_weights = -self.log_q - np.log(self.size)
        for frozen in (self.points, self.log_q, self.log_weights):
            frozen.flags.writeable = False

    @classmethod
    def draw(cls, proposal: TensorVariable, size: int, random_seed: Any = None) -> "Pool":
        """Draw ``size`` independent points, each one draw of a PyMC distribution."""
        _check_proposal(proposal)
        if not all(is_data(param) for param in _leaf_parameters(proposal)):
            raise ValueError("A proposal must have fixed parameters, not model variables.")
        batch = change_dist_size(proposal, (whole_number("size", size, 2),), expand=True)
        return cls(pm.draw(batch, random_seed=random_seed, mode="FAST_COMPILE"), proposal=proposal)

    @property
    def size(self) -> int:
        return len(self.points)

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"Pool({self.size} points of shape {self.points.shape[1:]})"

    @property
    def has_density(self) -> bool:
        """Whether q can be evaluated at other points."""
        return self._proposal is not None or self._density is not None

    @cached_property
    def _proposal_density(self) -> ArrayFunction:
        padding = self.points.ndim - 1 - self._proposal.ndim  # type: ignore[union-attr]
        shape = self.points.shape[1 : 1 + padding]
        proposal = (
            change_dist_size(self._proposal, shape, expand=True) if padding else self._proposal
        )
        return _proposal_density(proposal, self.points.dtype)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """log q (n,) at any points (n, *event)."""
        if self._density is not None:
            return np.array(self._density(points), dtype=float)
        if self._proposal is None:
            raise ValueError(
                "This pool knows q only at its own points. Build it with proposal=, or with a "
                "function for log_q=."
            )
        return self._proposal_density(points)[0].astype(float)


def _leaf_parameters(distribution: TensorVariable) -> list[TensorVariable]:
    """The tensor inputs of a distribution, looking through unnamed component distributions."""
    leaves = []
    for param in distribution.owner.inputs:
        if param.owner and isinstance(param.owner.op, RNGConsumerOp) and param.name is None:
            leaves += _leaf_parameters(param)
        elif isinstance(param, TensorVariable):
            leaves.append(param)
    return leaves


def points_in_support(pool: Pool, support: Support) -> tuple[np.ndarray, np.ndarray]:
    """A pool's points and log weights. Points outside the support count as phi = 0."""
    if (pool.points.dtype.kind == "f") != (support.dtype == "float64") and np.any(pool.points % 1):
        raise ValueError(f"The pool has fractional points, but the support is {support!r}.")
    inside = np.concatenate([support.contains(pool.points[rows]) for rows in chunks(pool.size, 64)])
    if not inside.any():
        raise ValueError(
            f"No point of the pool lies in {support!r}. Use a proposal that covers it."
        )
    points = np.where(
        np.expand_dims(inside, support.event_axes), pool.points, pool.points[inside.argmax()]
    )
    return points.astype(support.argument_dtype), np.where(inside, pool.log_weights, -np.inf)
