"""Every method, by name."""

from dataclasses import replace
from typing import Any

from pymc_iscl.estimators.base import Method
from pymc_iscl.estimators.conditional.methods import (
    CompositeLikelihood,
    PseudoLikelihood,
    RatioMatching,
)
from pymc_iscl.estimators.contrastive.method import VARIANTS, Contrastive
from pymc_iscl.estimators.score.score_matching import DenoisingScoreMatching, ScoreMatching
from pymc_iscl.estimators.score.stein_kernel import KSD
from pymc_iscl.estimators.score.stein_ratio import SteinDensityRatio
from pymc_iscl.estimators.stochastic.methods import (
    ContrastiveDivergence,
    Moments,
    OneStep,
    PersistentContrastiveDivergence,
    StochasticApproximation,
)

METHODS: tuple[Method, ...] = (
    *map(Contrastive, VARIANTS),
    PseudoLikelihood(),
    CompositeLikelihood(),
    RatioMatching(),
    ScoreMatching(),
    DenoisingScoreMatching(),
    KSD(),
    SteinDensityRatio(),
    ContrastiveDivergence(),
    PersistentContrastiveDivergence(),
    StochasticApproximation(),
    Moments(),
    OneStep(),
)
# Consistent methods that need no pool of the model's own, cheapest first.
STARTS = (
    PseudoLikelihood(),
    ScoreMatching(),
    Contrastive("CL"),
    Contrastive("IS-Rec-CL-2", noise_ratio=2),
)

_BY_NAME = {method.name.lower(): method for method in METHODS} | {"nce": Contrastive("CL")}


def resolve(method: Any) -> Method:
    """The method of a name, in any letter case, or the object itself."""
    if isinstance(method, Method):
        return method
    if not isinstance(method, str):
        raise TypeError(
            f"A method is a name, or an object such as iscl.estimators.KSD(); got {method!r}."
        )
    if method.lower() not in _BY_NAME:
        names = ", ".join(each.name for each in METHODS)
        raise ValueError(f"Unknown method {method!r}. The methods are {names}.")
    return _BY_NAME[method.lower()]


def with_options(method: Any, **options: Any) -> Method:
    """A method from its name or object, with those of the family's options that are not None."""
    method = resolve(method)
    given = {name: value for name, value in options.items() if value is not None}
    if given and not isinstance(method, Contrastive):
        raise ValueError(f"{method.name} avoids Z, so it takes no {', '.join(given)}.")
    return replace(method, **given) if isinstance(method, Contrastive) else method
