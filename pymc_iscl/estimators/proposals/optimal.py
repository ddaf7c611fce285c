"""The independent proposal that estimates Z best at a set of parameter values."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pymc.util import get_random_generator

from pymc_iscl.arguments import whole_number
from pymc_iscl.energy import Energy, Signature
from pymc_iscl.energy.trace import as_parameter
from pymc_iscl.errors import EnergyError
from pymc_iscl.pools.base import log_sum
from pymc_iscl.pools.given import Pool, points_in_support
from pymc_iscl.supports import Support


def _check_initial(initial: Any) -> None:
    if not isinstance(initial, Pool):
        raise TypeError(
            "initial must be an iscl.Pool with many more points than size, such as "
            f"Pool.draw(proposal, 25 * size); got {initial!r}."
        )


def resample_optimally(
    energy: Energy,
    nodes: Sequence[np.ndarray],
    initial: Pool,
    size: int,
    invariant: bool,
    rng: np.random.Generator,
    support: Support | None = None,
) -> Pool:
    """Draws from ``initial`` with the density R / C, for parameters that are each (Q, *core)."""
    points, log_weights = initial.points, initial.log_weights
    if support is not None:
        points, log_weights = points_in_support(initial, support)
    log_phi = energy.evaluate(points[None], nodes)
    log_z = log_sum(log_phi + log_weights)
    for node in np.flatnonzero(~np.isfinite(log_z))[:1]:
        raise EnergyError(
            f"log Zhat is {log_z[node]} at the node {[values[node].tolist() for values in nodes]}. "
            "log_phi must be a number or -inf at every initial point, and finite at some."
        )
    shifts = log_z[:, None] * invariant

    def log_r(log_phi: np.ndarray) -> np.ndarray:
        return log_sum(2 * (log_phi - shifts).T) / 2

    log_rho = log_r(log_phi) + log_weights
    log_c = log_sum(log_rho)
    picks = rng.choice(initial.size, size, p=np.exp(log_rho - log_c))
    return Pool(points[picks], log_q=lambda x: log_r(energy.evaluate(x[None], nodes)) - log_c)


def _columns(log_phi: Callable[..., Any], nodes: Any, signature: str | None) -> list[np.ndarray]:
    """Each parameter's values (Q, *core) at the nodes."""
    if len(nodes) == 0:
        raise ValueError("nodes is empty. Give some parameter values near the expected estimate.")
    if signature is None:
        arguments = inspect.signature(log_phi).parameters.values()
        required = [a.kind for a in arguments if a.default is a.empty]
        is_single = len(required) == 2 and inspect.Parameter.VAR_POSITIONAL not in required
    else:
        is_single = signature.split("->")[0].count("(") == 1
    if is_single and not (isinstance(nodes[0], tuple) and len(nodes[0]) == 1):
        nodes = [(node,) for node in nodes]
    try:
        rows = [node if np.iterable(node) else (node,) for node in nodes]
        return [np.array(column, dtype=float) for column in zip(*rows, strict=True)]
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Each node must hold one value of every parameter of log_phi, in order ({error})."
        ) from error


def optimal_pool(
    log_phi: Callable[..., Any],
    nodes: Any,
    *,
    initial: Pool,
    size: int,
    invariant: bool = True,
    signature: str | None = None,
    random_seed: Any = None,
) -> Pool:
    """A small pool with the least summed variance of Zhat at some parameter values.

    It is resampled from a large one, in proportion to R = sqrt(sum over nodes of (phi / Zhat)^2).
    The errors that are later reported for it leave out the noise of the large pool.

    Parameters
    ----------
    log_phi : callable
        ``log_phi(x, *params)``, written in PyTensor for one observation.
    nodes : sequence of length Q
        Each a tuple of the parameters, or the value itself if there is one parameter.
    initial : Pool
        Many more points than ``size``, all in the support of phi.
    size : int
    invariant : bool
        False gives the form of Martino, Scaffidi-Domianello and Mangano, without the division by
        Zhat. It changes if phi is multiplied by a function of the parameters.
    signature : str, optional
        As for `Unnormalized`. By default the shapes are those of a node.
    random_seed : int or Generator, optional

    Returns
    -------
    Pool
        Its density can be evaluated, so it serves as ``reference``, ``auxiliary`` or ``pool``.
    """
    _check_initial(initial)
    size, event = whole_number("size", size, 2), initial.points.shape[1:]
    columns = _columns(log_phi, list(getattr(nodes, "values", nodes)), signature)
    parsed = Signature(tuple(column.ndim - 1 for column in columns), len(event))
    if signature is not None and Signature.parse(signature, len(columns), event) != parsed:
        raise ValueError(f"The nodes have the signature {parsed}, not {signature}.")
    tensors = [as_parameter(column[0]) for column in columns]
    energy = Energy(log_phi, tensors, parsed, event, initial.points.dtype.name)
    rng = get_random_generator(random_seed, copy=False)
    return resample_optimally(energy, columns, initial, size, invariant, rng)


@dataclass(frozen=True, eq=False)
class OptimalProposal:
    """The iterated scheme, for use as ``reference=`` or ``auxiliary=`` in `fit`.

    Each round builds `optimal_pool` on the nodes, takes some steps down the cost, and adds the
    iterates to the nodes. The last pool is frozen for the estimate.

    Parameters
    ----------
    size : int
    initial : Pool, optional
        By default 25 times ``size`` draws from a density fitted to the data.
    region : dict, optional
        ``{variable: (lower, upper)}``, from which the first nodes are drawn uniformly. Other
        variables are drawn around the estimate that GA gives on the initial pool.
    n_nodes, steps, rounds : int
        The first nodes, the steps in a round, and the most rounds.
    tolerance : float
        Stop once a round moves the iterate by less than this, in standard deviations.
    invariant : bool
        As in `optimal_pool`.
    """

    size: int
    _: KW_ONLY
    initial: Pool | None = None
    region: Mapping[str, tuple[ArrayLike, ArrayLike]] | None = None
    n_nodes: int = 5
    steps: int = 3
    rounds: int = 5
    tolerance: float = 0.5
    invariant: bool = True

    def __post_init__(self) -> None:
        for name, least in (("size", 2), ("n_nodes", 1), ("steps", 1), ("rounds", 0)):
            whole_number(name, getattr(self, name), least)
        if not (isinstance(self.tolerance, Real) and float(self.tolerance) >= 0):
            raise ValueError(f"tolerance must be a number of at least 0; got {self.tolerance!r}.")
        if self.initial is not None:
            _check_initial(self.initial)
