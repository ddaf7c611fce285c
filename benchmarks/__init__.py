"""What the benchmarks share. Each benchmark is a module of this package with a ``main()``."""

import resource
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from typing import Any

import numpy as np
import pandas as pd

_OWN_AND_CHILDREN = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)


@dataclass(frozen=True)
class Run:
    """What a call returned, its CPU time, and the most memory that its process ever held."""

    result: Any
    seconds: float
    peak_mb: float


def cpu_seconds() -> float:
    """CPU time so far of all this process's threads, and of its finished child processes."""
    return sum(use.ru_utime + use.ru_stime for use in map(resource.getrusage, _OWN_AND_CHILDREN))


def measure(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Run:
    """Call a function in this process."""
    start = cpu_seconds()
    result = function(*args, **kwargs)
    peak = max(resource.getrusage(who).ru_maxrss for who in _OWN_AND_CHILDREN)
    return Run(result, cpu_seconds() - start, peak / (1e6 if sys.platform == "darwin" else 1e3))


def _after_imports(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Run:
    import arviz  # noqa: F401
    import nutpie  # noqa: F401

    return measure(function, *args, **kwargs)


def measure_alone(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Run:
    """Call a module-level function in a new process: compilation counts, and imports do not.

    The peak memory is then the call's own. Call twice to have the disk caches warm.
    """
    # A spawned process would inherit this one's peak memory.
    with ProcessPoolExecutor(1, mp_context=get_context("forkserver")) as executor:
        return executor.submit(_after_imports, function, *args, **kwargs).result()


def effective_draws(idata: Any, var_names: list[str] | None = None) -> float:
    """The worst parameter's ESS_total, where 1 / ESS_total = 1 / ESS_bulk + (mcse_z / sd)^2."""
    import arviz as az

    import pymc_iscl as iscl

    summarise = iscl.summary if "iscl" in idata.children else az.summary
    table = summarise(idata, var_names=var_names, round_to="none")
    return float(np.min(1 / (1 / table["ess_bulk"] + (table.get("mcse_z", 0) / table["sd"]) ** 2)))


def print_table(title: str, rows: Iterable[Mapping[str, Any]]) -> None:
    """Print rows that share their keys, with floats to three significant digits."""

    def rounded(value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"

    table = pd.DataFrame(rows).to_string(index=False, float_format=rounded, na_rep="")
    print(f"\n{title}\n{table}", flush=True)
