"""Family sizes vary less than Poisson counts do. A COM-Poisson regression measures by how much.

The data are the 1974 Redbook survey of 6,366 married women (Fair, 1978), shipped with statsmodels.
Its top category, coded 5.5 children, is counted as 5.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import stats
from statsmodels.datasets import fair

import pymc_iscl as iscl


def main(draws):
    survey = fair.load_pandas().data
    children = survey["children"].astype(int)
    design = survey[["age", "educ", "religious"]].assign(log_years=np.log(survey["yrs_married"]))
    design = (design - design.mean()) / design.std()

    with pm.Model(coords={"covariate": design.columns}):
        slope = pm.Normal("slope", 0, 1, dims="covariate")
        mean = pm.math.exp(pm.Normal("intercept", 0, 2) + design.to_numpy() @ slope)
        iscl.COMPoisson("children", mu=mean, nu=pm.LogNormal("nu"), observed=children)
        idata = iscl.sample(draws, random_seed=1)
        few = idata.isel(draw=slice(50))
        predicted = pm.sample_posterior_predictive(few, random_seed=1)["posterior_predictive"]
    print(iscl.summary(idata).to_string(float_format="{:.4g}".format))

    sizes = np.arange(8)
    means = predicted["children"].mean(["chain", "draw"]).values
    plt.bar(sizes, [np.mean(children == n) for n in sizes], color="0.8", label="observed")
    plt.plot(sizes, [np.mean(predicted["children"] == n) for n in sizes], "o-", label="COM-Poisson")
    plt.plot(
        sizes, stats.poisson.pmf(sizes[:, None], means).mean(1), "s--", label="Poisson, same means"
    )
    plt.gca().set(xlabel="children", ylabel="share of families")
    plt.legend()
    (output := Path(__file__).parent / "output").mkdir(exist_ok=True)
    plt.savefig(output / "com_poisson_regression.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take few draws")
    main(100 if parser.parse_args().quick else 1000)
