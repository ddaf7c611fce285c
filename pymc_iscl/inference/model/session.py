"""What every entry point shares: seeds, progress, and undoing a failed preparation."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from typing import Any

import pymc as pm
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from pymc_iscl.inference.model.log_density import random_nodes
from pymc_iscl.simulation.workers import outlook, progress

_log = logging.getLogger("pymc.iscl")

# In seconds. A forecast is logged again whenever it has doubled.
_WORTH_SHOWING, _WORTH_LOGGING = 2.0, 12.0


@contextmanager
def activity(description: str, progressbar: Any, quiet: Any = False) -> Iterator[None]:
    """Show how much of a step's simulation is done, and log a forecast if the step is long."""
    columns = SpinnerColumn(), TextColumn(description), BarColumn(), TimeElapsedColumn()
    forecast = TextColumn("{task.fields[forecast]}")
    with Progress(*columns, forecast, transient=True, disable=quiet or not progressbar) as bar:
        task, began = bar.add_task("", total=None, forecast=""), time.monotonic()
        total, finished, ahead, announced = 0.0, 0.0, 0.0, 0.0

        def report(planned: float, done: float) -> None:
            nonlocal total, finished, announced
            total, finished = total + planned, finished + done
            if total > _WORTH_SHOWING:
                text = f"about {total:,.0f} CPU seconds of simulation"
                bar.update(task, total=total * 1.001, forecast=text)
            bar.advance(task, done)
            elapsed = time.monotonic() - began
            pace = elapsed / finished if finished > _WORTH_SHOWING else 1.0
            left = pace * max(total - finished, ahead)
            is_long = elapsed + left > max(_WORTH_LOGGING, 2 * announced)
            # Time that went into compiling is no reason to forecast a moment of simulation.
            if not quiet and is_long and left > _WORTH_SHOWING:
                announced = elapsed + left
                _log.info(
                    f"{description}: {elapsed:,.0f} s so far, and about {ceil(left):,} s more for "
                    "the simulation that is now foreseen."
                )

        def foresee(seconds: float) -> None:
            nonlocal ahead
            ahead = seconds

        tokens = progress.set(report), outlook.set(foresee)
        try:
            yield
        finally:
            progress.reset(tokens[0])
            outlook.reset(tokens[1])


@contextmanager
def restored_on_failure(model: pm.Model) -> Iterator[None]:
    """Keep a pool that failed its check out of the model, where ``pm.sample`` would trust it."""
    before = [(node, node.op) for node in random_nodes(model)]
    try:
        yield
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            for store in (op.term.pooled.snapshots for _, op in before):
                store.offered = store.latest or store.offered
        for node, op in before:
            node.op = op
        raise
