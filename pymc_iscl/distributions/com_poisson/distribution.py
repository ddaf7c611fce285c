"""COM-Poisson counts, by rate or by mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.scalar import Exp
from pytensor.tensor import TensorVariable

from pymc_iscl.backend.evaluate import evaluate, is_data
from pymc_iscl.distributions.com_poisson import series
from pymc_iscl.distributions.com_poisson.mean import LogRate
from pymc_iscl.distributions.core.labels import follow
from pymc_iscl.distributions.core.observed import convert_observed
from pymc_iscl.distributions.core.random_variable import UnnormalizedRV, random_variable
from pymc_iscl.energy import Energy, Signature
from pymc_iscl.energy.trace import as_parameter
from pymc_iscl.errors import EnergyError, NotIntegrableError
from pymc_iscl.pools.base import Plan, Targets
from pymc_iscl.supports import Counts
from pymc_iscl.term import Term

_COUNTS = Counts()
# Stands for the log of a rate of zero, so that a count of zero times it is a number.
_NO_RATE = -300.0


def _log_phi(x: TensorVariable, log_rate: TensorVariable, nu: TensorVariable) -> TensorVariable:
    return x * log_rate - nu * pt.gammaln(x + 1)


class COMPoissonTerm(Term):
    """Its parameters are log(lam) and nu."""

    def plan(self, targets: Targets, rng: np.random.Generator, margin: float | None = None) -> Plan:
        impossible = targets.data[targets.params[0][0, targets.data_rows] == _NO_RATE]
        if impossible.any():
            raise EnergyError(
                f"COMPoisson has a count of {impossible.max():.0f} where its rate or mean is 0, as "
                "with an exposure of 0. That is impossible: correct the exposure, or drop the row."
            )
        return super().plan(targets, rng, margin)

    def exact_draws(self, params: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        log_rate, nu = (np.array(param, dtype=float) for param in params)
        draws = series.draw(log_rate, np.where(nu >= 0, nu, np.nan), rng)
        for i in np.flatnonzero(np.isnan(draws))[:1]:
            raise NotIntegrableError(
                f"COMPoisson cannot be drawn at log(lam) = {log_rate[i]:.4g}, nu = {nu[i]:.4g}. It "
                "needs lam > 0, nu >= 0, and counts, which are near lam ** (1 / nu), below "
                f"{series.LARGEST / 2:.0e}. Use priors that keep nu away from 0, or give the mean "
                "as mu= in place of lam=."
            )
        return draws


def _checked(name: str, value: Any) -> TensorVariable:
    tensor = as_parameter(value).astype("float64")
    if is_data(tensor):
        values = evaluate(tensor)
        valid = (values >= 0) & (values < np.inf)
        if not valid.all():
            raise ValueError(
                f"COMPoisson needs a finite {name} >= 0, but got "
                f"{values[~valid][0]}. For a linear predictor, pass pm.math.exp(predictor)."
            )
    return tensor


def _log(value: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
    """Where the value is zero, and its log elsewhere. A log link is undone before it overflows."""
    if value.owner and isinstance(getattr(value.owner.op, "scalar_op", None), Exp):
        predictor = value.owner.inputs[0].astype("float64")
        is_zero = pt.eq(predictor, -np.inf)
        return is_zero, pt.switch(is_zero, 0.0, predictor)
    is_zero = pt.eq(value, 0)
    return is_zero, pt.log(pt.switch(is_zero, 1.0, value))


class COMPoisson(pm.Distribution):
    """Conway-Maxwell-Poisson counts: P(y) is proportional to lam^y / y!^nu.

    Parameters
    ----------
    name : str
    lam : tensor_like, optional
        The rate, 0 or more. Counts lie near ``lam ** (1 / nu)``.
    nu : tensor_like
        1 gives the Poisson distribution, more gives less variance and less gives more. 0 gives
        the geometric distribution, and needs ``lam < 1``.
    mu : tensor_like, optional
        The exact mean, 0 or more, in place of ``lam``.
    **kwargs
        As for any PyMC distribution: ``observed``, ``dims``, ``shape`` and so on. The parameters
        broadcast against each other and against the observations.
    """

    rv_type = UnnormalizedRV
    rv_op = staticmethod(random_variable)

    def __new__(
        cls, name: str, *params: Any, observed: Any = None, **kwargs: Any
    ) -> TensorVariable:
        if observed is not None:
            params = tuple(follow(param, observed) for param in params)
            kwargs |= {k: follow(kwargs[k], observed, k) for k in {"lam", "nu", "mu"} & {*kwargs}}
            dims = kwargs.get("dims")
            observed, kwargs["typical"] = convert_observed(name, observed, _COUNTS, dims)
        return super().__new__(cls, name, *params, observed=observed, **kwargs)

    @classmethod
    def dist(
        cls,
        lam: Any = None,
        nu: Any = None,
        *,
        mu: Any = None,
        typical: np.ndarray = _COUNTS.interior_point,
        **kwargs: Any,
    ) -> TensorVariable:
        """The distribution outside a model. ``typical`` is a count at which samplers start."""
        if (lam is None) == (mu is None) or nu is None:
            raise TypeError("COMPoisson takes nu=, and one of lam= (the rate) and mu= (the mean).")
        nu = _checked("nu", nu)
        is_zero, log_value = _log(_checked("lam", lam) if mu is None else _checked("mu", mu))
        log_rate = pt.switch(
            is_zero, _NO_RATE, log_value if mu is None else LogRate()(log_value, nu)[0]
        )
        energy = Energy(_log_phi, [log_rate, nu], Signature((0, 0), 0), (), _COUNTS.argument_dtype)
        term = COMPoissonTerm(energy, _COUNTS, None, typical)
        return super().dist([log_rate, nu], term=term, **kwargs)
