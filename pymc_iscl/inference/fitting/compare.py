"""Several estimates in one table."""

import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import ndtri

from pymc_iscl.arguments import check_probability, generator
from pymc_iscl.errors import ISCLError
from pymc_iscl.estimators.base import Method
from pymc_iscl.estimators.contrastive.method import Contrastive
from pymc_iscl.estimators.registry import resolve, with_options
from pymc_iscl.inference.costs.problem import Problem
from pymc_iscl.inference.fitting.estimate import Estimate, element_labels
from pymc_iscl.inference.fitting.fit import applicable, check_applies, estimate_by
from pymc_iscl.inference.model.session import activity

_COLUMNS = [
    *("method", "parameter", "estimate", "stderr", "mcse_z", "lower", "upper"),
    *("seconds", "converged", "biased", "message"),
]


def _rows(estimate: Estimate, prob: float) -> pd.DataFrame:
    table = estimate.summary().rename_axis("parameter").reset_index()
    half = ndtri((1 + prob) / 2) * table["stderr"]
    return table.assign(
        lower=table["estimate"] - half,
        upper=table["estimate"] + half,
        converged=estimate.converged,
        biased=estimate.biased,
        message=estimate.message,
    )


def _posterior_rows(idata: xr.DataTree, names: list[str], prob: float) -> pd.DataFrame:
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise TypeError("idata must be the result of iscl.sample or pm.sample.")
    if not (names := [name for name in names if name in idata["posterior"]]):
        raise ValueError("idata has no draws of the model's variables. Is it from this model?")
    draws, axes = idata["posterior"].to_dataset()[names], ["chain", "draw"]
    columns = {
        "estimate": draws.mean(axes),
        "stderr": draws.std(axes),
        "mcse_z": idata["iscl/mcse_z"] if "iscl" in idata.children else np.nan * draws.mean(axes),
        "lower": draws.quantile((1 - prob) / 2, axes),
        "upper": draws.quantile((1 + prob) / 2, axes),
    }
    flat = {
        key: np.hstack([c[name].values.ravel() for name in names]) for key, c in columns.items()
    }
    labels = element_labels({name: columns["estimate"][name].values for name in names})
    return pd.DataFrame(flat).assign(
        method="posterior", parameter=labels, converged=True, biased=False, message=""
    )


def compare_estimates(
    methods: Iterable[str | Method | Estimate] | str | Method | None = None,
    *,
    idata: xr.DataTree | None = None,
    prob: float = 0.9,
    reference: Any = None,
    auxiliary: Any = None,
    noise_ratio: float | None = None,
    model: pm.Model | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Fit several methods, and list their estimates beside the posterior.

    Parameters
    ----------
    methods : list, optional
        Names, objects with options, or finished estimates. By default, every method that applies.
    idata : DataTree, optional
        A posterior, whose means, sds and equal-tailed intervals become the method ``posterior``.
    prob : float
        The probability of the intervals.
    reference, auxiliary, noise_ratio : optional
        As for `fit`, for the methods that use them.
    model : Model, optional
    random_seed : int or Generator, optional
        A method's result does not depend on which others are in the list.
    progressbar : bool

    Returns
    -------
    DataFrame
        A row for each method and parameter, with ``method``, ``parameter``, ``estimate``,
        ``stderr``, ``mcse_z``, ``lower``, ``upper``, CPU ``seconds``, ``converged``, ``biased``
        and ``message``. A method that fails has NaN, and its error as the message.
        `plot_estimates` draws the table.
    """
    model, seed = pm.modelcontext(model), int(generator(random_seed).integers(2**62))
    check_probability(prob)
    problem = Problem.of(model)
    observations = problem.observations()
    if methods is None:
        methods = applicable(problem, observations)
    listed = [methods] if isinstance(methods, str | Method | Estimate) else list(methods)
    if not listed:
        raise ValueError("methods is empty. Leave it out to run every method that applies.")
    options = {"reference": reference, "auxiliary": auxiliary, "noise_ratio": noise_ratio}
    chosen = [each if isinstance(each, Estimate) else resolve(each) for each in listed]
    chosen = [with_options(m, **options) if isinstance(m, Contrastive) else m for m in chosen]
    for method in chosen:
        if isinstance(method, Method):
            check_applies(method, problem, observations)
    names = [rv.name for rv in model.free_RVs]
    tables = [] if idata is None else [_posterior_rows(idata, names, prob)]

    seen: list[str] = []
    for method in chosen:
        seen.append(method.method if isinstance(method, Estimate) else method.name)
        label = seen[-1] + (f" ({count})" if (count := seen.count(seen[-1])) > 1 else "")
        if isinstance(method, Estimate):
            tables.append(_rows(method, prob).assign(method=label))
            continue
        started = time.process_time()
        try:
            with activity(f"Fitting {label}", progressbar):
                table = _rows(estimate_by(method, model, False, generator(seed)), prob)
        except ISCLError as error:
            labels = element_labels(problem.variables.natural(problem.variables.initial))
            outcome = {"converged": False, "biased": bool(method.bias), "message": str(error)}
            table = pd.DataFrame({"parameter": labels} | outcome)
        tables.append(table.assign(method=label, seconds=time.process_time() - started))
    return pd.concat(tables, ignore_index=True).reindex(columns=_COLUMNS)
