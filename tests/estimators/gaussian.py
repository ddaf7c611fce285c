"""The paper's Gaussian model."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_iscl as iscl


def log_phi(x, theta):
    return -(x**2) / (2 * theta**2)


def log_z(theta):
    return pt.log(np.sqrt(2 * np.pi) * theta)


def model_of(data, log_phi=log_phi, **kwargs):
    with pm.Model() as model:
        theta = pm.Uniform("theta", 0.1, 10)
        observed = pm.Data("data", np.asarray(data))
        support = iscl.supports.Real()
        iscl.Unnormalized("y", theta, log_phi=log_phi, support=support, observed=observed, **kwargs)
    return model


def normal_pool(points, sd):
    return iscl.Pool(
        points, log_q=lambda x: -(x**2) / (2 * sd**2) - np.log(np.sqrt(2 * np.pi) * sd)
    )
