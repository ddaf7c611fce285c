"""Keep Numba's disk caches true to the code that they were compiled from.

Numba judges a cached function by its own file alone, though it holds the code of its callees too.
Importing this module makes it judge the library's functions by `source_digest`.
"""

import pickle
import sys
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from inspect import getmodule
from pathlib import Path
from types import ModuleType
from typing import Any

from numba.core.caching import CacheImpl, FunctionCache
from numba.core.dispatcher import Dispatcher
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS

from pymc_iscl.errors import ISCLError


def _is_ours(module: str | None) -> bool:
    return str(module).startswith("pymc_iscl.")


@cache
def _source(module: ModuleType) -> bytes:
    return Path(str(module.__file__)).read_bytes()


def _has_kernels(module: ModuleType) -> bool:
    return b"numba" in _source(module) or any(
        isinstance(value, Dispatcher) for value in vars(module).values()
    )


def source_digest(name: str) -> str:
    """A digest of a module's source and constants, and of all the kernels that it can call."""
    digest, modules = sha256(), [sys.modules[name]]
    for module in modules:
        digest.update(_source(module))
        for key, value in vars(module).items():
            if isinstance(value, int | float):
                digest.update(f"{key}={value}".encode())
            elif callable(value) or isinstance(value, ModuleType):
                home = getmodule(value)
                if home and _is_ours(home.__name__) and home not in modules and _has_kernels(home):
                    modules.append(home)
    return digest.hexdigest()


class _Locator:
    """Numba's own choice of a folder, with our stamp."""

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> Any:
        if not _is_ours(function.__module__):
            return None
        others = (each for each in CacheImpl._locator_classes if each is not cls)
        locator = next(filter(None, (each.from_function(function, file) for each in others)), None)
        if locator is not None:
            locator.get_source_stamp = lambda: source_digest(function.__module__)
        return locator


def _load_overload(self: FunctionCache, *args: Any, load: Any = FunctionCache.load_overload) -> Any:
    try:
        return load(self, *args)
    except (pickle.UnpicklingError, EOFError) as error:
        if not (_is_ours(self._py_func.__module__) or self._py_func in CACHED_SRC_FUNCTIONS):
            raise
        raise ISCLError(
            f"A file in Numba's cache of compiled code is damaged ({error}). Delete the folder "
            f"{self.cache_path} and run again: it will be rebuilt."
        ) from error


CacheImpl._locator_classes.insert(0, _Locator)
FunctionCache.load_overload = _load_overload
