"""The parts of the package stand on one another in one order."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from tests.support import ROOT, syntax_tree

PARTS = [
    "errors",
    "text_table",
    "internals",
    "threads",
    "waits",
    "timing",
    "functions",
    "plan",
    "kernels",
    "chunk",
    "files",
    "ranks",
    "formats",
    "index",
    "copies",
    "collate",
    "rows",
    "survey",
    "ops",
    "summaries",
    "mix",
    "batching",
    "run",
    "stream",
    "upgrade",
    "store",
    "loader",
    "integrations",
    "results",
    "pipes",
    "cli",
    "__main__",
]
PURE = {
    "__future__",
    "bisect",
    "collections",
    "copy",
    "dataclasses",
    "enum",
    "fractions",
    "functools",
    "itertools",
    "math",
    "typing",
}
PACKAGE = ROOT / "datapipes"


def nodes_of(path):
    return ast.walk(syntax_tree(path.read_text(encoding="utf-8")))


def imports_of(path):
    """Every imported name as its dotted parts, also from inside functions."""
    for node in nodes_of(path):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), ".".join(path.parent.relative_to(ROOT).parts))
            yield from ([*module.split("."), alias.name] for alias in node.names)


def test_each_part_imports_only_parts_below_it():
    paths = set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}
    assert paths
    for path in paths:
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        allowed = [[name] for name in PARTS[: PARTS.index(part) + 1]]
        upward = [name for name in imports_of(path) if name[0] == "datapipes" and name[1:2] not in allowed]
        assert not upward, path


def test_the_plan_uses_neither_torch_nor_files():
    paths = list((PACKAGE / "plan").glob("*.py"))
    assert paths
    for path in paths:
        for name in imports_of(path):
            assert name[0] in {*PURE, "numpy"} or name[:2] in (["datapipes", "plan"], ["datapipes", "errors"]), path
        assert not {"open", "print"} & {node.id for node in nodes_of(path) if isinstance(node, ast.Name)}, path


def test_no_modules_import_each_other_in_a_circle():
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
    needs = {
        module: {".".join(name[:size]) for name in imports_of(path) for size in (len(name), len(name) - 1)}
        for module, path in modules.items()
    }
    graph = {module: names & modules.keys() for module, names in needs.items()}
    assert sum(map(len, graph.values())) > len(modules)
    TopologicalSorter(graph).prepare()


def test_only_the_readers_of_states_and_caches_know_of_earlier_releases():
    users = {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        if "upgrade" not in path.parts and any(name[:2] == ["datapipes", "upgrade"] for name in imports_of(path))
    }
    assert users == {"loader/state.py", "store/caching.py"}


def test_only_its_stage_imports_an_op():
    shared = {"input", "op", "seeded"}
    for path in PACKAGE.rglob("*.py"):
        ops = {name[2] for name in imports_of(path) if name[:2] == ["datapipes", "ops"]} - shared
        part, name, *_ = [*path.relative_to(PACKAGE).with_suffix("").parts, ""]
        assert all(part in ("ops", "pipes") and op in name for op in ops), path
