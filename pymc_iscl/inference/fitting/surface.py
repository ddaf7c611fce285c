"""What an estimate optimised, kept so that it can be explored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from pymc_iscl.estimators.base import PartitionEstimate
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.inference.model.variables import Variables
from pymc_iscl.normalisers.base import Normaliser
from pymc_iscl.numerics.optimise import Optimum, ValueAndGradient
from pymc_iscl.pools.base import Targets


@dataclass(frozen=True, eq=False)
class Surface:
    """Where an estimate lies on the unconstrained scale, and what it maximised, if anything.

    ``covariance`` is in the coordinates of ``optimum.root``, where minus the Hessian is the
    identity. ``data`` is the digest of the model's data at the time. ``partitions`` gives each
    term's estimate of Z at a point.
    """

    variables: Variables
    optimum: Optimum
    covariance: np.ndarray
    data: tuple
    function: ValueAndGradient | None = None
    partitions: Callable[[np.ndarray], dict[str, PartitionEstimate]] | None = None

    @property
    def own_root(self) -> np.ndarray:
        """The rows of the root that belong to the model's variables."""
        return self.optimum.root[: len(self.variables.initial)]

    @property
    def basis(self) -> np.ndarray:
        """Orthonormal directions along the root, in which the costs' own scalars stay optimal."""
        extra, own = len(self.optimum.point) - len(self.own_root), self.own_root
        if not extra:
            return np.eye(own.shape[1])
        rows = own / np.abs(own).sum(1, keepdims=True).clip(1e-300)
        return np.linalg.svd(rows, full_matrices=False)[2][: own.shape[1] - extra].T

    @property
    def spread(self) -> np.ndarray:
        """A root (P, n) of the covariance of the unconstrained variables."""
        values, vectors = np.linalg.eigh(self.basis.T @ self.covariance @ self.basis)
        return self.own_root @ self.basis @ vectors * np.sqrt(np.maximum(values, 0))


def adaptive_partitions(
    objective: LogDensity, seed: int
) -> Callable[[np.ndarray], dict[str, PartitionEstimate]]:
    """log Zhat from an objective's own pools, with the error that their replicates show."""

    @cache
    def standard_error(normaliser: Normaliser) -> Callable[[Targets], np.ndarray]:
        return normaliser.standard_error(np.random.default_rng(seed))

    def partitions(point: np.ndarray) -> dict[str, PartitionEstimate]:
        found = {}
        for n, targets in zip(objective.normalisers, objective.targets(point[None]), strict=True):
            log_z = n.log_z(targets)[0] + (n.offsets.of_rows if n.offsets else 0)
            error = standard_error(n)(targets)
            found[n.name] = PartitionEstimate(log_z[n.rows.row_of], error[n.rows.row_of], np.nan)
        return found

    return partitions
