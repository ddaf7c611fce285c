"""Run many chains on the workers at hand, with a result that does not depend on their number."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain, pairwise
from typing import Any

import cloudpickle
import numpy as np

from pymc_iscl.simulation.base import Simulator, State

# Nominal seconds: of a job for a thread, and of one that has to compile its kernel first.
_THREAD_JOB, _PROCESS_JOB = 0.05, 10.0
_MAX_JOBS = 64

_workers: ContextVar[Executor | int | None] = ContextVar("workers", default=None)
# Called with a number of nominal seconds: those planned, and those done.
progress: ContextVar[Callable[[float, float], None]] = ContextVar(
    "progress", default=lambda planned, done: None
)
# Called with the nominal seconds of simulation that are foreseen, but not yet planned.
outlook: ContextVar[Callable[[float], None]] = ContextVar("outlook", default=lambda seconds: None)


@contextmanager
def workers(executor: Executor | None, cores: int | None) -> Iterator[None]:
    """Simulate on an executor, or else on threads: ``cores`` of them, or one for each core."""
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, got {executor!r}. For a Dask "
            "cluster, pass client.get_executor()."
        )
    token = _workers.set(executor or cores or _workers.get())
    try:
        yield
    finally:
        _workers.reset(token)


def _run_pickled(simulator: bytes, *args: Any) -> Any:
    return cloudpickle.loads(simulator).run(*args)


def _results(simulator: Simulator, jobs: list[tuple]) -> Iterator[Any]:
    where, columns = _workers.get(), zip(*jobs, strict=True)
    if len(jobs) > 1 and isinstance(where, Executor):
        yield from where.map(_run_pickled, [cloudpickle.dumps(simulator)] * len(jobs), *columns)
    elif len(jobs) > 1 and simulator.is_thread_safe:
        with ThreadPoolExecutor(where if isinstance(where, int) else os.cpu_count()) as threads:
            yield from threads.map(simulator.run, *columns)
    else:
        yield from map(simulator.run, *columns)


def run_chains(
    simulator: Simulator,
    states: Sequence[State],
    params: Sequence[np.ndarray],
    n_records: int,
    spacing: int,
    rng: np.random.Generator,
    tune: bool = False,
) -> tuple[list[State], np.ndarray]:
    """`Simulator.run`, cut into jobs by the amount of work alone."""
    n_chains = len(states)
    seconds = n_chains * n_records * spacing * simulator.seconds_per_sweep
    if not simulator.is_vectorised:
        n_jobs = min(seconds / _THREAD_JOB, n_chains, _MAX_JOBS)
    else:
        # Kernels that are vectorised across chains need many in each job.
        n_jobs = min(seconds / _PROCESS_JOB, n_chains // 32)
    ends = np.linspace(0, n_chains, max(1, int(n_jobs)) + 1).astype(int)
    parts = [slice(*pair) for pair in pairwise(ends)]
    jobs = [
        (states[part], [p[part] for p in params], n_records, spacing, int(seed), tune)
        for part, seed in zip(parts, rng.integers(2**62, size=len(parts)), strict=True)
    ]
    results = []
    for result in _results(simulator, jobs):
        results.append(result)
        progress.get()(0.0, seconds / len(jobs))
    new_states, records = zip(*results, strict=True)
    return list(chain(*new_states)), np.concatenate(records)
