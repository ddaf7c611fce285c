"""Graph operations that fit a pool to each parameter value as it comes, in Python."""

from copy import deepcopy
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable

from pymc_iscl.backend.ops import InPython
from pymc_iscl.errors import NotIntegrableError, NotPreparedError
from pymc_iscl.normalisers.on_demand import Source, targets_at
from pymc_iscl.term import Term


class OnDemandLogZ(InPython):
    """log Z for a batch of parameters. It is right at any value, but has no gradient."""

    def __init__(self, term: Term, value: np.ndarray | None, stale: bool) -> None:
        self.term, self.source, self.value, self.stale = term, Source(term), value, stale

    def make_node(self, *params: Variable) -> Apply:
        cores = zip(params, self.term.energy.signature.param_ndims, strict=True)
        batches = [param[(..., *[0] * ndim)] for param, ndim in cores]
        shape = pt.add(0, *batches).type.shape
        return Apply(self, params, [pt.tensor(dtype="float64", shape=shape)])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        try:
            outputs[0][0] = self.source.log_z(inputs, self.value)
        except NotIntegrableError:
            outputs[0][0] = np.full(targets_at(self.term, inputs, None)[1].shape, np.inf)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        cause = (
            "model, data or covariates have changed since its pool was fitted"
            if self.stale
            else "pool has not been fitted yet"
        )
        raise NotPreparedError(
            f"The model has an Unnormalized term whose {cause}. Use iscl.sample() in place of "
            "pm.sample(), or call iscl.prepare() first."
        )


class DrawEvents(InPython):
    """Stands in for the random variable in compiled functions, and keeps pools between calls."""

    def __init__(self, term: Term, output_type: Any) -> None:
        self.source, self.output_type = Source(term), output_type

    def make_node(self, rng: Variable, *size_and_params: Variable) -> Apply:
        return Apply(self, [rng, *size_and_params], [rng.type(), self.output_type()])

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        rng, size, *params = inputs
        outputs[0][0] = rng = deepcopy(rng)
        outputs[1][0] = self.source.draw(params, size, rng)
