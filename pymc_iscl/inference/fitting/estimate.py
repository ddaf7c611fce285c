"""The result of a point estimator."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_iscl.errors import ISCLError
from pymc_iscl.inference.costs.problem import model_digest
from pymc_iscl.inference.fitting.surface import Surface

if TYPE_CHECKING:
    from pymc_iscl.inference.fitting.surface import Surface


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
        Their standard errors, ``mcse_z`` included.
    mcse_z : dict of ndarray
        The part of the standard error that is due to pools and simulation.
    cov : DataFrame, (P, P)
        The covariance of all the entries of ``params``, in order.
    log_z : float or ndarray or dict
        log Zhat at the estimate, with the batch shape of the term's parameters; a dictionary
        by term if the model has several. NaN for a method that avoids Z. For a pool from Markov
        chains it takes more simulation, which runs when it is first read.
    converged : bool
        Whether the estimate is a regular interior optimum. If not, ``message`` says why.
    message : str
    biased : bool
        Whether the method is not consistent. If so, ``message`` says how it errs.
    ess : float
        The effective size of a fixed pool at the estimate; NaN if there is none.
    log_z_stderr : float
        The standard error of CL's estimate of log Z at the true parameters; otherwise NaN.
    """

    method: str
    params: dict[str, np.ndarray]
    stderr: dict[str, np.ndarray]
    mcse_z: dict[str, np.ndarray]
    cov: pd.DataFrame
    # By term: log Zhat, or a function that gives it where that is costly.
    normalisers: dict[str, Any]
    converged: bool
    message: str = ""
    biased: bool = False
    ess: float = np.nan
    log_z_stderr: float = np.nan
    # What was optimised, for `evaluate_grid` and `laplace`. A pickle leaves it out.
    surface: "Surface | None" = None

    @cached_property
    def log_z(self) -> Any:
        values = {name: z() if callable(z) else z for name, z in self.normalisers.items()}
        values = {name: float(z) if np.ndim(z) == 0 else z for name, z in values.items()}
        return next(iter(values.values())) if len(values) == 1 else values

    def summary(self) -> pd.DataFrame:
        """A row for each entry of ``params``: ``estimate``, ``stderr`` and ``mcse_z``."""
        columns = {"estimate": self.params, "stderr": self.stderr, "mcse_z": self.mcse_z}
        return pd.DataFrame(
            {key: np.concatenate([np.ravel(v) for v in c.values()]) for key, c in columns.items()},
            index=self.cov.index,
        )

    def __getstate__(self) -> dict[str, Any]:
        known = {name: np.nan if callable(z) else z for name, z in self.normalisers.items()}
        return vars(self) | {"surface": None, "normalisers": known}

    def __repr__(self) -> str:
        status = "converged" if self.converged else "NOT converged"
        return f"{self.method} estimate, {status}. {self.message}\n{self.summary()}"


def surface_of(estimate: Estimate) -> Surface:
    if not isinstance(estimate, Estimate):
        raise TypeError(f"Expected the result of iscl.fit; got {estimate!r}.")
    if (surface := estimate.surface) is None:
        raise ISCLError("This estimate was pickled, and has lost its model. Call iscl.fit again.")
    if surface.data != model_digest(surface.variables.model):
        raise ISCLError("The model's data have changed since this estimate. Call iscl.fit again.")
    return surface
