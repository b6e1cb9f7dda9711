"""Go through rows in file order, with no plan: for the survey, a store's writer, and a pipe that has no sink."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from datapipes.chunk.chunk import Chunk, columns_of, concat_chunks
from datapipes.chunk.memory import estimated_bytes
from datapipes.chunk.widening import Widener
from datapipes.index import reader as block_reader
from datapipes.plan.order import Sizes, cut_by_bytes
from datapipes.rows.chunking import CHUNK_BYTES, in_chunks
from datapipes.rows.rows import Reader, Rows, Selection, Take
from datapipes.rows.transform import MapContext, Taken, Transform, apply_all
from datapipes.threads import ahead

_LEAST_ROW_BYTES = 16  # what a shorter row counts as, since each costs several numbers
_PIECES_A_LOAD = 4  # they are decoded side by side
JOINED_BYTES = 4 * CHUNK_BYTES


@dataclass(frozen=True)
class Piece:
    """A few MiB of whole blocks, in memory."""

    blocks: np.ndarray
    rows: int
    take: Take


def cut_pieces(sizes: Sizes, blocks: np.ndarray) -> list[np.ndarray]:
    nbytes = np.maximum(sizes.nbytes[blocks], sizes.rows_read[blocks] * _LEAST_ROW_BYTES)
    return cut_by_bytes(blocks, nbytes, block_reader.PIECE_BYTES)


def load_pieces(rows: Rows, pieces: Sequence[np.ndarray], reader: Reader) -> Generator[Piece, None, None]:
    """`pieces` holds the blocks of each."""
    block_rows = rows.sizes(reader.context.epoch).rows
    at_once = _PIECES_A_LOAD if reader.blocks.threads else 1

    def loaded() -> Generator[list[Piece], None, None]:
        for first in range(0, len(pieces), at_once):
            together = pieces[first : first + at_once]
            blocks = np.concatenate(together)
            counts = [int(block_rows[piece].sum()) for piece in together]
            selection = Selection(blocks[block_rows[blocks] > 0], np.arange(sum(counts)))
            take = rows.load(selection, reader) if sum(counts) else _no_rows
            yield [Piece(piece, counts[n], starting_at(take, sum(counts[:n]))) for n, piece in enumerate(together)]

    reads_ahead = reader.blocks.threads and len(pieces) > at_once
    with closing(ahead(loaded(), 1) if reads_ahead else loaded()) as loads:
        for load in loads:
            yield from load


def transformed(take: Take, count: int, transforms: Sequence[Transform], context: MapContext) -> Iterator[Chunk]:
    """The rows below `count` after the transforms. This needs no survey."""
    for _, applied in in_chunks(lambda rows: apply_all(transforms, take(rows), context), count):
        if applied.new_rows is not None:
            new_count, take_new = applied.new_rows
            yield from transformed(take_new, new_count, applied.later, context)
        elif len(applied.chunk):
            yield applied.chunk


def concat_small(chunks: Iterable[Chunk], widener: Widener, most_bytes: float = JOINED_BYTES) -> Iterator[Chunk]:
    """Join small chunks, so that the user gets few. Those that a map padded to different widths stay apart."""
    for _, alike in groupby(map(widener.widen, chunks), _row_shapes):
        held = []
        nbytes = 0
        for chunk in alike:
            held.append(chunk)
            if (nbytes := nbytes + estimated_bytes(chunk)) >= most_bytes:
                yield concat_chunks(held)
                held = []
                nbytes = 0
        if held:
            yield concat_chunks(held)


def _row_shapes(chunk: Chunk) -> list[tuple[int, ...]]:
    arrays = (column for column in columns_of(chunk).values() if isinstance(column, np.ndarray))
    return [array.shape[1:] for array in arrays if array.ndim > 1]


def starting_at(take: Take, first: int) -> Take:
    return lambda rows: take(rows + first)


def _no_rows(rows: np.ndarray) -> Taken:
    raise AssertionError("a piece with no rows has none to take")
