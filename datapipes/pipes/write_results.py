"""`write_results`"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.errors import whole_number
from datapipes.files.remote.storage import Storage
from datapipes.integrations.traced import TracedEpoch
from datapipes.loader.after_sink import split_pipe
from datapipes.pipes.chain import PathLike
from datapipes.pipes.stage import single_input
from datapipes.results.function import Function
from datapipes.results.job import Job
from datapipes.store.remote_folder import folder_at
from datapipes.store.report import StoreReport, report_on
from datapipes.stream.graph import functions_of


def write_results(
    pipe: IterDataPipe[Any],
    fn: Callable[[Any], Mapping[str, Any]],
    path: PathLike,
    *,
    num_workers: int = 0,
    device: Any = None,
    check_code: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> StoreReport | None:
    """Call `fn` on each batch of one epoch, and store the columns that it returns in the source's order, with `row`.

    Call it on every rank. Each row comes once whatever `uneven` says, and all ranks call `fn` equally often. After a
    crash, the same call goes on, on any ranks. It first calls `fn` on one batch twice, to check that it is the same.

    Returns the store's report. Ranks without a process group do not wait for each other: all but the last get None.

    Args:
        pipe: A pipe of batches, from one source.
        fn: Returns a dict of tensors, arrays or lists, with one value a row. bfloat16 is stored as float32.
        path: A folder or fsspec URL for the store alone, which all ranks see. Until the end, it also holds the results
            uncompressed.
        num_workers: As for `dp.Loader`, like `device`.
        check_code: Refuse results that are there if `fn` or a map has been edited since. Turn it off to go on after an
            edit that changes none of them.
        storage_options: As for `shard_files`.

    Example:
        >>> dp.write_results(pipe, lambda batch: {"embedding": model(batch["tokens"])}, "embeddings.store")
    """
    single_input(split_pipe(pipe, "write_results").engine.pipe, "write_results").check_next("write_results")
    if not callable(fn):
        raise TypeError(f"write_results takes a pipe, a function of a batch and a path, got {fn!r:.80} as the second.")
    workers = whole_number("num_workers", num_workers, 0)
    folder = folder_at(path, Storage(storage_options))
    function = Function(fn, functions_of(pipe), check_code)
    with folder.blamed():
        manifest = Job(TracedEpoch(pipe, workers, device=device), function, folder).run()
    return None if manifest is None else report_on(folder, manifest)
