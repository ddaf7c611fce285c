"""One transition of multinomial NUTS with a unit metric, for a space that changes between draws.

PyMC's and nutpie's samplers keep one dimension and one metric for a whole run.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_iscl.numerics.optimise import ValueAndGradient

# The error in the energy that counts as a divergence, as in Stan.
_DIVERGENCE = 1000.0


class _State(NamedTuple):
    position: np.ndarray
    momentum: np.ndarray
    value: float
    gradient: np.ndarray

    @property
    def energy(self) -> float:
        return self.momentum @ self.momentum / 2 - self.value


class _Tree(NamedTuple):
    """A stretch of a trajectory, by the order in which it was integrated, and a draw from it."""

    first: _State
    last: _State
    draw: np.ndarray
    log_weight: float
    momentum: np.ndarray

    def turns(self, later: "_Tree") -> bool:
        """Whether the two make a U-turn together, or either does with one state of the other."""
        spans = (
            (self.first, later.last, self.momentum + later.momentum),
            (self.first, later.first, self.momentum + later.first.momentum),
            (self.last, later.last, self.last.momentum + later.momentum),
        )
        return any(a.momentum @ total <= 0 or b.momentum @ total <= 0 for a, b, total in spans)


@dataclass
class Trajectory:
    """It starts at the origin. `run` gives the next draw, and leaves its statistics here."""

    density: ValueAndGradient
    rng: np.random.Generator
    n_steps: int = 0
    acceptance_rate: float = 0.0
    diverging: bool = False
    energy: float = 0.0

    def _leapfrog(self, state: _State, step: float) -> _Tree | None:
        momentum = state.momentum + step / 2 * state.gradient
        value, gradient = self.density(position := state.position + step * momentum)
        state = _State(position, momentum + step / 2 * gradient, value, gradient)
        gain = self.energy - state.energy
        self.diverging = not abs(gain) < _DIVERGENCE
        self.n_steps += 1
        chance = 0.0 if self.diverging else np.exp(min(gain, 0))
        self.acceptance_rate += (chance - self.acceptance_rate) / self.n_steps
        return None if self.diverging else _Tree(state, state, position, gain, state.momentum)

    def _joined(self, one: _Tree, later: _Tree, is_outermost: bool) -> _Tree:
        total = np.logaddexp(one.log_weight, later.log_weight)
        odds = later.log_weight - (one.log_weight if is_outermost else total)
        draw = later.draw if -self.rng.exponential() < odds else one.draw
        return _Tree(one.first, later.last, draw, total, one.momentum + later.momentum)

    def _grow(self, state: _State, step: float, depth: int) -> _Tree | None:
        if not depth:
            return self._leapfrog(state, step)
        one = self._grow(state, step, depth - 1)
        later = one and self._grow(one.last, step, depth - 1)
        return self._joined(one, later, False) if one and later and not one.turns(later) else None

    @np.errstate(all="ignore")
    def run(self, size: int, step: float, max_depth: int) -> np.ndarray:
        origin = np.zeros(size)
        start = _State(origin, self.rng.standard_normal(size), *self.density(origin))
        self.energy, tree = start.energy, _Tree(start, start, origin, 0.0, start.momentum)
        for depth in range(max_depth):
            if self.rng.random() < 0.5:
                step, tree = -step, _Tree(tree.last, tree.first, *tree[2:])
            if (later := self._grow(tree.last, step, depth)) is None:
                break
            has_turned, tree = tree.turns(later), self._joined(tree, later, True)
            if has_turned:
                break
        return tree.draw
