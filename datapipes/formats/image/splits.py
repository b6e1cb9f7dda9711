"""Refuse to number class folders where another split of the data set would number them differently."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from datapipes.errors import DataError, listed
from datapipes.files.clutter import is_hidden
from datapipes.files.compression import plain_name
from datapipes.files.file import File
from datapipes.files.remote.file import RemoteFile
from datapipes.files.remote.storage import member_and_archive
from datapipes.files.splits import is_bare_split, split_name

Folder = tuple[str, ...]  # the parts of a path
_LEVELS = 3  # how far above the classes a split's folder may be, as in train/images/cat
_MOST_SHOWN = 20


def check_splits(file: File, classes: Sequence[str], suffixes: tuple[str, ...]) -> None:
    """`classes` are the folders from which images are read, `file` is one of those, and `suffixes` mark an image."""
    shown = file.location.removesuffix(file.name)
    if len(splits := list(filter(is_bare_split, classes))) > 1:
        raise DataError(
            f"{shown}: the labels would number its folders, but {listed(splits)} look like splits, not like classes. "
            f"Give each split a pipe of its own, as in dp.shard_files({shown + splits[0]!r}), or pass classes= the "
            "names of the class folders."
        )
    tree = _Tree(file)
    if not tree.root:  # the files lie in several archives
        return
    found = set(classes)
    try:
        found |= _unread_classes(tree, classes, suffixes)
        found |= _classes_of_other_splits(tree, classes)
    except OSError as error:
        if split_name(tree.root[-1]) or any(map(is_bare_split, tree.root[-_LEVELS:])):
            raise DataError(
                f"{shown}: the other splits may have more classes, but the folders beside it cannot be listed "
                f"({type(error).__name__}). Pass classes= the names of all class folders, in the order of their labels."
            ) from None
    every_class = sorted(found)
    if every_class[: len(classes)] != list(classes):
        lacking = [name for name in every_class if name not in classes]
        names = list(map(unquote, every_class)) if tree.is_web else every_class
        example = names if len(names) <= _MOST_SHOWN else "sorted(os.listdir(a_complete_split))"
        raise DataError(
            f"{shown}: no image is read from the class folder(s) {listed(lacking, 5)}, which it or another split has, "
            f"so its labels would differ from theirs. Give every split the same list, as in classes={example}."
        )


def _unread_classes(tree: _Tree, classes: Sequence[str], suffixes: tuple[str, ...]) -> set[str]:
    """The other folders in the root, except those that hold nothing but other kinds of file."""
    found = set()
    for name in tree.folders(tree.root).difference(classes):
        entries = tree.entries((*tree.root, name))
        if not entries or any(entry.endswith("/") or plain_name(entry).endswith(suffixes) for entry in entries):
            found.add(name)
    return found


def _classes_of_other_splits(tree: _Tree, classes: Sequence[str]) -> set[str]:
    """A split that shares no class with ours holds something else, such as images without labels."""
    found = set()
    for split, other_split, other_root in _other_splits(tree):
        theirs = _classes_in(tree, other_split, other_root)
        if not theirs.isdisjoint(classes):
            found |= theirs
        if split != tree.root and len(ours := tree.folders(split)) == 1 and ours < tree.folders(other_split):
            raise DataError(
                f"{'/'.join(split[-2:])}: it holds only the folder {listed(ours)}, while {other_split[-1]} has more. "
                "Pass classes= the names of all class folders, in the order of their labels."
            )
    return found


def _classes_in(tree: _Tree, split: Folder, root: Folder) -> set[str]:
    try:
        return tree.folders(root)
    except (FileNotFoundError, NotADirectoryError):
        return set()
    except PermissionError:
        if split_name(split[-1]):
            raise
        return set()  # such as lost+found


def _other_splits(tree: _Tree) -> Iterator[tuple[Folder, Folder, Folder]]:
    """Our split's folder, another beside it, and the folder in that one which would hold its classes.

    With the root data/val/images, these may be data/val, data/train and data/train/images.
    """
    root = tree.root
    for depth in range(len(root), max(len(root) - _LEVELS, tree.top), -1):
        parent = root[: depth - 1]
        name = root[depth - 1]
        ours = split_name(name)
        if not ours and depth < len(root):
            continue
        for other in sorted(tree.folders(parent) - {name}):
            theirs = split_name(other)
            alike = ours and theirs and ours.topic == theirs.topic
            beside_a_split = depth == len(root) and (is_bare_split(name) or is_bare_split(other))
            if alike or beside_a_split:
                inner = [other if part == name else part for part in root[depth:]]  # as in seg_test/seg_test
                yield (*parent, name), (*parent, other), (*parent, other, *inner)


class _Tree:
    """The folders around a local or remote file. `root` is the one that all the listed files share."""

    def __init__(self, file: File) -> None:
        self._file = file
        self.is_web = file.location.startswith(("http://", "https://"))
        in_archive = bool(member_and_archive(file.location)[1])
        path = file.location
        if isinstance(file, RemoteFile) and not self.is_web:
            path = file.storage.call(file.url.value, lambda _, inner: inner, fresh=False)
            if in_archive:
                path = f"/{path}"  # so that the archive's top is a folder too
        self._skip = int(in_archive)  # the parts of a folder that its storage does not know
        self.top = 3 if self.is_web else 1  # the parts that cannot be listed apart: a host, a bucket or "/"
        parts = path.split("/")[:-1]
        below = file.name.split("/")[:-1]
        shared = len(parts) - len(below)
        self.root: Folder = tuple(parts[:shared]) if parts[shared:] == below else ()

    def folders(self, folder: Folder) -> set[str]:
        return {entry[:-1] for entry in self.entries(folder) if entry.endswith("/")}

    def entries(self, folder: Folder) -> list[str]:
        """The names in a folder. Those of folders end in a slash."""
        path = "/".join([*folder[self._skip :], ""])
        if isinstance(self._file, RemoteFile):
            url = self._file.url.value
            found = self._file.storage.call(url, lambda filesystem, _: _remote_entries(filesystem, path), fresh=False)
        else:
            with os.scandir(path) as entries:
                found = {entry.name: entry.is_dir() for entry in entries}
        return [name + "/" * is_folder for name, is_folder in found.items() if not is_hidden(name, is_folder)]


def _remote_entries(filesystem: Any, path: str) -> dict[str, bool]:
    """Whether each name is a folder's. A web page also links to its parent, and to other orders of itself."""
    filesystem.invalidate_cache()
    found = {}
    for info in filesystem.ls(path, detail=True):
        name = info["name"].removeprefix(path).removeprefix("./").rstrip("/")
        if info["name"].startswith(path) and name and "/" not in name and not name.startswith("?"):
            found[name] = info["type"] == "directory"
    return found
