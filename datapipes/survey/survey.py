"""The manual's counting pass. One pass finds which rows the filters keep, and all the facts that ops ask for.

It writes them by row to this machine's cache. Ranks send each other only a few numbers for each block, from which they
plan. One that lacks the facts of a block computes them again when it reads that block.

All is cached by stretch, so a new file costs only its own rows.
"""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from datapipes.errors import DataError
from datapipes.files import cache
from datapipes.files.file import listed_paths
from datapipes.functions.fingerprint import fingerprint
from datapipes.functions.reads import watching
from datapipes.plan.buckets import rounded_up
from datapipes.plan.interleaving import Limits
from datapipes.plan.spans import edges_of
from datapipes.ranks.group import current_group
from datapipes.ranks.sharing import Task, share
from datapipes.rows.chunking import in_chunks
from datapipes.rows.in_order import Piece, cut_pieces, load_pieces
from datapipes.rows.rows import Origin, Reader, Rows
from datapipes.rows.stretches import Stretch, with_row_costs
from datapipes.rows.transform import Applied, MapContext, Transform, apply_all
from datapipes.survey.facts import FactFiles, Facts, bytes_by_block, sums_by_block
from datapipes.threads import cores

TASK_BYTES = 64 << 20
RECHECK_BYTES = 32 << 20
_EPOCH = -1  # no epoch draws as the survey does, so facts that depend on chance are noticed in the first one
_LAYOUT = 5  # of the cached summaries
_WEIGHT_BITS = 4
_KEPT = "kept"  # the label of the filters' answers
_rebuilds: Counter[str] = Counter()
_Advance = Callable[[int], None]
_Work = Callable[[Stretch, _Advance], Any]


def key_of(origin: Origin, transforms: Sequence[Transform]) -> str:
    """A hash that changes with what the transforms make of rows. Most pipes share it across seeds."""
    depends_on_seed = any(transform.fixes_seeds for transform in transforms)
    draws = [origin.shuffle.seed, origin.number] if depends_on_seed else None
    return cache.digest(fingerprint([transform.key() for transform in transforms]), draws)


@dataclass(frozen=True)
class _Found:
    """What the transforms make of some blocks. The dicts go by label."""

    blocks: np.ndarray
    totals: np.ndarray  # [3, blocks] as `Survey` has them
    records: dict[str, list[bytes]]  # [blocks] as their file holds them
    checksums: dict[str, np.ndarray]  # [blocks] of the records
    summaries: dict[str, Any]


class Survey:
    """The survey of `inner` through `transforms`. It runs when it is made, unless it is cached."""

    def __init__(self, inner: Rows, transforms: Sequence[Transform]) -> None:
        self.transforms = transforms
        self.usage = inner.source.usage
        self._inner = inner
        self._origin = inner.origin
        self._sizes = inner.sizes(0)
        self._facts = {fact.label: fact for transform in transforms for fact in transform.facts()}
        self._key = cache.digest(_LAYOUT, key_of(self._origin, transforms))
        self._stretches = [stretch.then(self._key) for stretch in inner.stretches(TASK_BYTES)]
        records: dict[str, np.dtype] = {
            label: np.dtype((fact.dtype, (fact.width,))) for label, fact in self._facts.items()
        }
        if any(transform.changes_rows or transform.skips_rows for transform in transforms):
            records[_KEPT] = np.dtype(bool)
        self._files = {
            label: FactFiles(number, record, self._sizes.rows, self._stretches)
            for number, (label, record) in enumerate(records.items())
        }
        self._entries: list[str] = []  # in the cache
        _rebuilds[self._key] += self._origin.rebuild

        parts = self._find_all()
        self.uses_row_numbers = any(part["place"] is not None for part in parts)
        merged = self._merged(parts)
        # For each block: its kept rows, the bytes that they hold in a window, and a hash of which they are.
        self.rows, self.held_bytes, self.hashes = merged["totals"]
        self.checksums: dict[str, np.ndarray] = merged["checksums"]  # by label, [blocks]
        self.summaries: dict[str, Any] = merged["summaries"]  # by label
        self.recheck(self.rows == 0)
        if not self.rows.any():
            raise self.no_rows(" ".join(dict.fromkeys(filter(None, (step.if_no_rows for step in transforms)))))

    def facts(self, blocks: np.ndarray, reader: Reader) -> Facts:
        """`reader` is the lane's. The facts of the blocks that this machine lacks are computed, and kept."""
        data = {label: file.read(blocks, self.checksums[label]) for label, file in self._files.items()}
        lacking = {block for found in data.values() for block in set(blocks.tolist()) - found.keys()}
        if lacking:
            own_reader = reader.for_survey(self._origin.shuffle.seed, _EPOCH)
            for found in self._compute_again(np.array(sorted(lacking)), own_reader):
                for label, computed in found.records.items():
                    data[label].update(zip(found.blocks.tolist(), computed, strict=True))
        records = {}
        for label, file in self._files.items():
            records[label] = np.frombuffer(b"".join(data[label][block] for block in blocks.tolist()), file.record)
        block_rows = self._sizes.rows[blocks]
        kept = records.pop(_KEPT, np.ones(block_rows.sum(), bool))
        return Facts(block_rows, kept, {label: values.compress(kept, axis=0).T for label, values in records.items()})

    def facts_of_block(self, block: int) -> Facts:
        with closing(self.reader()) as reader:
            return self.facts(np.array([block]), reader)

    def over_facts(self, name: str, summarize: Callable[[Iterable[Facts]], Any]) -> list[Any]:
        """A further cached pass, which reads no data. Returns a summary for each stretch of blocks, in order."""

        def work(stretch: Stretch, advance: _Advance) -> Any:
            with closing(self.reader()) as reader:
                pieces = cut_pieces(self._sizes, np.array(stretch.blocks))
                return summarize(self.facts(piece, reader) for piece in pieces)

        def is_lacking(stretch: Stretch) -> bool:
            return not all(cache.size_of(file.name(stretch)) for file in self._files.values())

        # A rank starts with the stretches whose facts it has, which leaves the others to those who have theirs.
        stretches = sorted(self._stretches, key=is_lacking) if current_group() else self._stretches
        names = [stretch.then(name, list(map(stretch.of, self.checksums.values()))).key for stretch in stretches]
        by_stretch = dict(zip(stretches, self._share(work, stretches, names), strict=True))
        return [by_stretch[stretch] for stretch in self._stretches]

    def reader(self, limits: Limits | None = None) -> Reader:
        context = MapContext(self._origin.shuffle.seed, _EPOCH)
        return Reader(self._origin, min(cores() - 1, 4), context, limits)

    def recheck(self, is_barren: np.ndarray) -> None:
        """No epoch reads a block that gives no row, so none would notice that it gives some now.

        If there are many such blocks, only a sample is checked.
        """
        sizes = self._sizes
        before = edges_of(sizes.nbytes)[:-1]
        lead_in = before - np.maximum.accumulate(np.where(sizes.joined, 0, before))  # read to get to a block in a run
        blocks = np.flatnonzero(is_barren & (sizes.rows > 0) & (lead_in < RECHECK_BYTES))
        costs = with_row_costs(sizes, self._origin.source).nbytes
        if costs[blocks].sum() > RECHECK_BYTES:
            blocks = blocks[~sizes.joined[blocks]]
            blocks = blocks[:: int(costs[blocks].sum()) // RECHECK_BYTES + 1]
        if len(blocks) and not self._origin.rebuild:
            with closing(self.reader()) as reader:
                self._compute_again(blocks, reader)

    def discard(self) -> None:
        """Call it before an error, since the user's cure may be one that the key does not see."""
        for name in self._entries:
            cache.remove(name)

    def no_rows(self, message: str) -> DataError:
        """Discard the survey, and fill in the `{rows}` of the message."""
        self.discard()
        paths = listed_paths(self._origin.source.files())
        return DataError(message.replace("{rows}", f"{self._sizes.rows.sum():,} rows in {paths}"))

    def outdated(self, row_number: int) -> DataError:
        """Discard the survey, since this row of the source has proved it wrong."""
        self.discard()
        path = self._origin.source.index().path_of_row(row_number)
        return DataError(
            f"{path}: the maps and filters now give other rows or lengths than in the counting pass. Masks and "
            "lengths must depend on the row alone: not on chance, on other rows, or on a file that changes. Put a "
            "random map after the last filter, explode, packing, buckets or budget: same_each_epoch=True fixes its "
            "chunk.seeds only on rows that do not repeat. If you changed a function on purpose, build the pipe again: "
            "the old counts have been discarded."
        )

    def _find_all(self) -> list[dict[str, Any]]:
        """A summary for each stretch. One that rests on row numbers which have moved since is made under a new key."""
        stretches = self._stretches
        parts = self._share(self._summarize, stretches, [stretch.key for stretch in stretches])
        moved = [n for n, part in enumerate(parts) if part["place"] not in (None, stretches[n].place)]
        for number in moved:
            stretches[number] = stretches[number].then(stretches[number].place)
        if moved:
            again = [stretches[number] for number in moved]
            for number, part in zip(
                moved, self._share(self._summarize, again, [one.key for one in again]), strict=True
            ):
                parts[number] = part
        return parts

    def _share(self, work: _Work, stretches: Sequence[Stretch], names: Sequence[str]) -> list[Any]:
        def packed(stretch: Stretch, advance: _Advance) -> bytes:
            return cache.pack(work(stretch, advance))

        tasks = []
        for stretch, name in zip(stretches, names, strict=True):
            among_ranks = f"{name}-{_rebuilds[self._key]}"  # they keep results from before a rebuild
            nbytes = int(stretch.of(self._sizes.nbytes).sum())
            fact_files = [file.name(stretch) for file in self._files.values()]
            tasks.append(Task(name, "", among_ranks, partial(packed, stretch), nbytes, leaves=fact_files))
            self._entries += tasks[-1].entries
            if self._origin.rebuild:
                cache.remove(name)
        return [cache.unpack(result) for result in share(tasks, self.usage, "Counting rows")]

    def _summarize(self, stretch: Stretch, advance: _Advance) -> dict[str, Any]:
        parts = []
        with (
            watching() as reads,
            closing(self.reader()) as reader,
            closing(self._compute(np.array(stretch.blocks), reader)) as pieces,
        ):
            for found in pieces:
                self._write(found)
                parts.append({"totals": found.totals, "checksums": found.checksums, "summaries": found.summaries})
                advance(int(self._sizes.nbytes[found.blocks].sum()))
        return {**self._merged(parts), "place": stretch.place if reads.row_numbers else None}

    def _merged(self, parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """One summary for those of blocks that follow each other."""
        return {
            "totals": np.concatenate([part["totals"] for part in parts], axis=1),
            "checksums": {label: np.concatenate([part["checksums"][label] for part in parts]) for label in self._files},
            "summaries": {
                label: fact.merged([part["summaries"][label] for part in parts]) for label, fact in self._facts.items()
            },
        }

    def _compute(self, blocks: np.ndarray, reader: Reader) -> Generator[_Found, None, None]:
        with closing(load_pieces(self._inner, cut_pieces(self._sizes, blocks), reader)) as pieces:
            for piece in pieces:
                yield self._find(piece, reader.context)

    def _find(self, piece: Piece, context: MapContext) -> _Found:
        def apply(rows: np.ndarray) -> Applied:
            return apply_all(self.transforms, piece.take(rows), context)

        kept = np.zeros(piece.rows, bool)
        held_bytes = np.zeros(piece.rows, np.int64)
        values = {label: np.full((piece.rows, f.width), f.absent, f.dtype) for label, f in self._facts.items()}
        summaries: dict[str, list[Any]] = {label: [] for label in self._facts}
        for given, applied in in_chunks(apply, piece.rows, first=1):
            rows = given[applied.rows]
            kept[rows] = True
            for fact, measured in applied.facts.items():
                values[fact.label][rows] = measured.values.T
                held_bytes[rows] += fact.held_bytes(applied.chunk)
                summaries[fact.label].append(fact.summary(measured))

        block_rows = self._sizes.rows[piece.blocks]
        facts = Facts(block_rows, kept, {})
        nbytes = rounded_up(sums_by_block(held_bytes, block_rows), _WEIGHT_BITS).astype(np.int64)
        records = {label: bytes_by_block(values.get(label, kept), block_rows) for label in self._files}
        return _Found(
            piece.blocks,
            np.array([facts.kept_by_block(), nbytes, facts.hashes()]),
            records,
            {label: np.array(list(map(zlib.crc32, data)), np.int64) for label, data in records.items()},
            {label: fact.merged(summaries[label]) for label, fact in self._facts.items()},
        )

    def _compute_again(self, blocks: np.ndarray, reader: Reader) -> list[_Found]:
        computed = []
        with closing(self._compute(blocks, reader)) as pieces:
            for found in pieces:
                for label, checksums in found.checksums.items():
                    wrong = found.blocks[checksums != self.checksums[label][found.blocks]]
                    if len(wrong):
                        raise self.outdated(self._inner.first_row_number(wrong[0]))
                self._write(found)
                computed.append(found)
        return computed

    def _write(self, found: _Found) -> None:
        for label, file in self._files.items():
            file.write(found.blocks, found.records[label])
