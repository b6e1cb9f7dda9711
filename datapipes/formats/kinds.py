"""Give each column one kind over all files, for the formats whose values carry their own types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, chunk_of, columns_of
from datapipes.chunk.columns import Column, view_of
from datapipes.chunk.convert import as_column, is_bytes, is_text, objects
from datapipes.chunk.nested import holds, is_view, without_views
from datapipes.chunk.ragged import Ragged, first_rounded
from datapipes.errors import DataError
from datapipes.files.file import File
from datapipes.formats.base import Schema, by_loose_name, loose_name, match_columns, no_column, union_of_names
from datapipes.formats.pyg_rules import rule_name

# Plain data. "form" is null, numbers, text, bytes, arrow or objects. Numbers also have "dtype", "shape" (of a row,
# with None for an axis that varies), "lists" (ragged even if all rows are equally long), "nulls", "empty" (no row
# has items) and "huge" (holds a whole number that a float would round). Arrow's other types have "type", as a
# serialized schema in hex.
Kind = dict[str, Any]
Kinds = dict[str, Kind]  # by column, for one file
NULL: Kind = {"form": "null"}
OBJECTS: Kind = {"form": "objects"}


def numbers(dtype: Any, shape: Sequence[int | None] = (), **flags: bool) -> Kind:
    kind = {"form": "numbers", "dtype": np.dtype(dtype).name, "shape": list(shape)}
    return {**kind, "lists": False, "nulls": False, "huge": False, "empty": False, **flags}


def kind_of(column: Column, lists: bool = True) -> Kind:
    """What a column holds. Without `lists`, ragged rows that all have one shape count as arrays of that shape."""
    if isinstance(column, Ragged):
        shapes = column.all_shapes() if column.missing is None else column.all_shapes()[~column.missing]
        shape = [int(axis[0]) if len(axis) and (axis == axis[0]).all() else None for axis in shapes.T]
        flags = {"lists": lists, "nulls": column.missing is not None, "huge": is_huge(column.values)}
        return numbers(column.dtype, shape, **flags, empty=not len(column.values))
    view = view_of(column)
    if view.dense_shape:
        return numbers(view.dtype, view.dense_shape[1:], huge=is_huge(view.column))
    return OBJECTS if view.holds_objects else arrow_kind(view.column.type)


def arrow_kind(data_type: pa.DataType) -> Kind:
    """For a type that stays in Arrow."""
    if pa.types.is_null(data_type):
        return NULL
    if is_text(data_type) or is_bytes(data_type):
        return {"form": "text" if is_text(data_type) else "bytes"}
    return {"form": "arrow", "type": type_to_hex(data_type)}


def type_to_hex(data_type: pa.DataType) -> str:
    """An Arrow type as plain data."""
    return str(pa.schema([("", data_type)]).serialize().to_pybytes().hex())


def type_from_hex(serialized: str) -> pa.DataType:
    return pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(serialized))).field(0).type


def _arrow_type(kind: Kind) -> pa.DataType:
    if kind["form"] != "arrow":
        return {"null": pa.null(), "text": pa.string(), "bytes": pa.binary()}[kind["form"]]
    stored = type_from_hex(kind["type"])
    return without_views(pa.nulls(0, stored)).type if holds(stored, is_view) else stored


def is_huge(values: np.ndarray) -> bool:
    """Whether it holds a whole number that a float may round."""
    return first_rounded([values], np.dtype(np.float64)) is not None


def may_be_rounded(in_file: Kind, settled: Kind) -> bool:
    """Whether a file's 64-bit whole numbers change type. A scan that read no values must then look for huge ones."""
    return in_file.get("dtype") in ("int64", "uint64") and settled["dtype"] != in_file["dtype"]


def would_be_rounded(file: File, name: str) -> DataError:
    return DataError(
        f"{file.path}: column {name!r} holds whole numbers that a float cannot hold, and other rows lack it, or "
        "make it float or signed. Save it with one type in every row, or leave it out with columns=."
    )


def as_text_option(name: str) -> str:
    """The argument that reads a column as text, for a message."""
    return f"types={{{name!r}: str}}"


def merge(first: Kind, second: Kind) -> Kind | None:
    """The kind that holds both without loss, if there is one.

    int32 and float32 give float64, as do int32 and null. Rows of shape [3] and [5] give [None], which is ragged.
    Numbers and text give None.
    """
    for one, other in ((first, second), (second, first)):
        if one == other or (one["form"] == "null" and other["form"] != "numbers"):
            return other
        if one["form"] == "null":  # an array can be marked as missing, but a single number must become NaN
            if other["shape"]:
                return {**other, "nulls": True}
            return merge(other, numbers(_with_nan(other["dtype"])))
        if one.get("empty") and _item_type(other) is not None:  # [] fits any of Arrow's lists
            return other
        axes = len(one.get("shape", ()))
        other_axes = len(other.get("shape", ()))
        if _item_type(one) == pa.null() and other_axes == 1 and not other.get("empty"):  # [None] beside [1, 2]
            return merge(numbers(_with_nan(other["dtype"]), [None], lists=True, nulls=True), other)
        if one.get("empty") and other_axes and (other_axes > axes or not other.get("empty")):  # [] fits any arrays
            inner = one["shape"][1:] if axes == other_axes else other["shape"][1:]
            fitted = {**one, "dtype": other["dtype"], "shape": [one["shape"][0], *inner], "empty": other.get("empty")}
            return merge(fitted, other)
    if first["form"] == second["form"] == "arrow":
        try:
            schemas = [pa.schema([("", _arrow_type(kind))]) for kind in (first, second)]
            return arrow_kind(pa.unify_schemas(schemas, promote_options="permissive").field(0).type)
        except pa.ArrowException:
            return None
    if first["form"] == second["form"] == "numbers" and len(first["shape"]) == len(second["shape"]):
        return _merge_numbers(first, second)
    return None


def _merge_numbers(first: Kind, second: Kind) -> Kind | None:
    dtype = np.result_type(first["dtype"], second["dtype"])
    for one, other in ((first, second), (second, first)):
        if one["dtype"] == "uint64" and not one["huge"] and np.dtype(other["dtype"]).kind == "i":
            dtype = np.dtype(np.int64)  # where NumPy would choose floats
    flags = {flag: first[flag] or second[flag] for flag in ("lists", "nulls", "huge")}
    if flags["huge"] and dtype.kind not in "iu":
        return None
    shape = [one if one == other else None for one, other in zip(first["shape"], second["shape"], strict=True)]
    return numbers(dtype, shape, **flags, empty=bool(first.get("empty") and second.get("empty")))


def _item_type(kind: Kind) -> pa.DataType | None:
    """For Arrow's lists of any length."""
    found = _arrow_type(kind) if kind["form"] == "arrow" else None
    return found.value_type if isinstance(found, pa.ListType | pa.LargeListType) else None


def _with_nan(dtype: str) -> str:
    return dtype if np.dtype(dtype).kind in "fc" else "float64"


def in_words(kind: Kind) -> str:
    if kind["form"] != "numbers":
        return f"{_arrow_type(kind)} values" if kind["form"] == "arrow" else kind["form"].replace("null", "nulls")
    huge = " that a float cannot hold" * kind["huge"]
    rows = f"arrays with {len(kind['shape'])} axes" if kind["shape"] else "numbers"
    return f"{kind['dtype']} {rows}{huge}"


class FileKinds:
    """Gathers the kinds of one file's columns from its chunks. A column that some chunks lack is null there."""

    def __init__(self, lists: bool = True) -> None:
        self.kinds: dict[str, Kind] = {}
        self._lists = lists
        self._started = False

    def add(self, chunk: Chunk) -> None:
        found = {name: kind_of(column, self._lists) for name, column in columns_of(chunk).items()}
        for name in {**self.kinds, **found}:
            kind = found.get(name, NULL)
            so_far = self.kinds.get(name, NULL) if self._started else kind
            self.kinds[name] = _merge_as_written(so_far, kind) or OBJECTS
        self._started = True


def settle_kinds(
    files: Sequence[File],
    kinds: Sequence[Mapping[str, Kind]],
    columns: Sequence[str] | None,
    *,
    may_lack: bool = False,
    may_mix: bool = False,
    has_types: bool = False,
) -> Schema:
    """Give each column one kind over all files. A file's detail is its spelling of the columns.

    With `may_lack`, a column is null in a file that lacks it. With `may_mix`, kinds that do not fit become objects.
    `has_types` says that the parser takes `types=`, which a refusal then names.
    """
    every_name = union_of_names(list(map(list, kinds)))
    wanted = list(columns or every_name)
    meant = [every_name[place] for place in match_columns(wanted, every_name, files[0].path)]
    known = set(every_name)
    # PyG's rules go with their columns.
    rules = [rule for rule in map(rule_name, meant) if rule in known and rule not in meant]
    wanted += rules
    meant += rules
    settled: dict[str, Kind] = {}
    details: list[list[str | None]] = []
    for number, (file, in_file) in enumerate(zip(files, kinds, strict=True)):
        if number and in_file == kinds[number - 1]:
            details.append(details[-1])
            continue
        details.append(_spellings(meant, in_file, known, file, may_lack))
        for name, spelt in zip(wanted, details[-1], strict=True):
            kind = NULL if spelt is None else in_file[spelt]
            merged = _merge_as_written(settled.get(name, kind), kind)
            if merged is None and not may_mix:
                cure = f"Pass one type, as in {as_text_option(name)}" if has_types else "Save it with one type"
                raise DataError(
                    f"{file.path}: column {name!r} holds {in_words(kind)}, but in the files from {files[0].path} on it "
                    f"holds {in_words(settled[name])}. {cure}, or leave it out with columns=."
                )
            settled[name] = merged or OBJECTS
    return Schema(settled, details)


def _merge_as_written(first: Kind, second: Kind) -> Kind | None:
    """As `merge`, but structs that one Arrow type would change become objects, so that each keeps its own fields."""
    if first == second:
        return first
    merged = merge(first, second)
    if not (_has_records(first) and _has_records(second)):
        is_empty = first.get("empty") or second.get("empty")  # lists with no items fit any objects
        return OBJECTS if is_empty and "objects" in (first["form"], second["form"]) else merged
    if merged is None or _values_differ(_arrow_type(first), _arrow_type(second)):
        return OBJECTS
    return merged


def _has_records(kind: Kind) -> bool:
    return kind["form"] == "objects" or (kind["form"] == "arrow" and holds(_arrow_type(kind), pa.types.is_struct))


def _values_differ(one: pa.DataType, other: pa.DataType) -> bool:
    """Whether a type that holds both would add a field to a value, or change its type in Python, as from 3 to 3.0."""
    if pa.types.is_null(one) or pa.types.is_null(other):
        return False
    if pa.types.is_struct(one) and pa.types.is_struct(other):
        if set(one.names) != set(other.names):
            return True
        return any(_values_differ(field.type, other.field(field.name).type) for field in one)
    if one.num_fields and other.num_fields:  # lists and maps
        return _values_differ(one.field(0).type, other.field(0).type)
    families = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, is_text, is_bytes)
    return any(belongs(one) != belongs(other) for belongs in families)


def _spellings(
    names: Sequence[str], in_file: Mapping[str, Kind], known: set[str], file: File, may_lack: bool
) -> list[str | None]:
    """A file's names for the columns. A name that is a column in its own right stands for no other."""
    others = by_loose_name([name for name in in_file if name not in known])
    spellings: list[str | None] = []
    for name in names:
        fits = [name] if name in in_file else others.get(loose_name(name), [])
        if len(fits) > 1 or not (fits or may_lack):
            raise no_column(name, list(in_file), file.path)
        spellings.append(fits[0] if fits else None)
    return spellings


def conformed(chunk: Chunk, spelt: Sequence[str | None], columns: Mapping[str, Kind]) -> Chunk:
    """A file's chunk with the settled names and kinds. `spelt` is the file's detail."""
    found = columns_of(chunk)
    settled = {}
    for (name, kind), spelling in zip(columns.items(), spelt, strict=True):
        settled[name] = conform(found[spelling] if spelling in found else pa.nulls(len(chunk)), kind)
    return chunk_of(settled, len(chunk))


def conform(column: Column, kind: Kind) -> Column:
    """The column in the type and layout of `kind`, which must be able to hold it."""
    view = view_of(column)
    if kind["form"] == "objects":
        return column if view.holds_objects else objects(view.to_python())
    if kind["form"] != "numbers":
        is_settled = kind["form"] != "arrow" and not view.is_formless()
        return column if is_settled else _cast(view.retyped(_arrow_type(kind)), _arrow_type(kind))
    dtype = np.dtype(kind["dtype"])
    shape = kind["shape"]
    ragged = bool(shape) and (kind["lists"] or kind["nulls"] or None in shape)
    if not ragged:
        if view.all_null:
            return np.full(len(column), np.nan, dtype)
        return view.values.reshape(len(column), *shape).astype(dtype, copy=False)
    like = Ragged(np.zeros((0, *(size or 0 for size in shape[1:])), dtype), np.zeros(1, np.int64), dtype)
    if view.all_null:
        column = like.nulls(len(column))
    elif view.dtype is None:  # lists of nothing but nulls
        column = as_column(view.column.cast(pa.large_list(pa.float64())))
    column = Ragged.of(column)
    if column.axes != len(shape):  # rows that are all empty
        column = replace(column, values=like.values, shapes=None)
    if None in shape[1:]:
        column = column.flattened(len(shape))
    return replace(column, values=column.values.astype(dtype, copy=False), dtype=dtype)


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    column = without_views(column)
    if column.type == kind:
        return column
    cast = column.cast(kind)
    try:
        cast.validate()
    except pa.ArrowInvalid:  # Arrow gives nulls inside lists the wrong length when it casts them to nulls
        return pa.array(column.to_pylist(), kind)
    return cast
