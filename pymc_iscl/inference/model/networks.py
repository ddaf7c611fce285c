"""The networks of items in a model, and the variables that weigh their edges."""

from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Apply, Variable, graph_replace
from pytensor.graph.traversal import ancestors

from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.inference.model.log_density import random_nodes
from pymc_iscl.inference.model.variables import Variables


class Network:
    """The ``items`` of an Ising or ordinal variable, and its ``edges`` (E, 2) by position."""

    def __init__(self, model: pm.Model, node: Apply) -> None:
        self.model, self.name = model, node.outputs[1].name
        self.items, self.edges, columns = node.op.term.family.network()
        self._couplings = node.inputs[2][..., columns].reshape((-1, len(columns)))

    @cached_property
    def _generic(self) -> dict[str, np.ndarray]:
        """Values of the free variables at which no two couplings agree by accident."""
        variables = Variables(self.model, rng := np.random.default_rng(0))
        noise = rng.uniform(0.1, 0.5, len(variables.initial))
        return variables.natural(variables.initial + noise * variables.continuous)

    def _function(self, *graphs: Variable) -> ArrayFunction:
        inputs = {rv: rv.type() for rv in self.model.free_RVs}
        return ArrayFunction(list(inputs.values()), graph_replace(graphs, inputs, strict=False))

    @cached_property
    def rows(self) -> np.ndarray:
        """The first of the data's rows that has each distinct set of couplings."""
        [couplings] = self._function(self._couplings)(*self._generic.values())
        return np.sort(np.unique(couplings, axis=0, return_index=True)[1])

    def couplings(self, posterior: xr.Dataset) -> np.ndarray:
        """Those of `rows` at each draw: (draws, rows, E)."""
        function = self._function(self._couplings[self.rows])
        arrays = [posterior[name].transpose("chain", "draw", ...).values for name in self._generic]
        draws = np.ndindex(arrays[0].shape[:2])
        return np.array([function(*(array[i] for array in arrays))[0] for i in draws])

    def edges_of(self, variable: Variable) -> np.ndarray | None:
        """The edge that each place on a variable's last axis weighs, if each has one of its own."""
        if not variable.ndim or variable not in ancestors([self._couplings]):
            return None
        [value] = self._function(variable)(*self._generic.values())
        size, places = value.shape[-1], np.arange(value.shape[-1])
        # A coupling that is affine in one entry then spells out that entry's place.
        trials = (np.full(value.shape, x, variable.dtype) for x in (0, 1, 1 + places))
        graphs = (graph_replace(self._couplings, {variable: pt.constant(x)}) for x in trials)
        zero, one, spelled = self._function(*graphs)(*self._generic.values())
        rows, edges = np.nonzero(one != zero)
        found = (spelled - zero)[rows, edges] / (one - zero)[rows, edges] - 1
        pairs = np.unique([found.round(4), edges], axis=1)
        return pairs[1].astype(int) if np.array_equal(pairs[0], np.arange(size)) else None


def networks(model: pm.Model) -> list[Network]:
    families = {node: node.op.term.family for node in random_nodes(model)}
    return [Network(model, node) for node, each in families.items() if each and each.network()]
