"""A model's free variables as one flat vector on the unconstrained scale."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import find_rng_nodes, replace_rng_nodes, replace_vars_in_graphs, reseed_rngs
from pytensor.graph import Variable, clone_replace
from pytensor.graph.traversal import explicit_graph_inputs

from pymc_iscl.backend.evaluate import ArrayFunction, has_dims, like, unambiguous, without_dims


def _initial_values(
    model: pm.Model, strategies: dict[Any, Any]
) -> Callable[[np.random.Generator], list[np.ndarray]]:
    """``model.initial_point``, without its compilation."""
    graphs = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values | strategies,
        return_transformed=True,
    )
    graphs = replace_rng_nodes(graphs)
    function, streams = ArrayFunction([], graphs, simplify=not strategies), find_rng_nodes(graphs)

    def values(rng: np.random.Generator) -> list[np.ndarray]:
        reseed_rngs(streams, int(rng.integers(2**30)))
        return function()

    return values


def _is_easy_to_draw(rv: Variable) -> bool:
    """Whether a variable has one of PyMC's or PyTensor's own proper continuous distributions."""
    module = type(rv.owner.op).__module__
    is_common = module.endswith(("random.basic", ".continuous", ".multivariate", ".truncated"))
    is_improper = rv.owner.op.name in ("flat", "half_flat", "icar", "car")
    return is_common and not is_improper and rv.dtype.startswith("float")


class Variables:
    """Converts between flat points (P,), PyMC's value variables and the natural scale."""

    def __init__(self, model: pm.Model, rng: np.random.Generator) -> None:
        self.model, self.rvs = model, list(model.free_RVs)
        self.inputs = [model.rvs_to_values[rv] for rv in self.rvs]
        values = _initial_values(model, {})(rng)
        self._shapes = [value.shape for value in values]
        sizes = [value.size for value in values]
        self._slices = [slice(end - n, end) for end, n in zip(np.cumsum(sizes), sizes, strict=True)]
        self.initial = self.join(values)
        self.owner = np.repeat(np.arange(len(sizes)), sizes)
        self.continuous = np.array([v.dtype.startswith("float") for v in self.inputs])[self.owner]

    @cached_property
    def _prior_values(self) -> Callable[[np.random.Generator], list[np.ndarray]]:
        drawn = filter(_is_easy_to_draw, self.rvs)
        return _initial_values(self.model, dict.fromkeys(drawn, "prior"))

    def prior_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws (count, P) of the prior; an entry that has none lies around its initial value."""
        points = np.array([self.join(self._prior_values(rng)) for _ in range(count)])
        is_drawn = np.array([_is_easy_to_draw(rv) for rv in self.rvs])[self.owner]
        return points + rng.standard_cauchy(points.shape) * (self.continuous & ~is_drawn)

    def used_by(self, graphs: list[Variable]) -> np.ndarray:
        """Which entries of a point belong to variables on which some graphs depend."""
        used = set(explicit_graph_inputs(graphs))
        return np.array([var in used for var in self.inputs])[self.owner]

    def split(self, point: np.ndarray) -> list[np.ndarray]:
        return [
            point[s].reshape(shape) for s, shape in zip(self._slices, self._shapes, strict=True)
        ]

    @staticmethod
    def join(values: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(value.ravel() for value in values)])

    def gradients(self, value: Variable) -> list[Variable]:
        """The graphs of a scalar's gradient in each continuous variable."""
        continuous = [var for var in self.inputs if var.dtype.startswith("float")]
        if not any(map(has_dims, continuous)):
            return pt.grad(value, continuous, disconnected_inputs="ignore")
        # Operations on named dimensions have gradients only once they are lowered to tensors.
        plain = {var: without_dims(var).type() for var in continuous}
        [value] = unambiguous([clone_replace(value, {v: like(t, v) for v, t in plain.items()})])
        gradients = pt.grad(value, list(plain.values()), disconnected_inputs="ignore")
        return clone_replace(gradients, {t: without_dims(v) for v, t in plain.items()})

    def as_gradient(self, parts: list[np.ndarray]) -> np.ndarray:
        """The values of `gradients` as one vector (P,), which is zero for discrete variables."""
        gradient = np.zeros(len(self.initial))
        gradient[self.continuous] = self.join(parts)
        return gradient

    def function(self, outputs: Any, simplify: bool = True) -> Any:
        """Graphs of the value variables as a function of a flat point."""
        function = ArrayFunction(self.inputs, outputs, simplify)
        return lambda point: function(*self.split(point))

    @cached_property
    def _to_natural(self) -> Any:
        return self.function(self.model.replace_rvs_by_values(self.rvs), simplify=False)

    def natural(self, point: np.ndarray) -> dict[str, np.ndarray]:
        """The variables by name, on the scale on which the user declared them."""
        values = self._to_natural(point)
        return {rv.name: value.copy() for rv, value in zip(self.rvs, values, strict=True)}

    def unconstrained(self, rv: Variable) -> Variable:
        """The graph of a variable's value, in terms of the random variables."""
        transform = self.model.rvs_to_transforms[rv]
        return without_dims(rv if transform is None else transform.forward(rv, *rv.owner.inputs))

    @cached_property
    def _to_flat(self) -> ArrayFunction:
        natural = {rv: rv.type() for rv in self.rvs}
        outputs = replace_vars_in_graphs([self.unconstrained(rv) for rv in self.rvs], natural)
        return ArrayFunction(list(natural.values()), outputs, simplify=False)

    def flat(self, natural: Mapping[str, Any]) -> np.ndarray:
        return self.join(self._to_flat(*(natural[rv.name] for rv in self.rvs)))

    def values(self, point: np.ndarray) -> dict[str, np.ndarray]:
        """A point as PyMC's step methods take it."""
        pairs = zip(self.inputs, self.split(point), strict=True)
        return {var.name: value.astype(var.dtype) for var, value in pairs}

    def by_name(self, point: np.ndarray) -> dict[str, np.ndarray]:
        """The values of the variables and of their transforms."""
        pairs = zip(self.inputs, self.split(point), strict=True)
        return {var.name: value for var, value in pairs} | self.natural(point)
