"""The store of `write_results`: rows that come from the ranks in any order, and are saved as they come.

An attempt is a run on one topology, from one loader state. Each of its ranks saves a receipt at the same steps. The
next attempt starts at the last of those steps that all ranks have reached, and later receipts do not count.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from itertools import takewhile
from typing import Any

from datapipes.chunk.chunk import Chunk
from datapipes.functions.reads import Reads
from datapipes.store.evidence import Evidence
from datapipes.store.folder import Folder
from datapipes.store.outcome import Outcome
from datapipes.store.shuffling import ShufflingWriter
from datapipes.store.writer import Work

_RECEIPTS = 64  # of a rank in an epoch, so that a crash costs little of it
_MOST_STEPS = 2000  # between two


@dataclass(frozen=True)
class Attempt:
    number: int
    job: str
    ranks: int
    workers: int
    batch_size: int
    state: dict[str, Any]  # at its start
    steps: int  # from there to the end
    steps_before: int  # those of the attempt before it that count
    token: str  # ranks that see different folders make different ones

    def stops(self) -> list[int]:
        """The steps after which there is a receipt. The first ones come soon."""
        most = min(self.steps // _RECEIPTS + 1, _MOST_STEPS)
        stops = [0]
        while stops[-1] < self.steps:
            stops.append(min(stops[-1] + min(stops[-1] + 1, most), self.steps))
        return stops[1:]

    def receipt(self, rank: int, stop: int) -> str:
        return f"results-{self.number}-{rank}-{stop}"


class ResultsWriter(ShufflingWriter):
    """Its work has no tasks. Once all ranks have saved all their rows, `run` sorts them by their numbers."""

    def __init__(self, folder: Folder, key: str) -> None:
        evidence = Evidence(key, Reads(), None, in_manifest=False)
        super().__init__(Work(key, [], [], None, None), Outcome(folder, None, {"results": {"key": key}}), evidence)

    def attempts(self) -> list[Attempt]:
        return [Attempt(**fields) for fields in self._saved_json("attempts") or ()]

    def join(self, job: str, begin: Callable[[Attempt | None, int], Attempt]) -> Attempt:
        """The job's attempt. The first rank to come makes it from the last one, and the steps of that which count."""
        with self._folder.locked(self._pending, "attempts", True):
            attempts = self.attempts()
            last = attempts[-1] if attempts else None
            if last is None or last.job != job:
                attempts.append(begin(last, self.steps_done(last, range(last.ranks)) if last else 0))
                self._save_json("attempts", list(map(asdict, attempts)))
        return attempts[-1]

    def steps_done(self, attempt: Attempt, ranks: Iterable[int]) -> int:
        """By all these ranks."""
        names = set(self._folder.names(self._pending))
        ranks = list(ranks)

        def is_saved(stop: int) -> bool:
            return all(f"{attempt.receipt(rank, stop)}.json" in names for rank in ranks)

        return max(takewhile(is_saved, attempt.stops()), default=0)

    def save(self, receipt: str, chunks: Iterable[Chunk]) -> None:
        self._save_json(f"{receipt}.json", list(self._spill(receipt, lambda _: chunks, lambda _: None)))

    def sample(self) -> Any:
        """What the function gave for the first batch. The store keeps it."""
        return self._saved_json("sample")

    def save_sample(self, sample: Any) -> None:
        self._save_json("sample", sample)

    def has_other_work(self) -> bool:
        """Whether an earlier call left some that is of no use to this one."""
        pending = [name for name in self._folder.names() if name.startswith("_pending-")]
        return bool(pending) and self._pending not in pending

    def is_finished(self) -> bool:
        return self._committed() is not None

    def _spill_rows(self) -> list[str]:
        attempts = self.attempts()
        self._outcome.labels["results"] |= {"sample": self.sample()}
        counted = [*(later.steps_before for later in attempts[1:]), *(last.steps for last in attempts[-1:])]
        return [
            attempt.receipt(rank, stop)
            for attempt, steps in zip(attempts, counted, strict=True)
            for stop in attempt.stops()
            for rank in range(attempt.ranks)
            if stop <= steps
        ]
