"""The direction of imports, and a docstring for every public name."""

import ast
import inspect
from pathlib import Path

import pytest

import pymc_iscl as iscl

PACKAGE = Path(iscl.__file__).parent
LAYERS = [
    *("errors", "caches", "numpy_ops", "graphs", "distinct", "in_python", "supports", "energy"),
    *(
        "simulation",
        "partition",
        "term",
        "estimators",
        "distributions",
        "inference",
        "plots",
        "__init__",
    ),
]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            parts = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (each[1] for each in parts if each[0] == "pymc_iscl")


def test_a_module_imports_only_from_its_layer_and_those_above():
    upward = [
        (str(path.relative_to(PACKAGE)), layer)
        for path in PACKAGE.rglob("*.py")
        for layer in imported_layers(path)
        if LAYERS.index(layer)
        > LAYERS.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert not upward


@pytest.mark.parametrize("module", [iscl, iscl.supports, iscl.ergm, iscl.estimators])
def test_every_public_name_has_a_docstring(module):
    public = {name: each for name, each in vars(module).items() if not name.startswith("_")}
    described = [name for name, each in public.items() if callable(each) or inspect.ismodule(each)]
    assert described
    assert not [name for name in described if not public[name].__doc__]
