"""The exponential random graph model as a PyMC distribution."""

from collections.abc import Sequence
from math import isqrt
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from pymc_iscl.distributions.core.family import FamilyDistribution
from pymc_iscl.distributions.core.labels import aligned, as_labels
from pymc_iscl.distributions.ergm.family import NetworkFamily
from pymc_iscl.distributions.ergm.formula import Formula
from pymc_iscl.distributions.ergm.observed import MISSING, read_networks
from pymc_iscl.distributions.ergm.statistic import NetworkTerm
from pymc_iscl.errors import UnsupportedError

MAX_ENTRIES_TO_IMPUTE = 500**2


class ERGM(FamilyDistribution):
    """An exponential random graph model: p(y) is proportional to exp(theta . statistics(y)).

    Its value is the adjacency matrix (n, n), in the order of the graph's nodes.

    Parameters
    ----------
    name : str
    theta : tensor_like (..., K)
        A coefficient for each statistic, in the order of `pymc_iscl.ergm.names`.
    terms : list
        Terms from `pymc_iscl.ergm`, such as ``[edges(), gwesp(0.5), nodematch("Grade")]``.
    observed : networkx graph or array_like (..., n, n), optional
        A graph, whose ties count whatever their attributes; an adjacency matrix of 0 and 1, dense
        or sparse; or a list of either, on the same nodes. Missing ties are imputed: NaN in a
        matrix, or edges whose attribute ``na`` is true.
    nodes : DataFrame, dict, networkx graph or int, optional
        Node attributes, with a row for each node, matched by the ids in its index or in a column.
        Without ``observed`` it defines the nodes.
    directed : bool, optional
        By default that of the graph; for a matrix, whether it is asymmetric.
    **kwargs
        As for any PyMC distribution.
    """

    def __new__(
        cls,
        name: str,
        theta: Any,
        terms: Sequence[NetworkTerm],
        *,
        observed: Any = None,
        nodes: Any = None,
        directed: bool | None = None,
        **kwargs: Any,
    ) -> TensorVariable:
        formula, values = _read(terms, observed, nodes, directed, kwargs.get("dims"))
        if values is not None:
            matrices = values.reshape(-1, *values.shape[-2:])
            densest = max(matrices, key=lambda matrix: np.count_nonzero(matrix == 1))
            kwargs["typical"] = formula.nodes.ties(densest == 1)
            if values.min() == MISSING:
                observed = _with_gaps(values, observed)
            elif not isinstance(observed, Variable):
                # PyMC would pass integers through int32.
                observed = values.view(bool)
        return super().__new__(cls, name, theta, formula, observed=observed, **kwargs)

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        theta: Any,
        terms: Sequence[NetworkTerm] | Formula,
        *,
        nodes: Any = None,
        directed: bool | None = None,
        typical: np.ndarray | None = None,
        **kwargs: Any,
    ) -> TensorVariable:
        """The distribution outside a model. ``typical`` are ties (E, 2) at which chains start."""
        formula = terms if isinstance(terms, Formula) else _read(terms, None, nodes, directed)[0]
        typical = np.empty((0, 2), np.int32) if typical is None else typical
        formula.check_custom(typical)
        family = NetworkFamily(formula, typical)
        theta = aligned(theta, [as_labels(formula.names)], "theta", "the statistics")
        return super().dist(theta, family=family, typical=typical, **kwargs)


def _read(
    terms: Sequence[NetworkTerm], observed: Any, nodes: Any, directed: bool | None, dims: Any = None
) -> tuple[Formula, np.ndarray | None]:
    node_set, values = read_networks(observed, nodes, directed, dims)
    return Formula(terms, node_set), values


def _with_gaps(values: np.ndarray, source: Any) -> np.ma.MaskedArray:
    """The matrices in the form from which PyMC imputes the missing ties."""
    if isinstance(source, Variable):
        raise ValueError("pm.Data cannot hold missing ties: pass the matrix itself.")
    if values.size > MAX_ENTRIES_TO_IMPUTE:
        raise UnsupportedError(
            f"Missing ties are imputed in networks of up to {isqrt(MAX_ENTRIES_TO_IMPUTE)} nodes, "
            "since each draw stores the whole matrix. Drop the nodes whose ties are unknown."
        )
    return np.ma.MaskedArray(values == 1, values == MISSING, dtype=np.int8)


def names(
    terms: Sequence[NetworkTerm],
    network: Any = None,
    *,
    nodes: Any = None,
    directed: bool | None = None,
) -> list[str]:
    """The names of the K coefficients, for use as coords. The arguments are as for `ERGM`."""
    return Formula(terms, read_networks(network, nodes, directed)[0]).names


def statistics(
    terms: Sequence[NetworkTerm], network: Any, *, nodes: Any = None, directed: bool | None = None
) -> pd.Series | pd.DataFrame:
    """The statistics of a network (K,), or of several (G, K). The arguments are as for `ERGM`."""
    formula, values = _read(terms, network, nodes, directed)
    if values is None or (values == MISSING).any():
        raise ValueError("Statistics need a network without missing ties.")
    table = pd.DataFrame(formula.statistics(values.reshape(-1, *values.shape[-2:])))
    table = table.set_axis(formula.names, axis=1)
    return table.iloc[0].rename(None) if values.ndim == 2 else table
