"""`register_parser`, and the `batched_parse_<format>` of every format."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, BinaryIO, TypeVar

from torch.utils.data import IterDataPipe

from datapipes.files.compression import plain_name
from datapipes.formats.built_in import BUILT_IN, TABLES
from datapipes.formats.function import FunctionFormat
from datapipes.formats.registry import Entry, register
from datapipes.functions.portable import Portable
from datapipes.pipes.batched_parse import COMMON_ARGUMENTS, TABLE_ARGUMENTS, Parse

F = TypeVar("F", bound=Callable[..., Any])


def register_parser(
    name: str, suffixes: str | Sequence[str] = (), *, split: Callable[[BinaryIO], Iterable[int]] | None = None
) -> Callable[[F], F]:
    """Make a function the parser of a format, with the stage `.batched_parse_<name>(columns, **options)`.

    The function is `parse(file, **options)`. It gets an open binary file, decompressed, and yields dicts of columns. It
    must give the same rows each time. Registering a name again replaces its parser.

    Args:
        name: The format's name.
        suffixes: The file endings for which `.batched_parse()` picks this parser.
        split: For files that are seekable: `split(file)` yields the byte offsets at which rows start. The
            parser then gets a block at a time, after the header, which is the bytes before the first offset.

    Example:
        >>> @dp.register_parser("smiles", suffixes=(".smi",))
        ... def parse_smiles(file):
        ...     smiles, names = zip(*(line.decode().split() for line in file))
        ...     yield {"smiles": smiles, "name": names}
        >>> pipe = dp.shard_files("molecules/*.smi").batched_parse_smiles()
    """
    if not isinstance(name, str) or not f"_{name}".isidentifier() or not name:
        raise ValueError(
            f'name must fit into batched_parse_<name>, as in @dp.register_parser("sdf"), got {name!r:.80}.'
        )
    given = [suffixes] if isinstance(suffixes, str) else suffixes
    plain = [plain_name("." + suffix.lstrip("*.")) for suffix in given]
    endings = tuple(dict.fromkeys(filter(None, plain)))

    def decorate(parse: F) -> F:
        make = partial(FunctionFormat, name, endings, Portable(parse, "The parser"), split and Portable(split, "split"))
        _add(Entry(name, endings, make, parse.__doc__ or f"Parse {name} files into chunks."))
        return parse

    return decorate


def _add(entry: Entry) -> None:
    def stage(
        source_datapipe: IterDataPipe[Any],
        columns: str | Sequence[str] | None = None,
        *,
        on_error: str = "raise",
        origin: bool = False,
        **options: Any,
    ) -> Parse:
        return Parse(source_datapipe, entry.format(options), columns, on_error, origin, options)

    stage.__doc__ = f"{entry.doc.rstrip()}\n{COMMON_ARGUMENTS}{TABLE_ARGUMENTS * entry.is_table}"
    register(entry)
    IterDataPipe.functions[f"batched_parse_{entry.name}"] = stage  # torch's own decorator refuses a name a second time


for _format in BUILT_IN:
    _add(Entry(_format.name, _format.suffixes, _format, _format.__doc__ or "", is_table=_format in TABLES))
