"""Observed statistics against those simulated from the posterior."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor import TensorVariable
from xarray import DataArray, DataTree

from pymc_iscl.arguments import generator, whole_number
from pymc_iscl.backend.evaluate import evaluate
from pymc_iscl.distributions.core.random_variable import term_of
from pymc_iscl.simulation.family import Family

# Elements of the simulated values that are held at one time.
_MAX_ELEMENTS = 2**28


def _variable(model: pm.Model, var_name: str | None) -> TensorVariable:
    found = {rv.name: rv for rv in model.observed_RVs if (term := term_of(rv)) and term.family}
    if var_name is None and len(found) == 1:
        [var_name] = found
    if var_name not in found:
        raise ValueError(
            "var_name must name a fully observed variable that has statistics, such as an ERGM, "
            f"Potts or Strauss; the model has {list(found)}. For other variables, use "
            "pm.sample_posterior_predictive and az.plot_ppc_dist."
        )
    return found[var_name]


def _replicates(
    idata: DataTree, model: pm.Model, name: str, draws: int, size: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """A value simulated at each of some posterior draws."""
    posterior = idata["posterior"].to_dataset().drop_vars(["chain", "draw"], errors="ignore")
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    chosen = np.resize(rng.permutation(prod(shape)), draws)
    groups = {key: idata[key] for key in idata.children if key == "constant_data"}
    for part in np.array_split(chosen, min(draws, 1 + draws * size // _MAX_ELEMENTS)):
        chain, draw = (DataArray(index, dims="pick") for index in np.unravel_index(part, shape))
        picked = posterior.isel(chain=chain, draw=draw).rename(pick="draw").expand_dims("chain")
        yield from pm.sample_posterior_predictive(
            DataTree.from_dict(groups | {"posterior": picked}),
            model,
            var_names=[name],
            random_seed=rng,
            progressbar=False,
            return_inferencedata=False,
        )[name][0]


def _measure(family: Family, value: np.ndarray) -> pd.Series:
    """Statistics by panel and label, summed over the observations in ``value``."""
    values = value.reshape(-1, *family.support.shape)
    statistics = pd.Series(family.statistics(values).sum(0), family.names)
    panels = {"statistics": statistics} | family.summaries(values)
    return pd.concat(panels).groupby(level=[0, 1], sort=False).sum()


def is_distribution(panel: pd.DataFrame) -> bool:
    """Whether a panel counts the values of one quantity, rather than naming several."""
    return not isinstance(panel.index[0], str)


def goodness_of_fit(
    idata: DataTree,
    var_name: str | None = None,
    *,
    draws: int = 200,
    ci_prob: float = 0.95,
    model: pm.Model | None = None,
    random_seed: Any = None,
) -> pd.DataFrame:
    """Compare a variable's statistics with those of ``draws`` posterior predictive replicates.

    For a network it adds the distributions of degree, edgewise shared partners and geodesic
    distance, which show misfit that the model's own statistics cannot. For items it adds those of
    the sum score, of a row's extreme answers and of its most frequent answer's count; and as
    "item fit", each item's covariance with the square of the standardised sum of the others.
    Replicates lack the answers that the data lack, and both are filled in alike.

    Returns
    -------
    DataFrame
        A row for each panel and label: the ``observed`` value; the replicates' ``mean``, ``sd``
        and central interval from ``lower`` to ``upper``; and the two-sided ``p_value``.
    """
    model, draws = pm.modelcontext(model), whole_number("draws", draws, 2)
    if not 0 < ci_prob < 1:
        raise ValueError(f"ci_prob must be between 0 and 1, got {ci_prob!r}.")
    rv = _variable(model, var_name)
    family, value = rv.owner.op.term.family, evaluate(model.rvs_to_values[rv])
    values = _replicates(idata, model, rv.name, draws, prod(value.shape), generator(random_seed))
    if family.missing is not None:
        values = (np.where(value == family.missing, value, replicate) for replicate in values)
    rows = [_measure(family, value), *(_measure(family, replicate) for replicate in values)]
    table = pd.concat(rows, axis=1, sort=False).fillna(0)
    panels = {name: table.loc[name] for name in table.index.unique(0)}
    table = pd.concat(
        {
            name: rows.sort_index() if is_distribution(rows) else rows
            for name, rows in panels.items()
        },
        names=["panel", "label"],
    )
    observed, simulated = table.to_numpy()[:, :1], table.to_numpy()[:, 1:]
    lower, upper = np.quantile(simulated, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=1)
    tail = np.minimum((simulated <= observed).mean(1), (simulated >= observed).mean(1))
    columns = {"observed": observed[:, 0], "mean": simulated.mean(1), "sd": simulated.std(1)}
    columns |= {"lower": lower, "upper": upper, "p_value": np.minimum(2 * tail, 1)}
    return pd.DataFrame(columns, table.index)
