"""Find our way in a graph of datapipes."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import IterDataPipe
from torch.utils.data.graph import traverse_dps
from torch.utils.data.graph_settings import get_all_graph_pipes

from datapipes.chunk.numbering import Numbering
from datapipes.stream.stage import OwnStage

_walking = threading.RLock()  # torch sets a hook on its class meanwhile
os.register_at_fork(before=_walking.acquire, after_in_parent=_walking.release, after_in_child=_walking.release)


def all_stages(pipe: Any) -> list[Any]:
    """The pipe and every stage before it, in an order that is the same in every process."""
    with _walking:
        return get_all_graph_pipes(traverse_dps(pipe))


def own_stages(pipe: Any) -> list[OwnStage]:
    return [stage for stage in all_stages(pipe) if isinstance(stage, OwnStage)]


def batcher_of(pipe: Any) -> str | None:
    """The name of the stage that forms batches, also where a third-party stage follows it."""
    recipes = (stage._recipe() for stage in own_stages(pipe))
    return next((recipe.batching.stage for recipe in recipes if recipe and recipe.batching), None)


def is_shuffled(pipe: Any) -> bool:
    """Whether one of our stages shuffles the pipe, or one of torch's."""
    recipes = (stage._recipe() for stage in own_stages(pipe))
    by_stage = any(stage_name(stage) in ("chunk_shuffle", "shuffle") for stage in all_stages(pipe))
    return by_stage or any(recipe.shuffle.on for recipe in recipes if recipe)


def functions_of(pipe: Any) -> list[Any]:
    """The user's parsers, maps and filters, also those in torch's stages."""
    functions = []
    for stage in all_stages(pipe):
        if not isinstance(stage, OwnStage):
            functions += [vars(stage).get("fn"), vars(stage).get("filter_fn")]
        elif stage._source is not None:
            functions += stage._source.format.functions()
        elif stage._op is not None:
            functions += stage._op.functions()
    return [function for function in functions if function is not None]


def numberings_of(pipe: Any) -> list[Numbering]:
    found = []
    for stage in own_stages(pipe):
        if stage._source is not None:
            found += stage._source.numberings()
        elif stage._op is not None:
            recipe = stage._recipe()
            found += stage._op.numberings([input.source for input in recipe.inputs] if recipe else [])
    return found


def inputs_of(stage: Any) -> list[Any]:
    with _walking:
        ((_, graph),) = traverse_dps(stage).values()
    return [source for source, _ in graph.values()]


def stage_name(stage: Any) -> str:
    """The functional name of a stage where it has one. The states of streams hash these names."""
    if isinstance(stage, OwnStage) and stage._state_name:
        return stage._state_name
    for name, function in IterDataPipe.functions.items():
        if getattr(function, "args", (None,))[0] is type(stage):
            return name
    return type(stage).__name__


def fed_by(stages: list[Any], items: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    """Run copies of a chain of stages, first to last, on other items than their source's."""
    pipe: Any = _Items(items)
    for stage in stages:
        (source,) = inputs_of(stage)
        stage = copy.copy(stage)
        vars(stage).update({name: pipe for name, value in vars(stage).items() if value is source})
        pipe = stage
    return iter(pipe)


class _Items(IterDataPipe[Any]):
    def __init__(self, items: Callable[[], Iterator[Any]]) -> None:
        self._items = items

    def __iter__(self) -> Iterator[Any]:
        return self._items()
