"""nutpie on a function from the disk cache, with ``pm.sample``'s arguments and result.

``pm.sample`` has nutpie wrap the model in C functions, which takes seconds on every call: for
most of our models, longer than all the rest.
"""

import logging
import os
import time
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import patch_nutpie_idata
from pymc.progress_bar import NutpieProgressBarManager
from threadpoolctl import threadpool_limits

from pymc_iscl.inference.compiled import compile_density
from pymc_iscl.inference.posterior import posterior_at
from pymc_iscl.inference.variables import Variables
from pymc_iscl.supports.base import whole_number

_log = logging.getLogger("pymc.iscl")

_NUDGE = 1e-8
# The arguments of ``pm.sample`` that `sample_directly` takes.
ARGUMENTS = frozenset(
    {"draws", "tune", "chains", "cores", "progressbar", "quiet", "nuts", "var_names"}
)


def finished(idata: xr.DataTree, name: str) -> xr.DataTree:
    """The most draws that some chains have in common: an interrupt leaves them padded with NaN."""
    draws = idata["posterior"][name].values if name in idata["posterior"] else np.empty((1, 0))
    lengths = (~np.isnan(draws)).any(tuple(range(2, draws.ndim))).sum(1)
    if not lengths.any():
        raise KeyboardInterrupt
    if (lengths == draws.shape[1]).all():
        return idata
    length = max(lengths, key=lambda n: n * (lengths >= n).sum())
    for group in ("posterior", "sample_stats"):
        idata[group] = idata[group].isel(draw=slice(length))
    return idata.isel(chain=np.flatnonzero(lengths >= length), missing_dims="ignore")


def sample_directly(
    model: pm.Model,
    start: dict[str, np.ndarray],
    rng: np.random.Generator,
    *,
    draws: int = 1000,
    tune: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    progressbar: Any = True,
    quiet: bool = False,
    nuts: dict[str, Any],
    var_names: Any = None,
) -> xr.DataTree:
    import nutpie  # Slow to import.
    from nutpie.compiled_pyfunc import from_pyfunc

    # PyMC's defaults, which take half of the processors for hyperthreads.
    cores = whole_number("cores", cores or min(4, max(1, (os.cpu_count() or 1) // 2)), 1)
    chains, draws = (
        whole_number("chains", chains or max(2, cores), 1),
        whole_number("draws", draws, 1),
    )
    if not 0 < nuts.get("target_accept", 0.8) < 1:
        raise ValueError(f"target_accept must be in (0, 1), got {nuts['target_accept']}.")
    if not quiet:
        _log.info(f"NUTS[nutpie]: {model.free_RVs}")
    variables = Variables(model, rng)
    first, density = variables.flat(start), compile_density(variables)
    # nutpie refuses a start at which a slope is exactly zero, as it can be at a mode.
    first += (density(first)[1] == 0) * _NUDGE * (1 + np.abs(first))
    compiled = from_pyfunc(
        ndim=len(first),
        make_logp_fn=lambda: density,
        make_expand_fn=lambda *_: lambda point: {"point": point},
        expanded_dtypes=[first.dtype],
        expanded_shapes=[first.shape],
        expanded_names=["point"],
        make_initial_point_fn=lambda _: first,
    )
    progress = NutpieProgressBarManager(
        chains=chains, draws=draws, progressbar=False if quiet else progressbar
    )
    began = time.time()
    with progress, threadpool_limits(max(1, cores // chains)):
        idata = nutpie.sample(
            compiled,
            draws=draws,
            tune=1 if tune == 0 else tune,
            chains=chains,
            cores=cores,
            seed=int(rng.integers(2**30)),
            save_warmup=False,
            progress_bar=False,
            progress_callback=progress.update,
            **{("maxdepth" if key == "max_treedepth" else key): v for key, v in nuts.items()},
        )
    elapsed, idata = time.time() - began, finished(idata, "point")
    points = idata["posterior"]["point"].values
    stats = idata["sample_stats"].to_dataset()
    idata["sample_stats"] = stats.assign_coords(chain=range(len(points)))
    idata["posterior"] = posterior_at(variables, points, var_names)
    patch_nutpie_idata(idata, model, sampling_time=elapsed)
    if points.shape[:2] != (chains, draws):
        idata["posterior"].attrs["interrupted"] = 1
    return idata
