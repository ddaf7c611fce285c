"""A model as the estimators see it: the parameters of its terms, and its other factors."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.evaluate import ArrayFunction, evaluate, without_dims
from pymc_iscl.backend.memory import memory_of
from pymc_iscl.distributions.core.fingerprint import digest
from pymc_iscl.distributions.core.random_variable import term_of
from pymc_iscl.energy.trace import Params
from pymc_iscl.estimators.observations import Observations, by_row
from pymc_iscl.inference.model.log_density import check_observations, is_imputed
from pymc_iscl.inference.model.variables import Variables
from pymc_iscl.normalisers.rows import RowIndex, flatten_data


def _data_digest(graphs: Sequence[Variable]) -> tuple:
    """Changes when ``pm.set_data`` changes anything that some graphs depend on."""
    shared = (var for var in graph_inputs(graphs) if isinstance(var, SharedVariable))
    return tuple(
        digest(var.get_value(borrow=True)) for var in shared if isinstance(var, TensorVariable)
    )


def model_digest(model: pm.Model) -> tuple:
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    return _data_digest(model.basic_RVs + model.potentials + observed)


class Problem:
    """The graphs that every estimator needs. They follow ``pm.set_data``.

    ``terms`` are the observed variables that are themselves unnormalised, and ``params`` their
    parameters as graphs of the value variables.
    """

    def __init__(self, model: pm.Model) -> None:
        self.model, self.variables = model, Variables(model, np.random.default_rng(0))
        self.terms = [rv for rv in model.observed_RVs if term_of(rv)]
        self.others = [rv for rv in model.observed_RVs if rv not in self.terms] + model.potentials
        self._inputs = [model.replace_rvs_by_values(rv.owner.inputs[2:]) for rv in self.terms]
        self.params = [
            by_row(rv.owner.op.term, model.rvs_to_values[rv], inputs)
            for rv, inputs in zip(self.terms, self._inputs, strict=True)
        ]
        self._flat = [param for params in self.params for param in params]
        self._varies = {
            param: param.dtype.startswith("float") and any(self.variables.used_by([param]))
            for param in self._flat
        }
        self._built: list[dict[Hashable, Any]] = [{} for _ in self.terms]
        self._factors: dict[str, tuple[Callable[..., Any], np.ndarray]] = {}

    @staticmethod
    def of(model: pm.Model) -> "Problem":
        """The model's problem, built anew only if its variables or their priors have changed."""
        check_observations(model)
        starts = (model.rvs_to_initial_values.get(rv) for rv in model.free_RVs)
        key = (
            *model.basic_RVs,
            *model.potentials,
            *map(repr, starts),
            _data_digest(model.free_RVs),
        )
        if (memory := memory_of(model)).get("problem key") != key:
            memory.update({"problem": Problem(model), "problem key": key})
        return memory["problem"]

    @cached_property
    def obstacle(self) -> str:
        """Why no method applies that works on observations; empty if they may."""
        latent = [rv for rv in self.model.free_RVs if not is_imputed(rv)]
        hidden = {var for var in ancestors(self.others + latent) if term_of(var)}
        families = [family for rv in self.terms if (family := rv.owner.op.term.family)]
        has_gaps = any(family.missing is not None for family in families)
        if not self.terms or hidden - set(self.terms) or has_gaps:
            return (
                "it needs every unnormalised term to be observed directly: not latent, not partly "
                "missing and not inside a mixture"
            )
        return ""

    @cached_property
    def _raw(self) -> Callable[[np.ndarray], list[np.ndarray]]:
        return self.variables.function([var for inputs in self._inputs for var in inputs])

    def observations(self) -> list[Observations]:
        """Each term's observations, as they are now."""
        found, raw = [], iter(self._raw(self.variables.initial))
        examples = self.params_at(self.variables.initial)
        for i, rv in enumerate(self.terms):
            term, support = rv.owner.op.term, rv.owner.op.term.value_support
            shapes = term.energy.signature.batch_shapes([next(raw) for _ in self._inputs[i]])
            rows = RowIndex.find(self._inputs[i], shapes)
            value = evaluate(self.model.rvs_to_values[rv])
            values, row_of = flatten_data(value, support.shape, rows.row_of)
            shared = tuple(param.type.broadcastable[0] for param in self.params[i])
            varying = tuple(self._varies[param] for param in self.params[i])
            values = values.astype(support.argument_dtype, copy=False)
            found.append(
                Observations(
                    rv.name, term, values, row_of, shared, varying, examples[i], self._built[i]
                )
            )
        return found

    @cached_property
    def _forward(self) -> Callable[[np.ndarray], list[np.ndarray]]:
        return self.variables.function(self._flat)

    def params_at(self, point: np.ndarray) -> list[Params]:
        values = iter(self._forward(point))
        return [[next(values) for _ in params] for params in self.params]

    @cached_property
    def _backward(self) -> ArrayFunction:
        slopes = {param: param.type() for param in self._flat if self._varies[param]}
        total = pt.add(0.0, *((param * slope).sum() for param, slope in slopes.items()))
        gradients = self.variables.gradients(total)
        return ArrayFunction([*self.variables.inputs, *slopes.values()], gradients)

    def pull_back(self, point: np.ndarray, slopes: list[np.ndarray]) -> np.ndarray:
        """The gradient (P,) of a function, given its gradient in each parameter that varies."""
        return self.variables.as_gradient(self._backward(*self.variables.split(point), *slopes))

    def _factor(self, kind: str) -> tuple[Callable[..., Any], np.ndarray]:
        if kind not in self._factors:
            priors = [rv for rv in self.model.free_RVs if not is_imputed(rv)]
            owners = self.others + (priors if kind != "likelihood" else [])
            factors = self.model.logp(owners, jacobian=False, sum=False) if owners else []
            logp = rewrite_pregrad(pt.add(np.float64(0), *(without_dims(f).sum() for f in factors)))
            gradients = self.variables.gradients(logp)
            function = self.variables.function([logp, *gradients])
            self._factors[kind] = function, self.variables.used_by([logp, *self._flat])
        return self._factors[kind]

    def rest(self, point: np.ndarray, priors: bool) -> tuple[float, np.ndarray]:
        """The log density of the other factors, with or without the priors, and its gradient."""
        if not priors and not self.others:
            return 0.0, np.zeros(len(point))
        value, *gradients = self._factor("MAP" if priors else "likelihood")[0](point)
        return float(value), self.variables.as_gradient(gradients)

    def used(self, priors: bool) -> np.ndarray:
        """Which entries of a point the likelihood, or also the priors, depend on."""
        return self._factor("MAP" if priors else "likelihood")[1]

    def free(self, priors: bool) -> np.ndarray:
        """Which entries of a point are estimated."""
        return self.variables.continuous & self.used(priors)
