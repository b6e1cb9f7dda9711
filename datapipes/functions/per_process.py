"""Find the globals that a module makes anew in each process, such as `SESSION_ID = uuid4().hex`.

A package that is under development counts by its code and its globals. With one of these among them, no run would find
the cache of the last. If a map's results do rest on one, a cache's trial shows it.
"""

from __future__ import annotations

import ast
import linecache
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

_ALWAYS_NEW = {"mkdtemp", "mkstemp", "TemporaryDirectory", "token_hex", "urandom"}
_NEW_WITHOUT_ARGUMENTS = {
    *("uuid1", "uuid4", "getpid", "gethostname"),
    *("time", "time_ns", "monotonic", "perf_counter", "now", "utcnow"),
    *("default_rng", "Random", "RandomState"),
}


def is_per_process(namespace: Mapping[str, Any], name: str) -> bool:
    """Whether this global was made so: by its module, or by another of the package from which that imported it."""
    value = namespace[name]
    if callable(value) or isinstance(value, type(sys)):
        return False
    package = str(namespace.get("__name__")).partition(".")[0]
    return any(
        home.get(name) is value and name in _names_in(home.get("__file__") or "")
        for home in [namespace, *_namespaces_of(package, len(sys.modules))]
    )


@lru_cache(8)
def _namespaces_of(package: str, _modules: int) -> list[dict[str, Any]]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] == package]
    return [getattr(sys.modules[name], "__dict__", {}) for name in names]


@lru_cache(1024)
def _names_in(path: str) -> frozenset[str]:
    with suppress(SyntaxError, ValueError):
        return frozenset(_assigned(ast.parse("".join(linecache.getlines(path)))))
    return frozenset()


def _assigned(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If | ast.Try | ast.With):
            yield from _assigned(child)
        elif isinstance(child, ast.Assign | ast.AnnAssign) and child.value and _is_new(child.value):
            targets = child.targets if isinstance(child, ast.Assign) else [child.target]
            yield from (target.id for target in targets if isinstance(target, ast.Name))


def _is_new(value: ast.expr) -> bool:
    """Only the result of such a call, or text of it. `now() - timedelta(30)` or `{"seed": time()}` may be a setting."""
    if isinstance(value, ast.JoinedStr):
        return any(_is_new(part.value) for part in value.values if isinstance(part, ast.FormattedValue))
    if isinstance(value, ast.Attribute):
        return _is_new(value.value)
    if not isinstance(value, ast.Call):
        return False
    name = getattr(value.func, "attr", None) or getattr(value.func, "id", None)
    if name in ("str", "int", "Path"):
        return any(map(_is_new, value.args))
    is_bare = not value.args and not value.keywords
    return name in _ALWAYS_NEW or (name in _NEW_WITHOUT_ARGUMENTS and is_bare) or _is_new(value.func)
