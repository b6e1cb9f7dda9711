"""The op, and the rows after it.

A shuffle scatters the items of a row, so the maps before `explode` cannot wait until an item is taken: they would run
once for each. They run when a window is loaded, and the survey weighs what they make, so that it fits the window.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from datapipes.ops.explode.blocks import Blocks, joined_parts
from datapipes.ops.explode.copied import CopiedItems
from datapipes.ops.explode.items import ItemCounts, Items
from datapipes.ops.op import OpRows, TransformOp
from datapipes.plan.order import Sizes
from datapipes.plan.spans import edges_of, ranges
from datapipes.rows.access import Room
from datapipes.rows.chunking import in_chunks
from datapipes.rows.rows import Reader, Rows, Selection, Take
from datapipes.rows.stretches import Stretch
from datapipes.rows.transform import Applied, MapContext, Taken
from datapipes.survey.facts import Facts, barren_rows, sums_by_block
from datapipes.survey.rows import surveyed, with_transform


@dataclass(frozen=True)
class Explode(TransformOp):
    counts: ItemCounts
    name = "explode"
    changes_rows = True
    multiplies_rows = True

    def __str__(self) -> str:
        return str(self.counts)

    def key(self) -> tuple[Any, ...]:
        return self.counts.key()

    def wrap(self, rows: Rows) -> Rows:
        return ExplodedRows(with_transform(rows, self.counts), self)

    def apply(self, applied: Applied, context: MapContext) -> None:
        items = self.counts.items(applied.chunk)
        applied.new_rows = len(items), lambda rows: Taken.of(items.take(rows), shared=True)


class ExplodedRows(OpRows):
    _op: Explode

    @cached_property
    def _blocks(self) -> Blocks:
        survey = surveyed(self.inner).survey
        inner_items = np.concatenate(survey.over_facts("items by block", _items_by_block))
        survey.recheck((inner_items == 0) & (survey.rows > 0))
        if not inner_items.any():
            raise survey.no_rows(
                f"{self._op} finds no item in the {{rows}}. Check its columns, and the filters before it."
            )
        other_bytes = survey.summaries[ItemCounts.label] // int(survey.rows.sum())
        return Blocks.of(self.inner.sizes(0), inner_items, survey.held_bytes, other_bytes, self._room)

    @cached_property
    def _room(self) -> Room | None:
        """What the inner rows leave."""
        room = self.origin.room
        if room is None or not self.origin.shuffle.on:
            return None
        return replace(room, cache_bytes=room.cache_bytes - sum(self.inner.room_taken().values()))

    @cached_property
    def _copied(self) -> CopiedItems | None:
        if self._room is None or not self._blocks.copied.any():
            return None
        return CopiedItems(self.inner, self._op.counts, self._blocks, self._room.cache_bytes)

    def room_taken(self) -> dict[str, int]:
        taken = self.inner.room_taken()
        return taken | {f"items {self.origin.number} {len(taken)}": self._copied.copy.nbytes} if self._copied else taken

    def sizes(self, epoch: int) -> Sizes:
        return self._blocks.sizes

    def inner_block(self, block: int) -> int:
        return int(self._blocks.inner[block])

    def stretches(self, nbytes: int) -> list[Stretch]:
        stretches = []
        for inner in self.inner.stretches(nbytes):
            blocks = range(*self._blocks.inner.searchsorted([inner.blocks.start, inner.blocks.stop]))
            stretches.append(replace(inner, blocks=blocks).then(self._op.name, self.sizes(0).rows[blocks]))
        return stretches

    def long_runs(self) -> np.ndarray:
        return joined_parts(self.inner.long_runs(), self._blocks.inner) & ~self._blocks.copied

    def identity(self) -> dict[str, Any]:
        identity = self.inner.identity()
        checksums = surveyed(self.inner).survey.checksums[ItemCounts.label]
        return identity | {"explode": [identity.get("explode"), checksums]}

    def load(self, selection: Selection, reader: Reader) -> Take:
        if self._copied is None:
            held, places = self._mapped(selection, reader)
        else:
            held, places = self._with_copied(self._copied, selection, reader)
        return lambda rows: Taken.of(held.take(places[rows]), shared=True)

    def _with_copied(self, copied: CopiedItems, selection: Selection, reader: Reader) -> tuple[Items, np.ndarray]:
        """As `_mapped`, where some blocks lie in the copy."""
        sizes = self.sizes(0).rows
        firsts = edges_of(sizes[selection.blocks])
        which = np.searchsorted(firsts, selection.rows, "right") - 1
        blocks = selection.blocks[which]
        in_copy = self._blocks.copied[blocks]
        copies = selection.all_copies()
        parts: list[Items] = []
        places = np.empty_like(selection.rows)
        if not in_copy.all():
            others = ~self._blocks.copied[selection.blocks]
            rows = selection.rows - firsts[which] + edges_of(sizes[selection.blocks] * others)[which]
            held, places[~in_copy] = self._mapped(
                Selection(selection.blocks[others], rows[~in_copy], copies[~in_copy]), reader
            )
            parts.append(held)
        most = int(sizes.max())
        pairs = blocks * most + selection.rows - firsts[which]  # each one's block, and its place there
        for copy in np.unique(copies[in_copy]).tolist():
            chosen = in_copy & (copies == copy)
            distinct, pair_of = np.unique(pairs[chosen], return_inverse=True)
            places[chosen] = pair_of + sum(map(len, parts))
            parts.append(copied.read(distinct // most, distinct % most, copy, reader))
        return Items.concat(parts), places

    def _mapped(self, selection: Selection, reader: Reader) -> tuple[Items, np.ndarray]:
        """The distinct items of a selection, and the place of each of its rows among them."""
        reader.blocks.may_repeat = True  # the parts of an inner block may lie in different windows
        blocks, items = self._among_inner_blocks(selection)
        counts = self.inner.fact(ItemCounts.label, blocks, reader)[0].astype(np.int64)
        first_items = edges_of(counts)
        parents = np.searchsorted(first_items, items, "right") - 1
        # Each copy of a row is mapped once. Rows with no items come last: they are only checked.
        pairs, pair_of = np.unique(selection.all_copies() * len(counts) + parents, return_inverse=True)
        barren, _ = barren_rows(counts, self.inner.sizes(0).rows[blocks], items, selection.copies)
        copies, rows = np.divmod(np.concatenate([pairs, barren]), len(counts))
        edges = edges_of(counts[rows])
        wanted, places = np.unique(edges[pair_of] + items - first_items[parents], return_inverse=True)
        return self._explode(self.inner.load(Selection(blocks, rows, copies), reader), edges, wanted), places

    def _explode(self, take: Take, edges: np.ndarray, wanted: np.ndarray) -> Items:
        """Map inner rows, whose items lie between `edges`, and keep the `wanted` items."""
        parts = []
        for rows, taken in in_chunks(take, len(edges) - 1, first=1):
            first = edges[rows[0]]
            low, high = np.searchsorted(wanted, [first, edges[rows[-1] + 1]])
            if high > low:
                parts.append(self._op.counts.items(taken.chunk).only(wanted[low:high] - first))
        return Items.concat(parts)

    def _among_inner_blocks(self, selection: Selection) -> tuple[np.ndarray, np.ndarray]:
        """The inner blocks that a selection needs, and its rows among all their items."""
        blocks, which = np.unique(self._blocks.inner[selection.blocks], return_inverse=True)
        firsts = edges_of(self._blocks.inner_items[blocks])[which] + self._blocks.first_item[selection.blocks]
        return blocks, ranges(firsts, self.sizes(0).rows[selection.blocks])[selection.rows]


def _items_by_block(pieces: Iterable[Facts]) -> np.ndarray:
    return np.concatenate([sums_by_block(facts.values[ItemCounts.label][0], facts.kept_by_block()) for facts in pieces])
