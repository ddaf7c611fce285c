"""What a module may import, use and hold, and a docstring for every public name."""

import ast
import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

import pymc_iscl as iscl
from pymc_iscl import extending
from pymc_iscl.backend import private

PACKAGE = Path(iscl.__file__).parent
# A folder imports only from those before it. Those in one tuple do not import each other.
LAYERS = [
    *("errors", "arguments", "numerics", "backend", "supports", "energy", "simulation"),
    *("pools", "pools.log_z", ("pools.quadrature", "pools.mcmc", "pools.moments"), "term"),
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


def text(node):
    return ast.unparse(node) if node else ""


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


def test_private_names_of_other_libraries_are_in_one_module():
    libraries = ("pymc.", "pytensor.", "nutpie.", "numba.")
    listed = {name.replace(":", ".") for name in private.NAMES.values()}
    ours = {
        getattr(node, "attr", None) or getattr(node, "name", None) or node.id
        for tree in MODULES.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
        or (isinstance(node, ast.Attribute | ast.Name) and isinstance(node.ctx, ast.Store))
    }
    using = set()
    for module, tree in MODULES.items():
        names = [name for name in imports_of(tree) if name.startswith(libraries)]
        attributes = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        if any(name in listed or re.search(r"\._|^numba\.core", name) for name in names) or any(
            re.fullmatch(r"_[a-z]\w*|jit_fn|targetoptions", name) for name in attributes - ours
        ):
            using.add(module)
    assert using <= {"backend.private"}
    assert not [
        name for name in imports_of(MODULES["backend.private"]) if name.startswith(libraries)
    ]


def test_no_module_holds_state():
    """Only pure functions of plain values are cached; `backend.memory` holds the rest."""
    containers = r"\[\]|\{\}|(set|dict|list|deque|defaultdict|Weak\w+)\(.*"
    stateful = [
        (module, node.lineno)
        for module, tree in MODULES.items()
        for node in [*tree.body, *(n for n in ast.walk(tree) if isinstance(n, ast.Global))]
        if isinstance(node, ast.Global)
        or (
            isinstance(node, ast.Assign | ast.AnnAssign)
            and re.fullmatch(containers, text(node.value))
        )
        or (
            isinstance(node, ast.FunctionDef)
            and any(re.match(r"(lru_)?cache\b", text(each)) for each in node.decorator_list)
            and {text(arg.annotation) for arg in node.args.args}
            - {"int", "bytes", "ModuleType", "SiteLoss"}
        )
    ]
    assert not stateful


def test_the_ready_made_families_use_only_what_is_public():
    public = [
        extending,
        iscl.supports,
        iscl.errors,
        extending.labels,
        extending.random,
        extending.colouring,
        extending.scores,
    ]
    hidden = [
        (module, name)
        for module, tree in MODULES.items()
        if (own := re.match(r"distributions\.(ergm|fields|strauss|exponential_family)", module))
        for name in own_imports(tree)
        if not name.startswith(own[0])
        and not any(
            getattr(each, name.rpartition(".")[2], None) is resolve_name(f"pymc_iscl.{name}")
            for each in public
        )
    ]
    assert not hidden


def test_nothing_outside_distributions_imports_a_ready_made_family():
    knowing = {
        module
        for module, tree in MODULES.items()
        for name in own_imports(tree)
        if layer_of(name) == "distributions" and layer_of(module) != "distributions"
    }
    assert knowing == {"__init__"}


@pytest.mark.parametrize("module", [iscl, extending, iscl.supports, iscl.ergm, iscl.estimators])
def test_every_public_name_has_a_docstring(module):
    public = {name: each for name, each in vars(module).items() if not name.startswith("_")}
    described = [name for name, each in public.items() if callable(each) or inspect.ismodule(each)]
    assert described
    assert not [name for name in described if not public[name].__doc__]
