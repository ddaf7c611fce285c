"""An exponential family whose statistics and sampler the user supplies."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_iscl.distributions.core.family import FamilyDistribution
from pymc_iscl.distributions.core.labels import (
    Labels,
    aligned,
    as_floats,
    as_labels,
    follow,
    is_default,
    last_labels,
)
from pymc_iscl.distributions.core.parameters import as_float_tensor
from pymc_iscl.errors import UnsupportedError
from pymc_iscl.simulation.base import State
from pymc_iscl.simulation.family import Family
from pymc_iscl.supports.statistics import Statistics

type Simulate = Callable[[np.ndarray, int, np.random.Generator], Any]

# Each call of the user's sampler starts afresh, so its first records are dropped. The spacing
# follows the measured autocorrelation, and this many are about two correlation times.
_DROPPED = 8
_CONTRACT = "simulate(eta, size, rng) must return the statistics of `size` draws, as (size, K)"


def _checked(values: Any, size: int, source: str, labels: Labels) -> np.ndarray:
    """Statistics (..., K), in the order of ``labels``. A single one may come without its axis."""
    values = as_floats(source, aligned(values, [labels] * (size > 1), source, "the statistics"))
    values = values[..., None] if size == 1 and values.shape[-1:] != (1,) else values
    if values.shape[-1:] != (size,) or not values.size:
        raise ValueError(
            f"{source} gave shape {values.shape}, but eta has {size} entries. The last axis must "
            "hold one statistic for each."
        )
    if not np.isfinite(values).all():
        raise ValueError(f"{source} gave statistics that are NaN or infinite.")
    return values


class OutsideFamily(Family):
    """Events, values and states are all vectors of statistics."""

    is_thread_safe = False
    seconds_per_sweep = 1e-5

    def __init__(self, simulate: Simulate, names: Sequence[str], base: Any, labels: Labels) -> None:
        try:
            signature(simulate).bind(None, None, None)
        except TypeError as error:
            raise TypeError(f"{_CONTRACT} ({error}).") from error
        self.simulate, self.names, self.support = simulate, names, Statistics(len(names))
        self.known, self.labels = None, labels
        if base is not None:
            if len(base) != 2 or np.size(base[0]) != len(names) or not np.isfinite(base[1]):
                raise ValueError(
                    f"base must be (eta, log Z), with {len(names)} entries in eta; got {base!r}."
                )
            self.known = (
                np.ravel(aligned(base[0], [labels], "base", "the statistics")).astype(float),
                float(base[1]),
            )

    def statistics(self, values: np.ndarray) -> np.ndarray:
        return values

    def _draw(self, eta: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        source = f"simulate, at eta = {eta[:8].round(4).tolist()},"
        draws = _checked(self.simulate(eta.copy(), size, rng), len(eta), source, self.labels)
        if draws.shape != (size, len(eta)):
            raise ValueError(f"{_CONTRACT}. For size={size} it gave shape {draws.shape}.")
        return draws

    def run(
        self,
        states: Sequence[State],
        params: Sequence[np.ndarray],
        n_records: int,
        spacing: int,
        seed: int,
        tune: bool = False,
    ) -> tuple[list[State], np.ndarray]:
        # A burn-in is one long stride, of which only the end is used.
        dropped = 0 if tune else _DROPPED
        size, kept = (
            (dropped + n_records) * spacing,
            slice((dropped + 1) * spacing - 1, None, spacing),
        )
        pairs = zip(params[0], np.random.default_rng(seed).spawn(len(states)), strict=True)
        records = np.array([self._draw(eta, size, rng)[kept] for eta, rng in pairs])
        return list(records[:, -1].copy()), records

    def base(self, events: Sequence[Any]) -> tuple[np.ndarray, float]:
        if self.known is None:
            raise UnsupportedError(
                "A simulator gives log Z only up to a constant, which serves the posterior but not "
                "log-likelihoods, mixtures or the evidence. Pass ExponentialFamily "
                "base=(eta, log_z), for any eta at which you know log Z."
            )
        return self.known


class ExponentialFamily(FamilyDistribution):
    """log phi = eta . T(x), with your own simulator of T.

    The data may be any objects. Inside PyMC, and in predictive draws, the value is T.

    Parameters
    ----------
    name : str
    eta : tensor_like
        The natural parameters, (..., K). A scalar stands for K = 1.
    statistics : callable, optional
        ``statistics(observed)`` returns (K,) for one observation, or (N, K) for N of them.
        Without it, ``observed`` holds the statistics already.
    simulate : callable
        ``simulate(eta, size, rng)`` returns the statistics (size, K) of draws at one eta (K,).
        They may be successive states of a Markov chain. ``rng`` is a NumPy generator.
    base : tuple, optional
        ``(eta, log_z)`` for one eta (K,) at which log Z is known. The posterior does not need
        it; log-likelihoods and the evidence do.
    names : sequence of str, optional
        The K statistics, as errors should call them. Labelled statistics are matched with them.
    **kwargs
        As for any PyMC distribution: ``observed``, ``dims``, ``shape`` and so on.
    """

    def __new__(
        cls,
        name: str,
        eta: Any,
        *,
        statistics: Callable[[Any], Any] | None = None,
        observed: Any = None,
        **kwargs: Any,
    ) -> TensorVariable:
        if observed is not None:
            size, source = as_float_tensor(eta, 1).type.shape[-1], f"The observations of {name!r}"
            if statistics is not None:
                observed, source = statistics(observed), "statistics(observed)"
            if isinstance(observed, TensorVariable):
                raise TypeError(f"{source} cannot be pm.Data. Pass the array itself.")
            names = kwargs.get("names")
            labels = last_labels(observed)[0] if names is None else as_labels(names)
            if size > 1 and not is_default(labels):
                kwargs["names"] = labels
            eta = follow(eta, observed, "eta", [None])
            observed = _checked(observed, size, source, labels)
            kwargs["typical"] = observed.reshape(-1, size)[0]
        return super().__new__(cls, name, eta, observed=observed, **kwargs)

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        eta: Any,
        *,
        simulate: Simulate,
        base: tuple[Any, float] | None = None,
        names: Sequence[str] | None = None,
        typical: np.ndarray | None = None,
        **kwargs: Any,
    ) -> TensorVariable:
        """The distribution of the statistics, outside a model."""
        labels = None if names is None else as_labels(names)
        eta = as_float_tensor(aligned(eta, [labels], "eta", "the statistics"), 1)
        default = [f"T[{k}]" for k in range(eta.type.shape[-1])]
        names = default if names is None else list(map(str, names))
        family = OutsideFamily(simulate, names, base, labels)
        typical = family.support.interior_point if typical is None else typical
        return super().dist(eta, family=family, typical=typical, **kwargs)
