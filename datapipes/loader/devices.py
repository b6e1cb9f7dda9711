"""Put batches on a device, one ahead of the training loop."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

import torch

from datapipes.loader.nested import with_leaves

Arrival = Callable[[], Any]  # gives a batch whose copy has begun, for use on the current stream


def checked_device(device: Any) -> torch.device | None:
    if device is None:
        return None
    try:
        found = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f'device must be one of torch, such as "cuda" or "cuda:1", got {device!r}: {error}') from None
    if found.type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f'device is {device!r}, but there is no CUDA device. Leave it out, or pass "cpu".')
    return found


def on_device(lists: Generator[list[Any], None, None], device: torch.device) -> Generator[list[Any], None, None]:
    """A batch is counted when it is handed out, so the one that is ahead is no part of a state."""
    send = partial(_sent_aside, torch.cuda.Stream(device)) if device.type == "cuda" else partial(_sent, device)
    ahead: list[Arrival] = []
    with closing(lists):
        try:
            for item in chain.from_iterable(lists):
                ahead.append(send(item))
                if len(ahead) > 1:
                    yield [ahead.pop(0)()]
        except Exception:
            yield [arrive() for arrive in ahead]  # as it would have come with no device
            raise
    yield [arrive() for arrive in ahead]


def _sent(device: torch.device, item: Any) -> Arrival:
    moved = with_leaves(item, "to", lambda leaf: leaf.to(device))
    return lambda: moved


def _sent_aside(stream: torch.cuda.Stream, item: Any) -> Arrival:
    """On a side stream, so that the copy runs while the GPU computes."""

    def moved_leaf(leaf: Any) -> Any:
        return leaf.to(stream.device, non_blocking=True) if _is_dense(leaf) else leaf

    with torch.cuda.stream(stream):
        moved = with_leaves(item, "to", moved_leaf)
    copied = stream.record_event()

    def arrived_leaf(leaf: Any) -> Any:
        if not _is_dense(leaf):
            return leaf.to(stream.device)
        leaf.record_stream(torch.cuda.current_stream(stream.device))  # or the side stream could reuse its memory
        return leaf

    def arrive() -> Any:
        torch.cuda.current_stream(stream.device).wait_event(copied)
        return with_leaves(moved, "to", arrived_leaf)

    return arrive


def _is_dense(leaf: Any) -> bool:
    """Only dense tensors, and PyG's batches of them, can be handed from one stream to another."""
    if isinstance(leaf, torch.Tensor):
        return leaf.layout == torch.strided
    values = [value for store in getattr(leaf, "stores", ()) for value in store.values() if hasattr(value, "to")]
    return hasattr(leaf, "record_stream") and all(map(_is_dense, values))
