"""Recognise an energy of permutations that sees a parameter only as a way to label the items.

A distance to a consensus ranking is one. Its Z is the same at every consensus, so one small pool
serves them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_iscl.energy.trace import Energy, Signature, as_parameter

_PROBES = 4096


def _relabel(x: TensorVariable, labels: TensorVariable, of_values: bool) -> TensorVariable:
    inverse = pt.argsort(labels)
    return inverse[x] if of_values else x[inverse]


@dataclass(frozen=True)
class Relabelling:
    """Parameter ``index`` renames the items: the values of an ordering, or the places of ranks."""

    index: int
    of_values: bool

    def others(self, params: Sequence[TensorVariable]) -> list[TensorVariable]:
        """The remaining parameters, of which an energy needs at least one."""
        return [p for i, p in enumerate(params) if i != self.index] or [as_parameter(0.0)]

    def standardise(
        self, energy: Energy, x: TensorVariable, params: Sequence[TensorVariable]
    ) -> TensorVariable:
        """A batch of events, under the labels in which the parameter is the identity."""
        graph = _relabel(energy.x, energy.params[self.index], self.of_values)
        return energy.bind(pt.specify_shape(graph, energy.event_shape), params, {energy.x: x})

    def at_identity(self, energy: Energy) -> Energy:
        """The energy as a function of the other parameters."""
        identity = pt.constant(np.arange(energy.event_shape[0]))

        def log_phi(x: TensorVariable, *params: TensorVariable) -> TensorVariable:
            every = [*params[: self.index], identity, *params[self.index :]]
            return energy(x, every[: len(energy.params)])

        params = self.others(energy.params)
        signature = Signature(tuple(param.ndim for param in params), 1)
        return Energy(log_phi, params, signature, energy.event_shape, energy.x.dtype)


def find_relabelling(energy: Energy, index: int) -> Relabelling | None:
    """Test the symmetry at random, with events at every distance from the parameter."""
    others = [param for i, param in enumerate(energy.params) if i != index]
    if any(None in p.type.shape or p.dtype != "float64" for p in others):
        return None
    rng, [n] = np.random.default_rng(0), energy.event_shape
    identity = np.tile(np.arange(n), (_PROBES, 1))
    near = np.argsort(identity + rng.normal(0, np.geomspace(0.1, 10 * n, _PROBES), (n, _PROBES)).T)
    # An energy may single out the identity, as one with a term for a fixed order does.
    near[0], labels = identity[0], rng.permuted(identity, axis=1)
    # Values of either sign and of many sizes, of which most suit a bounded parameter.
    shapes = [(_PROBES, *param.type.shape) for param in others]
    params = [rng.random(shape) * rng.choice([1, 1, 1, 30, -3], shape) for shape in shapes]

    def log_phi(x: np.ndarray, parameter: np.ndarray) -> np.ndarray:
        return energy.evaluate(x[:, None], [*params[:index], parameter, *params[index:]])

    expected = log_phi(near, identity)
    for of_values, pair in ((False, (near, labels)), (True, (labels, near))):
        found = log_phi(np.take_along_axis(*pair, axis=1), labels)
        agrees = np.allclose(found, expected, 1e-10, 1e-10, equal_nan=True)
        if agrees and np.isfinite(expected).mean() > 0.1:
            return Relabelling(index, of_values)
    return None
