"""All our uses of the private names of PyMC, PyTensor, nutpie and Numba.

Each is imported only when it is needed, so that a release without it cannot break
``import pymc_iscl``, nor the features that do without it.
"""

import pickle
import warnings
from collections.abc import Callable
from pkgutil import resolve_name
from types import MappingProxyType
from typing import Any

from pymc_iscl.backend.caches import is_ours, source_digest
from pymc_iscl.errors import ISCLError

NAMES = MappingProxyType(
    {
        "logp": "pymc.logprob.abstract:_logprob",
        "logcdf": "pymc.logprob.abstract:_logcdf",
        "support_point": "pymc.distributions.distribution:_support_point",
        "default_transform": "pymc.distributions.transforms:_default_transform",
        "vectorize": "pytensor.graph.replace:_vectorize_node",
        "complete_nutpie_result": "pymc.backends.arviz:patch_nutpie_idata",
        "nutpie_progress": "pymc.progress_bar:NutpieProgressBarManager",
        "nutpie_model": "nutpie.compiled_pyfunc:from_pyfunc",
        "cache_locators": "numba.core.caching:CacheImpl._locator_classes",
        "function_cache": "numba.core.caching:FunctionCache",
        "load_overload": "numba.core.caching:FunctionCache.load_overload",
        "pytensor_kernels": "pytensor.link.numba.cache:CACHED_SRC_FUNCTIONS",
    }
)


class MissingNameError(ISCLError):
    """A library no longer has a private name."""

    def __str__(self) -> str:
        return (
            f"pymc_iscl uses {self.args[0]}, which the installed release does not have. Upgrade "
            "pymc-iscl, or install an earlier release of that library."
        )


def find(key: str) -> Any:
    """The object that `NAMES` lists under a key."""
    try:
        return resolve_name(NAMES[key])
    except (ImportError, AttributeError) as error:
        raise MissingNameError(NAMES[key].replace(":", ".")) from error


def without_gil(function: Any) -> Callable[..., Any]:
    """The Numba function inside a PyTensor function that has run only this way, without the GIL."""
    try:
        function.vm.jit_fn.targetoptions["nogil"] = True
    except AttributeError as error:
        raise MissingNameError("pytensor's Function.vm.jit_fn.targetoptions") from error
    return function.vm.jit_fn


def _hook_numba() -> None:
    """Make Numba judge our cached functions by `source_digest`, and explain a damaged cache."""
    keys = "cache_locators", "function_cache", "load_overload", "pytensor_kernels"
    locators, function_cache, load, pytensor_kernels = map(find, keys)

    class Locator:
        """Numba's own choice of a folder, with our stamp."""

        @classmethod
        def from_function(cls, function: Callable[..., Any], file: str) -> Any:
            if not is_ours(function.__module__):
                return None
            others = (each.from_function(function, file) for each in locators if each is not cls)
            if (locator := next(filter(None, others), None)) is not None:
                locator.get_source_stamp = lambda: source_digest(function.__module__)
            return locator

    def load_overload(self: Any, *args: Any) -> Any:
        try:
            return load(self, *args)
        except (pickle.UnpicklingError, EOFError) as error:
            if not (is_ours(self._py_func.__module__) or self._py_func in pytensor_kernels):
                raise
            raise ISCLError(
                f"A file in Numba's cache of compiled code is damaged ({error}). Delete the folder "
                f"{self.cache_path} and run again: it will be rebuilt."
            ) from error

    locators.insert(0, Locator)
    function_cache.load_overload = load_overload


# The one hook that cannot wait: Numba picks a function's cache when it is decorated.
try:
    _hook_numba()
except MissingNameError as error:
    warnings.warn(f"{error} Until then, an edit of its source may not be compiled.", stacklevel=1)
