"""`write_store`"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.errors import whole_number
from datapipes.files.remote.storage import Storage
from datapipes.pipes.chain import PathLike
from datapipes.pipes.stage import rows_from
from datapipes.store import appending, storing
from datapipes.store.remote_folder import folder_at
from datapipes.store.report import StoreReport, report_on
from datapipes.stream.graph import batcher_of

HIGHEST_LEVEL = 22


def write_store(
    pipe: IterDataPipe[Any],
    path: PathLike,
    *,
    level: int | None = None,
    rows_per_shard: int | None = None,
    shuffle: int | None = None,
    overwrite: bool = False,
    append: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> StoreReport:
    """Write a pipe's rows as compressed Parquet. Returns a printable report on where the bytes went.

    The store appears whole or not at all, and a rerun keeps the finished shards. Ranks that call this share the work.
    It is cut into tasks of about 32 MiB of the source, whose shards wait in a `_pending-*` folder in the store. At a
    URL, each shard is written to the temporary folder and then uploaded. Without a process group, writers to a URL
    exclude each other only if they have the same `DATAPIPES_CACHE`. Maps run on the calling thread, and compression
    on several.

    `shuffle` takes two passes, and runs maps and filters once. Ranks share both passes, or only the second if the pipe
    cannot be cut into tasks. A rerun with the same seed keeps the finished tasks of both. It needs scratch space, which
    is removed at the end:

    - In `_pending-*`, also at a URL: the rows uncompressed, and 8 bytes more for each row and each text or array in it.
      Twice that after a filter or `explode`, whose rows wait there until they are counted.
    - From about 6 GiB of rows on, 1/128 of them for each rank, in the same folder or, at a URL, in the temporary one.

    Args:
        pipe: A pipe of chunks or single rows, without `distribute_even`.
        path: A folder or fsspec URL for the store alone.
        level: zstd's level, from 1 to 22. By default each column gets 1, 3 or 9, a higher one if it saves 2%.
        rows_per_shard: Rows in each file. By default a file holds up to 64 MiB of values.
        shuffle: A seed. The rows are then stored in a uniformly random order, the same on any machine. Meanwhile the
            store's folder needs room for them uncompressed. By default they keep their order.
        overwrite: Replace a store that is there, once the new one is complete.
        append: Add the rows to a store that is there, all or none. Its rows keep their numbers, and its files stay as
            they are. The same append again, as after a crash, adds nothing. `shuffle` orders only the new rows.
        storage_options: As for `shard_files`.

    Example:
        >>> print(dp.write_store(dp.shard_files("proteins/*.csv").batched_parse_csv(), "proteins.store"))
    """
    if level is not None and whole_number("level", level) > HIGHEST_LEVEL:
        raise ValueError(f"level must be at most {HIGHEST_LEVEL}, got {level}.")
    rows = None if rows_per_shard is None else whole_number("rows_per_shard", rows_per_shard)
    if isinstance(shuffle, bool):
        raise TypeError(f"shuffle takes a seed, got {shuffle}. Pass shuffle=0 to shuffle, or None to keep the order.")
    seed = None if shuffle is None else whole_number("shuffle", shuffle, None)
    if overwrite and append:
        raise ValueError("overwrite=True replaces a store, and append=True adds to it. Pass one of the two.")
    write = appending.append if append else partial(storing.write, overwrite=overwrite)
    folder = folder_at(path, Storage(storage_options))
    with folder.blamed():
        manifest = write(storable(pipe, "write_store"), folder, level and int(level), rows, seed)
    return report_on(folder, manifest)


def storable(pipe: Any, name: str) -> IterDataPipe[Any]:
    if not isinstance(pipe, IterDataPipe):
        raise TypeError(f"{name} needs a datapipe, got {pipe!r:.80}. For rows in Python, use IterableWrapper(rows).")
    if batcher := batcher_of(rows_from(pipe, name)):
        raise TypeError(f"{name} stores rows, not batches. Put {batcher} after the store.")
    return pipe
