"""Draws from a term at given parameter values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_iscl.arguments import generator, whole_number
from pymc_iscl.backend.evaluate import evaluate
from pymc_iscl.distributions.core.random_variable import term_of
from pymc_iscl.inference.fitting.estimate import Estimate
from pymc_iscl.inference.model.session import activity
from pymc_iscl.normalisers.on_demand import Source


def _values_at(graphs: list[TensorVariable], point: Mapping[str, Any]) -> list[np.ndarray]:
    replacements = {}
    for var in ancestors(graphs):
        if var.name in point:
            value = np.asarray(point[var.name], dtype=var.dtype)
            if value.ndim != var.ndim or not np.isfinite(value).all():
                raise ValueError(
                    f"point[{var.name!r}] must be one finite value of the variable, with "
                    f"{var.ndim} dimension(s); got {value!r}."
                )
            replacements[var] = pt.specify_shape(pt.constant(value), var.type.shape)
    needed = set(ancestors(graphs, blockers=replacements)) - set(replacements)
    if unset := sorted(rv.name or str(rv) for rv in rvs_in_graph(graphs) & needed):
        raise ValueError(f"point needs a value for {', '.join(unset)}, on the natural scale.")
    return [evaluate(graph) for graph in clone_replace(graphs, replacements, rebuild_strict=False)]


def simulate(
    variable: TensorVariable | str,
    point: Mapping[str, Any] | Estimate | None = None,
    draws: int = 1,
    *,
    model: pm.Model | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Any:
    """Independent draws of an unnormalised variable, at one value of the model's variables.

    Parameters
    ----------
    variable : TensorVariable or str
        A distribution of this library, or its name in the model.
    point : dict or Estimate, optional
        Values by name, on the natural scale, for all the variables on which it depends.
    draws : int
    model : Model, optional
    random_seed : int or Generator, optional
    progressbar : bool

    Returns
    -------
    ndarray or list
        An array (draws, *variable.shape). For networks and point patterns, a list of ``draws``
        networkx graphs or (n, 2) arrays, nested if the variable holds several.
    """
    rv = pm.modelcontext(model)[variable] if isinstance(variable, str) else variable
    draws = whole_number("draws", draws, 1)
    if (term := term_of(rv)) is None:
        raise TypeError(f"simulate takes a distribution of pymc_iscl; use pm.draw for {variable}.")
    _, size, *params = rv.owner.inputs
    point = point.params if isinstance(point, Estimate) else point or {}
    has_size = isinstance(size, TensorVariable)
    values = _values_at(params + [size] * has_size, point)
    batches = [tuple(values.pop())] if has_size else term.energy.signature.batch_shapes(values)
    shape = (draws, *np.broadcast_shapes(*batches))
    with activity("Simulating", progressbar):
        source, rng = Source(term), generator(random_seed)
        if term.family is None or not term.family.has_objects:
            return source.draw(values, shape, rng)
        events = source.draw_by_chains(values, shape, rng)
    objects = np.fromiter(map(term.family.present, events), dtype=object)
    return objects.reshape(shape).tolist()
