"""The Ising model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_iscl.distributions.core.family import FamilyDistribution
from pymc_iscl.distributions.core.observed import for_pymc, read_observed, refuse_values
from pymc_iscl.distributions.core.parameters import as_float_tensor, side_by_side
from pymc_iscl.distributions.fields.ising_family import IsingFamily
from pymc_iscl.distributions.fields.items import ItemNetwork


def _as_values(values: Any) -> tuple[int, int]:
    pair = np.asarray(values)
    if pair.shape != (2,) or pair.dtype.kind not in "biuf" or any(pair % 1) or pair[0] == pair[1]:
        raise ValueError(
            f"values must be two different whole numbers, as in (-1, 1); got {values}."
        )
    return int(pair.min()), int(pair.max())


class Ising(FamilyDistribution):
    """Vectors of d binary items that interact in pairs.

    log phi = sum of h_i x_i + sum over pairs i < j of J_ij x_i x_j.

    Parameters
    ----------
    name : str
    h : tensor_like
        A scalar, or (..., d). Leading axes vary by row; (..., 1) is one value for each row.
    J : tensor_like
        A scalar, a symmetric matrix (..., d, d) whose diagonal is ignored, or (..., E) with one
        entry for each pair: in the order of ``edges``, or else of ``np.triu_indices(d, 1)``.
    values : pair of int
        The two values of an item, such as ``(0, 1)`` or ``(-1, 1)``.
    edges : array_like, sparse matrix or networkx graph, optional
        The pairs that interact, (E, 2), by position or by column name; or an adjacency matrix.
        By default all pairs do.
    **kwargs
        As for any PyMC distribution: ``observed`` (..., d), ``dims``, ``shape`` and so on.
    """

    def __new__(
        cls, name: str, h: Any, J: Any, values: Sequence[int] = (0, 1), *args: Any, **kwargs: Any
    ) -> TensorVariable:
        observed, pair = kwargs.get("observed"), _as_values(values)
        data, labels = read_observed(name, observed, kwargs.get("dims"))
        kwargs |= {"items": kwargs.get("items", labels[-1]), "source": observed}
        if data is not None:
            seen = np.unique(data[~np.isnan(data)])
            remedy = f"Items must be {pair[0]} or {pair[1]}: recode the data"
            if len(seen) == 2 and not any(seen % 1):
                remedy += f", or pass values={_as_values(seen)}"
            refuse_values(name, data, pair, f"{remedy}.")
            kwargs |= {
                "typical": np.nan_to_num(data, nan=pair[0]),
                "observed": for_pymc(observed, data),
            }
        return super().__new__(cls, name, h, J, values, *args, **kwargs)

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        h: Any,
        J: Any,
        values: Sequence[int] = (0, 1),
        edges: Any = None,
        *,
        items: Any = None,
        source: Any = None,
        typical: np.ndarray | None = None,
        **kwargs: Any,
    ) -> TensorVariable:
        """The distribution outside a model. ``items`` names the d items of the data ``source``."""
        shape = kwargs.get("shape") if typical is None else typical.shape
        network = ItemNetwork(cls.__name__, h, 1, J, edges, items, shape, source)
        if (given := as_float_tensor(h, 1).type.shape)[-1] not in (1, network.size):
            raise ValueError(
                f"h has shape {given}, but {network.size} items need a scalar or a last axis of "
                f"{network.size}. For one value in each row, pass h[:, None]."
            )
        shared = given[-1] < network.size, network.shares_coupling
        family = IsingFamily(network.pairs, _as_values(values), network.names, shared)
        eta = side_by_side(network.follow(h, "h"), network.couplings)
        return super().dist(eta, family=family, typical=family.middle_event(typical), **kwargs)
