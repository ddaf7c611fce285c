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
import pytensor.tensor as pt
import xarray as xr
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile import Function
from pytensor.graph import Constant, Variable, clone_replace
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import ancestors, explicit_graph_inputs, toposort
from pytensor.tensor import TensorVariable
from threadpoolctl import threadpool_limits

from pymc_iscl.arguments import whole_number
from pymc_iscl.backend import private
from pymc_iscl.backend.evaluate import ArrayFunction, like, unambiguous
from pymc_iscl.backend.memory import memory_of
from pymc_iscl.distributions.core.marker import without_markers
from pymc_iscl.inference.model.variables import Variables
from pymc_iscl.inference.sampling.metric import Density, Whitening
from pymc_iscl.inference.sampling.posterior import posterior_at
from pymc_iscl.inference.sampling.transport import Effects, Transport

# Whole numbers up to this many are taken for a shape or an index, which the compiler should see.
_FEW = 8


def _is_array(source: Variable) -> bool:
    if not isinstance(source, Constant):
        return isinstance(source, TensorVariable)
    is_real = getattr(source, "dtype", "").startswith("float")
    return (
        isinstance(source, TensorVariable)
        and source.ndim > 0
        and (is_real or source.data.size > _FEW)
    )


def _hoist_data(output: Variable) -> tuple[Variable, dict[Variable, np.ndarray]]:
    """The graph with an input in place of each array that depends on data alone, and their values.

    As constants, the arrays would be part of the disk cache's key, and long ones slow the compiler.
    """
    moving = set(explicit_graph_inputs([output]))
    frontier: dict[Variable, None] = {}
    for node in toposort([output]):
        if moving.intersection(node.inputs):
            frontier |= dict.fromkeys(var for var in node.inputs if var not in moving)
            moving.update(node.outputs)
    arrays = [
        var
        for var in frontier
        if isinstance(var, TensorVariable)
        and any(_is_array(source) for source in ancestors([var]) if source.owner is None)
    ]
    replacements, values = {}, {}
    for var, value in zip(arrays, ArrayFunction([], arrays, simplify=False)(), strict=True):
        is_settled = value.dtype == bool and (value.all() or not value.any())
        if is_settled or (value.dtype.kind != "f" and value.size <= _FEW):
            replacements[var] = pt.TensorConstant(var.type, value)
        else:
            replacements[var] = var.type()
            values[replacements[var]] = np.array(value, var.dtype, order="C")
    return clone_replace(output, replacements), values


def _compile(variables: Variables, logp: Variable, data: list[Variable]) -> Function:
    flat = pt.vector(shape=variables.initial.shape, dtype="float64")
    logp = rewrite_pregrad(clone_replace(logp))
    gradients = variables.gradients(logp)
    pieces = zip(variables.inputs, variables.split(flat), strict=True)
    outputs = clone_replace(
        [logp, pt.concatenate([gradient.ravel() for gradient in gradients]).astype("float64")],
        {var: like(piece, var) for var, piece in pieces},
    )
    with variables.model:
        return pm.compile([flat, *data], outputs, mode="NUMBA", on_unused_input="ignore")


def compile_density(variables: Variables, logp: Variable | None = None) -> Density:
    """The log posterior, and its gradient in the continuous variables, at a flat point (P,).

    ``logp`` is another graph in place of the model's. The function releases the GIL.
    """
    [logp] = unambiguous([variables.model.logp() if logp is None else logp])
    # Behind the markers stand pointwise values, whose constants may take long to compute.
    logp, values = _hoist_data(without_markers(logp))
    data, shapes = list(values), [value.shape for value in variables.split(variables.initial)]
    # Another run on a refitted normaliser changes only the values of the data.
    memory = memory_of(variables.model)
    old, old_data, old_shapes, function = memory.get("density", (None, [], None, None))
    if not (
        function is not None
        and (shapes, [var.type for var in data]) == (old_shapes, [var.type for var in old_data])
        and equal_computations([logp], [old], data, old_data)
    ):
        function = _compile(variables, logp, data)
        memory["density"] = logp, data, shapes, function
    compiled = private.without_gil(function)
    arguments = (*values.values(), *(shared.get_value() for shared in function.get_shared()))
    compiled(variables.initial, *arguments)

    def density(point: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            value, gradient = compiled(point, *arguments)
        except (ArithmeticError, AssertionError, ValueError):
            # Such as a failed factorisation. To a sampler it is a divergence.
            return np.nan, np.zeros(variables.continuous.sum())
        return float(value), np.ascontiguousarray(gradient)

    return density


_log = logging.getLogger("pymc.iscl")

# Moves of the start: relative to its size, and in sds.
_NUDGE, _ASIDE = 1e-8, 0.01
# With a dense metric given, only the step size and a correction to each scale are left to learn.
_SHORT_TUNE = 150
# The arguments of ``pm.sample`` that `sample_directly` takes.
ARGUMENTS = frozenset(
    {"draws", "tune", "chains", "cores", "progressbar", "quiet", "nuts", "var_names"}
)


def nudged(point: np.ndarray) -> np.ndarray:
    """nutpie refuses a start at which a slope is exactly zero, as it can be at a mode."""
    return point + _NUDGE * (1 + np.abs(point))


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


def _coordinates(
    variables: Variables, start: np.ndarray, root: np.ndarray | None, effects: list[Effects]
) -> tuple[np.ndarray, Density, Transport | Whitening | None]:
    """The start and the density in the sampler's variables, and any map back from those."""
    if effects and np.isfinite((transport := Transport(variables, effects, start)).first).all():
        return transport.first, compile_density(variables, transport.logp), transport
    density = compile_density(variables)
    if root is None or (whitening := Whitening(start, root)).is_from_kink(density):
        return start, density, None
    return np.zeros(len(start)), whitening.pulled_back(density), whitening


def sample_directly(
    model: pm.Model,
    start: dict[str, np.ndarray],
    rng: np.random.Generator,
    root: np.ndarray | None,
    effects: list[Effects],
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

    keys = "nutpie_model", "nutpie_progress", "complete_nutpie_result"
    from_pyfunc, progress_bar, complete = map(private.find, keys)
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
    first, density, chart = _coordinates(variables, variables.flat(start), root, effects)
    if chart:
        # nutpie's first metric comes from the slopes at the start, which at a mode are noise.
        first = first + _ASIDE * np.isfinite(density(first + _ASIDE)[0])
    if tune is None and isinstance(chart, Whitening):
        tune = _SHORT_TUNE
    first = np.where(density(first)[1] == 0, nudged(first), first)
    compiled = from_pyfunc(
        ndim=len(first),
        make_logp_fn=lambda: density,
        make_expand_fn=lambda *_: lambda point: {"point": point},
        expanded_dtypes=[first.dtype],
        expanded_shapes=[first.shape],
        expanded_names=["point"],
        make_initial_point_fn=lambda _: first,
    )
    progress = progress_bar(chains=chains, draws=draws, progressbar=False if quiet else progressbar)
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
    points = chart.points(points) if chart else points
    stats = idata["sample_stats"].to_dataset()
    idata["sample_stats"] = stats.assign_coords(chain=range(len(points)))
    idata["posterior"] = posterior_at(variables, points, var_names)
    complete(idata, model, sampling_time=elapsed)
    if points.shape[:2] != (chains, draws):
        idata["posterior"].attrs["interrupted"] = 1
    return idata
