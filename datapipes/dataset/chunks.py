"""Read a recipe with no sink: every row, as chunks."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from datapipes.chunk.chunk import Chunk, chunk_bytes, concat_chunks, take_chunk
from datapipes.dataset.choice import dataset_of
from datapipes.dataset.dataset import EpochSpec
from datapipes.dataset.recipe import Recipe
from datapipes.dataset.transforms import apply_transforms
from datapipes.index.source import PIECE_BYTES, SourceReader
from datapipes.plan.dealing import Leg
from datapipes.plan.hashing import Use, key, permutation
from datapipes.ranks.topology import reading_threads


def read_chunks(recipe: Recipe, epoch: int, seed: int | None = None) -> Generator[Chunk, None, None]:
    """`seed` is the pipe's, where a later stage has set it."""
    if seed is not None and not recipe.shuffle.on:
        recipe = replace(recipe, shuffle=replace(recipe.shuffle, seed=seed))
    if recipe.shuffle.on or recipe.bucketing or recipe.mixture:
        dataset = dataset_of(recipe)
        dataset.settle(1, {})
        dataset.prepare()
        with closing(dataset.windows(EpochSpec(epoch, (Leg(1, 1, 1, "exact"),), 0), 0, reading_threads(0))) as windows:
            for window in windows:
                chunk, picks = concat_chunks(window.chunks), window.picks
                if recipe.bucketing:
                    yield from (take_chunk(chunk, rows) for rows in np.split(picks.rows, picks.ends[:-1]))
                else:
                    yield from _picked(chunk, picks.rows)
        return
    (feed,) = recipe.feeds
    blocks = np.arange(len(feed.source.index().sizes.rows))
    with closing(SourceReader(feed.source, reading_threads(0))) as reader, closing(reader.pieces(blocks)) as pieces:
        for number, (_, chunk) in enumerate(pieces):
            chunk = apply_transforms(feed.steps, chunk, key(recipe.shuffle.seed, Use.MAPS, epoch, number)).chunk
            if len(chunk):
                yield chunk


def shuffle_chunks(chunks: Iterable[Chunk], window_bytes: int, seed: int) -> Iterator[Chunk]:
    """Shuffle a stream within windows."""
    chunks = iter(chunks)
    for window, first in enumerate(chunks):
        held, nbytes = [first], chunk_bytes(first)
        while nbytes < window_bytes and (chunk := next(chunks, None)) is not None:
            held.append(chunk)
            nbytes += chunk_bytes(chunk)
        joined, held = concat_chunks(held), []
        yield from _picked(joined, permutation(len(joined), key(seed, window)))


def _picked(chunk: Chunk, rows: np.ndarray) -> Iterator[Chunk]:
    step = max(len(chunk) * PIECE_BYTES // max(chunk_bytes(chunk), 1), 1)
    for start in range(0, len(rows), step):
        yield take_chunk(chunk, rows[start : start + step])
