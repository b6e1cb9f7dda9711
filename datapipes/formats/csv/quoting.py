"""Choose the way of quoting for a file whose quotes do not fit the usual one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from datapipes.errors import DataError
from datapipes.files.file import File
from datapipes.formats.csv.cells import Cell
from datapipes.formats.csv.stray_quotes import BACKSLASHES, NO_QUOTING, Sign, StrayQuotesError
from datapipes.formats.csv.tally import count_of

Quoting = dict[str, Any]  # the options that differ from the usual quoting
USUAL: Quoting = {}
UNQUOTED: Quoting = {"quote": None}
ESCAPED: Quoting = {"escape": "\\"}
# The backslash of a known writer, and whether it stands for itself in an unquoted cell.
WRITERS = {"spark": True, "pandas": False}
_SELDOM_IN_TEXT = "\t|"  # so writers that use these delimiters often do without quoting


def fitting_quoting(file: File, doubt: StrayQuotesError, trial: Callable[[Quoting], Any]) -> Quoting:
    """The one way that fits the whole file. `trial` gives the facts of a scan, or None if some row does not fit."""
    unquoted = trial(UNQUOTED)
    # A writer that quotes names quotes cells too.
    has_quoted_names = unquoted and any(name.startswith('"') and name.endswith('"') for name in unquoted["names"])
    may_lack_quoting = doubt.delimiter in _SELDOM_IN_TEXT
    is_unquoted = unquoted and may_lack_quoting and not has_quoted_names
    if doubt.has_backslashes and trial(ESCAPED):
        if is_unquoted:
            raise _refusal(file, doubt)
        return ESCAPED
    if is_unquoted and doubt.sign != Sign.JOINING:
        return UNQUOTED
    if doubt.sign == Sign.INVALID:
        raise _refusal(file, doubt)
    if has_quoted_names or doubt.sign == Sign.BROKEN:  # the scan goes on to name any bad row
        return USUAL
    quoted = trial(USUAL)
    if quoted and unquoted and _gains_words(quoted, unquoted):
        return USUAL
    if quoted and not unquoted and not (may_lack_quoting and doubt.sign == Sign.JOINING):
        return USUAL
    raise _refusal(file, doubt)


def _gains_words(before: Any, after: Any) -> bool:
    """Whether a column with no words has some in the second reading, as when pieces of a text become ids."""
    pairs = zip(before["tallies"], after["tallies"], strict=False)
    return any(count_of(second, Cell.WORD) and not count_of(first, Cell.WORD) for first, second in pairs)


def _refusal(file: File, doubt: StrayQuotesError) -> DataError:
    cures = [BACKSLASHES] if doubt.has_backslashes else []
    cures += [NO_QUOTING, "If quotes enclose cells, pass quote='\"'"]
    return DataError(f"{file.path}, {doubt}. {'. '.join(cures)}.")


def check_same_quoting(files: Sequence[File], facts: Sequence[Any]) -> None:
    """Refuse a file that fits both the usual quoting and the other one that its neighbour has shown."""
    for option, mark, cure in (("quote", "quotes", "quote=None"), ("escape", "backslashes", 'escape="\\\\"')):
        shown = [file for file, found in zip(files, facts, strict=True) if option in found["dialect"]]
        if not shown:
            continue
        for file, found in zip(files, facts, strict=True):
            if option not in found["dialect"] and mark in found.get("marks", ()):
                raise DataError(
                    f"{file.path} has {mark} that read otherwise with {cure}, which {shown[0].path} needs. "
                    f"If one program wrote both files, pass {cure}. Otherwise parse them apart, and join them with mix."
                )


def escapes_are_text(files: Sequence[File], facts: Sequence[Any]) -> bool:
    """Whether the escapes in unquoted cells stand for themselves.

    Inside quotes, all writers agree. Outside them, Spark leaves a backslash as it is, while Python's `csv` and pandas
    write it twice. A file shows its writer by a backslash that escapes nothing, or by an escaped quote there.
    """
    firsts = [(file, found["escapes"]) for file, found in zip(files, facts, strict=True) if found.get("escapes")]
    kinds = {kind for _, lines in firsts for kind in lines}
    if kinds == {"doubled"}:
        file, lines = firsts[0]
        raise DataError(
            f"{file.path}, line {lines['doubled']:,}: an unquoted cell holds the escape twice. If it is a backslash, "
            'pass escape="spark" to keep both, or escape="pandas" to read one. Otherwise save with all cells quoted.'
        )
    return "lone" in kinds and "escaping" not in kinds
