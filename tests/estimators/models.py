"""Models with a known truth, whose observations ``pm.set_data`` can replace."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm

import pymc_iscl as iscl
from pymc_iscl.supports import Binary, Real, Support
from tests.estimators import gaussian


@dataclass
class Known:
    log_phi: Callable
    support: Support
    priors: Callable
    truth: list
    draw: Callable
    signature: str | None = None

    def model(self, data):
        with pm.Model() as model:
            options = {"log_phi": self.log_phi, "support": self.support}
            observed = pm.Data("data", data)
            iscl.Unnormalized(
                "y", *self.priors(), signature=self.signature, observed=observed, **options
            )
        return model

    @cached_property
    def _shared(self):
        return self.model(self.draw(np.random.default_rng(0), 10))

    def simulated(self, n, seed):
        """One model, whose graphs are built once, with new observations."""
        pm.set_data({"data": self.draw(np.random.default_rng(seed), n)}, model=self._shared)
        return self._shared


def tilted_quartic(x, a, b, c):
    return a * x + b * x**2 - c * x**4


def draw_quartic(rng, n):
    x = np.linspace(-4, 4, 20_001)
    density = np.exp(tilted_quartic(x, *QUARTIC.truth))
    return np.interp(rng.random(n), (np.cumsum(density) - density / 2) / density.sum(), x)


def ring(x, h, coupling):
    return h * x.sum(-1) + (coupling * x * x[..., [1, 2, 3, 4, 5, 0]]).sum(-1)


def draw_ring(rng, n):
    states = Binary(6).states()
    weights = np.exp(ring(states, *RING.truth))
    return rng.choice(states, n, p=weights / weights.sum())


GAUSSIAN = Known(
    gaussian.log_phi,
    Real(),
    lambda: [pm.Uniform("theta", 0.1, 10)],
    [1.5],
    lambda rng, n: rng.normal(0, 1.5, n),
)
QUARTIC = Known(
    tilted_quartic,
    Real(),
    lambda: (pm.Normal("a", 0, 10), pm.Normal("b", 0, 10), pm.HalfNormal("c", 10)),
    [0.3, 1.0, 0.5],
    draw_quartic,
)
RING = Known(
    ring, Binary(6), lambda: (pm.Normal("h", 0, 10), pm.Normal("J", 0, 10)), [-0.8, 0.9], draw_ring
)
