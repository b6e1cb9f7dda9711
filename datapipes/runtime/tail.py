"""The stages that follow the sink."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.runtime.graph import all_stages, inputs_of, stage_name
from datapipes.runtime.sink import Sink

_NOT_ONE_TO_ONE = {"batch", "unbatch", "filter", "shuffle", "header", "cycle", "repeat", "flatmap", "sharding_filter"}


@dataclass(frozen=True)
class Tail:
    sink: Sink
    in_worker: list[Any]  # first to last
    in_main: list[Any]  # from the first stage that cannot run in a worker, such as pin_memory


def split_pipe(pipe: Any) -> Tail:
    if not isinstance(pipe, IterDataPipe) or not any(isinstance(stage, Sink) for stage in all_stages(pipe)):
        raise TypeError(
            f"The loader needs a pipe with a sink, got {pipe!r:.200}. End it with .distribute_even(batch_size=...)."
        )
    stages: list[Any] = []
    while not isinstance(pipe, Sink):
        sources = inputs_of(pipe)
        if len(sources) != 1 or stage_name(pipe) in _NOT_ONE_TO_ONE:
            raise not_one_to_one([pipe])
        stages.insert(0, pipe)
        pipe = sources[0]
    local = [number for number, stage in enumerate(stages) if not getattr(stage, "is_replicable", lambda: True)()]
    split = min(local, default=len(stages))
    return Tail(pipe, stages[:split], stages[split:])


def not_one_to_one(stages: list[Any]) -> ValueError:
    return ValueError(
        f"After distribute_even, each stage must give one item for each batch, in order, and "
        f"{' or '.join(map(stage_name, stages))} does not: ranks would go uneven and a resume would lose its place. "
        "Filter, shuffle and mix before distribute_even, and cut an epoch short with itertools.islice(loader, steps)."
    )
