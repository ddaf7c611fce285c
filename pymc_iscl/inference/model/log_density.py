"""A model's log density as a NumPy function, with a pool for each unnormalised term."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import replace_vars_in_graphs, rewrite_pregrad, rvs_in_graph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs, toposort

from pymc_iscl.backend.evaluate import evaluate, is_data, without_dims
from pymc_iscl.distributions.core.fingerprint import DataFingerprint, digest, factors_at
from pymc_iscl.distributions.core.labels import check_matched_coords
from pymc_iscl.distributions.core.marker import TermMarker, refuse_hidden, unravelled
from pymc_iscl.distributions.core.observed import check_events
from pymc_iscl.distributions.core.random_variable import UnnormalizedRV
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.inference.model.variables import Variables
from pymc_iscl.normalisers.base import Normaliser
from pymc_iscl.normalisers.bound import BoundTerm
from pymc_iscl.normalisers.choose import Use, fallbacks_for, normalisers_for
from pymc_iscl.normalisers.error import PosteriorSample, Probe
from pymc_iscl.normalisers.reduction import reduced
from pymc_iscl.normalisers.rows import RowIndex
from pymc_iscl.pools.base import Targets

type Kind = Literal["posterior", "MAP", "likelihood"]


def random_nodes(model: pm.Model) -> list[Apply]:
    """The nodes of the model's unnormalised random variables, components of mixtures included."""
    return [node for node in toposort(model.basic_RVs) if isinstance(node.op, UnnormalizedRV)]


def check_observations(model: pm.Model) -> None:
    """Check the data again: ``pm.set_data`` may have changed it, and PyMC casts it unchecked."""
    if not model.free_RVs:
        raise ValueError("The model has no free variables. Give the parameters priors.")
    check_matched_coords(model)
    for rv in model.observed_RVs:
        value = model.rvs_to_values[rv]
        if rvs_in_graph(value):
            raise UnsupportedError("pm.Minibatch is not supported: pass all the observations.")
        if isinstance(rv.owner.op, UnnormalizedRV):
            is_cast = value.owner and isinstance(value.owner.inputs[0], SharedVariable)
            source = value.owner.inputs[0] if is_cast and value.dtype == "int64" else value
            check_events(rv.name, evaluate(source), rv.owner.op.term.value_support)


def factors_of(variables: Variables, kind: Kind) -> tuple[list, list, np.ndarray]:
    """The model's log-density factors, whose they are, and which variables the data inform."""
    model = variables.model
    owners = model.observed_RVs + model.potentials + model.free_RVs
    factors = dict(
        zip(owners, model.logp(owners, jacobian=kind == "posterior", sum=False), strict=True)
    )
    informed = variables.used_by(
        [factors[owner] for owner in owners if owner not in model.free_RVs]
    )
    for index, rv in enumerate(variables.rvs):
        # A missing observation that nothing else uses integrates to one.
        integrates_out = is_imputed(rv) and not informed[variables.owner == index].any()
        if kind == "likelihood" or (kind == "MAP" and integrates_out):
            del factors[rv]
    return list(factors), list(factors.values()), informed


def is_imputed(rv: Variable) -> bool:
    return rv.name.endswith("_unobserved")


class LogDensity:
    """The log posterior (with Jacobians), the MAP objective (without), or the log-likelihood.

    Its graphs are built once. Loading other pools into ``normalisers`` changes its values.
    With ``reuse``, terms keep the pools that the model was prepared with.
    """

    def __init__(
        self, model: pm.Model, kind: Kind, rng: np.random.Generator, reuse: bool = False
    ) -> None:
        check_observations(model)
        self.model, self.kind = model, kind
        self.variables = Variables(model, rng)
        owners, self._factors, self.informed = factors_of(self.variables, kind)
        self._owners = owners
        self.free = self.variables.continuous & self.variables.used_by(self._factors)

        refuse_hidden(self._factors)
        names: dict[Apply, str] = {}
        observed: list[Apply] = []
        for owner, factor in zip(owners, self._factors, strict=True):
            markers = [
                n for n in toposort([factor]) if isinstance(n.op, TermMarker) and n not in names
            ]
            observed += markers if owner in model.observed_RVs else []
            for i, marker in enumerate(markers):
                names[marker] = owner.name if len(markers) == 1 else f"{owner.name}_{i}"
        terms = {t for node in random_nodes(model) for t in (node.op.term, node.op.term.pooled)}
        self.markers = [
            marker for marker in names if marker.op.term in terms or marker.op.term.pool
        ]
        if any(marker not in self.markers and not is_data(*marker.inputs[3:]) for marker in names):
            raise UnsupportedError(
                "An Unnormalized distribution inside pm.Potential or pm.CustomDist cannot be "
                "prepared. Make it a variable of the model, or give it a pool of your own (pool=)."
            )
        self.markers = [marker for marker in self.markers if not self._is_fixed_prior(marker)]
        known = {m: m.op.normaliser for m in self.markers if reuse and m.op.normaliser}
        new = [marker for marker in self.markers if marker not in known]
        self._uses = [self._use(names[marker], marker, marker in observed) for marker in new]
        known |= zip(new, normalisers_for(self._uses, kind == "posterior"), strict=True)
        self.normalisers: list[Normaliser] = [known[marker] for marker in self.markers]
        self._rows = self.variables.function(
            [
                row
                for marker, normaliser in zip(self.markers, self.normalisers, strict=True)
                for row in normaliser.bound.select(marker.inputs[3:])
            ],
            simplify=False,
        )
        self._nudges = [
            pytensor.shared(0 * n.counts, shape=n.counts.shape) for n in self.normalisers
        ]
        # What stands in for some normalisers in the graph, until they are ready.
        self.substitutes: dict[Normaliser, Any] = {}
        self._shared: list[object] | None = None

    def _use(self, name: str, marker: Apply, is_observed: bool) -> Use:
        term, inputs = marker.op.term, marker.inputs[2:]
        value, *params = self.variables.function(inputs, simplify=False)(self.variables.initial)
        shapes = term.energy.signature.batch_shapes(params)
        example = [param[(0,) * len(shape)] for param, shape in zip(params, shapes, strict=True)]
        rows = RowIndex.find(inputs[1:], shapes)
        bound = BoundTerm(name, term, rows, value, is_data(inputs[0]), example)
        variables = self.variables
        point = dict(zip(variables.inputs, variables.split(variables.initial), strict=True))
        if (own := reduced(bound, inputs[1:], point)) is not term:
            bound = BoundTerm(name, own, rows, value, is_data(inputs[0]), own.own_params(example))
        n_free = int((self.free & self.variables.used_by(inputs[1:])).sum())
        return Use(bound, not self._is_factor(marker), is_observed, n_free)

    def fall_back(self) -> bool:
        """Take dearer normalisers in place of those from moments. False if there are none."""
        if (others := fallbacks_for(self._uses)) is not None:
            self.normalisers = others
        return others is not None

    def _is_fixed_prior(self, marker: Apply) -> bool:
        """Whether chains would fill a pool for a latent variable whose Z is a known constant."""
        term, (value, *params) = marker.op.term, marker.inputs[2:]
        is_constant = all(isinstance(var, Constant) for var in graph_inputs(params))
        is_latent = not is_data(value) and self._is_factor(marker)
        return is_constant and is_latent and term.needs_chains and term.family is None

    def _is_factor(self, marker: Apply) -> bool:
        """Whether a term's log density adds straight to the model's, as outside mixtures."""
        return marker.outputs[0] in map(unravelled, self._factors)

    @property
    def simulates(self) -> bool:
        return any(normaliser.simulates for normaliser in self.normalisers)

    def of_kind[T](self, kind: type[T], points: np.ndarray) -> list[tuple[T, Targets]]:
        """The normalisers of one kind, for the search that serves it, with their `targets`."""
        pairs = zip(self.normalisers, self.targets(points), strict=True)
        return [(n, targets) for n, targets in pairs if isinstance(n, kind)]

    def targets(self, points: np.ndarray) -> list[Targets]:
        """Each term's densities, with the points (A, P) as anchors."""
        # Filled in place: with a million rows, a second copy would not fit.
        stacked: list[np.ndarray] = []
        for anchor, rows in enumerate(map(self._rows, points)):
            stacked = stacked or [np.empty((len(points), *row.shape), row.dtype) for row in rows]
            for stack, row in zip(stacked, rows, strict=True):
                stack[anchor] = row
        columns, targets = iter(stacked), []
        for normaliser in self.normalisers:
            shape = (len(points), normaliser.rows.n_rows)
            own = [next(columns) for _ in normaliser.term.energy.params]
            params = [np.broadcast_to(param, shape + param.shape[2:]) for param in own]
            targets.append(normaliser.bound.targets(params, len(points)))
        return targets

    def _build(self) -> None:
        """Build the graph, on first use and again if a term's graph has changed."""
        sources = [self.substitutes.get(n, n) for n in self.normalisers]
        if (shared := [var for source in sources for var in source.shared]) == self._shared:
            return
        replacements = {}
        for marker, source, nudge in zip(self.markers, sources, self._nudges, strict=True):
            [old], (value, *params) = marker.outputs, marker.inputs[2:]
            logp = source.logp(value, source.bound.term.own_params(params), nudge)
            pointwise, total = marker.op.term.with_missing(logp, value, params)
            replacements[old] = marker.op(pt.specify_shape(pointwise, old.type.shape), total)
        factors = replace_vars_in_graphs(self._factors, replacements)
        self._pointwise = [
            f
            for f, owner in zip(factors, self._owners, strict=True)
            if owner in self.model.observed_RVs
        ]
        self._logp = rewrite_pregrad(pt.add(0.0, *(without_dims(f).sum() for f in factors)))
        self._shared = shared
        for cached in ("_value_and_gradient", "_sensitivity", "_observations"):
            vars(self).pop(cached, None)

    @cached_property
    def _value_and_gradient(self) -> Callable[[np.ndarray], list[np.ndarray]]:
        try:
            gradients = self.variables.gradients(self._logp)
        except (NotImplementedError, NullTypeGradError) as error:
            raise UnsupportedError(
                f"The model must be differentiable in its continuous variables ({error})."
            ) from error
        return self.variables.function([self._logp, *gradients])

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The value, and the gradient (P,), which is zero for discrete variables."""
        self._build()
        value, *gradients = self._value_and_gradient(point)
        return float(value), self.variables.as_gradient(gradients)

    @cached_property
    def _observations(self) -> Callable[[np.ndarray], list[np.ndarray]]:
        return self.variables.function(self._pointwise)

    def pointwise(self, point: np.ndarray) -> list[np.ndarray]:
        """The log-likelihood of each observation, for each observed variable."""
        self._build()
        return self._observations(point)

    @cached_property
    def _sensitivity(self) -> Callable[[np.ndarray], list[np.ndarray]]:
        return self.variables.function(pt.grad(self._logp, self._nudges))

    def probes(self, sample: PosteriorSample) -> list[tuple[Normaliser, Probe]]:
        """Each term, with a sample of this density as that term sees it."""
        points = sample.points
        if all(map(self._is_factor, self.markers)):
            slopes = [-normaliser.counts[None] for normaliser in self.normalisers]
        else:
            self._build()
            slopes = [np.stack(each) for each in zip(*map(self._sensitivity, points), strict=True)]
        terms = zip(self.normalisers, self.targets(points), slopes, strict=True)
        return [(n, Probe(targets, slope, sample)) for n, targets, slope in terms]

    def wall_probes(self, sample: PosteriorSample) -> list[tuple[Normaliser, Probe]]:
        """The `probes` of the terms that may have a wall. Most models have none."""
        if not any(normaliser.may_have_wall for normaliser in self.normalisers):
            return []
        return [(n, probe) for n, probe in self.probes(sample) if n.may_have_wall]

    def install(self, point: np.ndarray, private: bool = False) -> None:
        """Make the model's own logp use these pools. ``point`` should be a generic one.

        A ``private`` logp is for our own sampler, which needs neither guards nor its constant.
        """
        named = self.variables.by_name(point)
        factors = None if private else factors_at(self.model, named)
        fingerprints = [
            DataFingerprint(
                named,
                self.variables.function(marker.inputs[3:], simplify=False)(point),
                digest(evaluate(marker.inputs[2])) if is_data(marker.inputs[2]) else None,
                factors,
            )
            for marker in self.markers
        ]
        for node in random_nodes(self.model):
            pairs = zip(fingerprints, self.normalisers, strict=True)
            own = node.op.term, node.op.term.pooled
            prepared = tuple(pair for pair in pairs if pair[1].term.whole in own)
            node.op = node.op.with_pools(prepared)
