"""A hash of what a function does, which is the same in every process.

It covers the code, and the values that the code names: defaults, closures, globals, and the user's other functions and
classes in depth. Installed libraries count by name, version and the named module's source, and our own code as
`identities.py` says. For the files that it reads, see `reads.py`.
"""

from __future__ import annotations

import copyreg
import dataclasses
import dis
import functools
import hashlib
import importlib
import io
import logging
import os
import sys
import sysconfig
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from datapipes.functions.identities import is_ours, version_of
from datapipes.functions.per_process import is_per_process
from datapipes.functions.portable import Portable
from datapipes.internals.transformers import is_pretrained_tokenizer, lasting_state

_PLAIN = {type(None), bool, int, float, complex, str, bytes, type(...)}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_NOT_BEHAVIOUR = {"__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__slotnames__", "_abc_impl"}
_MEMOIZED = type(functools.cache(abs))
_DEEPEST = 60


def fingerprint(*values: Any) -> str:
    return _Walk().hash_of(values, 0).hex()[:24]


def code_fingerprint(*values: Any) -> str:
    """Of the user's code alone, and of the single numbers and texts that it names. Objects may differ by process."""
    parts: list[Iterable[Any]] = []
    for value in _covered(values):
        if isinstance(value, functools.partial):
            parts.append([value.args, value.keywords])
        elif isinstance(value, FunctionType) and not _library(value.__globals__.get("__name__"), value.__qualname__):
            parts.append(_function_parts(value))
    return fingerprint(sorted(fingerprint(list(map(_constants, its_parts))) for its_parts in parts))


def _constants(part: Any) -> list[Any]:
    members = part.values() if isinstance(part, dict) else part if isinstance(part, list | tuple) else [part]
    return [member for member in members if type(member) in (CodeType, bool, int, float, str)]


def packages_named(*values: Any) -> set[str]:
    """The packages of the modules, functions, classes and objects that a fingerprint of the values covers."""
    named = [value for value in _covered(values) if isinstance(value, ModuleType | FunctionType | type)]
    modules = (value.__name__ if isinstance(value, ModuleType) else str(value.__module__) for value in named)
    return {module.partition(".")[0].lstrip("_") for module in modules}


def memoized_helpers(*values: Any) -> list[Any]:
    """The functions under `lru_cache` that a fingerprint of the values covers. It does not cover what they hold."""
    return [value for value in _covered(values) if isinstance(value, _MEMOIZED)]


def tensors_named(*values: Any) -> list[Any]:
    """Those that a fingerprint of the values covers, such as a model's weights."""
    return [value for value in _covered(values) if _is_tensor(value)]


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _covered(values: Any) -> list[Any]:
    walk = _Walk(reads_tensors=False)
    walk.hash_of(values, 0)
    return [value for value, _ in walk.seen.values()]


class _Walk:
    def __init__(self, reads_tensors: bool = True) -> None:
        self._reads_tensors = reads_tensors
        self.seen: dict[int, tuple[Any, bytes]] = {}  # holds each value, so that its id is not used again

    def hash_of(self, value: Any, depth: int) -> bytes:
        if type(value) in _PLAIN:
            return hashlib.sha256(b"b" + value if isinstance(value, bytes) else ascii(value).encode()).digest()
        if id(value) not in self.seen:
            self.seen[id(value)] = value, b"a cycle"
            hasher = hashlib.sha256(type(value).__qualname__.encode())
            for part in self._parts(value, depth) if depth < _DEEPEST else ():
                hasher.update(self.hash_of(part, depth + 1))
            self.seen[id(value)] = value, hasher.digest()
        return self.seen[id(value)][1]

    def _parts(self, value: Any, depth: int) -> Iterator[Any]:
        if type(value) in (list, tuple):
            yield from [ascii(value)] if set(map(type, value)) <= _PLAIN else value
        elif type(value) in (dict, MappingProxyType):
            yield from (list(value), list(value.values()))
        elif isinstance(value, set | frozenset):  # whose order differs between processes
            yield from sorted(self.hash_of(item, depth + 1) for item in value)
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_consts, value.co_names, getattr(value, "co_exceptiontable", b""))
            yield value.co_varnames[: value.co_argcount + value.co_kwonlyargcount]
        elif isinstance(value, FunctionType):
            yield from _function_parts(value)
        elif isinstance(value, Portable):
            yield value.function
        elif isinstance(value, MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, staticmethod | classmethod | property):
            yield value.fget if isinstance(value, property) else value.__func__
        elif isinstance(value, ModuleType):
            yield _library(value.__name__, value.__name__)
        elif isinstance(value, type):
            yield value.__qualname__
            yield _library(value.__module__, value.__qualname__) or [value.__bases__, _behaviour(value)]
        elif self._reads_tensors or not _is_tensor(value):
            yield type(value)
            yield from _object_parts(value)


def _behaviour(kind: type) -> dict[str, Any]:
    """The methods of a class, and the attributes that its author set."""
    return {
        name: member
        for name, member in sorted(vars(kind).items())
        if name not in _NOT_BEHAVIOUR and (callable(member) or not name.startswith("__"))
    }


def _function_parts(function: FunctionType) -> Iterator[Any]:
    cells = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            cells.append(cell.cell_contents)
    yield cells  # a library's decorator holds the user's function here
    if library := _library(function.__globals__.get("__name__"), function.__qualname__):
        yield from (library, function.__qualname__)
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__, vars(function))
    names = sorted(_names(function.__code__))
    named = _globals(function.__globals__, names)
    named += _imported(function.__code__, function.__globals__.get("__package__"))
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    modules = [value for value in named + cells + defaults if isinstance(value, ModuleType)]
    for module in modules:  # the list grows: `package.module.function`
        installed = _library(module.__name__, module.__name__)
        members = [] if installed else _globals(vars(module), names)
        named += members
        modules += [member for member in members if isinstance(member, ModuleType) and member not in modules]
    yield named


def _globals(namespace: dict[str, Any], names: list[str]) -> list[Any]:
    """The environment counts no more than it does as `os.environ`: each job has other variables in it."""
    found = (name for name in names if name in namespace and namespace[name] is not os.environ)
    return [namespace[name] for name in found if not is_per_process(namespace, name)]


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _imported(code: CodeType, package: str | None) -> Iterator[ModuleType]:
    """The modules that a function imports in its body. They are imported now, so that a first call changes nothing."""
    ops = [op for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG"]
    # The two instructions before an import load its number of leading dots, and the names after `from ... import`.
    for level, members, op in zip(ops, ops[1:], ops[2:], strict=False):
        if op.opname == "IMPORT_NAME":
            with suppress(Exception):  # an optional one, or one that fails here and is never reached
                importlib.__import__(op.argval, {"__package__": package}, None, members.argval or (), level.argval)
                yield importlib.import_module("." * level.argval + op.argval, package)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _imported(inner, package)


def _object_parts(value: Any) -> Iterator[Any]:
    torch: Any = sys.modules.get("torch")
    if _is_tensor(value) and value.layout == torch.strided and not value.is_meta:
        yield str(value.dtype), tuple(value.shape)
        value = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
    if is_pretrained_tokenizer(value):
        yield lasting_state(value)
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield str(value.dtype), value.shape
        yield hashlib.sha256(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data).digest()
    elif not isinstance(value, io.IOBase | logging.Logger):
        yield getattr(value, "__dict__", {}).get("__wrapped__")  # as under lru_cache
        try:
            reducer = copyreg.dispatch_table.get(type(value))  # as for compiled patterns
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # what cannot be pickled, such as a lock, counts by its type and its attributes
            yield getattr(value, "__dict__", None)
            return
        if is_ours(type(value).__module__) and dataclasses.is_dataclass(value):
            reduced = (*reduced[:2], _fields_in_use(value), *reduced[3:])
        for part in [reduced] if isinstance(reduced, str) else reduced:
            yield list(part) if isinstance(part, Iterator) else part


def _fields_in_use(value: Any) -> dict[str, Any]:
    """An option that we add later is a keyword-only field. At its default it is left out, and so changes no key."""
    unused = {field.name for field in dataclasses.fields(value) if field.kw_only and _at_default(value, field)}
    return {name: member for name, member in vars(value).items() if name not in unused}


def _at_default(value: Any, field: dataclasses.Field[Any]) -> bool:
    return getattr(value, field.name) is field.default


def _library(module: str | None, member: str) -> str:
    """The name and version of the installed module that defines `member`. Empty for the user's own."""
    if is_ours(module):
        return version_of(member)
    package = sys.modules.get((module or "").partition(".")[0])
    path = getattr(package, "__file__", None) or ""
    name = getattr(package, "__name__", "")
    installed = "site-packages" in path or "dist-packages" in path or path.startswith(_STANDARD_LIBRARY)
    if module == "__main__" or not (installed or name in sys.builtin_module_names):
        return ""
    # The user's own package may be installed again with edits and the same version.
    source = Path(getattr(sys.modules.get(module or ""), "__file__", None) or "")
    checksum = zlib.crc32(source.read_bytes()) if source.suffix == ".py" and source.is_file() else 0
    return f"{module} {vars(package).get('__version__', '')} {checksum}"
