"""How much to simulate for a normaliser from moments."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MomentBudget:
    """Effort is counted in data sets: each is as many independent draws as there are observations.

    n of them leave each posterior mean an error of about 1 / root n sds, for any number of
    parameters.
    """

    # Anchors in a batch. The misfit's own noise falls as their root; each costs two burn-ins.
    anchors: int = 256
    # Data sets in a rough batch, which places the next anchors to within 0.1 sd.
    rough: int = 100
    # Draws behind the covariance, for each statistic: in a Newton step, a rough batch and a final
    # one. A posterior's variance comes out too large by their inverse.
    newton_records: int = 8
    rough_records: int = 20
    records: int = 50
    # Seconds that a Newton step may take for more of those draws.
    newton_seconds: float = 0.05
    # Products for the covariance that take under a second. More draws show rarer counts.
    free_products: float = 1e10
    # The misfit that noise may add to least squares, which is used only where it lowers the rest.
    regression_noise: float = 0.01
    # Batches in one refinement.
    max_steps: int = 6

    def for_newton(self, size: int, seconds: float) -> int:
        """The draws for a step on so many statistics, if each takes some seconds."""
        free = min(self.newton_seconds / (seconds + 1e-10 * size**2), self.records * size)
        return int(max(self.newton_records * max(size, 24), free))
