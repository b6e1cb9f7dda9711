"""Let torchdata's `StatefulDataLoader` save and restore a pipe.

It asks for a state only the wrapper that it puts round a datapipe, in each worker. So that wrapper is given a class
that has one. Each worker goes on after the batches that it had delivered.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from datapipes.internals.torch import SerializationWrapper
from datapipes.loader.after_sink import split_pipe
from datapipes.loader.sink import Sink
from datapipes.stream.graph import all_stages, stage_name

STATE = "datapipes"


class _Stateful(SerializationWrapper):
    def state_dict(self) -> dict[str, Any]:
        return self._sink()._own_state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The loader has begun an iteration already, which this one replaces."""
        if ahead := {"prefetch", "pin_memory"} & set(map(stage_name, split_pipe(self._datapipe).stages)):
            raise ValueError(f"A state would count the batches that .{ahead.pop()}() holds. Use dp.Loader(pipe).")
        has_steps = self._sink()._restore(state)
        self._datapipe_iter = iter(self._datapipe if has_steps else ())

    def _sink(self) -> Any:
        """A state is taken after each batch, and a walk over the graph is slow."""
        if "_found" not in vars(self):
            self._found = next(stage for stage in all_stages(self._datapipe) if isinstance(stage, Sink))
        return self._found


def adopt(loader: Any) -> Mapping[str, Any] | None:
    """If it is a `StatefulDataLoader`, let it find our states. Gives a worker's, if it is about to restore some."""
    if not hasattr(loader, "next_iter_state"):
        return None
    loader.dataset.__class__ = _Stateful
    if loader.next_iter_state is None:
        return None
    saved = next(_our_states(loader.next_iter_state), None)
    if saved is None:
        raise ValueError(
            "This state of a StatefulDataLoader holds none of a pipe, so the loader would replay the wrong epoch. To "
            "go on without it, call set_epoch on the pipe."
        )
    return saved if loader.num_workers else None


def _our_states(state: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(state, Mapping):
        if STATE in state:
            yield state
        for value in state.values():
            yield from _our_states(value)
