"""The ranks that Lightning is about to start, which only its private names show."""

from __future__ import annotations

import gc
import sys
import sysconfig
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

PACKAGES = ("lightning.pytorch", "lightning.fabric", "pytorch_lightning", "lightning_fabric")


def is_imported() -> bool:
    return any(package in sys.modules for package in PACKAGES)


def planned_ranks() -> set[tuple[int, int]]:
    """(rank, world size) of each Trainer or Fabric that runs this whole script on several ranks.

    Until it launches the others, rank 0 has no variable that says so, and Lightning keeps no list of its trainers.
    """
    launchers = _classes("strategies.launchers", "_SubprocessScriptLauncher")
    if not launchers or not _have_instances(launchers, _reference_counts(launchers)):
        return set()
    kinds = list(_classes("strategies", "ParallelStrategy"))
    for kind in kinds:
        kinds += kind.__subclasses__()
    return {
        (strategy.global_rank, strategy.world_size)
        for strategy in _instances(kinds)
        if type(strategy.launcher) in launchers and strategy.world_size > 1
    }


def _classes(module: str, name: str) -> tuple[type, ...]:
    found = (getattr(sys.modules.get(f"{package}.{module}"), name, None) for package in PACKAGES)
    return tuple(filter(None, found))


def _instances(kinds: Sequence[type]) -> list[Any]:
    """This walks all objects, which takes a tenth of a second."""
    return [referrer for referrer in gc.get_referrers(*kinds) if type(referrer) in kinds]


@lru_cache(1)
def _have_instances(kinds: tuple[type, ...], reference_counts: object) -> bool:
    """Each instance holds a reference to its class, so the answer lasts as long as their counts do."""
    return bool(_instances(kinds))


def _reference_counts(kinds: tuple[type, ...]) -> object:
    """A Python without the GIL does not count those to classes, so there the result equals no earlier one."""
    return object() if sysconfig.get_config_var("Py_GIL_DISABLED") else tuple(map(sys.getrefcount, kinds))
