"""Let ranks check, once an epoch, that they are about to read the same thing."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from operator import itemgetter
from typing import Any

from datapipes.errors import DataError, listed
from datapipes.files.cache import digest
from datapipes.ranks import named
from datapipes.ranks.group import ALONE, Group, current_group
from datapipes.ranks.meeting import fail, meet
from datapipes.ranks.topology import Ranks

_TOPIC = "starting an epoch"
_ADVICE = "Every rank needs the same data, pipe and loader, and must have started as many epochs."


def agree(
    group: Group, ranks: Ranks, listing: Callable[[], list[tuple[str, int]]], find: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """Raise on all ranks unless they have the same files, and then `find` the same settings. Returns those.

    Of the setting "checks", only the entries that both ranks have are compared.
    """
    settings = cache(find)
    if ranks.are_named:
        with group.at_work():
            ours = {name: value for name, value in settings().items() if name != "checks"}
        if (rival := named.find_rival(group, ranks, ours)) is not None:
            found = _different_settings(dict(sorted([(ranks.rank, ours), rival], key=itemgetter(0))))
            raise ValueError(f"The ranks disagree: {found}. {_ADVICE}")
        return settings()
    if odd_rank := meet(group, _TOPIC, lambda: digest(listing()), _first_odd_rank):
        # A listing may have megabytes, so only two ranks send theirs.
        send = listing if group.rank in (0, odd_rank) else lambda: None
        found = meet(group, _TOPIC, send, _different_files)
        fail(
            group,
            DataError(f"The ranks have different files: {found}. If files were still arriving, start the job again."),
        )
    if found := meet(group, _TOPIC, settings, _different_settings):
        fail(group, ValueError(f"The ranks disagree: {found}. {_ADVICE} {ALONE}"))
    group.tidy()  # every rank has its index now
    return settings()


def least_answers(ranks: Ranks, ask: Callable[[], list[int]]) -> list[int]:
    """The smallest of the ranks' answers to a probe, for each bucket."""
    group = current_group()
    if ranks.count == 1 or (ranks.are_named and (group is None or group.size < ranks.count)):
        return ask()
    if group is None:
        raise RuntimeError(
            f"There is no process group, so the {ranks.count} ranks cannot compare the probe's answers, and would take "
            "different numbers of steps. Start the process group first, or pass max_tokens or batch_size."
        )
    if not ranks.are_named:
        return meet(group, "asking the probe", ask, _least)
    with group.at_work():
        answers = ask()
    return _least(named.gather(group, ranks, "ask the probe", answers))


def _least(everyone: dict[int, list[int]]) -> list[int]:
    alike = [answers for answers in everyone.values() if len(answers) == len(everyone[0])]
    return [min(of_bucket) for of_bucket in zip(*alike, strict=True)]


def _first_odd_rank(answers: dict[int, Any]) -> int | None:
    return next((rank for rank, answer in answers.items() if answer != answers[0]), None)


def _different_files(listings: dict[int, Any]) -> str:
    rank = max(rank for rank, listing in listings.items() if listing is not None)
    ours = dict(listings[0])
    theirs = dict(listings[rank])
    found = [f"rank {rank} lacks {name}" for name in ours if name not in theirs]
    found += [f"rank 0 lacks {name}" for name in theirs if name not in ours]
    found += [
        f"{name} has {size:,} bytes on rank 0 and {theirs[name]:,} on rank {rank}"
        for name, size in ours.items()
        if theirs.get(name, size) != size
    ]
    return f"{listed(found, 5)}. Give every rank all the files" if found else "their order differs. Sort the list"


def _different_settings(everyone: dict[int, Any]) -> str:
    first, ours = next(iter(everyone.items()))
    for rank, theirs in everyone.items():
        their_checks = theirs.get("checks", {})
        if any(their_checks.get(name, check) != check for name, check in ours.get("checks", {}).items()):
            return f"files of the same names have other contents on rank {first} than on rank {rank}"
        if names := [name for name in {**ours, **theirs} if name != "checks" and theirs.get(name) != ours.get(name)]:
            return "; ".join(
                f"{name} is {ours.get(name)} on rank {first} and {theirs.get(name)} on rank {rank}" for name in names
            )
    return ""
