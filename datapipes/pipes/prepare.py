"""`prepare`"""

from __future__ import annotations

from typing import Any

from torch.utils.data import IterDataPipe

from datapipes.errors import whole_number
from datapipes.loader.after_sink import split_pipe
from datapipes.loader.sink import Sink
from datapipes.pipes.cache_chunks import CacheChunks, stages_through_caches
from datapipes.ranks.parts import Part
from datapipes.run.indexed import Indexed
from datapipes.run.prepared import Prepared
from datapipes.run.revision import AS_IT_IS
from datapipes.stream.graph import all_stages
from datapipes.stream.stage import recipe_of
from datapipes.stream.stream import Stream


def prepare(pipe: IterDataPipe[Any], *, part: int = 0, parts: int = 1) -> bool:
    """Do the one-off work: the index, counts, copies and `cache_chunks`. A training job then starts at once.

    Call it on the pipe that you train on, with the same `DATAPIPES_CACHE`. It needs no process group, and shares the
    work among the ranks of one. Returns whether all is done.

    Args:
        part: This job's number, from 0.
        parts: How many independent jobs share the work. They may run at any times. One that is killed goes on when it
            is run again, and the last to end returns True.

    Example:
        >>> pipe.prepare(part=int(os.environ["SLURM_ARRAY_TASK_ID"]), parts=16)
    """
    if whole_number("part", part, 0) >= whole_number("parts", parts):
        raise ValueError(f"part counts from 0, and must be below parts, got part={part} and parts={parts}.")
    return Part(repr(pipe), int(part), int(parts), _reads_after_index(pipe)).run(lambda: _prepared(pipe).get_ready())


def _prepared(pipe: IterDataPipe[Any]) -> Prepared:
    if any(isinstance(stage, Sink) for stage in all_stages(pipe)):
        return split_pipe(pipe).engine.prepared()
    recipe = recipe_of(pipe)
    return Stream(pipe, AS_IT_IS) if recipe is None else Indexed(recipe)


def _reads_after_index(pipe: IterDataPipe[Any]) -> bool:
    stages = [stage for stage, _ in stages_through_caches(pipe)]
    recipes = [recipe for stage in stages if (recipe := stage._recipe())]
    is_counted = any(recipe.batching or any(op.changes_rows for op in recipe.ops()) for recipe in recipes)
    return is_counted or any(isinstance(stage, CacheChunks) for stage in stages)


IterDataPipe.register_function("prepare", prepare)
