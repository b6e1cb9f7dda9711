"""The ranks that Lightning is about to start, which only its private names show."""

from __future__ import annotations

import gc
import sys

PACKAGES = ("lightning.pytorch", "lightning.fabric", "pytorch_lightning", "lightning_fabric")


def is_imported() -> bool:
    return any(package in sys.modules for package in PACKAGES)


def planned_ranks() -> set[tuple[int, int]]:
    """(rank, world size) of each Trainer or Fabric that runs this whole script on several ranks.

    Until it launches the others, rank 0 has no variable that says so, and Lightning keeps no list of its trainers.
    """
    modules = (sys.modules.get(f"{package}.strategies") for package in PACKAGES)
    kinds = [module.ParallelStrategy for module in modules if hasattr(module, "ParallelStrategy")]  # type: ignore[union-attr]
    for kind in kinds:
        kinds += kind.__subclasses__()
    strategies = [referrer for referrer in gc.get_referrers(*kinds) if type(referrer) in kinds] if kinds else []
    return {
        (strategy.global_rank, strategy.world_size)
        for strategy in strategies
        if type(strategy.launcher).__name__ == "_SubprocessScriptLauncher" and strategy.world_size > 1
    }
