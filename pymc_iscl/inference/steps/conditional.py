"""A latent variable, or the missing part of an observed one, and the factors that depend on it."""

from abc import ABC, abstractmethod

import numpy as np
import pymc as pm
from pymc.distributions.distribution import PartialObservedRV
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.math import Sum

from pymc_iscl.backend.evaluate import evaluate
from pymc_iscl.inference.model.variables import Variables

# The model's value variables, by name.
type Point = dict[str, np.ndarray]


def whole_of(rv: Variable) -> Variable:
    """The variable of which ``rv`` is the missing part, or ``rv`` itself."""
    return rv.owner.inputs[0] if isinstance(rv.owner.op, PartialObservedRV) else rv


def free_entries(rv: Variable, shape: tuple[int, ...]) -> np.ndarray:
    """Which entries of its `whole_of` a variable of some shape fills."""
    return np.ones(shape, bool) if whole_of(rv) is rv else evaluate(rv.owner.inputs[1])


def _summands(factor: Variable) -> Variable:
    while factor.owner is not None and isinstance(factor.owner.op, Sum):
        factor = factor.owner.inputs[0]
    return factor


class Conditional(ABC):
    """Redraws one variable given all the others. It fills the ``free`` entries of ``whole``."""

    # Whether its children tell of single entries, and whether it changes a log Z that has no pool.
    has_evidence = needs_pools = False

    def __init__(self, model: pm.Model, rv: Variable) -> None:
        self.whole, var = whole_of(rv), model.rvs_to_values[rv]
        self.name, self.term = var.name, self.whole.owner.op.term
        self.params = model.replace_rvs_by_values(self.whole.owner.inputs[2:])
        owners = [each for each in model.basic_RVs if each.owner is not rv.owner] + model.potentials
        factors = model.logp(owners, sum=False) if owners else []
        self.children = [_summands(factor) for factor in factors if var in ancestors([factor])]
        variables = Variables(model, np.random.default_rng(0))
        self.initial = variables.values(variables.initial)
        self.free = free_entries(rv, self.initial[self.name].shape)
        self._values = np.zeros(self.free.shape, dtype=var.dtype)
        if self.whole is not rv:
            self._values[~self.free] = evaluate(model.rvs_to_values[rv.owner.outputs[0]])

    def values_at(self, point: Point) -> np.ndarray:
        """The whole variable, with its observed entries."""
        values = self._values.copy()
        values[self.free] = point[self.name].ravel()
        return values

    def moved(self, point: Point, values: np.ndarray) -> Point:
        old, entries = point[self.name], values.reshape(self.free.shape)[self.free]
        return point | {self.name: entries.reshape(old.shape).astype(old.dtype)}

    def guess(self, point: Point, rng: np.random.Generator) -> Point:
        """A value from which to start."""
        return point

    @abstractmethod
    def reset_tuning(self) -> None: ...

    @abstractmethod
    def redraw(self, point: Point, rng: np.random.Generator, tune: bool) -> tuple[Point, float]:
        """A new point, and the mean chance with which the proposals were accepted."""
