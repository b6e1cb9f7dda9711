"""Folders that Hugging Face `datasets` wrote, with `save_to_disk` or as its cache. Their JSON says what is data."""

from __future__ import annotations

import json
import posixpath
from typing import Any

from datapipes.errors import DataError, listed
from datapipes.files.file import File

_SPLITS, _STATE, _INFO = "dataset_dict.json", "state.json", "dataset_info.json"


def without_descriptions(files: list[File]) -> list[File]:
    """A folder's files, less those that describe a saved data set, or that are left over from its maps."""
    if not any(file.name.endswith(".arrow") for file in files):
        return files
    by_folder: dict[str, dict[str, File]] = {}
    for file in files:
        by_folder.setdefault(posixpath.dirname(file.location), {})[file.name] = file
    for own in by_folder.values():
        if _SPLITS in own:
            _check_one_split(own.pop(_SPLITS), "{folder}/{split}")
    return [file for own in by_folder.values() for file in _data_files(own)]


def _data_files(own: dict[str, File]) -> list[File]:
    if _INFO not in own:
        return list(own.values())
    if _STATE not in own:
        _check_one_split(own[_INFO], "{folder}/*-{split}*.arrow")
        return [file for name, file in own.items() if name != _INFO and not name.startswith("cache-")]
    with own[_STATE].blamed("the state of a saved data set"):
        names = [each["filename"] for each in _contents(own[_STATE])["_data_files"]]
    if missing := [name for name in names if name not in own]:
        raise DataError(f"{own[_STATE].path} lists {listed(missing, 3)}, which the folder lacks. Fetch it again.")
    return [own[name] for name in names]


def _check_one_split(description: File, pattern: str) -> None:
    with description.blamed("the description of a saved data set"):
        splits = list(_contents(description).get("splits") or ())
    if len(splits) > 1:
        folder = posixpath.dirname(description.path)
        raise DataError(
            f"{folder} holds the splits {listed(splits)}, which would be read as one. "
            f"Name the one that you want, as in {pattern.format(folder=folder, split=splits[0])}."
        )


def _contents(file: File) -> Any:
    return json.loads(file.read(0, file.size))
