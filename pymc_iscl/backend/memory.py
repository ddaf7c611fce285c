"""What is kept for as long as a model, an energy or a result lives, and is never saved with it."""

from collections.abc import Callable
from functools import wraps
from typing import Any


class Memory(dict):
    """A dict that copies share, and that is pickled as an empty one."""

    def __reduce__(self) -> tuple:
        return dict, ()

    def __deepcopy__(self, memo: Any) -> "Memory":
        return self


def memory_of(owner: Any) -> Memory:
    """The memory that rides on an object."""
    if not isinstance(vars(owner).get("_iscl_memory"), Memory):
        owner._iscl_memory = Memory()
    return owner._iscl_memory


def memoised[T, R](function: Callable[[T], R]) -> Callable[[T], R]:
    """Keep a function's result on its one argument."""

    @wraps(function)
    def recalled(owner: T) -> R:
        if function not in (memory := memory_of(owner)):
            memory[function] = function(owner)
        return memory[function]

    return recalled
