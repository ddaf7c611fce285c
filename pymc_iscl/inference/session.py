"""What every entry point shares: seeds, progress, and undoing a failed preparation."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
from pymc.util import get_random_generator
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from pymc_iscl.inference.objective import random_nodes
from pymc_iscl.partition.stock import keep_latest
from pymc_iscl.simulation.running import progress

_WORTH_SHOWING = 2.0


def generator(random_seed: Any) -> np.random.Generator:
    return get_random_generator(random_seed, copy=False)


def check_tolerance(tolerance: Any) -> None:
    if tolerance is not None and not (isinstance(tolerance, Real) and float(tolerance) > 0):
        raise ValueError(f"tolerance must be a positive number of sds, or None; got {tolerance!r}.")


@contextmanager
def activity(description: str, progressbar: Any) -> Iterator[None]:
    """Show that a step is running, and how much of the simulation planned so far is done."""
    columns = SpinnerColumn(), TextColumn(description), BarColumn(), TimeElapsedColumn()
    forecast = TextColumn("{task.fields[forecast]}")
    with Progress(*columns, forecast, transient=True, disable=not progressbar) as bar:
        task, total = bar.add_task("", total=None, forecast=""), 0.0

        def report(planned: float, done: float) -> None:
            nonlocal total
            if (total := total + planned) > _WORTH_SHOWING:
                text = f"about {total:,.0f} CPU seconds of simulation"
                bar.update(task, total=total * 1.001, forecast=text)
            bar.advance(task, done)

        token = progress.set(report)
        try:
            yield
        finally:
            progress.reset(token)


@contextmanager
def restored_on_failure(model: pm.Model) -> Iterator[None]:
    """Keep a pool that failed its check out of the model, where ``pm.sample`` would trust it."""
    before = [(node, node.op) for node in random_nodes(model)]
    try:
        yield
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            keep_latest(op.term.pooled for _, op in before)
        for node, op in before:
            node.op = op
        raise
