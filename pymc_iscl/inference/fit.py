"""Point estimates."""

from typing import Any

import pymc as pm

from pymc_iscl.inference.estimate import Estimate
from pymc_iscl.inference.likelihood_fit import fit_likelihood
from pymc_iscl.inference.objective import Objective
from pymc_iscl.inference.session import activity, generator


def fit(
    method: Any = "GA",
    *,
    model: pm.Model | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Estimate:
    """A point estimate."""
    model, rng = pm.modelcontext(model), generator(random_seed)
    name = str(method).upper()
    if name not in ("GA", "MAP"):
        raise ValueError(f"Unknown method {method!r}. The methods are GA and MAP.")
    with activity(f"Fitting {name}", progressbar):
        return fit_likelihood(
            Objective(model, "MAP" if name == "MAP" else "likelihood", rng), name, rng
        )
