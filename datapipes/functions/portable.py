"""A function that survives pickling even if it is a lambda, or was defined in a notebook."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import cloudpickle

from datapipes.functions.handles import own_file_positions, pickled_with_handles, watch_forks
from datapipes.functions.identities import is_ours
from datapipes.functions.reads import noting_reads
from datapipes.threads import user_code


class Portable:
    """A user's function, as workers receive and call it. `role` is the name of the argument that it came in."""

    def __init__(self, function: Callable[..., Any], role: str = "fn") -> None:
        if not callable(function):
            raise TypeError(f"{role} must be a function, got {function!r:.80}.")
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        self.was_called = False  # in this process
        watch_forks()

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        with self.running():
            return self.function(*arguments, **options)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around a call of the function, or a step of the generator that it gave."""
        self.was_called = True
        own_file_positions()
        with user_code(), nullcontext() if is_ours(type(self.function).__module__) else noting_reads():
            yield

    def __getstate__(self) -> bytes:
        return pickled_with_handles(self.function)

    def __setstate__(self, state: bytes) -> None:
        Portable.__init__(self, cloudpickle.loads(state))
