"""A loader's saved state. docs/stored-formats.md describes it: every later release must still read each version."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from dataclasses import astuple, fields
from itertools import starmap
from typing import Any

from datapipes.errors import listed
from datapipes.index.growth import Mark
from datapipes.loader.basis import AFRESH, Basis
from datapipes.loader.epochs import SavedPosition
from datapipes.plan.dealing import Leg
from datapipes.plan.epoch import Blend, Choices, Phase
from datapipes.upgrade.releases import READABLE_VERSIONS, STATE_VERSION, marks_of_release, release_of_state, version_of

FORMAT = "datapipes-loader"
_FIELDS = ("format", "version", "data", "epoch", "legs", "at_last_batch", "shift")


def to_state(position: SavedPosition, basis: Basis | None) -> dict[str, Any]:
    """There is no `basis` before DataLoader2's first epoch."""
    state = {
        "format": FORMAT,
        "version": version_of(basis.revision) if basis and position.legs else STATE_VERSION,
        # As text, since torch.distributed.checkpoint needs the same keys in the state that it saves and that it fills.
        "data": json.dumps(basis and _as_data(basis), separators=(",", ":")),
        "epoch": position.epoch,
        "legs": [list(astuple(leg)) for leg in position.legs],
        "at_last_batch": position.at_last_batch,
        "shift": 0,
    }
    return state | {"checksum": _checksum(state)}


def from_state(state: Any) -> tuple[SavedPosition, Basis | None]:
    _check_intact(state)
    legs = tuple(Leg(*leg) for leg in state["legs"])
    position = SavedPosition(state["epoch"], legs, state["at_last_batch"], restored=True)
    identity = json.loads(state["data"])
    if identity is None:
        return position, None
    checks = identity.pop("checks", {})
    choices = _as_choices(identity.pop("notes", {}))
    numberings = _as_tuples(identity.pop("numberings", None))
    marks = tuple(starmap(Mark, identity.pop("sources", ()))) or marks_of_release(identity)
    return position, Basis(identity, checks, choices, release_of_state(state["version"]), marks, numberings)


def _as_data(basis: Basis) -> dict[str, Any]:
    extras = {"notes": _as_notes(basis.choices), "checks": basis.checks, "sources": basis.marks}
    numberings = {} if basis.numberings is None else {"numberings": basis.numberings}
    return {**basis.identity, **{name: value for name, value in extras.items() if value}, **numberings}


def _as_notes(choices: Choices) -> dict[str, Any]:
    notes = {name: value for name, value in vars(choices).items() if value}
    if blend := choices.blend:
        phases = [[one.epoch, one.shares, list(map(astuple, one.legs)), _as_notes(one.choices)] for one in blend.phases]
        notes["blend"] = {**vars(blend), "phases": phases}
    return notes


def _as_choices(notes: Mapping[str, Any]) -> Choices:
    values = {field.name: _as_tuples(notes[field.name]) for field in fields(Choices) if field.name in notes}
    if blend := values.get("blend"):
        phases = tuple(
            Phase(epoch, tuple(shares), tuple(starmap(Leg, legs)), _as_choices(choices))
            for epoch, shares, legs, choices in blend["phases"]
        )
        values["blend"] = Blend(
            blend["epoch"], tuple(blend["weights"]), _as_tuples(blend["before"]), phases, blend["key"]
        )
    return Choices(**values)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _check_intact(state: Any) -> None:
    if not isinstance(state, Mapping) or state.get("format") != FORMAT:
        found = (
            f"a dict with the keys {listed(state, 8) or '(none)'}" if isinstance(state, Mapping) else f"{state!r:.60}"
        )
        raise ValueError(
            f"This is not the state of a datapipes loader, or it is damaged: found {found}. Pass what "
            "loader.state_dict() returned, or for DataLoader2 loader.reading_service.state_dict()."
        )
    if isinstance(state.get("version"), int) and state["version"] > STATE_VERSION:
        raise ValueError(
            f"The state has version {state['version']}, from a newer release of datapipes. This one reads up to "
            f"version {STATE_VERSION}. Upgrade datapipes."
        )
    if missing := [name for name in (*_FIELDS, "checksum") if name not in state]:
        raise _damaged(f"it lacks {listed(missing)}")
    try:
        intact = _checksum(state) == state["checksum"]
    except (TypeError, ValueError) as error:
        raise _damaged(f"it is no longer plain data ({error})") from None
    if not intact:
        raise _damaged("its values do not match its checksum")
    if state["version"] not in READABLE_VERSIONS:
        raise ValueError(f"The state has version {state['version']}, which no release of datapipes wrote. {AFRESH}")


def _checksum(state: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps([state[name] for name in _FIELDS], sort_keys=True).encode())


def _damaged(found: str) -> ValueError:
    return ValueError(f"The state is damaged: {found}. Use an earlier checkpoint. {AFRESH}")
