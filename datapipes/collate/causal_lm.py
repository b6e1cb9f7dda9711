"""`collate_causal_lm`: a batch as one row with no padding, as transformers takes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from datapipes.chunk.columns import Column, concat, describe
from datapipes.chunk.flat import Flat, as_ragged, checked_ids
from datapipes.chunk.mask import IGNORED
from datapipes.chunk.ragged import Ragged
from datapipes.chunk.segments import SEGMENT_IDS, TOKENS, positions_in, segments_of
from datapipes.collate.collator import ROW_MASK, Axes, Collator, Parts, Widths
from datapipes.collate.group import ByBatch, Entries
from datapipes.collate.joined import Joined, offsets_entry
from datapipes.errors import BadRowError, listed
from datapipes.kernels.buffers import allocate

_INT64 = np.dtype(np.int64)
LOSS_MASKS = ("completion_mask", "assistant_masks")  # as TRL and chat templates name them


@dataclass(frozen=True, repr=False)
class CausalLmCollator(Collator):
    column: str
    labels: str | None

    def __repr__(self) -> str:
        labels = f", labels={self.labels!r}" if self.labels else ""
        return f"collate_causal_lm({self.column!r}{labels})"

    def gather(self, parts: Parts, edges: np.ndarray, widths: Widths, axes: Axes) -> Entries:
        if lacking := [name for name in (self.column, self.labels) if name and name not in parts]:
            raise ValueError(f"collate_causal_lm names {lacking[0]!r}, but the columns are {listed(parts)}.")
        used = (self.column, self.labels, SEGMENT_IDS, ROW_MASK, f"{self.column}_length", TOKENS, f"{TOKENS}_length")
        columns = {name: concat(name, parts[name]) for name in parts if name in (*used, *LOSS_MASKS)}
        ids = checked_ids("collate_causal_lm", self.column, columns[self.column])
        segments = segments_of(self.column, columns)
        starts = _sequence_starts(ids, segments)
        lengths = np.diff(starts, append=len(ids.values))
        sequence_edges = np.searchsorted(starts, ids.offsets[edges])
        labels = self._labels(ids, columns)
        labels[starts] = IGNORED
        if segments is not None:
            labels[segments.reshape(-1) == 0] = IGNORED
        if ROW_MASK in columns:
            labels[~np.asarray(columns[ROW_MASK], bool).repeat(ids.lengths())] = IGNORED

        def one_row(values: np.ndarray) -> Joined:
            return Joined(Flat(values, lengths, _INT64, (1,)), sequence_edges)

        longest = np.maximum.reduceat(np.append(lengths, 0), sequence_edges[:-1]) * (np.diff(sequence_edges) > 0)
        entries: Entries = {
            "input_ids": one_row(ids.values),
            "labels": one_row(labels),
            "position_ids": one_row(positions_in(lengths, np.int64)),
            **{f"cu_seq_lens_{side}": offsets_entry(lengths, sequence_edges, np.int32) for side in "qk"},
            **{f"max_length_{side}": ByBatch(longest.tolist()) for side in "qk"},
            "use_cache": ByBatch([False] * len(longest)),  # with a cache, attention would cross the sequences
        }
        if ROW_MASK in columns:  # the model divides by it, so a batch of repeats alone has a loss of 0, and not NaN
            labelled = np.searchsorted(np.flatnonzero(labels != IGNORED), ids.offsets[edges])
            entries["num_items_in_batch"] = ByBatch(np.maximum(np.diff(labelled), 1).tolist())
        return entries

    def _labels(self, ids: Ragged, columns: Mapping[str, Column]) -> np.ndarray:
        """[ids] the column of labels, or else the ids that no loss mask leaves out."""
        labels = allocate(ids.values.shape, _INT64)
        if self.labels is not None:
            given = checked_ids("collate_causal_lm", self.labels, columns[self.labels])
            cure = f"Give each id a label, not shifted, and {IGNORED} where it has none"
            self._check_lengths(ids, self.labels, given, cure)
            labels[:] = given.values
            return labels
        labels[:] = ids.values
        for name in LOSS_MASKS:
            if name in columns:
                mask = _checked_mask(name, columns[name])
                self._check_lengths(ids, name, mask, "Give each id a 0 or a 1, or drop that column")
                labels[mask.values == 0] = IGNORED
        return labels

    def _check_lengths(self, ids: Ragged, name: str, other: Ragged, cure: str) -> None:
        if (differs := other.lengths() != ids.lengths()).any():
            row = int(differs.argmax())
            found = f"{self.column!r} has {ids.lengths()[row]:,} ids, but {name!r} has {other.lengths()[row]:,}"
            raise BadRowError(row, f"{found}. {cure}.")


def _checked_mask(name: str, column: Column) -> Ragged:
    mask = as_ragged(column)
    if mask is None or mask.axes != 1:
        raise TypeError(
            f"collate_causal_lm needs a 0 or a 1 for each id in column {name!r}, which holds {describe(column)}. "
            "Mend that column in a map, or drop it."
        )
    return mask


def _sequence_starts(ids: Ragged, segments: np.ndarray | None) -> np.ndarray:
    """Among the ids of all rows. An empty row has no sequence, and a row's padding is one."""
    if segments is None:
        return ids.offsets[:-1][ids.lengths() > 0]
    begins = np.ones(segments.shape, bool)
    np.not_equal(segments[:, 1:], segments[:, :-1], out=begins[:, 1:])
    return np.flatnonzero(begins)


def collate_causal_lm(column: str, *, labels: str | None = None) -> Collator:
    """For `distribute_even(collate=...)`: the arguments of a transformers model, for sequences with no padding.

    A batch holds `input_ids`, `labels` and `position_ids` as [1, tokens], `cu_seq_lens_q`, `cu_seq_lens_k`,
    `max_length_q`, `max_length_k` and `use_cache=False`, and no other column. Call `model(**batch)`. The padding of
    packed rows becomes a sequence with no labels. So do the repeats of `uneven="pad"`, which adds `num_items_in_batch`:
    the number of labels, or 1 if there is none.

    The [1, tokens] tensors are `int64`, the `cu_seq_lens` are `int32`, and the maximum lengths are Python ints.

    Args:
        column: The ids: ragged, packed, or the windows of a token file.
        labels: A column with a label for each id, not shifted. By default the ids, but -100 where a column
            `completion_mask` or `assistant_masks` is 0. Each sequence's first becomes -100.

    Example:
        >>> rows = dp.from_table({"ids": [[5, 6, 7], [8, 9]]})
        >>> batch = next(iter(rows.distribute_even(2, collate=dp.collate_causal_lm("ids"))))
        >>> batch["labels"].tolist(), batch["position_ids"].tolist()
        ([[-100, 6, 7, -100, 9]], [[0, 1, 2, 0, 1]])
    """
    if not isinstance(column, str) or not isinstance(labels, str | None):
        raise TypeError(f"column and labels must be the names of columns, got {column!r:.80} and {labels!r:.80}.")
    return CausalLmCollator(column, labels)
