"""An indexed data set made of several sources."""

from __future__ import annotations

from contextlib import closing
from typing import Any

import numpy as np

from datapipes.chunk.chunk import Chunk, column_of, concat_chunks, slice_chunk
from datapipes.dataset.dataset import EpochSpec
from datapipes.dataset.indexed import IndexedDataset
from datapipes.dataset.transforms import apply_transforms
from datapipes.errors import DataError, listed, warn
from datapipes.files.cache import digest
from datapipes.index.source import SourceReader
from datapipes.plan.mixture import shares_of, strands_of
from datapipes.plan.rows import RowLayout
from datapipes.plan.windows import Layout


class Mixed(IndexedDataset):
    def _survey_further(self) -> dict[str, Any]:
        mixture = self.recipe.mixture
        assert mixture is not None
        self._shares = shares_of([int(sizes.rows.sum()) for sizes in self.sizes], mixture.weights, mixture.epoch_rows)
        for source, share in enumerate(self._shares):
            if not share and (mixture.weights is None or mixture.weights[source]):
                warn(f"The share of {self._name(source)} rounds to no rows. Raise its weight, or epoch_rows.")
        self._check_columns()
        return {**super()._survey_further(), "rows": sum(self._shares), "mix": digest(self._shares)}

    def _layout(self, job: EpochSpec) -> Layout:
        shuffle, sources = self.recipe.shuffle, enumerate(zip(self._planned(job), self._shares, strict=True))
        strands = [each for n, (sizes, share) in sources for each in strands_of(n, sizes, share, shuffle, job.epoch)]
        return RowLayout(strands, shuffle, job.epoch)

    def _check_columns(self) -> None:
        """Maps decide the columns, so a block of each source goes through them."""
        first = self._sample(0)
        for source in range(1, len(self.sizes)):
            if set(other := self._sample(source)) != set(first):
                raise DataError(
                    f"mix needs the same columns in every source, but {self._name(0)} gives {listed(first)}, and "
                    f"{self._name(source)} gives {listed(other)}. Pick or rename them with columns= or a map."
                )
            for name in first:
                kinds = {getattr(getattr(column_of(each, name), "dtype", None), "kind", "") for each in (first, other)}
                if "f" in kinds and kinds & {"i", "u"}:
                    warn(
                        f"Column {name!r} holds whole numbers in one of {self._name(0)} and {self._name(source)}, and "
                        "floats in the other. The mix gives floats, which round past 2**53. Cast it in a map."
                    )
            try:
                concat_chunks([first, other])
            except DataError as error:
                raise DataError(f"mix cannot join {self._name(0)} and {self._name(source)}. {error}") from None

    def _sample(self, source: int) -> Chunk:
        feed = self.recipe.feeds[source]
        with closing(SourceReader(feed.source, 0)) as reader:
            ((_, chunk),) = reader.pieces(np.flatnonzero(self.sizes[source].rows)[:1])
        return slice_chunk(apply_transforms(feed.steps, chunk, 0).chunk, 0, 1)

    def _name(self, source: int) -> str:
        return f"source {source} ({self.recipe.feeds[source].source.files()[0].path})"
