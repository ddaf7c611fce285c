"""Keep Numba's disk caches true to the code that they were compiled from.

Numba judges a cached function by its own file alone, though it holds the code of its callees too.
`private` makes it judge the library's functions by `source_digest`.
"""

import sys
from functools import cache
from hashlib import sha256
from inspect import getmodule
from pathlib import Path
from types import ModuleType

from numba.extending import is_jitted


def is_ours(module: str | None) -> bool:
    return str(module).startswith("pymc_iscl.")


@cache
def _source(module: ModuleType) -> bytes:
    return Path(str(module.__file__)).read_bytes()


def _has_kernels(module: ModuleType) -> bool:
    return b"numba" in _source(module) or any(map(is_jitted, vars(module).values()))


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
                if home and is_ours(home.__name__) and home not in modules and _has_kernels(home):
                    modules.append(home)
    return digest.hexdigest()
