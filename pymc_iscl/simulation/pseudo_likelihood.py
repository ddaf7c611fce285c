"""A family's pseudo-likelihood estimate, as the place where its chains first run."""

import numpy as np
from scipy import sparse

from pymc_iscl.numerics.newton import newton
from pymc_iscl.simulation.family import Changes


def information_of(changes: Changes, chances: np.ndarray) -> np.ndarray:
    """The pseudo-likelihood's information (K, K), given the chances (S * V,) of the changes."""
    differences, (n_sites, n_values) = changes.differences, changes.offsets.shape

    def gram(matrix: sparse.csr_array, weights: np.ndarray) -> np.ndarray:
        return (matrix.T @ (sparse.diags_array(weights) @ matrix)).toarray()

    if n_values == 1:
        return gram(differences, changes.weights * chances * (1 - chances))
    by_site = chances, np.arange(len(chances)), n_values * np.arange(n_sites + 1)
    second = gram(differences, changes.weights.repeat(n_values) * chances)
    return second - gram(sparse.csr_array(by_site) @ differences, changes.weights)


def maximise_pseudo_likelihood(
    changes: Changes, origin: np.ndarray, pull: float = 0.1
) -> tuple[np.ndarray, np.ndarray]:
    """The estimate (K,) and its information (K, K). A weak pull to ``origin`` keeps them finite."""
    differences, (n_sites, n_values) = changes.differences, changes.offsets.shape
    weights = np.repeat(changes.weights, n_values)
    squares = differences.power(2).T @ weights
    ridge = np.diag(pull * squares / np.maximum((differences != 0).T @ weights, 1e-300) + 1e-9)
    information = ridge

    def assess(eta: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (differences @ eta).reshape(n_sites, n_values) + changes.offsets
        totals = np.logaddexp.reduce(logits, axis=1, initial=0.0)
        loss = changes.weights @ totals + (eta - origin) @ ridge @ (eta - origin) / 2
        return loss, np.exp(logits - totals[:, None]).ravel()

    def direction(eta: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nonlocal information
        information = information_of(changes, chances) + ridge
        slope = differences.T @ (weights * chances) + ridge @ (eta - origin)
        return slope, np.linalg.solve(information, slope)

    return newton(assess, direction, origin, 1e-4)[0], information
