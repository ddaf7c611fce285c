"""A Gibbs step for latent variables and missing entries on discrete supports."""

from collections.abc import Sequence
from math import ceil
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph import Variable

from pymc_iscl.backend.evaluate import ArrayFunction
from pymc_iscl.distributions.core.random_variable import term_of
from pymc_iscl.inference.steps.conditional import Conditional, Point, whole_of
from pymc_iscl.inference.steps.metropolis import MetropolisLatent
from pymc_iscl.inference.steps.proposals import proposal_for

_MAX_PROPOSALS = 200
_TARGET_CHANCE = 0.4
# The nats by which, in a first guess, a site's best colour leads its worst.
_SHARPNESS = 3.0


def conditional_type(rv: Variable) -> type[Conditional] | None:
    """What redraws a free variable: its family's own sampler, or moves that suit its support."""
    if (term := term_of(whole_of(rv))) is None:
        return None
    if term.family and term.family.can_redraw:
        return Latent
    return MetropolisLatent if proposal_for(term.value_support) else None


def conditionals(model: pm.Model, rvs: Sequence[Variable]) -> list[Conditional]:
    return [kind(model, rv) for rv in rvs if (kind := conditional_type(rv))]


class Latent(Conditional):
    """Redraws a variable of a family with a conditional sampler.

    The family proposes from its own conditional, and the terms of the variable's children decide
    by Metropolis's rule. A field takes the terms that each concern one site into its proposal,
    so under the usual emissions every proposal is accepted.
    """

    def __init__(self, model: pm.Model, rv: Variable) -> None:
        super().__init__(model, rv)
        self.family, initial = self.term.family, self.initial
        self.names = [each.name for each in model.value_vars]
        children = [child.ravel() for child in self.children]
        self._terms = ArrayFunction(model.value_vars, [pt.concatenate([pt.zeros(0), *children])])
        self._eta = ArrayFunction(model.value_vars, self.params)
        self.has_children, self.share = bool(children), 1.0
        self.entry_of_term = np.full(len(self.terms(initial, initial[self.name])), -1)
        if children and self.family.labels is not None:
            self.entry_of_term = self._match_terms(initial)
        self.has_evidence = bool((self.entry_of_term >= 0).any())

    def reset_tuning(self) -> None:
        self.share = 1.0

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
        evidence = np.zeros((*self.free.shape, len(self.family.labels)))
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
        colours, n_colours = evidence.argmax(1), len(self.family.labels)
        if np.bincount(colours, minlength=n_colours).min() < 0.1 * len(colours) / n_colours:
            # The colours are too alike, or some fit nowhere: even their chances and sharpen them.
            finite = np.ma.masked_invalid(evidence)
            finite = finite - finite.mean(0)
            finite *= max(1, _SHARPNESS / (finite.ptp(1).mean() + 1e-12))
            colours = (finite.filled(-np.inf) + rng.gumbel(size=evidence.shape)).argmax(1)
        return point | {self.name: self.family.labels[colours].reshape(point[self.name].shape)}

    def redraw(self, point: Point, rng: np.random.Generator, tune: bool) -> tuple[Point, float]:
        shape, values = self.family.support.shape, self.values_at(point)
        [eta] = self._eta(*(point[name] for name in self.names))
        eta = np.broadcast_to(eta, (*values.shape[: -len(shape)], eta.shape[-1]))
        eta, evidence = eta.reshape(-1, eta.shape[-1]), None
        if self.has_evidence:
            evidence = self._evidence(point).reshape(len(eta), *shape, -1)
        current, chances = self._unexplained(point, values) if self.has_children else 0.0, []
        for _ in range(min(ceil(1 / self.share), _MAX_PROPOSALS)):
            free = self.free & (self.share == 1 or rng.random(values.shape) < self.share)
            rows = values.reshape(-1, *shape), free.reshape(-1, *shape), eta
            new = self.family.redraw(*rows, int(rng.integers(2**62)), evidence).reshape(
                values.shape
            )
            proposed = self._unexplained(point, new) if self.has_children else 0.0
            chances.append(np.exp(min(proposed - current, 0)) if current > -np.inf else 1.0)
            if rng.random() < chances[-1]:
                values, current = new, proposed
        chance = float(np.nan_to_num(chances).mean())
        if tune:
            share = self.share * np.exp(chance - _TARGET_CHANCE)
            self.share = float(np.clip(share, 1 / self.free.sum(), 1))
        return self.moved(point, values), chance


class LatentGibbs(BlockedStep):
    """The step that ``pm.sample`` assigns to our discrete variables, latent or missing."""

    name = "latent_gibbs"
    default_blocked = False
    stats_dtypes_shapes: ClassVar[dict] = {"latent_acceptance": (float, [])}

    def __init__(
        self, vars: Sequence[Variable], model: pm.Model | None = None, rng: Any = None, **_: Any
    ) -> None:
        model = pm.modelcontext(model)
        self.vars, self.rng = get_value_vars_from_user_vars(vars, model), get_random_generator(rng)
        self.latents = conditionals(model, [model.values_to_rvs[var] for var in self.vars])
        if len(self.latents) < len(self.vars):
            raise ValueError(f"LatentGibbs moves only discrete variables of pymc_iscl, not {vars}.")
        self.tune = True

    def reset_tuning(self) -> None:
        for latent in self.latents:
            latent.reset_tuning()

    def step(self, point: Point) -> tuple[Point, list[dict[str, float]]]:
        chances = []
        for latent in self.latents:
            point, chance = latent.redraw(point, self.rng, self.tune)
            chances.append(chance)
        return point, [dict.fromkeys(self.stats_dtypes_shapes, min(chances))]

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        return Competence.IDEAL if conditional_type(var) else Competence.INCOMPATIBLE


STEP_METHODS.append(LatentGibbs)
