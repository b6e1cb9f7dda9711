"""The stages that follow the sink."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.loader.engine import Engine
from datapipes.loader.sink import Sink
from datapipes.stream.graph import all_stages, fed_by, inputs_of, stage_name
from datapipes.timing import FINISHING, Clock

_NOT_ONE_TO_ONE = {"batch", "unbatch", "filter", "shuffle", "header", "cycle", "repeat", "flatmap", "sharding_filter"}


@dataclass(frozen=True)
class AfterSink:
    """A pipe as a loader runs it: the engine of its sink, and the stages that follow."""

    engine: Engine
    in_worker: list[Any]  # first to last
    in_main: list[Any]  # from the first stage that cannot run in a worker, such as pin_memory

    @property
    def stages(self) -> list[Any]:
        return self.in_worker + self.in_main


def split_pipe(pipe: Any, user: str = "The loader") -> AfterSink:
    if not isinstance(pipe, IterDataPipe) or not any(isinstance(stage, Sink) for stage in all_stages(pipe)):
        raise TypeError(f"{user} needs a pipe of batches, got {pipe!r:.200}. End it with .distribute_even(...).")
    stages: list[Any] = []
    while not isinstance(pipe, Sink):
        sources = inputs_of(pipe)
        if len(sources) != 1 or stage_name(pipe) in _NOT_ONE_TO_ONE:
            raise _not_one_to_one([pipe])
        stages.insert(0, pipe)
        pipe = sources[0]
    local = [number for number, stage in enumerate(stages) if not _runs_in_worker(stage)]
    split = min(local, default=len(stages))
    return AfterSink(pipe._engine, stages[:split], stages[split:])


def through(stages: list[Any], lists: Iterable[list[Any]], clock: Clock | None = None) -> Generator[Any, None, None]:
    """What the stages make of the batches, which must be one item each."""
    timed = clock or Clock()
    given = made = 0
    errors: list[Exception] = []

    def batches() -> Iterator[Any]:
        nonlocal given
        try:
            for items in timed.timing_each(iter(lists), "", FINISHING):  # not closed: a prefetch thread may be in it
                for item in items:
                    given += 1
                    yield item
        except Exception as error:
            errors.append(error)
            raise

    for item in timed.timing_each(iter(fed_by(stages, batches)), ", ".join(map(_called, stages)), FINISHING):
        made += 1
        if made > given:
            break
        yield item
    if errors:  # torchdata's prefetch can lose one in a race, and end as if the epoch were over
        raise errors.pop()
    if made != given:
        raise _not_one_to_one(stages)


def _called(stage: Any) -> str:
    function = getattr(stage, "fn", None)
    return f"{stage_name(stage)}({getattr(function, '__name__', '')})"


def _runs_in_worker(stage: Any) -> bool:
    counts = stage_name(stage) in ("enumerate", "add_index")
    return not counts and getattr(stage, "is_replicable", lambda: True)()


def _not_one_to_one(stages: list[Any]) -> ValueError:
    return ValueError(
        f"After distribute_even, each stage must give one item for each batch, in order, and "
        f"{' or '.join(map(stage_name, stages))} does not: ranks would go uneven and a resume would lose its place. "
        "Filter, shuffle and mix before distribute_even, and cut a run short with dp.Loader(pipe).steps(n)."
    )
