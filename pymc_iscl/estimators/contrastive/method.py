"""The family of importance sampling within contrastive learning, by name."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from math import ceil, prod
from numbers import Real
from typing import Any

import numpy as np

from pymc_iscl.estimators.base import Cost, CostMethod, Stencil
from pymc_iscl.estimators.contrastive.cost import MAX_ENTRIES, ContrastiveCost, Recipe
from pymc_iscl.estimators.contrastive.formula import FORMS, Form
from pymc_iscl.estimators.contrastive.losses import Loss, check_loss
from pymc_iscl.estimators.observations import Observations
from pymc_iscl.estimators.proposals.moving import MovingProposal
from pymc_iscl.estimators.proposals.optimal import OptimalProposal
from pymc_iscl.estimators.proposals.reference import can_fit_reference, fit_reference
from pymc_iscl.pools.given import Pool

_PREFIXES = {"recycled": "IS-Rec", "independent": "IS", "exact": "TrueZ"}
# Each name's form, and its source of Z.
VARIANTS = {
    "MAP": ("likelihood", "recycled"),
    "GA": ("likelihood", "recycled"),
    "GA-S": ("likelihood", "independent"),
    "CL": ("CL-1", "free"),
    **{
        f"{prefix}-{form}": (form, source)
        for source, prefix in _PREFIXES.items()
        for form in FORMS
        if form != "likelihood"
    },
    "ML": ("likelihood", "exact"),
}
_SPELLINGS = {name.lower(): name for name in VARIANTS} | {"nce": "CL"}
_FEWEST_ROWS = 5
_AMPLE_POINTS, _AMPLE_ENTRIES = 2**14, 2**18


@dataclass(frozen=True)
class Contrastive(CostMethod):
    """A member of the family, with its options.

    Parameters
    ----------
    name : str
        ``"GA"``, ``"MAP"``, ``"GA-S"``, ``"CL"`` (or ``"NCE"``), ``"IS-Rec-CL-1"`` and so on.
    reference : Pool or OptimalProposal, optional
        The M points x. By default the term's own pool, or draws from a density fitted to the data.
    auxiliary : Pool, MovingProposal or OptimalProposal, optional
        The points s, from which GA-S, IS-CL-j and IS-Mix-j estimate Z.
    noise_ratio : float
        The size of an automatic pool, per observation. An auxiliary pool gets more points, up to
        16,384, where that is cheap.
    log_z : callable, optional
        The exact ``log_z(*params)``, in PyTensor. It replaces any estimate of Z.
    loss : str or callable
        For CL and the CL-1 forms: ``"log"``, ``"squared"``, ``"exponential"``, or a strictly
        proper V(p) in PyTensor.
    """

    name: str = "CL"
    _: KW_ONLY
    reference: Pool | OptimalProposal | None = None
    auxiliary: Pool | MovingProposal | OptimalProposal | None = None
    noise_ratio: float = 10
    log_z: Callable[..., Any] | None = None
    loss: Loss = "log"

    def __post_init__(self) -> None:
        if str(self.name).lower() not in _SPELLINGS:
            raise ValueError(f"Unknown method {self.name!r}. The family has {', '.join(VARIANTS)}.")
        object.__setattr__(self, "name", _SPELLINGS[self.name.lower()])
        if not isinstance(self.reference, Pool | OptimalProposal | None):
            raise TypeError(
                "reference must be an iscl.Pool, such as Pool.draw(proposal, size), or an "
                f"OptimalProposal; got {self.reference!r}."
            )
        if not isinstance(self.auxiliary, Pool | MovingProposal | OptimalProposal | None):
            raise TypeError(
                "auxiliary must be an iscl.Pool, a MovingProposal or an OptimalProposal; "
                f"got {self.auxiliary!r}."
            )
        if not (isinstance(self.noise_ratio, Real) and 0 < float(self.noise_ratio) < np.inf):
            raise ValueError(f"noise_ratio must be a positive number; got {self.noise_ratio!r}.")
        if self.log_z is not None and not callable(self.log_z):
            raise TypeError(f"log_z must be a function log_z(*params); got {self.log_z!r}.")
        if self.log_z and self.name == "CL":
            raise ValueError("CL estimates log Z itself. With the exact log_z, use TrueZ-CL-1.")
        check_loss(self.loss)
        if self.loss != "log" and self.form != FORMS["CL-1"]:
            raise ValueError(f"Only CL and the CL-1 forms take a loss, not {self.name}.")

    @property
    def form(self) -> Form:
        return FORMS[VARIANTS[self.name][0]]

    @property
    def source(self) -> str:
        """Where Z comes from: ``recycled``, ``independent``, ``exact`` or ``free``."""
        return "exact" if self.log_z else VARIANTS[self.name][1]

    @property
    def pools(self) -> dict[str, Any]:
        """The pools that the cost uses, with None for an automatic one."""
        uses = {"reference": self.form.cy or self.source == "recycled"}
        uses["auxiliary"] = self.source == "independent"
        return {name: getattr(self, name) for name, used in uses.items() if used}

    @property
    def is_adaptive(self) -> bool:
        """Whether this is the term's own likelihood, on the pool that adapts to it."""
        return not self.form.cy and self.source == "recycled" and self.reference is None

    @property
    def bias(self) -> str:
        if self.form.cy == self.form.cx:
            return ""
        return f"it is {'pulled towards' if self.form.c0 else 'pushed away from'} the reference"

    @property
    def is_convex(self) -> bool:
        return self.loss == "log" and (not self.form.cy or self.source == "free")

    @property
    def in_nats(self) -> bool:
        return self.loss == "log"

    @property
    def pilot(self) -> CostMethod | None:
        if not self.form.cy:
            return None
        name = "GA-S" if self.source == "independent" else "GA"
        return replace(self, name=name, loss="log", noise_ratio=min(self.noise_ratio, 4))

    def has_few_rows(self, n_rows: int, n_parameters: int) -> bool:
        if self.log_z or any(pool is not None for pool in self.pools.values()):
            return n_rows < max(_FEWEST_ROWS, n_parameters + 1)
        return super().has_few_rows(n_rows, n_parameters)

    def _given(self, observations: Observations) -> dict[str, Any]:
        pools, own = self.pools, observations.term.pool
        if pools.get("reference", True) is None and own and (own.has_density or not self.form.cy):
            pools["reference"] = own
        return pools

    def _size(self, pool: str, observations: Observations) -> int:
        size = max(2, ceil(self.noise_ratio * len(observations)))
        if pool == "reference":
            return size
        # The auxiliary pool only estimates Z, whose noise can give a mixture cost false minima.
        width = (observations.row_of.max() + 1) * prod(observations.term.value_support.shape)
        return max(size, min(_AMPLE_POINTS, _AMPLE_ENTRIES // width))

    def obstacle(self, observations: Observations) -> str:
        support, n_rows = observations.term.value_support, observations.row_of.max() + 1
        automatic = None in self._given(observations).values()
        if self.source == "exact" and not self.log_z:
            return "it needs the exact normaliser, as log_z="
        if observations.term.family and self.pools and not observations.has_free_sites:
            return "no reference density can be evaluated on this family's events"
        if self.source == "free" and n_rows > 1:
            return "it has one free log Z, but the parameters differ between observations"
        if automatic and not can_fit_reference(support):
            return f"there is no automatic reference on {support!r}"
        if automatic and len(observations) < _FEWEST_ROWS:
            return f"it needs {_FEWEST_ROWS} or more observations to fit a reference to"
        size = min(self.noise_ratio * len(observations), getattr(support, "n_states", np.inf))
        if automatic and n_rows * size * prod(support.shape) > MAX_ENTRIES:
            return (
                f"{n_rows:,} distinct row(s) of parameters at {size:,.0f} points each pass the "
                f"limit of {MAX_ENTRIES:,} entries (lower noise_ratio)"
            )
        return ""

    def costs(
        self, observations: Observations, stencil: Stencil | None, rng: np.random.Generator
    ) -> Callable[[Observations], Cost]:
        pools = self._given(observations)
        missing = [name for name, pool in pools.items() if pool is None]
        if missing:
            density = fit_reference(observations.term.value_support, observations.values, rng)
            pools |= {name: density.pool(self._size(name, observations), rng) for name in missing}
        moving = pools.get("auxiliary")
        transform = moving.transform if isinstance(moving, MovingProposal) else None
        recipe = Recipe(self.form, self.loss, self.source == "free", self.log_z, transform)
        is_automatic = bool(missing) and missing[-1] == list(pools)[-1]
        return partial(ContrastiveCost, recipe=recipe, pools=pools, is_automatic=is_automatic)
