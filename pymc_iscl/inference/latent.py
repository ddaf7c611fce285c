"""A Gibbs step for hidden fields and for the missing entries of a family's observations."""

from collections.abc import Sequence
from math import ceil
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.math import Sum

from pymc_iscl.distributions.fields.family import FieldFamily
from pymc_iscl.distributions.unnormalized import UnnormalizedRV
from pymc_iscl.graphs import ArrayFunction, evaluate

_MAX_PROPOSALS = 200
_TARGET_CHANCE = 0.4
# The nats by which, in a first guess, a site's best colour leads its worst.
_SHARPNESS = 3.0

# The model's value variables, by name.
type Point = dict[str, np.ndarray]


def _whole(rv: Variable) -> Variable:
    """The variable of which ``rv`` is the missing part, or ``rv`` itself."""
    return rv.owner.inputs[0] if isinstance(rv.owner.op, PartialObservedRV) else rv


def can_redraw(rv: Variable) -> bool:
    """Whether a free variable belongs to a family with a conditional sampler."""
    op = _whole(rv).owner.op
    return isinstance(op, UnnormalizedRV) and hasattr(op.term.family, "redraw")


def _summands(factor: Variable) -> Variable:
    while factor.owner is not None and isinstance(factor.owner.op, Sum):
        factor = factor.owner.inputs[0]
    return factor.ravel()


class Latent:
    """Redraws one variable given all the others.

    The family proposes from its own conditional, and the terms of the variable's children decide
    by Metropolis's rule. A field takes the terms that each concern one site into its proposal,
    so under the usual emissions every proposal is accepted.
    """

    def __init__(self, model: pm.Model, rv: Variable) -> None:
        whole, var = _whole(rv), model.rvs_to_values[rv]
        self.name, self.family = var.name, whole.owner.op.term.family
        self.names = [each.name for each in model.value_vars]
        owners = [each for each in model.basic_RVs if each.owner is not rv.owner] + model.potentials
        factors = model.logp(owners, sum=False) if owners else []
        children = [_summands(factor) for factor in factors if var in ancestors([factor])]
        self._terms = ArrayFunction(model.value_vars, [pt.concatenate([pt.zeros(0), *children])])
        self._eta = ArrayFunction(
            model.value_vars, model.replace_rvs_by_values([whole.owner.inputs[2]])
        )
        initial = model.initial_point(random_seed=0)
        self.free = np.ones(initial[self.name].shape, dtype=bool)
        if whole is not rv:
            self.free = evaluate(rv.owner.inputs[1])
        self.values = np.zeros(self.free.shape, dtype=var.dtype)
        if whole is not rv:
            self.values[~self.free] = evaluate(model.rvs_to_values[rv.owner.outputs[0]])
        self.has_children, self.share = bool(children), 1.0
        self.entry_of_term = np.full(len(self.terms(initial, initial[self.name])), -1)
        if children and isinstance(self.family, FieldFamily):
            self.entry_of_term = self._match_terms(initial)
        self.has_evidence = bool((self.entry_of_term >= 0).any())

    def terms(self, point: Point, entries: np.ndarray | int) -> np.ndarray:
        """The children's log densities, were the variable to hold some entries."""
        value = np.empty_like(point[self.name])
        value.flat = entries
        return self._terms(*(value if name == self.name else point[name] for name in self.names))[0]

    def _match_terms(self, initial: Point) -> np.ndarray:
        """The one entry on which each term depends, or -1: a term spells out its entry's bits."""
        rng, size = np.random.default_rng(0), int(self.free.sum())
        # Colours often start with equal parameters, which would hide the dependence.
        point = {
            name: value + 0.1 * rng.standard_normal(value.shape)
            if value.dtype.kind == "f"
            else value
            for name, value in initial.items()
        }
        labels = self.family.labels[[0, -1]]
        low, high = (self.terms(point, label) for label in labels)
        entries, is_local = np.zeros(len(low), dtype=int), low != high
        for bit in range(size.bit_length()):
            terms = self.terms(point, labels[np.arange(size) >> bit & 1])
            entries += (terms == high) << bit
            is_local &= (terms == high) | (terms == low)
        entries = np.where(is_local & (entries < size), entries, -1)
        colours = rng.integers(2, size=size)
        expected = np.where(colours[entries], high, low)
        return np.where(self.terms(point, labels[colours]) == expected, entries, -1)

    def _evidence(self, point: Point) -> np.ndarray:
        """The sum of each site's own terms under each colour: (*shape, n_colours)."""
        evidence = np.zeros((*self.free.shape, self.family.n_colours))
        sums = [
            np.bincount(self.entry_of_term + 1, self.terms(point, label), self.free.sum() + 1)[1:]
            for label in self.family.labels
        ]
        evidence[self.free] = np.nan_to_num(np.transpose(sums), nan=-np.inf, neginf=-np.inf)
        return evidence

    def _unexplained(self, point: Point, values: np.ndarray) -> float:
        """The sum of the children's terms that the proposal knows nothing of."""
        return self.terms(point, values[self.free])[self.entry_of_term < 0].sum()

    def guess(self, point: Point, rng: np.random.Generator) -> Point:
        """A value that follows the evidence alone, and uses every colour."""
        if not self.has_evidence:
            return point
        evidence = self._evidence(point)[self.free]
        colours, n_colours = evidence.argmax(1), self.family.n_colours
        if np.bincount(colours, minlength=n_colours).min() < 0.1 * len(colours) / n_colours:
            # The colours are too alike, or some fit nowhere: even their chances and sharpen them.
            finite = np.ma.masked_invalid(evidence)
            finite = finite - finite.mean(0)
            finite *= max(1, _SHARPNESS / (finite.ptp(1).mean() + 1e-12))
            colours = (finite.filled(-np.inf) + rng.gumbel(size=evidence.shape)).argmax(1)
        return point | {self.name: self.family.labels[colours].reshape(point[self.name].shape)}

    def redraw(self, point: Point, rng: np.random.Generator, tune: bool) -> tuple[Point, float]:
        """A new point, and the mean chance with which the proposals were accepted."""
        shape, values = self.family.support.shape, self.values.copy()
        values[self.free] = point[self.name].ravel()
        [eta] = self._eta(*(point[name] for name in self.names))
        eta = np.broadcast_to(eta, (*values.shape[: -len(shape)], eta.shape[-1]))
        extras = []
        if self.has_evidence:
            extras = [self._evidence(point).reshape(-1, *shape, self.family.n_colours)]
        current, chances = self._unexplained(point, values) if self.has_children else 0.0, []
        for _ in range(min(ceil(1 / self.share), _MAX_PROPOSALS)):
            free = (
                self.free
                if self.share == 1
                else self.free & (rng.random(values.shape) < self.share)
            )
            rows = (
                values.reshape(-1, *shape),
                free.reshape(-1, *shape),
                eta.reshape(-1, eta.shape[-1]),
            )
            new = self.family.redraw(*rows, int(rng.integers(2**62)), *extras).reshape(values.shape)
            proposed = self._unexplained(point, new) if self.has_children else 0.0
            chances.append(np.exp(min(proposed - current, 0)) if current > -np.inf else 1.0)
            if rng.random() < chances[-1]:
                values, current = new, proposed
        chance = float(np.nan_to_num(chances).mean())
        if tune:
            share = self.share * np.exp(chance - _TARGET_CHANCE)
            self.share = float(np.clip(share, 1 / self.free.sum(), 1))
        old = point[self.name]
        return point | {self.name: values[self.free].reshape(old.shape).astype(old.dtype)}, chance


class LatentGibbs(BlockedStep):
    """The step that ``pm.sample`` assigns to hidden fields and to missing items or ties."""

    name = "latent_gibbs"
    default_blocked = False
    stats_dtypes_shapes: ClassVar[dict] = {"latent_acceptance": (float, [])}

    def __init__(
        self, vars: Sequence[Variable], model: pm.Model | None = None, rng: Any = None, **_: Any
    ) -> None:
        model = pm.modelcontext(model)
        self.vars, self.rng = get_value_vars_from_user_vars(vars, model), get_random_generator(rng)
        self.latents = [Latent(model, model.values_to_rvs[var]) for var in self.vars]
        self.tune = True

    def reset_tuning(self) -> None:
        for latent in self.latents:
            latent.share = 1.0

    def step(self, point: Point) -> tuple[Point, list[dict[str, float]]]:
        chances = []
        for latent in self.latents:
            point, chance = latent.redraw(point, self.rng, self.tune)
            chances.append(chance)
        return point, [{"latent_acceptance": min(chances)}]

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        return Competence.IDEAL if can_redraw(var) else Competence.INCOMPATIBLE


STEP_METHODS.append(LatentGibbs)
