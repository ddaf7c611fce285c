"""The direction of imports, and a docstring for every public name."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import pymc_iscl as iscl

PACKAGE = Path(iscl.__file__).parent
# A folder imports only from those before it. Those in one tuple do not import each other.
LAYERS = [
    *("errors", "arguments", "numerics", "backend", "supports", "energy", "simulation"),
    *("pools", "pools.log_z", ("pools.quadrature", "pools.mcmc"), "term"),
    ("normalisers", "estimators"),
    *("distributions.core", "distributions", "inference", "inference.model", "inference.steps"),
    *("inference.costs", "inference.adaptation", "inference.fitting", "inference.sampling"),
    *("inference.results", "plots", "extending", "__init__"),
]
RANKS = {
    name: rank
    for rank, names in enumerate(LAYERS)
    for name in (names if isinstance(names, tuple) else [names])
}
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text())
    for path in PACKAGE.rglob("*.py")
}


def layer_of(module):
    return max((name for name in RANKS if f"{module}.".startswith(f"{name}.")), key=len)


def imports_of(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def own_imports(tree):
    return [n.removeprefix("pymc_iscl.") for n in imports_of(tree) if n.startswith("pymc_iscl.")]


def test_a_module_imports_only_from_its_layer_and_those_before():
    upward = [
        (module, name)
        for module, tree in MODULES.items()
        for name in own_imports(tree)
        if layer_of(name) != layer_of(module) and RANKS[layer_of(name)] >= RANKS[layer_of(module)]
    ]
    assert not upward


def test_only_the_searches_for_a_mode_know_the_kinds_of_normaliser():
    knowing = {
        module
        for module, tree in MODULES.items()
        for name in own_imports(tree)
        if re.fullmatch(r"normalisers\..*\.\w+Normaliser", name)
    }
    assert {m for m in knowing if ".mode_" not in m} == {"normalisers.choose"}


@pytest.mark.parametrize("module", [iscl, iscl.supports, iscl.ergm, iscl.estimators])
def test_every_public_name_has_a_docstring(module):
    public = {name: each for name, each in vars(module).items() if not name.startswith("_")}
    described = [name for name, each in public.items() if callable(each) or inspect.ismodule(each)]
    assert described
    assert not [name for name in described if not public[name].__doc__]
