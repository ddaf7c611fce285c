"""The optimal pool against as many plain draws, for a normal density in ten dimensions.

Each figure is the root mean square distance of GA's ten scales from the exact estimate.
"""

import numpy as np
import pymc as pm

import pymc_iscl as iscl
from benchmarks import print_table

DIMENSION, N_ROWS, INITIAL, SIZE, PROPOSAL_SD = 10, 200, 20_000, 400, 1.6


def log_phi(x, scales):
    return -((x / scales) ** 2).sum() / 2


def main(repeats=10):
    rng, proposal = np.random.default_rng(0), pm.Normal.dist(0, PROPOSAL_SD, shape=DIMENSION)
    data = rng.standard_normal((N_ROWS, DIMENSION))
    exact, squares = np.sqrt((data**2).mean(0)), {}
    with pm.Model():
        scales, support = pm.HalfNormal("scales", shape=DIMENSION), iscl.supports.Real(DIMENSION)
        iscl.Unnormalized(
            "y", scales, log_phi=log_phi, support=support, signature="(d)->(d)", observed=data
        )
        for seed in range(repeats):
            initial = iscl.Pool.draw(proposal, INITIAL, random_seed=seed)
            nodes = rng.uniform(0.8, 1.2, (5, DIMENSION))
            options = {"initial": initial, "size": SIZE, "random_seed": rng}
            pools = {
                "plain draws": iscl.Pool(initial.points[:SIZE], log_q=initial.log_q[:SIZE]),
                "optimal_pool": iscl.optimal_pool(log_phi, nodes, **options),
                "invariant=False": iscl.optimal_pool(log_phi, nodes, invariant=False, **options),
                "iterated": iscl.OptimalProposal(SIZE, initial=initial),
                f"all {INITIAL:,} draws": initial,
            }
            for name, pool in pools.items():
                estimate = iscl.fit(reference=pool, random_seed=seed, progressbar=False)
                squares.setdefault(name, []).append((estimate.params["scales"] - exact) ** 2)
    errors = {name: np.sqrt(np.mean(each)) for name, each in squares.items()}
    print_table(
        f"GA on {SIZE} points, {repeats} repeats",
        (
            {"pool": name, "error": error, "plain / this": errors["plain draws"] / error}
            for name, error in errors.items()
        ),
    )


if __name__ == "__main__":
    main()
