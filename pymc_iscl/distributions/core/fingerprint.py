"""Recognise the model and the data that a pool was fitted to."""

import traceback
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from hashlib import sha256

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.rewriting import cleanup_ir
from pymc.pytensorf import rvs_in_graph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import FunctionGraph, Variable
from pytensor.graph.traversal import explicit_graph_inputs, graph_inputs
from pytensor.raise_op import CheckAndRaise

from pymc_iscl.backend.evaluate import ArrayFunction, evaluate, is_data
from pymc_iscl.errors import NotPreparedError
from pymc_iscl.numerics.arrays import chunks

type Point = dict[str, np.ndarray]

# While this holds, a term's logp is its log phi.
without_z = ContextVar("without_z", default=False)


def digest(array: np.ndarray) -> str:
    """A fingerprint of the values, whatever their dtype."""
    flat, result = np.ravel(array), sha256(repr(np.shape(array)).encode())
    for part in chunks(len(flat), 1):
        # Zeros are only marked, since a large adjacency matrix holds little else.
        nonzero = flat[part] != 0
        result.update(np.packbits(nonzero).tobytes() + flat[part][nonzero].astype(float).tobytes())
    return result.hexdigest()


def _evaluated(graphs: Sequence[Variable], point: Point) -> list[np.ndarray] | None:
    """The graphs' values at a point; None if it does not suit them."""
    inputs = list(explicit_graph_inputs(graphs))
    if rvs_in_graph(graphs) or any(var.name not in point for var in inputs):
        return None
    try:
        return ArrayFunction(inputs, graphs, simplify=False)(*(point[v.name] for v in inputs))
    except (ValueError, IndexError, AssertionError):
        return None  # New covariates of another shape.


def _are_close(now: Sequence[np.ndarray] | None, then: Sequence[np.ndarray], atol: float) -> bool:
    return now is not None and all(
        a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=atol, equal_nan=True)
        for a, b in zip(now, then, strict=True)
    )


def _factors(model: pm.Model, owners: list[Variable], point: Point) -> list[np.ndarray] | None:
    """Some factors of a model's log density at a point, with every log Z left out."""
    token = without_z.set(True)
    try:
        # Unbound, because a frozen model would cache these graphs.
        factors = pm.Model.logp(model, owners, jacobian=False, sum=False)
    finally:
        without_z.reset(token)
    return _evaluated(
        [pt.as_tensor(f, allow_xtensor_conversion=True).sum() for f in factors], point
    )


def _owners(model: pm.Model) -> dict[str, Variable]:
    return {var.name: var for var in model.basic_RVs + model.potentials}


def factors_at(model: pm.Model, point: Point) -> dict[str, np.ndarray]:
    """What decides where a model's posterior lies: the value of each factor, by name."""
    owners = _owners(model)
    return dict(zip(owners, _factors(model, list(owners.values()), point) or (), strict=True))


def calling_model() -> pm.Model | None:
    """The model whose logp is being built, which PyMC does not tell a distribution."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return next((f.f_locals["self"] for f in frames if f.f_code is pm.Model.logp.__code__), None)


def data_of(model: pm.Model) -> list[SharedVariable]:
    """The ``pm.Data`` on which a model's log density depends."""
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    used = set(graph_inputs(model.basic_RVs + model.potentials + observed))
    return [var for var in model.data_vars if isinstance(var, SharedVariable) and var in used]


def one_while_unchanged(data: Sequence[SharedVariable]) -> Variable:
    """1, or an error once the data differ from those that the graph was built for."""
    one = pt.constant(np.float64(1))
    for var in data:
        then = pytensor.shared(var.get_value().ravel())
        size = pt.minimum(var.size, then.size)
        new, old = var.ravel()[:size], then[:size]
        refuse = CheckAndRaise(
            NotPreparedError,
            f"{var.name} has changed since this function was compiled, and its pool has not. Call "
            "iscl.prepare(), and compile the function or make the step method again.",
        )
        is_same = pt.eq(new, old) | (pt.isnan(new) & pt.isnan(old))
        one = refuse(one, pt.eq(var.size, then.size), is_same.all())
    return one


@dataclass(frozen=True, eq=False)
class DataFingerprint:
    """The fingerprint of a term in a prepared model.

    Comparing values at one ``point`` sees through copies of the model, frozen data and removed
    transforms, yet catches any change of covariates, priors, other likelihoods or interventions.
    ``factors`` is None during our own run of a sampler, when the model cannot change.
    """

    point: Point
    params: list[np.ndarray]
    data: str | None
    factors: dict[str, np.ndarray] | None

    def matches(self, value: Variable, params: Sequence[Variable], model: pm.Model | None) -> bool:
        if (digest(evaluate(value)) if is_data(value) else None) != self.data:
            return False
        params = cleanup_ir(FunctionGraph(outputs=list(params), copy_inputs=False).outputs)
        if not _are_close(_evaluated(params, self.point), self.params, atol=0):
            return False
        if model is None or self.factors is None:
            return True
        # A new free variable, such as one for a forecast, leaves the others' posterior as it was.
        owners, moving = _owners(model), {v.name for v in model.observed_RVs + model.potentials}
        if not moving <= self.factors.keys() <= owners.keys():
            return False
        now = _factors(model, [owners[name] for name in self.factors], self.point)
        return _are_close(now, list(self.factors.values()), atol=1e-7)
