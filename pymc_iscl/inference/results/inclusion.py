"""The evidence that each entry of a sparse variable is not zero."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_iscl.distributions.core.spike_and_slab import spikes_and_slabs
from pymc_iscl.inference.model.provenance import model_of
from pymc_iscl.inference.sampling.sparse.record import prior_inclusion, recorded


def _record(idata: xr.DataTree, name: str | None, model: pm.Model | None) -> tuple[str, xr.Dataset]:
    records = recorded(idata) if isinstance(idata, xr.DataTree) else {}
    priors = {}
    if not records:
        model = model_of(idata, model)
        priors = {parts.name: parts for parts in spikes_and_slabs(model)}
    names = [each for each in records or priors if each in idata["posterior"]]
    if name is None and len(names) == 1:
        [name] = names
    if name not in names:
        raise ValueError(
            f"var_name must name a variable with a SpikeAndSlab prior; the result has {names}. "
            "Under other priors no entry is ever exactly 0."
        )
    if records:
        return name, records[name].to_dataset()
    return name, prior_inclusion(model, priors[name], np.random.default_rng(0))


def _index(draws: xr.DataArray, record: xr.Dataset) -> pd.Index:
    """The entries' coords; or, in place of a numbering of the edges, their two items."""
    names = list(draws.dims[2:])
    axes = [[(label,) for label in draws.get_index(dim)] for dim in names]
    if "items" in record and draws.get_index(names[-1]).equals(pd.RangeIndex(len(axes[-1]))):
        names[-1:], axes[-1] = (
            ["item_1", "item_2"],
            list(map(tuple, record["items"].values.tolist())),
        )
    labels = [sum(each, ()) for each in product(*axes)]
    if len(names) > 1:
        return pd.MultiIndex.from_tuples(labels, names=names)
    return draws.get_index(names[0]) if names else pd.Index([draws.name])


def inclusion(
    idata: xr.DataTree, var_name: str | None = None, *, model: pm.Model | None = None
) -> pd.DataFrame:
    """The probability that each entry of a `SpikeAndSlab` is not 0, and its Bayes factor.

    Parameters
    ----------
    idata : DataTree
    var_name : str, optional
        Needed if the model has several such priors.
    model : Model, optional
        Needed only for a result of ``pm.sample``.

    Returns
    -------
    DataFrame
        A row for each entry, labelled by its coords or else by its edge's two items: the posterior
        ``probability``; the ``prior`` one, averaged over any prior of its own; their odds ratio
        ``bayes_factor``; the errors ``mcse_probability`` and ``mcse_bayes_factor`` that the draws
        leave; and the entry's posterior ``mean``, zeros included. If all n draws agree, the
        posterior odds are taken as n or 1 / n, as if one more draw had disagreed. The Bayes factor
        is then the limit of what the draws can measure, not an estimate, and its error is NaN.
    """
    import arviz as az  # Slow to import, and needed only here.

    name, record = _record(idata, var_name, model)
    draws = idata["posterior"][name].transpose("chain", "draw", ...)
    included, count = (draws != 0).astype(float), draws.sizes["chain"] * draws.sizes["draw"]
    prior, of_prior = (
        np.broadcast_to(record[key].values, draws.shape[2:]).ravel()
        for key in ("prior", "mcse_prior")
    )
    with np.errstate(all="ignore"):
        chance = included.mean(["chain", "draw"]).values.ravel()
        size = np.where(chance % 1, az.ess(included, method="mean").values.ravel(), count)
        # Half a draw of each kind keeps the error from vanishing where the draws agree.
        smoothed = (chance * size + 0.5) / (size + 1)
        error = np.sqrt(smoothed * (1 - smoothed) / size)
        odds = np.clip(chance / (1 - chance), 1 / count, count)
        factor = np.where(prior % 1, odds * (1 - prior) / prior, np.nan)
        relative = np.hypot(error / (chance * (1 - chance)), of_prior / (prior * (1 - prior)))
        columns = {"probability": chance, "mcse_probability": error, "prior": prior}
        columns["bayes_factor"] = factor
        columns["mcse_bayes_factor"] = np.where(chance % 1, factor * relative, np.nan)
    columns["mean"] = draws.mean(["chain", "draw"]).values.ravel()
    return pd.DataFrame(columns, _index(draws, record))
