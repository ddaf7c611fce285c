"""``python -m benchmarks [module ...]`` runs the named benchmarks, or all of them."""

import pkgutil
import sys
from importlib import import_module

import benchmarks


def main(chosen: list[str]) -> None:
    found = pkgutil.iter_modules(benchmarks.__path__)
    names = [module.name for module in found if not module.name.startswith("_")]
    if unknown := sorted(set(chosen) - set(names)):
        sys.exit(f"No benchmark is named {', '.join(unknown)}. There are: {', '.join(names)}.")
    for name in chosen or names:
        module = import_module(f"benchmarks.{name}")
        # Some modules only hold code that benchmarks share.
        if chosen or hasattr(module, "main"):
            module.main()


if __name__ == "__main__":
    main(sys.argv[1:])
