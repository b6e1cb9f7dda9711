"""Write a store so that it appears whole or not at all.

Shards go into a pending folder, each task's with a receipt. Any number of processes may take tasks there, and a rerun
takes only those without a receipt. The last one moves the shards out and replaces the manifest.
"""

from __future__ import annotations

import errno
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from datapipes.chunk import Chunk
from datapipes.errors import DataError
from datapipes.files.cache import digest
from datapipes.ranks.group import at_work
from datapipes.ranks.parts import in_rounds
from datapipes.ranks.progress import progress_bar
from datapipes.store.encodings import Encoding
from datapipes.store.evidence import Evidence, joined
from datapipes.store.folder import Folder, NewerStoreError
from datapipes.store.loads import Cutter, Load
from datapipes.store.outcome import Outcome
from datapipes.threads import cores, ordered_map

Record = dict[str, Any]  # in a receipt. One that stands for a file has its "file" and "bytes".
Advance = Callable[[int], None]  # takes the bytes that a task has done
RowTask = Callable[[Advance], Iterable[Chunk]]
Action = Record | Callable[[], Record | None]  # a record, or work for another thread that may give one
Task = Callable[[Advance], Iterable[Action]]
_EVIDENCE = "evidence-"


class VanishedError(DataError):
    """Finished work is gone from the pending folder."""


@dataclass(frozen=True)
class Work:
    """Rows to store, in tasks that can be done apart."""

    key: str  # the same for the same rows
    tasks: Sequence[RowTask]
    nbytes: Sequence[int] | None  # of each task, for the progress bar
    source_bytes: int | None  # of the source files
    first_rows: Sequence[int] | None  # how many rows come before each task, if that is known without running them
    done: Callable[[], bool] = lambda: False  # whether another rank has finished it, and perhaps replaced it since


class _TaskEnd(NamedTuple):
    """Follows a task's last action."""

    name: str
    lock: ExitStack


def usable_manifest(folder: Folder) -> dict[str, Any] | None:
    """None also for a damaged one, which a writer may replace."""
    try:
        return folder.manifest()
    except NewerStoreError:
        raise
    except DataError:
        return None


class Writer:
    _most_threads = 32

    def __init__(
        self,
        work: Work,
        outcome: Outcome,
        evidence: Evidence,
        level: int | None = None,
        rows_per_shard: int | None = None,
    ) -> None:
        folder = outcome.folder
        self._evidence = evidence
        self._outcome = outcome
        if work.tasks and (evidence.in_manifest or len(work.tasks) > 1):
            work = replace(work, tasks=[partial(self._then_trial, work.tasks[0]), *work.tasks[1:]])
        self._folder = folder
        self._work = work
        self._rows_per_shard = rows_per_shard
        self._generation = digest(work.key, len(work.tasks), level, rows_per_shard, outcome.earlier_generation())
        self._pending = f"_pending-{self._generation}"
        self._cutter = Cutter(level, rows_per_shard, lambda name: folder.local_path(self._pending, name))
        self._cutter.chosen = {choice: Encoding.of(fields) for choice, fields in outcome.encodings().items()}

    def run(self) -> dict[str, Any]:
        """Returns the manifest."""
        try:
            with at_work():
                self._write_all()
        except (VanishedError, FileNotFoundError):
            if self._committed() is None:  # or else another rank has finished the store, and tidied up
                raise
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            kept = "it starts from the first row" if self._work.nbytes is None else "the finished shards are kept"
            raise OSError(
                error.errno,
                f"{os.strerror(error.errno)}, while writing the store {self._folder.shown}. Make room and run again: "
                f"{kept}, and an older store there is intact",
            ) from error
        manifest = self._folder.required_manifest()
        self._folder.remove_leftovers({**manifest, "generation": self._generation})
        return manifest

    def _prepare(self) -> Work:
        """The rows in the order of the store."""
        return self._work

    def _write_all(self) -> None:
        self._forget_outdated()
        work = self._prepare()
        numbers = [number for number in range(len(work.tasks)) if not self._outcome.has_task(number)]
        tasks = {str(number): partial(self._shard_actions, number, work.tasks[number]) for number in numbers}
        nbytes = work.nbytes and [work.nbytes[number] for number in numbers]
        self._share("Writing", tasks, nbytes, min(cores(), self._most_threads))
        with self._outcome.locked(self._pending):
            if self._committed() is None:
                self._commit({number: self._records(str(number)) for number in numbers})

    def _then_trial(self, first_task: RowTask, advance: Advance) -> Iterator[Chunk]:
        """Not before its rows are written, since a function may remember them, as one that drops duplicates does."""
        yield from first_task(advance)
        self._evidence.try_maps()

    def _forget_outdated(self) -> None:
        """Finished tasks are done again if what the maps read has changed since."""
        with self._folder.locked(self._pending, "evidence", True):
            saved = self._saved_evidence()
            if any(record["job"] == self._evidence.job for record in saved):  # another rank has seen to it
                return
            if self._evidence.change_since(saved):
                names = [name for name in self._folder.names(self._pending) if name.endswith(".json")]
                for name in sorted(names, key=lambda name: name.startswith(_EVIDENCE)):  # the receipts go first
                    self._folder.remove(f"{self._pending}/{name}")
            self._save_evidence(self._evidence.take_record())

    def _save_json(self, name: str, value: Any) -> None:
        self._folder.write(f"{self._pending}/{name}", json.dumps(value).encode(), self._pending)

    def _saved_json(self, name: str) -> Any:
        return json.loads(self._folder.read(f"{self._pending}/{name}") or "null")

    def _save_evidence(self, record: Record) -> None:
        self._save_json(f"{_EVIDENCE}{uuid.uuid4().hex}.json", record)

    def _saved_evidence(self) -> list[Record]:
        names = [name for name in self._folder.names(self._pending) if name.startswith(_EVIDENCE)]
        return list(filter(None, map(self._saved_json, names)))

    def _committed(self) -> dict[str, Any] | None:
        """The manifest, if some writer has finished this store."""
        manifest = usable_manifest(self._folder)
        is_ours = manifest and (self._outcome.is_in(manifest, self._generation) or self._work.done())
        return manifest if is_ours else None

    def _receipt(self, name: str) -> list[Record] | None:
        """A task's records, if their files are all there. A writer that was killed at its end has moved some out."""
        records = self._saved_json(f"{name}.json")
        for record in records or ():
            places = (f"{self._pending}/{record['file']}", record["file"]) if "file" in record else ()
            if places and record["bytes"] not in map(self._folder.size, places):
                return None
        return records

    def _records(self, name: str) -> list[Record]:
        """Of a task that was finished."""
        if (records := self._receipt(name)) is None:
            raise VanishedError(
                f"{self._folder.shown}: finished shards have vanished. Let only one job write there, and run again."
            )
        return records

    def _share(self, title: str, tasks: Mapping[str, Task], nbytes: Sequence[int] | None, threads: int = 0) -> None:
        """Do the tasks that no other writer has, then wait for the rest. Each gets a receipt of its name."""
        sizes = dict(zip(tasks, nbytes or [0] * len(tasks), strict=True))
        names = {f"{self._generation} {name}": name for name in tasks}

        def is_done(name: str) -> bool:
            return self._receipt(names[name]) is not None or self._committed() is not None

        with in_rounds({name: sizes[task] for name, task in names.items()}, is_done) as rounds:
            for share in rounds:
                self._complete(title, {names[name]: tasks[names[name]] for name in share}, sizes, threads)

    def _complete(self, title: str, tasks: Mapping[str, Task], sizes: Mapping[str, int], threads: int) -> None:
        left = dict(tasks)  # those whose lock this writer has not had

        def actions(names: list[str], locks: ExitStack, wait: bool) -> Iterator[Action | _TaskEnd]:
            """Runs on the calling thread, so the user's maps never run side by side."""
            for name in names:
                lock = locks.enter_context(ExitStack())
                if not lock.enter_context(self._folder.locked(self._pending, name, wait)):
                    continue
                task = left.pop(name)
                if self._receipt(name) is None and self._committed() is None:
                    yield from task(bar.update)
                    yield _TaskEnd(name, lock)
                else:
                    lock.close()
                    bar.update(sizes[name])

        with progress_bar(title, sum(sizes[name] for name in tasks) or None) as bar, ExitStack() as locks:
            self._do(actions(list(tasks), locks, wait=False), threads)
            for name in list(left):
                self._do(actions([name], locks, wait=True), threads)

    def _do(self, actions: Iterable[Action | _TaskEnd], threads: int) -> None:
        """Run the actions on the threads, and write each task's receipt once its last action is done."""
        records: list[Record] = []
        results = ordered_map(lambda action: action() if callable(action) else action, actions, threads)
        try:
            for result in results:
                if isinstance(result, _TaskEnd):
                    evidence = self._evidence.take_record()
                    if evidence["files"] or evidence["row_numbers"] or evidence.get("trials"):
                        self._save_evidence(evidence)
                    self._save_json(f"{result.name}.json", records)
                    result.lock.close()
                    records = []
                elif result is not None:
                    records.append(result)
        finally:
            results.close()
            while self._cutter.open:
                self._cutter.open.pop().abandon()

    def _shard_actions(self, number: int, task: RowTask, advance: Advance) -> Iterator[Action]:
        return (partial(self._write, load) for load in self._cutter.loads(number, task(advance)))

    def _write(self, load: Load) -> Record | None:
        load.shard.write(load.chunk, load.number)
        if not load.last:
            return None
        record = load.shard.finish()
        self._folder.keep(load.shard.path, f"{self._pending}/{record['file']}")
        self._cutter.open.discard(load.shard)
        return record

    def _commit(self, by_task: dict[int, list[Record]]) -> None:
        folder = self._folder
        written = {shard["file"] for shards in by_task.values() for shard in shards}
        known: Record = {
            "generation": self._generation,
            "source_bytes": self._work.source_bytes,
            "job": "",
            "rows_key": "",
        }
        if self._evidence.in_manifest:
            known["evidence"] = joined([*self._saved_evidence(), self._evidence.take_record()])
        for name in set(folder.names(self._pending)) & written:
            folder.move(f"{self._pending}/{name}", name)
        encodings = {choice: asdict(encoding) for choice, encoding in self._cutter.chosen.items()}
        manifest = self._outcome.manifest(known, by_task, encodings)
        if not manifest["shards"]:
            folder.remove(self._pending)
            raise DataError(
                f"There are no rows at all to store in {folder.shown}. Check the pipe's source and filters."
            )
        folder.commit(manifest, self._pending, self._outcome.replaces)
