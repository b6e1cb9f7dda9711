"""What an epoch does differently when it goes on from a state of version 1, so that its batches stay as they were.

Besides this, its windows have no limit on their rows. The chunks of a pipe with no sink matter since a third-party
stage such as `shuffle` may move them about.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from datapipes.chunk.chunk import Chunk, chunk_bytes, concat_chunks, slice_chunk, take_chunk
from datapipes.dataset.rows import Rows
from datapipes.plan.order import Sizes, cut_by_bytes
from datapipes.plan.spans import edges_of
from datapipes.plan.windows import Picks, Visit

_PIECE_BYTES = 4 << 20


def cut_pieces(sizes: Sizes, blocks: np.ndarray) -> list[np.ndarray]:
    """Without a shuffle, each piece was one chunk."""
    return cut_by_bytes(blocks, sizes.nbytes[blocks], _PIECE_BYTES)


def in_its_order(picks: Picks, visit: Visit, sources: Sequence[Rows]) -> Picks:
    """The rows that begin a batch which the next window fills came piece by piece."""
    last_end = int(visit.ends[-1]) if len(visit.ends) else 0
    if last_end == len(picks.rows):
        return picks
    reads = [(sources[number].sizes(0), blocks) for number, blocks in visit.reads]
    edges = edges_of([sizes.rows[piece].sum() for sizes, blocks in reads for piece in cut_pieces(sizes, blocks)])
    by_piece = np.argsort(np.searchsorted(edges, picks.rows[last_end:], "right"), kind="stable")
    return picks.take(np.concatenate([np.arange(last_end), last_end + by_piece]))


def chunks_of_window(mapped: Iterable[Chunk], picks: Picks) -> Iterator[Chunk]:
    """A shuffled window came in chunks of equally many rows, by the mean size of its distinct rows."""
    whole, distinct = concat_chunks(list(mapped)), np.unique(picks.rows, return_index=True)[1]
    weighed = whole
    if len(distinct) < len(whole):  # joined, as they were, since that sheds the bitmaps of nulls which `take` adds
        weighed = concat_chunks([take_chunk(whole, half) for half in np.array_split(distinct, 2)])
    size = max(len(distinct) * _PIECE_BYTES // max(chunk_bytes(weighed), 1), 1)
    return (slice_chunk(whole, start, start + size) for start in range(0, len(whole), size))
