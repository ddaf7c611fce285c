"""Which way does the ground face? A Fisher-Bingham density on the sphere, for terrain normals.

The elevations are a digital model of the land around the Jacksboro fault in Tennessee, which
Matplotlib ships as sample data.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from matplotlib import cbook

import pymc_iscl as iscl

METRES_PER_DEGREE = 111_000


def terrain_normals():
    """Unit vectors (east, north, up), at places far enough apart to be nearly independent."""
    terrain = cbook.get_sample_data("jacksboro_fault_dem.npz")
    steps = METRES_PER_DEGREE * terrain["dx"] * np.array([1, np.cos(np.radians(terrain["ymin"]))])
    southward, eastward = np.gradient(terrain["elevation"].astype(float), *steps)
    normals = np.dstack([-eastward, southward, np.ones_like(eastward)])[::15, ::15].reshape(-1, 3)
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


def log_phi(x, linear, quadratic):
    east, north = x[0], x[1]
    return linear @ x + quadratic[0] * (east**2 - north**2) + quadratic[1] * 2 * east * north


def main(draws):
    normals = terrain_normals()
    with pm.Model(coords={"axis": ["east", "north", "up"], "oval": ["straight", "diagonal"]}):
        iscl.Unnormalized(
            "normal",
            pm.Normal("linear", 0, 50, dims="axis"),
            pm.Normal("quadratic", 0, 10, dims="oval"),
            log_phi=log_phi,
            support=iscl.supports.Sphere(3),
            signature="(d),(k)->(d)",
            observed=normals,
        )
        idata = iscl.sample(draws, random_seed=1)
        one_draw = idata.isel(chain=[0], draw=[0])
        predicted = pm.sample_posterior_predictive(one_draw, random_seed=1)["posterior_predictive"]
    print(iscl.summary(idata).to_string(float_format="{:.4g}".format))

    plt.scatter(*normals[:, :2].T, s=6, label="observed")
    plt.scatter(*predicted["normal"].values[0, 0, :, :2].T, s=6, label="predicted")
    plt.gca().set(xlabel="east", ylabel="north", aspect=1)
    plt.legend()
    (output := Path(__file__).parent / "output").mkdir(exist_ok=True)
    plt.savefig(output / "fisher_bingham.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take few draws")
    main(200 if parser.parse_args().quick else 1000)
