"""The result of a point estimator."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


def element_labels(values: dict[str, np.ndarray]) -> list[str]:
    """``a``, ``b[0]``, ``b[1]``, ...: a label for each entry of the named arrays."""
    return [
        f"{name}{list(index) or ''}"
        for name, value in values.items()
        for index in np.ndindex(value.shape)
    ]


@dataclass(frozen=True, eq=False)
class Estimate:
    """A point estimate. Dictionaries are by variable name, on the variables' natural scale.

    Attributes
    ----------
    method : str
    params : dict of ndarray
        The estimates, each with the shape of its variable.
    stderr : dict of ndarray
        Their standard errors.
    mcse_z : dict of ndarray
        The standard error that the pools add.
    cov : DataFrame, (P, P)
        The covariance of all the entries of ``params``, in order.
    log_z : float or ndarray or dict
        log Zhat at the estimate, with the batch shape of the term's parameters; a dictionary
        by term if the model has several.
    converged : bool
        Whether the estimate is a regular interior optimum. If not, ``message`` says why.
    message : str
    """

    method: str
    params: dict[str, np.ndarray]
    stderr: dict[str, np.ndarray]
    mcse_z: dict[str, np.ndarray]
    cov: pd.DataFrame
    log_z: float | np.ndarray | dict[str, float | np.ndarray]
    converged: bool
    message: str = ""

    def summary(self) -> pd.DataFrame:
        """A row for each entry of ``params``: ``estimate``, ``stderr`` and ``mcse_z``."""
        columns = {"estimate": self.params, "stderr": self.stderr, "mcse_z": self.mcse_z}
        return pd.DataFrame(
            {key: np.concatenate([np.ravel(v) for v in c.values()]) for key, c in columns.items()},
            index=self.cov.index,
        )

    def __repr__(self) -> str:
        status = "converged" if self.converged else "NOT converged"
        return f"{self.method} estimate, {status}. {self.message}\n{self.summary()}"
