"""What every entry point shares: seeds, progress, and undoing a failed preparation."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
from pymc.util import get_random_generator
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from pymc_iscl.inference.objective import random_nodes


def generator(random_seed: Any) -> np.random.Generator:
    return get_random_generator(random_seed, copy=False)


def check_tolerance(tolerance: Any) -> None:
    if tolerance is not None and not (isinstance(tolerance, Real) and float(tolerance) > 0):
        raise ValueError(f"tolerance must be a positive number of sds, or None; got {tolerance!r}.")


@contextmanager
def activity(description: str, progressbar: Any) -> Iterator[None]:
    """Show that a step of unknown length is running."""
    columns = SpinnerColumn(), TextColumn(description), TimeElapsedColumn()
    with Progress(*columns, transient=True, disable=not progressbar) as progress:
        progress.add_task("", total=None)
        yield


@contextmanager
def restored_on_failure(model: pm.Model) -> Iterator[None]:
    """Keep a pool that failed its check out of the model, where ``pm.sample`` would trust it."""
    before = [(node, node.op) for node in random_nodes(model)]
    try:
        yield
    except BaseException:
        for node, op in before:
            node.op = op
        raise
