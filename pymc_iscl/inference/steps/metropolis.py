"""Metropolis moves for the latent or missing values of any energy."""

from collections.abc import Callable
from functools import cached_property, reduce
from math import prod

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable, clone_replace
from pytensor.graph.traversal import ancestors

from pymc_iscl.distributions.core.marker import TermMarker, unravelled
from pymc_iscl.distributions.core.ops import OnDemandLogZ
from pymc_iscl.inference.steps.conditional import Conditional, Point
from pymc_iscl.inference.steps.proposals import Proposal, proposal_for
from pymc_iscl.numerics.random import streams

_FEWEST_MOVES, _TARGET_CHANCE = 8, 0.3
# Were every move taken, an even number of them would always lead back between two equal states.
_MOST_CHANCE = 0.95
_LONGEST_STEP = 1e13


def _without_z(factor: Variable, var: Variable) -> Variable:
    """A child's log density, less its log Z if the variable cannot change that."""
    marker = unravelled(factor).owner
    if (
        marker is None
        or not isinstance(marker.op, TermMarker)
        or var in ancestors(marker.inputs[3:])
    ):
        return factor
    term, (value, *params) = marker.op.term, marker.inputs[2:]
    return term.log_phi(term.reduce(value), params)


class MetropolisLatent(Conditional):
    """Moves all the events of a variable at once, or in turn if its children couple them."""

    def __init__(self, model: pm.Model, rv: Variable, propose: Proposal | None = None) -> None:
        super().__init__(model, rv)
        term, var = self.term, model.rvs_to_values[rv]
        self.propose = propose or proposal_for(term.value_support)
        shape = term.value_support.shape
        self.batch = self.free.shape[: self.free.ndim - len(shape)]
        self.is_free = self.free.reshape(prod(self.batch), -1)
        self.rows = np.flatnonzero(self.is_free.any(1))

        table = pt.tensor(dtype=var.dtype, shape=self.is_free.shape)
        events = table.reshape(self.free.shape)
        natural, jacobians = events, []
        if transform := model.rvs_to_transforms[rv]:
            natural = transform.backward(events, *rv.owner.inputs)
            jacobians = [transform.log_jac_det(events, *rv.owner.inputs)]
        own = term.log_phi(term.reduce(natural), self.params)
        entries = events if self.whole is rv else table.ravel()[np.flatnonzero(self.free)]
        children = clone_replace(
            [_without_z(child, var) for child in self.children],
            {var: pt.specify_shape(entries, var.type.shape).astype(var.dtype)},
            rebuild_strict=False,
        )
        self._inputs, self._outputs = [table, *model.value_vars], [own, *jacobians, *children]
        self.needs_pools = any(
            isinstance(each.owner and each.owner.op, OnDemandLogZ) for each in ancestors(children)
        )
        self.reset_tuning()

    def reset_tuning(self) -> None:
        self.steps, self.by_row = np.full(len(self.is_free), 3.0), True

    @cached_property
    def _factors(self) -> Callable[..., list[np.ndarray]]:
        return pm.compile(self._inputs, self._outputs, on_unused_input="ignore", trust_input=True)

    def _log_density(self, values: np.ndarray, others: list[np.ndarray]) -> np.ndarray:
        """Each event's share of the conditional; or the whole of it, unless ``by_row``."""
        factors, n_rows = self._factors(values, *others), len(values)
        if n_rows > 1 and any(f.shape[: len(self.batch)] != self.batch for f in factors):
            self.by_row = False
        if self.by_row:
            return reduce(np.add, (factor.reshape(n_rows, -1).sum(1) for factor in factors))
        return np.full(n_rows, sum(factor.sum() for factor in factors))

    @np.errstate(invalid="ignore")
    def redraw(self, point: Point, rng: np.random.Generator, tune: bool) -> tuple[Point, float]:
        assert self.propose is not None
        values = self.values_at(point).reshape(self.is_free.shape)
        others = [np.asarray(point[var.name], var.dtype) for var in self._inputs[1:]]
        [stream], current = streams(int(rng.integers(2**62)), 1), self._log_density(values, others)
        # A continuous event moves as a whole.
        n_entries = self.is_free.sum(1).max() if values.dtype.kind == "i" else 1
        n_moves = max(2 * n_entries, _FEWEST_MOVES * self.by_row)
        chances = np.zeros(len(values))
        for rows in [self.rows] if self.by_row else self.rows[:, None]:
            for _ in range(n_moves):
                new = self.propose(values, self.is_free, rows, self.steps, stream)
                proposed = self._log_density(new, others)
                chance = np.exp(np.minimum(proposed[rows] - current[rows], 0))
                chances[rows] += np.fmax(chance, 0) / n_moves
                taken = rows[rng.random(len(rows)) < _MOST_CHANCE * chance]
                if not len(taken):
                    continue
                values[taken] = new[taken]
                current[taken if self.by_row else ...] = proposed[taken]
        if self.by_row and not np.allclose(self._log_density(values, others), current, 1e-12):
            # A child has a term for each event, but one event's term depends on another event.
            self.by_row = False
            return self.redraw(point, rng, tune)
        if tune:
            self.steps = np.clip(self.steps * np.exp(chances - _TARGET_CHANCE), 1, _LONGEST_STEP)
        return self.moved(point, values), float(chances[self.rows].mean())
