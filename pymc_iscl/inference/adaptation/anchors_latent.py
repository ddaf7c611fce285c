"""Place chain pools over a posterior with hidden fields or missing entries.

The parameters are then less certain than they would be given any one value of the field, so
short Gibbs runs take the place of the normal approximation.
"""

import numpy as np

from pymc_iscl.inference.adaptation.mode_mcmc import expand_again
from pymc_iscl.inference.model.log_density import LogDensity
from pymc_iscl.inference.steps.gibbs import conditionals
from pymc_iscl.normalisers.error import PosteriorSample
from pymc_iscl.numerics.optimise import Optimum, maximise

_GUESSES, _MAX_ROUNDS, _ROUND_STEPS, _SAMPLE_STEPS = 10, 60, 25, 300
# A run keeps to this many sds around where log Z is known.
_REACH = 5.0


class Hidden:
    """The variables of an objective that can be redrawn without a pool."""

    def __init__(self, objective: LogDensity, rng: np.random.Generator) -> None:
        self.objective, self.variables, self.rng = objective, objective.variables, rng
        model = objective.model
        self.latents = [
            each for each in conditionals(model, model.free_RVs) if not each.needs_pools
        ]
        self.pace = 1.0

    def redraw(self, point: np.ndarray, guess: bool = False) -> np.ndarray:
        named = self.variables.values(point)
        for latent in self.latents:
            named = (
                latent.guess(named, self.rng) if guess else latent.redraw(named, self.rng, True)[0]
            )
        return self.variables.join(list(named.values()))

    def first_point(self, point: np.ndarray) -> np.ndarray:
        """Fields that follow their emissions alone, and emissions that fit those fields.

        Under a strong interaction and equal emissions, one colour would take every site.
        """
        objective, fields = (
            self.objective,
            [latent for latent in self.latents if latent.has_evidence],
        )
        others = objective.free & ~self.variables.used_by([s.inputs[3] for s in objective.markers])
        for _ in range(_GUESSES * bool(fields)):
            point = self.redraw(point, guess=True)
            if expand_again(objective, point, self.rng) and others.any():
                point = maximise(objective, point, others).point
        return point

    def run(
        self, optimum: Optimum, n_steps: int, centre: np.ndarray, sds: np.ndarray
    ) -> np.ndarray:
        """Points (n_steps, P) that alternate redraws with Langevin moves shaped by the optimum."""
        objective, root, rng = self.objective, optimum.root, self.rng
        point, points = optimum.point, []
        for _ in range(n_steps):
            point = self.redraw(point)
            value, gradient = objective(point)
            # The move is exact for a normal density with that covariance.
            noise, sd = rng.standard_normal(root.shape[1]), np.sqrt(self.pace * (2 - self.pace))
            step = root.T @ gradient * self.pace + sd * noise
            proposed, slope = objective(new := point + root @ step)
            back = (step + self.pace * (root.T @ slope)) / sd
            with np.errstate(invalid="ignore"):
                rise = proposed - value + (np.dot(noise, noise) - back @ back) / 2
            chance = np.nan_to_num(np.exp(np.minimum(rise, 0)))
            is_near = np.all((np.abs(new - centre) <= _REACH * sds)[objective.free])
            point = new if is_near and rng.random() < chance else point
            self.pace = float(np.clip(self.pace * np.exp((chance - 0.6) / 3), 1e-6, 1))
            points.append(point)
        return np.array(points)

    def settle(self, optimum: Optimum) -> Optimum:
        """Follow the Gibbs sampler, on expansions of log Z, until its drift ends."""
        objective, turns, last = self.objective, 0, np.zeros(self.objective.free.sum())
        for _ in range(_MAX_ROUNDS):
            sds = np.sqrt((optimum.root**2).sum(1))
            point = self.run(optimum, _ROUND_STEPS, optimum.point, sds)[-1]
            if not expand_again(objective, point, self.rng):
                break
            before, optimum = optimum, maximise(objective, point, objective.free, optimum.root)
            move = (optimum.point - before.point)[objective.free] / sds[objective.free]
            turns, last = turns + (np.dot(move, last) < 0), move
            if turns == 3:
                break
        return optimum

    def sample(self, optimum: Optimum, around: PosteriorSample | None) -> PosteriorSample:
        """A run that stays near a sample on which the pools stand. Its first point is its last."""
        centre, sds = optimum.point, np.sqrt((optimum.root**2).sum(1))
        if around is not None:
            centre, sds = around.means, np.maximum(sds, around.sds)
        points, free = self.run(optimum, _SAMPLE_STEPS, centre, sds)[::-1], self.objective.free
        whole = PosteriorSample.of_points(points)
        return PosteriorSample(points, whole.weights, points, whole.sds * free)
