"""What all our stages before the sink have in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from torch.utils.data import IterDataPipe

from datapipes.errors import column_names
from datapipes.integrations.torch_loaders.checks import refusing_repeats
from datapipes.loader.sink import Sink
from datapipes.ops.input import Input
from datapipes.pipes.chain import Chain
from datapipes.ranks.topology import reading_threads
from datapipes.run.recipe import Recipe
from datapipes.stream.chunks import read_chunks
from datapipes.stream.graph import all_stages
from datapipes.stream.stage import StreamPass, gives_paths, recipe_of


class Stage(Chain):
    """A stage of datapipes. `distribute_even` reads a chain of them by block. Iterated alone, it gives chunks."""

    def __iter__(self) -> Iterator[Any]:
        this_pass = self._next_pass
        self._next_pass = replace(this_pass, epoch=this_pass.epoch + 1)
        recipe = self._recipe()
        chunks = self._stream(this_pass) if recipe is None else read_chunks(recipe, this_pass, reading_threads(0))
        return refusing_repeats(chunks) if this_pass.seed is None and not gives_paths(self) else chunks

    def __len__(self) -> NoReturn:
        """A TypeError, which `list` and torch take to mean that there is no length."""
        if gives_paths(self):
            raise TypeError("A pipe of paths has no len(). For the number of files, call len(list(pipe)).")
        raise TypeError(
            "A pipe without distribute_even has no len(). For its rows, call .count_rows(). "
            "For its steps, call len() after .distribute_even(batch_size)."
        )

    def __bool__(self) -> bool:
        """Without this, `if pipe:` would call `__len__`, which raises."""
        return True

    def __getitem__(self, index: Any) -> NoReturn:
        if gives_paths(self):
            raise NotImplementedError("A pipe of paths takes no index. Call list(pipe) for the paths.")
        raise NotImplementedError(
            f"A pipe takes no index, got {index!r:.80}. For rows by number, call .rows_at([5]) or "
            ".rows_at(range(10)), which gives a chunk of their columns."
        )

    def __str__(self) -> str:
        return repr(self)

    def _stream(self, this_pass: StreamPass) -> Iterator[Any]:
        """This stage's work on the items of a third-party pipe."""
        raise NotImplementedError


def columns_to_read(columns: str | Sequence[str] | None) -> tuple[str, ...] | None:
    """Check the `columns` of a source, where None stands for all."""
    if columns is None:
        return None
    if not (names := column_names("columns", columns)):
        raise ValueError("columns is empty. Name at least one, or pass None for all.")
    return names


def rows_from(source: Any, stage: str) -> IterDataPipe[Any]:
    """Check that a stage which works on rows stands where there are rows."""
    if gives_paths(source):
        raise TypeError(
            f"{stage} needs rows, but shard_files gives paths. Put a parser between them, such as .batched_parse_csv()."
        )
    if any(isinstance(earlier, Sink) for earlier in all_stages(source)):
        raise TypeError(f"{stage} must stand before distribute_even. To work on batches after it, use .map(fn).")
    return source  # type: ignore[no-any-return]


def indexed_recipe(source: Any, stage: str) -> Recipe:
    """The recipe before a stage that cannot work on a stream."""
    recipe = recipe_of(source)
    if gives_paths(source) or (recipe is None and isinstance(source, IterDataPipe)):
        rows_from(source, stage)  # it has better advice, but is slow, since it walks the graph
    if recipe is None:
        raise TypeError(
            f"{stage} needs an index of the rows, which {source!r:.200} lacks. Start with shard_files and a parser, "
            "open_store, zip_lines, from_table or from_dataset, and use only stages of datapipes. For other pipes, add "
            ".cache_chunks(path)."
        )
    return recipe


def single_input(source: Any, stage: str) -> Input:
    """For a stage that goes through the rows of one source once. Their order and their batches do not matter."""
    recipe = indexed_recipe(source, stage)
    if recipe.mix is not None:
        raise TypeError(f"{stage} works on one source, and got a mixture. Pass all the files to one shard_files.")
    (input,) = recipe.inputs
    if varying := next((op.name for op in input.ops if op.varies), None):
        raise TypeError(f"{stage} needs the same rows in each epoch. Use the pipe as it is before {varying}.")
    return input
