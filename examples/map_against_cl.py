"""MAP against contrastive learning, for the density of sunspot activity.

The density of the square root of the yearly sunspot number is the exponential of a quartic, which
has no closed-form Z. The data, for 1700 to 2008, are the National Geophysical Data Center's, as
shipped with statsmodels.
"""

import argparse
from pathlib import Path

import numpy as np
import pymc as pm
from statsmodels.datasets import sunspots

import pymc_iscl as iscl

METHODS = [
    "MAP",
    "GA",
    "CL",
    "IS-Rec-CL-1",
    "IS-Rec-CL-2",
    "IS-CL-2",
    "IS-Rec-CL-3",
    "score-matching",
]


def log_phi(x, linear, square, cube, fourth):
    t = (x - 6.5) / 3
    return linear * t + square * t**2 + cube * t**3 - fourth * t**4


def main(draws, n_values):
    activity = np.sqrt(sunspots.load_pandas().data["SUNACTIVITY"])
    with pm.Model():
        iscl.Unnormalized(
            "activity",
            *(pm.Normal(name, 0, 1) for name in ("linear", "square", "cube")),
            pm.HalfNormal("fourth", 1),
            log_phi=log_phi,
            support=iscl.supports.Interval(0, None),
            observed=activity,
        )
        contrastive = iscl.fit("CL", random_seed=1)
        idata = iscl.sample(draws, start=contrastive, random_seed=1)
        table = iscl.compare_estimates(METHODS, idata=idata, random_seed=1)
    print(table.pivot(index="method", columns="parameter", values=["estimate", "stderr"]).round(3))

    box = iscl.high_probability_region(contrastive, 0.999)
    axes = {name: np.linspace(*box.loc[name], n_values) for name in ("square", "fourth")}
    grid = iscl.evaluate_grid(contrastive, axes, profile=True)
    output = Path(__file__).parent / "output"
    output.mkdir(exist_ok=True)
    iscl.plot_estimates(table).savefig(output / "map_against_cl.png", dpi=90)
    iscl.plot_grid(grid).savefig(output / "cl_contours.png", dpi=90)
    print(f"The plots are in {output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take few draws and a coarse grid")
    main(*((200, 6) if parser.parse_args().quick else (1000, 21)))
