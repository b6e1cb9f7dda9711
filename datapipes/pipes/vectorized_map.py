"""`vectorized_map`"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.utils.data import IterDataPipe, functional_datapipe

from datapipes.chunk import Chunk
from datapipes.dataset.transforms import Map
from datapipes.errors import column_names
from datapipes.functions.portable import Portable
from datapipes.pipes.stepwise import Stepwise


@functional_datapipe("vectorized_map")
class VectorizedMap(Stepwise):
    """Compute columns for thousands of rows at a time.

    Args:
        fn: Takes a `Chunk` and returns a dict of columns with one value a row, which is merged into the chunk.
            Columns may be NumPy, Arrow, torch or lists. A list of arrays or of lists is a ragged column.
        drop: Columns to remove afterwards.

    Example:
        >>> pipe.vectorized_map(lambda chunk: {"log_x": np.log1p(chunk["x"])}, drop=["x"])
    """

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        fn: Callable[[Chunk], Mapping[str, Any]],
        *,
        drop: str | Sequence[str] = (),
    ) -> None:
        super().__init__(source_datapipe, Map(Portable(fn), column_names("drop", drop)))
