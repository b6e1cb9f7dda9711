"""The functional names, declared for editors and type checkers. At run time, torch looks them up in its registry."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from torch.utils.data import IterDataPipe

from datapipes.batching.stats import BucketStats
from datapipes.chunk import Chunk
from datapipes.collate.collator import Collator
from datapipes.integrations.torch_loaders.sink import TorchSink
from datapipes.stream.stage import OwnStage
from datapipes.summaries.statistics import Statistics

PathLike = str | os.PathLike[str]


class Chain(OwnStage):
    """A pipe to which the stages of datapipes can be added."""

    if TYPE_CHECKING:

        def batched_parse(
            self,
            columns: str | Sequence[str] | None = None,
            *,
            on_error: str = "raise",
            origin: bool = False,
            **options: Any,
        ) -> Chain:
            """Parse files with the parser that is registered for their suffix. It gets the other options."""

        def batched_parse_arrow(
            self,
            columns: str | Sequence[str] | None = None,
            *,
            types: Any = None,
            partitions: bool | None = None,
            on_error: str = "raise",
            origin: bool = False,
        ) -> Chain:
            """Parse Arrow IPC files and streams, as Feather and the `datasets` library save them."""

        def batched_parse_csv(
            self,
            columns: str | Sequence[str] | None = None,
            *,
            types: Any = None,
            delimiter: str | None = None,
            quote: str | None = "auto",
            escape: str | None = None,
            names: Sequence[str] | None = None,
            skip_rows: int = 0,
            decimal: str | None = None,
            encoding: str = "utf-8",
            partitions: bool | None = None,
            on_error: str = "raise",
            origin: bool = False,
        ) -> Chain:
            """Parse CSV files. Each column has one type over all files."""

        def batched_parse_fasta(
            self,
            columns: str | Sequence[str] | None = None,
            *,
            length: int | None = None,
            stride: int | None = None,
            encoding: str = "utf-8",
            on_error: str = "raise",
            origin: bool = False,
        ) -> Chain:
            """Parse FASTA files into the columns `id`, `description` and `sequence`, or into windows."""

        def batched_parse_hdf5(
            self,
            columns: str | Sequence[str] | None = None,
            *,
            rows: str | None = None,
            features: Sequence[str] | None = None,
            encoding: str = "utf-8",
            on_error: str = "raise",
            origin: bool = False,
        ) -> Chain:
            """Read HDF5 files. Datasets that share their first axis become columns, or each group becomes a row."""

        def batched_parse_image(
            self,
            columns: str | Sequence[str] | None = None,
            *,
            mode: str | None = None,
            frames: str | None = None,
            decode: bool = True,
            label: bool = False,
            classes: Sequence[str] | None = None,
            on_error: str = "raise",
            origin: bool = False,
        ) -> Chain:
            """Read a row from each image file, with the columns `image` and `path`."""

        def batched_parse_json(
            self,
            columns: str | Sequence[str] | None = None,
            *,
            types: Any = None,
            encoding: str = "utf-8",
            partitions: bool | None = None,
            on_error: str = "raise",
            origin: bool = False,
        ) -> Chain:
            """Parse JSON files, each of which holds one array of records or JSON Lines."""

        def batched_parse_jsonl(
            self,
            columns: str | Sequence[str] | None = None,
            *,
            types: Any = None,
            encoding: str = "utf-8",
            partitions: bool | None = None,
            on_error: str = "raise",
            origin: bool = False,
        ) -> Chain:
            """Parse JSON Lines files. Each key is a column, with one type over all files."""

        def batched_parse_numpy(
            self,
            columns: str | Sequence[str] | None = None,
            *,
            dtype: Any = None,
            shape: int | Sequence[int] | None = None,
            on_error: str = "raise",
            origin: bool = False,
        ) -> Chain:
            """Parse .npy and .npz files, with a row for each place on the first axis."""

        def batched_parse_parquet(
            self,
            columns: str | Sequence[str] | None = None,
            *,
            types: Any = None,
            partitions: bool | None = None,
            on_error: str = "raise",
            origin: bool = False,
        ) -> Chain:
            """Parse Parquet files, reading only the columns asked for."""

        def batched_parse_pickle(
            self,
            columns: str | Sequence[str] | None = None,
            *,
            trust: bool = False,
            each: str = "auto",
            unpack: bool = False,
            on_error: str = "raise",
            origin: bool = False,
        ) -> Chain:
            """Read pickles. It needs `trust=True`, since loading one runs code that the file chooses."""

        def batched_parse_tar(
            self,
            columns: str | Sequence[str] | None = None,
            *,
            key_ends: str | None = None,
            repeated_keys: str | None = None,
            folders: Sequence[str] | None = None,
            on_error: str = "raise",
            origin: bool = False,
        ) -> Chain:
            """Parse WebDataset shards, with the column `key` and one for each extension."""

        def batched_parse_text(
            self,
            columns: str | Sequence[str] | None = None,
            *,
            encoding: str = "utf-8",
            lone_cr: str | None = None,
            on_error: str = "raise",
            origin: bool = False,
        ) -> Chain:
            """Parse text files, with a row a line in the column `text`."""

        def batched_parse_tokens(
            self,
            length: int | None = None,
            *,
            dtype: Any = None,
            stride: int | None = None,
            on_error: str = "raise",
            origin: bool = False,
        ) -> Chain:
            """Read windows of a flat .bin, .npy or HDF5 array of ids, or with no length Megatron's sequences."""

        def batched_parse_torch(
            self,
            columns: str | Sequence[str] | None = None,
            *,
            trust: bool = False,
            each: str = "auto",
            on_error: str = "raise",
            origin: bool = False,
        ) -> Chain:
            """Read what `torch.save` wrote: tensors, records, graphs, or PyG's `data.pt`."""

        def vectorized_map(
            self,
            fn: Callable[[Chunk], Mapping[str, Any]],
            *,
            drop: str | Sequence[str] = (),
            same_each_epoch: bool = False,
            on_error: str = "raise",
        ) -> Chain:
            """Compute columns for thousands of rows at a time. What `fn` returns is merged into the chunk."""

        def vectorized_filter(self, fn: Callable[[Chunk], Any]) -> Chain:
            """Keep the rows for which `fn` gives true. Batches stay full, ranks even and `len()` true."""

        def explode(self, columns: str | Sequence[str]) -> Chain:
            """Give one row for each item of some list columns. The other columns repeat."""

        def sliding_windows(self, length: int, *, stride: int = 1, by: str | None = None) -> Chain:
            """Give one row for each `length` consecutive rows. Each column gains a first axis of that length."""

        def join_rows(self, other: IterDataPipe[Any], on: str | Sequence[str], *, missing: str = "raise") -> Chain:
            """Add the columns of the row of `other` that has the same key."""

        def pack_sequences(
            self,
            columns: str | Sequence[str],
            length: int,
            *,
            mode: str = "fit",
            pad_value: float | Mapping[str, float] | Literal["auto"] = "auto",
        ) -> Chain:
            """Pack sequences into rows of one length, with each item exactly once."""

        def split_rows(self, fractions: Sequence[float], *, by: str | None, seed: int = 0) -> list[Chain]:
            """Disjoint pipes that together hold every row. With `by`, the rows of one value stay together."""

        def sample_rows(
            self,
            *,
            weights: str | None = None,
            balance: str | None = None,
            one_per: str | None = None,
            epoch_rows: int | None = None,
        ) -> Chain:
            """Draw each epoch's rows by a column of weights, of classes to balance, or of groups to take one of."""

        def count_rows(self) -> int:
            """The rows of an epoch, over all ranks."""

        def prepare(self, *, part: int = 0, parts: int = 1) -> bool:
            """Do the one-off work ahead of training, or one of several jobs' shares of it."""

        def statistics(self, columns: str | Sequence[str]) -> dict[str, Statistics]:
            """For each column: `count`, `nulls`, `mean`, `std`, `min` and `max`."""

        def categories(self, column: str, *, min_count: int = 1) -> dict[Any, int]:
            """A dict from each value of a column to an id. Ids run from 1 by falling count, and then by value."""

        def rows_at(self, numbers: Sequence[int] | np.ndarray) -> Chunk:
            """A chunk of the rows with these numbers, in this order. Only their blocks are read."""

        def chunk_shuffle(self, seed: int = 0, *, window_bytes: int | None = None) -> Chain:
            """Shuffle across and within files, anew in each epoch."""

        def bucket_by_length(
            self,
            columns: str | Sequence[str],
            *,
            num_buckets: int = 16,
            max_tokens: int | None = None,
            batch_size: int | None = None,
            probe: Callable[..., int] | None = None,
            probe_key: str | None = None,
            safety_factor: float = 1.0,
            min_samples: int = 1,
            sparse: str = "merge",
            pad_to: str = "batch",
            rebuild: bool = False,
        ) -> Chain:
            """Form batches of rows of like length. Give one of `max_tokens`, `batch_size` and `probe`."""

        def batch_by_budget(self, budget: Mapping[str, float]) -> Chain:
            """Fill batches of mixed lengths, in which each column's lengths sum to at most its budget."""

        def bucket_stats(self) -> BucketStats:
            """A printable report on the batches of a pipe that has `bucket_by_length` or `batch_by_budget`."""

        def cache_chunks(
            self, path: PathLike, *, version: Any = None, storage_options: Mapping[str, Any] | None = None
        ) -> Chain:
            """Run the stages before this one once, and read their rows from a store from then on."""

        def distribute_even(
            self,
            batch_size: int | None = None,
            *,
            uneven: str = "exact",
            pad_value: float | Mapping[str, float | None] | Literal["auto"] | None = "auto",
            collate: Collator | Callable[[list[dict[str, Any]]], Any] | None = None,
            virtual_ranks: int | None = None,
            group: Any = None,
            rank: int | None = None,
            world_size: int | None = None,
        ) -> TorchSink:
            """Shard the rows among ranks and workers, and batch them. Every rank takes the same number of steps."""
