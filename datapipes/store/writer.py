"""Write a store so that it appears whole or not at all.

Shards go into a pending folder, each task's with a receipt. Any number of processes may take tasks there, and a rerun
takes only those without a receipt. The last one moves the shards out and replaces the manifest.
"""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from datapipes.chunk import Chunk
from datapipes.errors import DataError, listed
from datapipes.files.cache import digest
from datapipes.formats.kinds import in_words, merge
from datapipes.ranks.progress import progress_bar
from datapipes.store.folder import Folder, NewerStoreError
from datapipes.store.loads import Cutter, Load
from datapipes.threads import cores, ordered_map

_MOST_THREADS = 32


@dataclass(frozen=True)
class Work:
    """Rows to store, in tasks that can be done apart."""

    key: str  # the same for the same rows
    tasks: Sequence[
        Callable[[Callable[[int], None]], Iterable[Chunk]]
    ]  # each takes a function for the bytes it has done
    nbytes: Sequence[int] | None  # of each task, for the progress bar
    source_bytes: int | None  # of the source files
    done: Callable[[], bool] = lambda: False  # whether another rank has finished it, and perhaps replaced it since


def usable_manifest(folder: Folder) -> dict[str, Any] | None:
    """None also for a damaged one, which a writer may replace."""
    try:
        return folder.manifest()
    except NewerStoreError:
        raise
    except DataError:
        return None


class Writer:
    """`labels` go into the manifest. `old` is the one that is to be replaced."""

    def __init__(
        self,
        folder: Folder,
        work: Work,
        level: int | None,
        rows_per_shard: int | None,
        labels: dict[str, Any],
        old: dict[str, Any] | None,
    ) -> None:
        self._folder, self._work, self._labels = folder, work, labels
        self._generation = digest(work.key, len(work.tasks), level, rows_per_shard, old and old["generation"])
        self._pending = f"_pending-{self._generation}"
        self._cutter = Cutter(level, rows_per_shard, lambda name: folder.local_path(self._pending, name))
        self._locks: dict[int, ExitStack] = {}
        self._shown: set[int] = set()

    def run(self) -> dict[str, Any]:
        """Returns the manifest."""
        work, folder = self._work, self._folder
        try:
            with progress_bar("Writing", sum(work.nbytes) if work.nbytes else None) as bar:
                self._do(range(len(work.tasks)), False, bar)
                for task in range(len(work.tasks)):
                    self._do([task], True, bar)
            with folder.locked(self._pending, "manifest", True):
                if self._committed() is None:
                    self._commit()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            kept = "it starts from the first row" if work.nbytes is None else "the finished shards are kept"
            raise OSError(
                error.errno,
                f"{os.strerror(error.errno)}, while writing the store {folder.shown}. Make room and run again: "
                f"{kept}, and an older store there is intact",
            ) from error
        manifest = folder.required_manifest()
        folder.remove_leftovers({**manifest, "generation": self._generation})
        return manifest

    def _committed(self) -> dict[str, Any] | None:
        manifest = usable_manifest(self._folder)
        return manifest if manifest and (manifest["generation"] == self._generation or self._work.done()) else None

    def _receipt(self, task: int) -> list[dict[str, Any]] | None:
        """A task's shards, if they are all there. A writer that was killed at its end has moved some out."""
        data = self._folder.read(f"{self._pending}/{task}.json")
        shards = None if data is None else json.loads(data)
        for shard in shards or ():
            if shard["bytes"] not in (
                self._folder.size(f"{self._pending}/{shard['file']}"),
                self._folder.size(shard["file"]),
            ):
                return None
        return shards

    def _do(self, tasks: Iterable[int], wait: bool, bar: Any) -> None:
        finished: list[dict[str, Any]] = []
        try:
            with closing(
                ordered_map(self._write, self._loads(tasks, wait, bar), min(cores(), _MOST_THREADS))
            ) as results:
                for result in results:
                    if isinstance(result, dict):
                        finished.append(result)
                    elif result is not None:  # a task's number, which follows its last load
                        self._folder.write(
                            f"{self._pending}/{result}.json", json.dumps(finished).encode(), self._pending
                        )
                        self._locks.pop(result).close()
                        finished = []
        finally:
            while self._cutter.open:
                self._cutter.open.pop().abandon()
            while self._locks:
                self._locks.popitem()[1].close()

    def _loads(self, tasks: Iterable[int], wait: bool, bar: Any) -> Iterator[Load | int]:
        """Runs on the calling thread, so the user's maps never run side by side."""
        for task in (task for task in tasks if task not in self._shown):
            self._locks[task] = ExitStack()
            free = self._locks[task].enter_context(self._folder.locked(self._pending, str(task), wait))
            self._shown |= {task} if free else set()
            if free and self._receipt(task) is None and self._committed() is None:
                yield from self._cutter.loads(task, self._work.tasks[task](bar.update))
                yield task
            else:
                self._locks.pop(task).close()
                bar.update(self._work.nbytes[task] if free and self._work.nbytes else 0)

    def _write(self, load: Load | int) -> dict[str, Any] | int | None:
        if isinstance(load, int):
            return load
        load.shard.write(load.chunk, load.turn)
        if not load.last:
            return None
        record = load.shard.finish()
        self._folder.keep(load.shard.path, f"{self._pending}/{record['file']}")
        self._cutter.open.discard(load.shard)
        return record

    def _commit(self) -> None:
        folder, receipts = self._folder, [self._receipt(task) for task in range(len(self._work.tasks))]
        if None in receipts:
            raise DataError(
                f"{folder.shown}: finished shards have vanished. Let only one job write there, and run again."
            )
        shards = [shard for receipt in receipts for shard in receipt or ()]
        if not shards:
            folder.remove(self._pending)
            raise DataError(
                f"There are no rows at all to store in {folder.shown}. Check the pipe's source and filters."
            )
        columns = _settled(shards)
        for name in set(folder.names(self._pending)) & {shard["file"] for shard in shards}:
            folder.move(f"{self._pending}/{name}", name)
        known = {"generation": self._generation, **self._labels, "source_bytes": self._work.source_bytes}
        folder.commit({**known, "columns": columns, "shards": shards}, self._pending)


def _settled(shards: list[dict[str, Any]]) -> list[list[Any]]:
    """Each column's name and kind. The shards give up their own kinds."""
    kinds: dict[str, Any] = {}
    for shard in shards:
        if kinds and shard["columns"].keys() != kinds.keys():
            raise DataError(
                f"Some rows have the columns {listed(kinds)}, and others {listed(shard['columns'])}. Give all the same."
            )
        for name, column in shard["columns"].items():
            kind = column.pop("kind")
            if (merged := merge(kinds.get(name, kind), kind)) is None:
                raise DataError(
                    f"Column {name!r} holds {in_words(kinds[name])} in some rows and {in_words(kind)} in others. "
                    "Let the map return one kind for every chunk."
                )
            kinds[name] = merged
        shard["columns"] = [{"name": name, **column} for name, column in shard["columns"].items()]
    return [list(pair) for pair in kinds.items()]
