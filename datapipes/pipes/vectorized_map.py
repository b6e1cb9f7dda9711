"""`vectorized_map`"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.utils.data import IterDataPipe, functional_datapipe

from datapipes.chunk import Chunk
from datapipes.chunk.mask import MaskTokens
from datapipes.errors import column_names, one_of
from datapipes.functions.portable import Portable
from datapipes.ops.map import Map
from datapipes.pipes.cache_chunks import stages_through_caches
from datapipes.pipes.describe import describe, written
from datapipes.pipes.op_stage import ChunkStage


@functional_datapipe("vectorized_map")
class VectorizedMap(ChunkStage):
    """Compute columns for thousands of rows at a time.

    A row's result must not depend on the other rows. Maps run on the rows that a worker delivers, in chunks of about 4
    MiB of output and at most 32,768 rows. An exception gets a note with the stage, the files and the rows, which Python
    prints from 3.11 on.

    `fn` may change Python objects in place: a row that repeats, or comes from `explode`, gets a deep copy. A column
    that is all None in a chunk has no type there. If `fn` refuses it with a TypeError, as `np.isnan` does, it is called
    again with missing numbers, text or lists. A map on Python objects is not called again.

    Without workers, maps run on a thread, with the grad mode and CUDA device that the epoch began in. One that has not
    returned 3 s after the loop ends is left running, with a warning.

    Args:
        fn: Takes a `Chunk` and returns a dict of columns with one value a row, which is merged into the chunk.
            Columns may be NumPy, Arrow, torch or lists. A list of arrays or of lists is a ragged column.
        drop: Columns to remove afterwards.
        same_each_epoch: Give `fn` the `chunk.seeds` of epoch 0 in every epoch, as validation needs.
        on_error: "skip" leaves out the rows on which `fn` raises, and reports them. To find them, `fn` is called again
            on parts of the chunk. Batches then have a `row_mask`, which is false only in one that had no good row and
            repeats another. In a counting pass or a cache, such rows are left out as by a filter.

    Example:
        >>> pipe.vectorized_map(lambda chunk: {"log_x": np.log1p(chunk["x"])}, drop=["x"])
    """

    _op: Map

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        fn: Callable[[Chunk], Mapping[str, Any]],
        *,
        drop: str | Sequence[str] = (),
        same_each_epoch: bool = False,
        on_error: str = "raise",
    ) -> None:
        skips_rows = one_of("on_error", on_error, ("raise", "skip")) == "skip"
        if isinstance(fn, MaskTokens):
            earlier = (stage._op for stage, _ in stages_through_caches(source_datapipe))
            fn = fn.after(op.function.function for op in earlier if isinstance(op, Map))
        op = Map(Portable(fn), column_names("drop", drop), bool(same_each_epoch), skips_rows)
        super().__init__(source_datapipe, op)

    def __repr__(self) -> str:
        op = self._op
        options = {"drop": list(op.drop) or None, "same_each_epoch": op.fixes_seeds or None}
        on_error = "skip" if op.skips_rows else None
        return describe(
            self.source_datapipe, "vectorized_map", written(op.function.function), **options, on_error=on_error
        )
