"""The blocks after `explode`. Each is a stretch of the items of one inner block.

A block's items are made by reading its inner block, and mapping their rows. So blocks can be small where rows are. The
items of a heavy row, which fill several blocks, go through a copy if there is room, and otherwise stay in large blocks.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from datapipes.formats import base
from datapipes.plan.order import Sizes, run_bytes
from datapipes.plan.spans import split_evenly
from datapipes.rows.access import Room

_MOST_GROWTH = 4  # an inner block that grows more than this is split in any case


@dataclass(frozen=True)
class Blocks:
    inner: np.ndarray  # [blocks] that inner block
    first_item: np.ndarray  # [blocks] among its items
    inner_items: np.ndarray  # [inner blocks]
    copied: np.ndarray  # [blocks]
    sizes: Sizes

    @staticmethod
    def of(
        sizes: Sizes, inner_items: np.ndarray, held_bytes: np.ndarray, other_bytes: int, room: Room | None
    ) -> Blocks:
        """`sizes` are the inner ones. `other_bytes` is what a row holds besides items. Only a shuffle has `room`."""
        read_bytes = np.maximum(sizes.nbytes, base.BLOCK_BYTES)
        splits = held_bytes // (_MOST_GROWTH * read_bytes)
        copied = np.zeros(len(splits), bool)
        if room is not None and held_bytes.sum() > room.small_bytes:
            part_bytes = max(base.BLOCK_BYTES, other_bytes)
            heavy = held_bytes > 2 * part_bytes * sizes.rows
            is_near = base.is_short_run(run_bytes(sizes.joined, sizes.nbytes) - sizes.nbytes)
            copied = heavy & is_near & (inner_items > 0) & (held_bytes[heavy].sum() <= room.cache_bytes)
            splits = np.select(
                [copied, heavy], [held_bytes // part_bytes, splits], (2 * held_bytes // read_bytes + 1) // 2
            )
        splits = np.clip(splits, 1, np.maximum(inner_items, 1))
        inner = np.repeat(np.arange(len(splits)), splits)
        parts = splits[inner]
        first_item, rows = split_evenly(inner_items, splits)
        copied = copied[inner]
        in_copy = held_bytes[inner] // parts + other_bytes
        exploded = Sizes(
            rows,
            np.where(copied, in_copy, np.maximum(held_bytes, sizes.nbytes)[inner] // parts),
            joined_parts(sizes.joined, inner) & ~copied,
            np.maximum(rows, sizes.rows_read[inner] // parts),
            None if sizes.cursor_bytes is None else sizes.cursor_bytes[inner] * ~copied,
            sizes.most_open,
        )
        return Blocks(inner, first_item, inner_items, copied, exploded)


def joined_parts(inner_joined: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """The blocks of one inner block must stay together only if that one lies in a run."""
    in_run = inner_joined | np.append(inner_joined[1:], False)
    is_first = np.diff(inner, prepend=-1) != 0
    return np.where(is_first, inner_joined[inner], in_run[inner])
