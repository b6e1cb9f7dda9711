"""The lines of a FASTA file, and the records that they make."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datapipes.kernels.arrays import as_text, bytes_of
from datapipes.plan.spans import edges_of

FASTQ = 'the line starts with "@", as in FASTQ, which this parser does not read. Convert it, as with `seqtk seq -A`'
NO_HEADER = 'text stands before the first header. Start each record with a line like ">id", and comments with ";"'
_FAULTS = {  # by the pattern that finds them in a line of a sequence
    r"^@": FASTQ,
    r">": 'a ">" stands inside a sequence, as when a file with no final line end is joined to another. Break the line',
    r"\d[ \t]|[ \t]\d": "the sequence holds numbers set off by spaces, such as positions or qualities. Remove them",
    r"[^\t -~]": "the sequence holds a character that is not printable ASCII. Remove it",
}


class Lines:
    """Lines without the spaces around them. Each is a header, part of a sequence (`body`), blank or a comment."""

    def __init__(self, data: bytes, ends: np.ndarray) -> None:
        self.edges = np.concatenate([[0], ends])
        text = as_text(np.frombuffer(data, np.uint8), self.edges)
        if b"\xef" in data:  # files that were joined with `cat` have a BOM at each seam
            text = pc.replace_substring(text, "\ufeff", "")
        if b"\0" in data:  # MMseqs2 ends each alignment with one
            text = pc.replace_substring_regex(text.view(pa.binary()), r"^\x00", "", max_replacements=1).view(text.type)
        self.text = pc.ascii_trim_whitespace(text)
        values, offsets = bytes_of(self.text)
        filled = np.diff(offsets) > 0
        self.first = np.zeros(len(ends), np.uint8)
        self.first[filled] = values[offsets[:-1][filled]]
        self.header = self.first == ord(">")
        self.body = filled & ~self.header & (self.first != ord(";")) & (self.first != ord("#"))

    def sequences(self) -> pa.Array:
        values, offsets = bytes_of(self.text.filter(self.body))
        first_lines = edges_of(self.body)[:-1][self.header]  # of each record, among the lines of the body
        joined = as_text(values, np.append(offsets[first_lines], len(values)))
        if values.min(initial=255) <= ord(" "):
            joined = pc.replace_substring(pc.replace_substring(joined, " ", ""), "\t", "")
        return joined

    def titles(self) -> tuple[pa.Array, pa.Array]:
        titles = pc.utf8_ltrim_whitespace(pc.binary_replace_slice(self.text.filter(self.header), 0, 1, ""))
        # With one more word, every title splits in two. After a space that ends the text, Arrow 21 reads on.
        halves = pc.utf8_split_whitespace(pc.binary_join_element_wise(titles, ".", " "), max_splits=1)
        descriptions = pc.utf8_slice_codeunits(pc.list_element(halves, 1), 0, -1)
        return pc.list_element(halves, 0), pc.utf8_rtrim_whitespace(descriptions)

    def last_id(self) -> str:
        """The id in the last header. The other headers need not be UTF-8."""
        title = self.text[int(np.flatnonzero(self.header)[-1])].as_py()
        return str([*title[1:].split(maxsplit=1), ""][0])

    def faults(self) -> Iterator[tuple[np.ndarray, str]]:
        """The numbers of the lines that no sequence can hold, for each cause."""
        body = self.text.filter(self.body)
        values, _ = bytes_of(body)
        plain = values.min(initial=255) > ord(" ") and values.max(initial=0) <= ord("~")
        if plain and not (values == ord(">")).any() and not (self.first == ord("@")).any():
            return
        for pattern, found in _FAULTS.items():
            hits = pc.match_substring_regex(body.view(pa.binary()), pattern).to_numpy(zero_copy_only=False)
            yield np.flatnonzero(self.body)[hits], found
