"""The CSV format: its options, and how its files become columns."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa

from datapipes.chunk.chunk import Chunk, chunk_of, concat_chunks, take_chunk
from datapipes.errors import DataError, column_names, listed, one_of, whole_number
from datapipes.files.file import File
from datapipes.formats.base import STOP, Advance, Scan, Schema, UnlikeIndexError, match_columns, union_of_names
from datapipes.formats.csv.cells import BOOLS, Cell
from datapipes.formats.csv.columns import typed_columns, wanted_column
from datapipes.formats.csv.footers import Footer, MayHaveFooterError, may_have_footer
from datapipes.formats.csv.header import TITLE_HINT, Header, read_header
from datapipes.formats.csv.inference import Inference, shown_marks
from datapipes.formats.csv.quoting import (
    ESCAPED,
    USUAL,
    WRITERS,
    Quoting,
    check_same_quoting,
    escapes_are_text,
    fitting_quoting,
)
from datapipes.formats.csv.scan import CsvScan, JointCsvScan, Reading
from datapipes.formats.csv.splitting import split_rows, strictly_escaped, without_spaces
from datapipes.formats.csv.stray_quotes import Sign, StrayQuotesError
from datapipes.formats.csv.tally import Tally, count_numbers, count_of, without_values
from datapipes.formats.csv.titles import is_row
from datapipes.formats.lines import LineFormat, by_detail, join_lines
from datapipes.formats.part import Part
from datapipes.formats.scanner import Scanner
from datapipes.formats.together import JointScanner, NotTogetherError
from datapipes.formats.type_option import TypeOption, type_of_text
from datapipes.kernels.arrays import Cells, Dialect

_TAIL_BYTES = 64 << 10


class CsvFormat(LineFormat):
    """Parse CSV files into chunks. Each column has one type over all files.

    LF, CRLF and CR line ends, a UTF-8 byte order mark, Excel's `sep=` line and empty files need no option. An unnamed
    first column is `Unnamed: 0`, or `Unnamed: 0.1` and so on if that is taken. Floats are rounded as by `float()`. In a
    file of one column, separators are text if no line nearby has a quote and they are 12 bytes or more apart on
    average.

    A file's quoting is in doubt where text follows a closing quote, a quote never closes or breaks a row, quotes join
    lines that each look like a row, or an unquoted cell holds a quote while no quoted cell needs its quotes. It is then
    read in the one way that fits all of it, or refused.

    `escape` acts before a quote and before itself, and with `quote=None` before a separator or a line end. In an
    unquoted cell, a doubled backslash means two for Spark and one for pandas. The files' other backslashes tell which
    wrote them. Where they do not, pass "spark" or "pandas" as `escape`.

    These raise even with `on_error="skip"`: a missing or repeated column, two separators that fit equally well, a first
    line that looks like a row, a decimal mark that is in doubt, and integers that a float column would round.

    Args:
        types: A type for some columns, such as `{"zip": str, "x": "float32"}`, or one for all. Others are inferred.
        delimiter: By default found in each file, among comma, semicolon, tab and bar.
        quote: What encloses a cell that holds separators. None for no quoting. By default found in each file.
        escape: What stands before a quote in a cell, such as a backslash in Spark's files. By default it is doubled.
        names: The column names, for files without a header.
        skip_rows: Lines to skip at the top of each file.
        decimal: "." or ",". The other one may stand between thousands. By default found in each column.
        encoding: The files' encoding.

    Example:
        >>> dp.shard_files("proteins/*.csv").batched_parse_csv(columns=["sequence", "label"])
    """

    name = "csv"
    reads_in_place = scans_together = True
    suffixes = (".csv", ".tsv", ".tab")

    def __init__(
        self,
        *,
        types: Any = None,
        delimiter: str | None = None,
        quote: str | None = "auto",
        escape: str | None = None,
        names: Sequence[str] | None = None,
        skip_rows: int = 0,
        decimal: str | None = None,
        encoding: str = "utf-8",
    ) -> None:
        super().__init__(encoding=encoding)
        self._types = TypeOption(types, type_of_text)
        self._writer = escape if isinstance(escape, str) and escape in WRITERS else None
        quote_mark = '"' if quote == "auto" else quote
        escape_mark = "\\" if self._writer else escape
        self._dialect = _checked_dialect(delimiter, quote_mark, escape_mark)
        self._names = None if names is None else column_names("names", names)
        self._skip_rows = whole_number("skip_rows", skip_rows, 0)
        self._decimal = None if decimal is None else one_of("decimal", decimal, (".", ","))
        self._reading = Reading(self._decimal, doubts_quotes=quote == "auto" and escape is None)

    def identity(self) -> Any:
        delimiter = self._dialect.delimiter or None
        decimal = {None: ".", ".": "point", ",": ","}[self._decimal]  # stored indexes have "." for the default
        quoting = () if self._reading.doubts_quotes else (self._dialect.quote, self._writer or self._dialect.escape)
        return *self._types.identity(), delimiter, self._names, self._skip_rows, decimal, self.encoding, *quoting

    def for_columns(self, columns: Sequence[str] | None) -> CsvFormat:
        if self._types.for_all is None or columns is None:
            return self
        limited = copy.copy(self)  # the other columns need not fit the one type
        limited._types = TypeOption(self._types.of_columns(columns))
        return limited

    def skip_header(self, scanner: Scanner) -> Header | None:
        return read_header(scanner, self._dialect, self._names, self._skip_rows)

    def scan(self, file: File, strict: bool, advance: Advance) -> Scan:
        """Scan a file once, and again only if it may have a footer or another way of quoting."""
        try:
            return super().scan(file, strict, advance)
        except MayHaveFooterError as doubt:
            return self._varied(USUAL, footer=doubt.footer).scan(file, strict, lambda _: None)
        except StrayQuotesError as doubt:
            quoting = fitting_quoting(file, doubt, partial(self._trial, file))
            has_bad_row = quoting == USUAL and doubt.sign == Sign.BROKEN  # which leaves the rest of the file in doubt
        varied = self._varied(quoting, doubts_quotes=has_bad_row, doubts_broken_rows=False)
        scan = varied.scan(file, strict, lambda _: None)
        scan.facts["dialect"] |= quoting
        return scan

    def _varied(self, quoting: Quoting, **reading: Any) -> CsvFormat:
        varied = copy.copy(self)
        varied._dialect = replace(self._dialect, **quoting)
        varied._reading = self._reading._replace(**reading)
        return varied

    def _trial(self, file: File, quoting: Quoting) -> Any:
        """The file's facts with this quoting and with no types, or None if some row does not fit."""
        trial = self._varied(quoting, doubts_quotes=quoting == ESCAPED, doubts_broken_rows=False, footer=Footer())
        trial._types = TypeOption(None)
        try:
            return LineFormat.scan(trial, file, True, lambda _: None).facts
        except DataError:
            return None

    def upgraded(self, file: File, scan: Scan) -> Scan | None:
        """A scan is kept if it shows no sign of stray quotes, a title, a lacking header, odd numbers or totals."""
        facts = scan.facts
        if scan.fault and (facts is None or self._types):
            return None
        if facts is None:
            return scan
        may_be_title = len(facts["names"]) == 1 and " " in facts["names"][0]
        if "stray_quotes" in facts or may_be_title:
            return None
        odd = [Cell.STYLED, Cell.OTHER_DECIMAL]
        if facts["dialect"]["delimiter"] == ";" and self._decimal is None:
            odd.append(Cell.FLOAT)
        for name, tally in zip(facts["names"], facts["tallies"], strict=True):
            may_be_mixed = count_of(tally, Cell.WORD) or not name[:1].isalpha()
            if name in BOOLS or count_of(tally, *odd) or (count_numbers(tally) and may_be_mixed):
                return None
        if not count_of(facts["tallies"][0], Cell.WORD, Cell.MISSING) or not any(map(count_numbers, facts["tallies"])):
            return scan
        stop = int(scan.blocks[-1, STOP])
        if self.is_sequential(file):  # its end is costly to reach
            return None
        tail = file.read(max(stop - _TAIL_BYTES, 0), stop)
        return None if may_have_footer(tail, facts["dialect"]["delimiter"], facts["tallies"]) else scan

    def scan_rows(self, scanner: Scanner) -> Any:
        header = self.skip_header(scanner)
        if header is None:
            return None
        found = CsvScan(scanner, header, self._declared(header.names), self._reading).run()
        return _facts(scanner, header, header.line, found)

    def scan_together(self, joint: JointScanner, header: Header) -> Sequence[Any]:
        by_file = JointCsvScan(joint, header, self._declared(header.names), self._reading).run_each()
        if len(header.text.splitlines()) > 1:
            raise NotTogetherError
        lines = [member.line - bool(header.text) for member in joint.members]
        return [_facts(joint, header, line, found) for line, found in zip(lines, by_file, strict=True)]

    def settle(self, files: Sequence[File], scans: Sequence[Scan], columns: Sequence[str] | None) -> Schema:
        facts = [scan.facts for scan in scans]
        headers = [found["names"] for found in facts]
        wanted = list(columns or filter(None, union_of_names(headers)))
        details = self._details(files, facts, wanted)
        self._types.check_names(files[0], headers)
        declared = self._types.of_columns(wanted)
        inferences = {}
        for column, name in enumerate(wanted):
            by_file = zip(files, facts, details, strict=True)
            tallies = ((file.path, found["tallies"][detail["places"][column]]) for file, found, detail in by_file)
            inferences[name] = Inference(name, tallies, declared.get(name))
        marks = shown_marks(found["tallies"] for found in facts)
        may_be_comma = self._decimal is None and any(detail["delimiter"] == ";" for detail in details)
        options = {"requoted": True} if any(detail.keys() & {"quote", "escape"} for detail in details) else {}
        settled = {name: inferences[name].settled(self._decimal, marks, may_be_comma, options) for name in wanted}
        return Schema(settled, details)

    def _details(self, files: Sequence[File], facts: Sequence[Any], wanted: Sequence[str]) -> list[Any]:
        """For each file: how to split its rows, and where the wanted columns stand in them."""
        check_same_quoting(files, facts)
        are_text = WRITERS[self._writer] if self._writer else escapes_are_text(files, facts)
        escapes = {"escapes_are_text": True} if are_text else {}
        hint = ". If that line is a title, pass skip_rows=. If it is a row, pass names="
        places_by_header: dict[tuple[str, ...], list[int]] = {}
        details = []
        for file, found in zip(files, facts, strict=True):
            names = tuple(found["names"])
            if names not in places_by_header:
                places_by_header[names] = match_columns(wanted, names, f"{file.path}, line {found['line']}", hint)
            details.append({**found["dialect"], **escapes, "width": len(names), "places": places_by_header[names]})
        return details

    def without_cells(self, facts: Sequence[Any]) -> list[Any]:
        return [found | {"tallies": list(map(without_values, found["tallies"]))} for found in facts]

    def decode(self, parts: Sequence[Part], fetched: Sequence[Any], columns: dict[str, Any]) -> Chunk:
        return self.decode_rows(parts, fetched, columns, None)

    def decode_rows(
        self, parts: Sequence[Part], fetched: Sequence[Any], columns: dict[str, Any], rows: np.ndarray | None
    ) -> Chunk:
        if rows is not None and any(part.detail != parts[0].detail for part in parts):
            return take_chunk(self.decode(parts, fetched, columns), rows)
        declared = self._types.of_columns(columns)
        chunks = []
        for detail, expected_rows, stretches in by_detail(parts, fetched):
            cells = self._cells(join_lines(stretches), detail, expected_rows, rows)
            wanted = {
                name: wanted_column(place, columns[name], declared.get(name), self._decimal or ".")
                for name, place in zip(columns, detail["places"], strict=True)
            }
            chunks.append(chunk_of(typed_columns(cells, wanted), cells.rows))
        return concat_chunks(chunks)

    def _cells(self, text: np.ndarray, detail: Any, rows: int, kept: np.ndarray | None) -> Cells:
        marks = {key: detail[key] for key in ("delimiter", "quote", "escape") if key in detail}
        dialect = replace(self._dialect, **marks)
        text = strictly_escaped(text, dialect, "escapes_are_text" in detail)
        # In a table of one column, the scan has refused or left out each row whose delimiter is no text.
        cells = split_rows(text, dialect, rows, detail["width"], as_sentences=detail["width"] == 1)
        if cells is None:
            raise UnlikeIndexError(f"expected {rows:,} rows of width {detail['width']:,}")
        if kept is not None:
            cells = cells.of_rows(kept)
        return without_spaces(cells, dialect.quote) if detail["spaced"] else cells

    def _declared(self, names: Sequence[str]) -> dict[int, pa.DataType]:
        """The user's types, by each column's place in a header."""
        if self._types.by_name:
            names = [names[0] or _index_name(names), *names[1:]]
        types = self._types.of_columns(names)
        return {place: types[name] for place, name in enumerate(names) if name and name in types}


def _checked_dialect(delimiter: str | None, quote: str | None, escape: str | None) -> Dialect:
    given = {"delimiter": delimiter, "quote": quote, "escape": None if escape == quote else escape}  # that is doubling
    for name, mark in given.items():
        if mark is not None and (not isinstance(mark, str) or len(mark) != 1 or not mark.isascii() or mark in "\r\n"):
            raise ValueError(f"{name} must be None or one ASCII character, and no line break, got {mark!r}.")
    if delimiter is not None and delimiter in (quote, escape):
        raise ValueError(f"delimiter must be one ASCII character that is no quote or escape, got {delimiter!r}.")
    return Dialect(delimiter or "", quote, given["escape"])


def _facts(scanner: Scanner, header: Header, line: int, found: dict[str, Any]) -> dict[str, Any]:
    """What `settle` needs of a file whose header stands on `line`."""
    names = list(header.names)
    if header.text and is_row(names, found["tallies"]):
        cure = "If the file has no header, pass names=. If this is its header, pass names= with skip_rows="
        raise scanner.error(line, f"the header ({listed(names, 6)}) looks like a row. {cure}{line}")
    for place, tally in enumerate(found["tallies"]):
        if not names[place] and _holds_values(tally):
            if place or not any(names):
                fault = f"column {place + 1} holds values but has no name. {TITLE_HINT}"
                raise scanner.error(line, f"{fault}. Otherwise name it, or pass names= and skip_rows=1")
            names[place] = _index_name(names)
    dialect = {"delimiter": header.dialect.delimiter, "spaced": header.spaced}
    return {"dialect": dialect, "names": names, "line": line, **found}


def _index_name(names: Sequence[str]) -> str:
    """The name by which pandas reads a saved index. Each saving may have added one."""
    spellings = (f"Unnamed: 0.{number}".removesuffix(".0") for number in count())
    return next(name for name in spellings if name not in names)


def _holds_values(tally: Tally) -> bool:
    counted = [entry for label, entry in tally.items() if label != "plain"]
    return any(first_value.strip() for _, _, first_value in counted)
