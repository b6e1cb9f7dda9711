"""`cache_chunks`"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch.utils.data import IterDataPipe, functional_datapipe

from datapipes.chunk.numbering import Numbering
from datapipes.errors import DataError
from datapipes.files.listing import Paths
from datapipes.files.remote.storage import Storage
from datapipes.formats.cursors import Cursors
from datapipes.formats.part import Part
from datapipes.index.source import Source
from datapipes.ops.input import Input
from datapipes.pipes.chain import PathLike
from datapipes.pipes.describe import describe
from datapipes.pipes.stage import Stage
from datapipes.pipes.write_store import storable
from datapipes.run.recipe import Recipe
from datapipes.store import caching
from datapipes.store.folder import Folder
from datapipes.store.reader import StoreFormat, StoreSource
from datapipes.store.remote_folder import folder_at
from datapipes.stream.graph import all_stages, is_shuffled, numberings_of, own_stages
from datapipes.stream.stage import OwnStage, recipe_of


@functional_datapipe("cache_chunks")
class CacheChunks(Stage):
    """Run the stages before this one once, shared among ranks, and read their rows from a store from then on.

    A source file that is added or changed costs only its own rows. All is written again when the parser's options or
    the functions change, or a file that these read. A function counts by its code, defaults, closures and the globals
    that it names, including arrays and tensors, by your own functions, classes and modules that it uses, and by the
    versions of the libraries that it names. Comments and line numbers do not count. Each run also maps some dozens of
    rows again, and compares them.

    Stages that give other rows or values in each epoch are refused before it.

    Args:
        path: A folder or fsspec URL for this cache alone.
        version: Change it to write the store again, whatever else has changed.
        storage_options: As for `shard_files`.

    Example:
        >>> pipe.vectorized_map(tokenize).cache_chunks("tokens.cache").chunk_shuffle().distribute_even(batch_size=64)
    """

    _source: StoreSource

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        path: PathLike,
        *,
        version: Any = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        pipe = storable(source_datapipe, "cache_chunks")
        filler = _Filler(pipe, folder_at(path, Storage(storage_options)), version)
        self._source = _CacheSource(Paths(()), _CacheFormat(), folder=filler.folder, find=filler.fill, filler=filler)
        self._filler = filler
        recipe = recipe_of(source_datapipe)
        for input in recipe.inputs if recipe else ():
            input.check_next("cache_chunks")
            if varying := next((op.name for op in input.ops if op.varies), None):
                raise TypeError(
                    f"cache_chunks would keep one draw of {varying} for all epochs. Put {varying} after it. To keep "
                    "one draw, use dp.write_store, or dp.open_store on a cache that has one."
                )
        self._loses_shuffle = recipe is None and is_shuffled(source_datapipe)

    def __repr__(self) -> str:
        filler = self._filler
        return describe(filler.pipe, "cache_chunks", repr(filler.folder.shown), version=filler.version)

    def _recipe(self) -> Recipe:
        """A shuffle before the cache takes effect after it."""
        before = recipe_of(self._filler.pipe)
        inputs = (Input(self._source, (), self._filler.places),)
        return Recipe(inputs) if before is None else Recipe(inputs, before.shuffle)


def stages_through_caches(pipe: IterDataPipe[Any]) -> list[tuple[OwnStage, bool]]:
    """Our stages in a pipe and before its caches, each with whether a cache follows it."""
    found = []
    for stage in own_stages(pipe):
        found.append((stage, False))
        if isinstance(stage, CacheChunks):
            found += [(earlier, True) for earlier, _ in stages_through_caches(stage._filler.pipe)]
    return found


@dataclass(eq=False)
class _CacheSource(StoreSource):
    filler: _Filler = field(kw_only=True)

    def growing(self) -> Source:
        return self if self.filler.input is None else self.filler.input.source.growing()

    def with_only(self, locations: frozenset[str]) -> Source:
        if (input := self.filler.input) is None:
            return super().with_only(locations)
        earlier = copy.copy(self.filler)
        earlier.input = replace(input, source=input.source.with_only(locations))
        return replace(self, find=earlier.fill_earlier, filler=earlier, _files=None, _index=None)

    def numberings(self) -> list[Numbering]:
        return numberings_of(self.filler.pipe)


class _CacheFormat(StoreFormat):
    def fetch(self, part: Part, columns: dict[str, Any], cursors: Cursors) -> Any:
        try:
            return super().fetch(part, columns, cursors)
        except DataError as error:
            if str(error) != str(part.file.changed()):
                raise
            raise DataError(
                f"{part.file.path} is gone: its cache was removed, or written again by another cache_chunks with the "
                "same path, or after a file was changed. Give each pipe a path of its own, and build this one again."
            ) from None


class _Filler:
    """Holds the earlier stages where a walk over the graph does not find them: no epoch runs them."""

    def __init__(self, pipe: IterDataPipe[Any], folder: Folder, version: Any) -> None:
        self.pipe = pipe
        self.folder = folder
        self.version = version
        recipe = recipe_of(pipe)
        self.input = None if recipe is None or recipe.mix else recipe.inputs[0]
        # No map before the cache has a place beyond this, so those after it get other seeds.
        places = (input.first_place + len(input.ops) for input in recipe.inputs) if recipe else [len(all_stages(pipe))]
        self.places = max(places)

    def fill(self) -> dict[str, Any]:
        with self.folder.blamed():
            return caching.cache(self.pipe, self.folder, self.version)

    def fill_earlier(self) -> dict[str, Any]:
        assert self.input is not None
        with self.folder.blamed():
            return caching.earlier_cache(self.input, self.folder, self.version)
