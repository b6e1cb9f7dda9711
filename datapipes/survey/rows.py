"""The rows after some transforms, which run only when rows are taken."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from datapipes.chunk.chunk import good_row_numbers
from datapipes.errors import add_note
from datapipes.files.cache import digest
from datapipes.plan.order import Sizes
from datapipes.plan.spans import edges_of, ranges
from datapipes.rows.chunking import in_chunks
from datapipes.rows.rows import Reader, Rows, Selection, Take, WrappedRows
from datapipes.rows.stretches import Stretch
from datapipes.rows.transform import Applied, Taken, Transform, apply_all
from datapipes.survey.facts import barren_rows
from datapipes.survey.survey import Survey, key_of


def with_transform(rows: Rows, transform: Transform) -> Rows:
    """Transforms that follow each other share one wrapper, and so one survey."""
    return rows.absorb(transform) or TransformedRows(rows, (transform,))


def surveyed(rows: Rows) -> TransformedRows:
    """The wrapper that has the survey of rows which have absorbed a fact."""
    whole = rows.whole()
    assert isinstance(whole, TransformedRows)
    return whole


class TransformedRows(WrappedRows):
    """Maps alone need no survey. Filters and facts do, and still run in each epoch, to notice if they have changed."""

    def __init__(self, inner: Rows, transforms: tuple[Transform, ...]) -> None:
        super().__init__(inner)
        self._transforms = transforms
        self._each_epoch = [transform for transform in transforms if transform.runs_each_epoch]
        self._deciding = list(transforms)  # up to the last that decides which rows there are, or takes a fact
        while self._deciding and not (self._deciding[-1].changes_rows or self._deciding[-1].facts()):
            self._deciding.pop()

    @cached_property
    def survey(self) -> Survey:
        return Survey(self.inner, self._deciding)

    def absorb(self, transform: Transform) -> TransformedRows:
        return TransformedRows(self.inner, (*self._transforms, transform))

    def sizes(self, epoch: int) -> Sizes:
        sizes = self.inner.sizes(epoch)
        return replace(sizes, rows=self.survey.rows, unfiltered=sizes.rows_read) if self._deciding else sizes

    def identity(self) -> dict[str, Any]:
        is_covered = any(fact.covers_filters for transform in self._deciding for fact in transform.facts())
        if is_covered or not self._deciding:
            return self.inner.identity()
        return self.identity_with("filters", self.survey.hashes)

    def cache_key(self) -> str:
        return digest(self.inner.cache_key(), key_of(self.origin, self._transforms))

    def stretches(self, nbytes: int) -> list[Stretch]:
        key = key_of(self.origin, self._transforms)
        stretches = [stretch.then(key) for stretch in self.inner.stretches(nbytes)]
        if not self._deciding:
            return stretches
        survey = self.survey
        return [
            stretch.then(stretch.of(survey.hashes), survey.uses_row_numbers and stretch.place) for stretch in stretches
        ]

    def fact(self, label: str, blocks: np.ndarray, reader: Reader) -> np.ndarray:
        return self.survey.facts(blocks, reader).values[label]

    def describe_row(self, block: int, row: int) -> str:
        """For messages: the file and place of one of a block's kept rows."""
        with closing(self.survey.reader()) as reader:
            take = self.load(Selection(np.array([block]), np.array([row])), reader)
            chunk = take(np.zeros(1, np.int64)).chunk
        return self.source.index().describe_rows(good_row_numbers(chunk))

    def load(self, selection: Selection, reader: Reader) -> Take:
        if self._deciding:
            return self._load_checked(selection, reader)
        take_inner = self.inner.load(selection, reader)

        def take(rows: np.ndarray) -> Taken:
            return _taken(apply_all(self._transforms, take_inner(rows), reader.context), selection)

        return take

    def _load_checked(self, selection: Selection, reader: Reader) -> Take:
        """The inner selection is the kept rows, and then the rejected ones that are checked along with them."""
        facts = self.survey.facts(selection.blocks, reader)
        kept = np.flatnonzero(facts.kept)[selection.rows]
        expected = {label: values[:, selection.rows] for label, values in facts.values.items()}
        rejected = kept[:0]
        counts = np.zeros_like(kept)  # of the rejected rows that go with each kept one
        if any(transform.changes_rows for transform in self._each_epoch):
            rejected, counts = barren_rows(facts.kept, facts.block_rows, selection.rows, selection.copies)
        firsts = len(kept) + edges_of(counts)
        copies = None if selection.copies is None else np.pad(selection.copies, (0, len(rejected)))
        take_inner = self.inner.load(Selection(selection.blocks, np.concatenate([kept, rejected]), copies), reader)

        def check_rejected(places: np.ndarray) -> None:
            def apply(rows: np.ndarray) -> Applied:
                return apply_all(self._deciding, take_inner(places[rows]), reader.context)

            for _, applied in in_chunks(apply, len(places)):
                if len(applied.chunk):
                    raise self.survey.outdated(good_row_numbers(applied.chunk)[0])

        def take(rows: np.ndarray) -> Taken:
            check_rejected(ranges(firsts[rows], counts[rows]))
            given = take_inner(rows)
            applied = apply_all(self._each_epoch, given, reader.context)
            as_surveyed = np.zeros(len(rows), bool)
            as_surveyed[applied.rows] = True
            for fact, measured in applied.facts.items():
                same = measured.values == expected[fact.label][:, rows[applied.rows]]
                as_surveyed[applied.rows] &= same.all(axis=0)
            for failed, _ in applied.failed:
                as_surveyed[failed] = True
            if not as_surveyed.all():
                raise self.survey.outdated(good_row_numbers(given.chunk)[~as_surveyed][0])
            return _taken(applied, selection)

        return take


def _taken(applied: Applied, selection: Selection) -> Taken:
    if applied.failed and not selection.may_shrink:
        _, error = applied.failed[0]
        add_note(error, 'on_error="skip" cannot leave this row out: it was asked for, or a later stage has counted it.')
        raise error
    return Taken(applied.chunk, applied.peak_bytes, applied.shared, applied.rows if applied.failed else None)
