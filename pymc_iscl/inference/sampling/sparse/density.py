"""A posterior in which the slab of an excluded entry is integrated out."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.transforms import CircularTransform
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import find_rng_nodes, replace_rng_nodes, reseed_rngs
from pytensor.graph import Variable, clone_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.shape import Shape

from pymc_iscl.backend.evaluate import without_dims
from pymc_iscl.distributions.core.spike_and_slab import Parts, spikes_and_slabs
from pymc_iscl.inference.model.variables import Variables
from pymc_iscl.inference.sampling.cached_nutpie import compile_density
from pymc_iscl.inference.sampling.metric import Density

# A value on the unconstrained scale that stands for infinity, and whose exp is finite.
_FAR = 700.0


def separable_priors(model: pm.Model) -> list[Parts]:
    """The `SpikeAndSlab` priors of which the model uses the value, and neither part alone."""
    nodes = toposort(model.basic_RVs + model.potentials)
    nodes = [node for node in nodes if not isinstance(node.op, Shape)]
    found = []
    for parts in spikes_and_slabs(model):
        users = [node for node in nodes if {parts.included, parts.slab} & set(node.inputs)]
        if all(node.inputs[:2] == [parts.included, parts.slab] for node in users) and (
            len(users) <= 1
        ):
            found.append(parts)
    return found


class SparseDensity:
    """Its points are flat, as those of `Variables`, but hold each prior's value for its slab.

    ``entries`` are the places of those values, ``indicators`` those of their indicators, and
    ``others`` those of the other continuous variables.
    """

    def __init__(self, variables: Variables, priors: list[Parts]) -> None:
        self.variables, self.priors, model = variables, priors, variables.model
        self._transforms = model.rvs_to_transforms | {parts.slab: None for parts in priors}
        self._is_transformed = self._transforms != model.rvs_to_transforms
        self._slabs = [model.rvs_to_values[parts.slab] for parts in priors]
        self.entries = self._places([parts.slab for parts in priors])
        self.indicators = self._places([parts.included for parts in priors])
        self.others = np.setdiff1d(np.flatnonzero(variables.continuous), self.entries)
        # The slabs again, as draws that follow the model's variables.
        self._draws = replace_rng_nodes(
            self._of_values([p.slab.owner.clone().outputs[p.slab.index] for p in priors])
        )
        self._streams = find_rng_nodes(self._draws)
        parents = [each for p in priors for each in (p.inclusion, *p.slab.owner.inputs)]
        self.is_hierarchical = not set(model.free_RVs).isdisjoint(ancestors(parents))
        sizes = [self._places([parts.slab]).size for parts in priors]
        self.is_bounded = np.repeat([self._is_bounded(parts) for parts in priors], sizes)

    def _places(self, rvs: list[Variable]) -> np.ndarray:
        owners = (self.variables.rvs.index(rv) for rv in rvs)
        return np.concatenate([np.flatnonzero(self.variables.owner == i) for i in owners])

    def _is_bounded(self, parts: Parts) -> bool:
        transform = self.variables.model.rvs_to_transforms[parts.slab]
        return not isinstance(transform, CircularTransform | None)

    def _of_values(self, graphs: list[Variable]) -> list[Variable]:
        values = self.variables.model.rvs_to_values
        return replace_rvs_by_values(
            graphs, rvs_to_values=values, rvs_to_transforms=self._transforms
        )

    def _transformed(self, parts: Parts, value: Any, direction: str) -> Variable:
        if (transform := self.variables.model.rvs_to_transforms[parts.slab]) is None:
            return value
        return self._of_values([getattr(transform, direction)(value, *parts.slab.owner.inputs)])[0]

    def _function(self, *rows: list[Variable]) -> Callable[[np.ndarray], list[np.ndarray]]:
        """Each row has a graph for each prior, and gives an array with one number an entry."""
        shaped = (zip(row, self._slabs, strict=True) for row in rows)
        return self.variables.function(
            [pt.concatenate([pt.full_like(s, g).ravel() for g, s in row]) for row in shaped]
        )

    @cached_property
    def _factors(self) -> dict[Variable, Variable]:
        model = self.variables.model
        factors = transformed_conditional_logp(
            model.basic_RVs, rvs_to_values=model.rvs_to_values, rvs_to_transforms=self._transforms
        )
        factors += self._of_values(model.potentials) if model.potentials else []
        return dict(zip(model.basic_RVs + model.potentials, factors, strict=True))

    @cached_property
    def _compiled(self) -> Density:
        factors, values = self._factors, self.variables.model.rvs_to_values
        # An excluded entry is 0 already, and the slope there tells what it would add.
        ones = {values[p.included]: pt.ones_like(values[p.included]) for p in self.priors}
        terms = {}
        for parts, slab in zip(self.priors, self._slabs, strict=True):
            included = values[parts.included]
            others = {var: one for var, one in ones.items() if var is not included}
            inside = self._transformed(parts, pt.zeros_like(slab), "backward")
            log_slab = clone_replace(factors[parts.slab], {slab: pt.switch(included, slab, inside)})
            terms[parts.slab] = clone_replace(pt.switch(included, log_slab, 0.0), others)
            terms[parts.included] = clone_replace(factors[parts.included], others)
        rest = clone_replace([f for owner, f in factors.items() if owner not in terms], ones)
        logp = pt.add(*(without_dims(factor).sum() for factor in [*terms.values(), *rest]))
        return compile_density(self.variables, logp)

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        value, slopes = self._compiled(point)
        gradient = np.zeros(len(point))
        gradient[self.variables.continuous] = slopes
        return value, gradient

    def with_entries(self, point: np.ndarray, values: Any, included: Any) -> np.ndarray:
        point = point.copy()
        point[self.entries], point[self.indicators] = values, included
        return point

    @cached_property
    def _log_slab(self) -> Callable[[np.ndarray], list[np.ndarray]]:
        return self._function([self._factors[parts.slab] for parts in self.priors])

    def log_slab(self, point: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self._log_slab(self.with_entries(point, values, 1))[0]

    @cached_property
    def limits(self) -> Callable[[np.ndarray], list[np.ndarray]]:
        """Gives each entry's prior probability of inclusion, and the two bounds of its slab."""
        ends = (
            [
                self._transformed(p, pt.full_like(slab, end), "backward")
                if self._is_bounded(p)
                else end * np.inf
                for p, slab in zip(self.priors, self._slabs, strict=True)
            ]
            for end in (-_FAR, _FAR)
        )
        return self._function(self._of_values([parts.inclusion for parts in self.priors]), *ends)

    @cached_property
    def _draw(self) -> Callable[[np.ndarray], list[np.ndarray]]:
        return self._function(self._draws)

    def draw(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw of each entry's slab."""
        reseed_rngs(self._streams, int(rng.integers(2**62)))
        return self._draw(point)[0]

    @cached_property
    def _natural(self) -> Callable[[np.ndarray], list[np.ndarray]]:
        slabs = [parts.slab for parts in self.priors]
        return self._function(self.variables.model.replace_rvs_by_values(slabs))

    @cached_property
    def _unconstrained(self) -> Callable[[np.ndarray], list[np.ndarray]]:
        pairs = zip(self.priors, self._slabs, strict=True)
        return self._function([self._transformed(p, slab, "forward") for p, slab in pairs])

    def from_model(self, flat: np.ndarray) -> np.ndarray:
        """The point that stands for one of the model's own."""
        included = flat[self.indicators]
        [values] = self._natural(flat) if self._is_transformed else [flat[self.entries]]
        return self.with_entries(flat, np.where(included, values, 0), included)

    def to_model(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A point of the model's own, in which the excluded entries follow their slabs."""
        included = point[self.indicators]
        slabs = np.where(included, point[self.entries], self.draw(point, rng))
        flat = self.with_entries(point, slabs, included)
        if self._is_transformed:
            flat[self.entries] = self._unconstrained(flat)[0]
        return flat

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}
