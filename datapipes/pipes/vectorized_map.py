"""`vectorized_map`"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.utils.data import IterDataPipe, functional_datapipe

from datapipes.chunk import Chunk
from datapipes.dataset.transforms import Map
from datapipes.errors import column_names
from datapipes.functions.portable import Portable
from datapipes.pipes.describe import describe, written
from datapipes.pipes.transform_stage import TransformStage


@functional_datapipe("vectorized_map")
class VectorizedMap(TransformStage):
    """Compute columns for thousands of rows at a time.

    Args:
        fn: Takes a `Chunk` and returns a dict of columns with one value a row, which is merged into the chunk.
            Columns may be NumPy, Arrow, torch or lists. A list of arrays or of lists is a ragged column.
        drop: Columns to remove afterwards.
        same_each_epoch: Give `fn` the `chunk.seeds` of epoch 0 in every epoch, as validation needs.

    Example:
        >>> pipe.vectorized_map(lambda chunk: {"log_x": np.log1p(chunk["x"])}, drop=["x"])
    """

    _transform: Map

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        fn: Callable[[Chunk], Mapping[str, Any]],
        *,
        drop: str | Sequence[str] = (),
        same_each_epoch: bool = False,
    ) -> None:
        transform = Map(Portable(fn), column_names("drop", drop), same_each_epoch=bool(same_each_epoch))
        super().__init__(source_datapipe, transform)

    def __repr__(self) -> str:
        own = self._transform
        options = {"drop": list(own.drop) or None, "same_each_epoch": own.same_each_epoch or None}
        return describe(self.source_datapipe, "vectorized_map", written(own.function.function), **options)
