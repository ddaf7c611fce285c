"""What methods need of a term. Each function says what is lacking, or gives ""."""

from pymc_iscl.estimators.base import Need
from pymc_iscl.estimators.observations import Observations
from pymc_iscl.supports import Interval, Permutations, Simplex, Sphere


def continuous(observations: Observations) -> str:
    support = observations.term.support
    if isinstance(support, Interval | Sphere | Simplex):
        return ""
    return "it differentiates log_phi in the observation, which is not continuous here"


def unbounded(observations: Observations) -> str:
    if (
        isinstance(observations.term.support, Interval)
        and not observations.term.support.transform()
    ):
        return ""
    return "it adds noise to the observations, which needs the support Real"


def sites(observations: Observations) -> str:
    if observations.has_free_sites or isinstance(observations.term.support, Permutations):
        return ""
    return "it needs an observation to be an array of sites that each take a few values"


def conditionals(observations: Observations) -> str:
    if observations.term.family is None:
        return sites(observations)
    return "" if observations.n_alternatives else "this family gives no change statistics"


def binary(observations: Observations) -> str:
    return "" if observations.n_alternatives == 1 else "it needs sites that take two values"


def several_rows(count: int) -> Need:
    def need(observations: Observations) -> str:
        return "" if len(observations) >= count else f"it needs {count} or more observations"

    return need
