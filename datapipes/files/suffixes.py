"""Which files of a folder are meant, going by the ends of their names."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from datapipes.errors import DataError, listed
from datapipes.files.compression import MAGIC, compression_of, plain_name
from datapipes.files.file import File
from datapipes.files.remote.storage import concurrently

_USUAL = {
    ".gzip": ".gz",
    ".bgz": ".gz",
    ".bgzf": ".gz",
    ".zstd": ".zst",
    ".bzip2": ".bz2",
    ".tgz": ".tar.gz",
    ".tbz2": ".tar.bz2",
    ".txz": ".tar.xz",
}
_LAST_SUFFIX = re.compile(r"\.\w+$")

# A parser has no use for a file of another kind, such as a table beside images. Any other may hold rows that are meant.
_KINDS = [
    set(kind.split())
    for kind in (
        ".csv .tsv .tab .txt .json .jsonl .ndjson .parquet .pq .arrow .arrows .feather .ipc "
        ".pkl .pickle .xlsx .xls .xml",
        ".png .jpg .jpeg .bmp .gif .tif .tiff .webp .heic .avif .wav .mp3 .flac .ogg .mp4 .avi .mov",
        ".npy .npz .h5 .hdf5 .mat .pt .safetensors .bin",
        ".fasta .fa .faa .fna .a2m .a3m .fastq .fq .txt",
    )
]
_TEXT = (".txt",)
_PROSE = re.compile(r"\.(md|rst|html?|log)$|^(requirements|about|(\w+_)?description|data_dictionary)\.txt$")
_SCRIPT = re.compile(r"\.(py|sh|bat|ps1|r|js|sql)$|^(makefile|dockerfile)$")
_FEW_SCRIPTS = 3  # beside text files. More of them are a corpus
_CHECKSUM_OR_INDEX = re.compile(
    r"\.(md5|sha\d*|crc|sig|(md5|sha\d+)(sum|\.txt)|idx|index|metadata|loss|fai|gzi|tbi|csi|dict)$"
    r"|^(md5|sha\d+|(md5|sha\d*|check)sums?)(\.txt)?$"
)
_SIDE_FILE = re.compile(
    r"\.(pdf|docx?|ipynb|bib|cff|names|svg|ya?ml|toml|ini|cfg|dvc|lock|bak|tmp|pyc)$"  # documents, settings and scratch
    r"|^(dataset[_-](infos?|dict|metadata)|datapackage|croissant)\.json$"
    rf"|{_CHECKSUM_OR_INDEX.pattern}"
)
# Beside other JSON files, these are as likely to be data.
_DESCRIPTION = re.compile(r"(meta|metadata|info|config|manifest|index|schema|sizes|(\d+_)?stats|tokenizer\w*)\.json")


def usual_name(name: str) -> str:
    """With the usual spelling of its compression, as "a.csv.gz" for "a.csv.gzip"."""
    return _LAST_SUFFIX.sub(lambda found: _USUAL.get(found[0].lower(), found[0]), name)


def with_usual_names(files: Sequence[File], wanted: Callable[[str], bool] = bool) -> list[File]:
    """The name decides on decompression. pandas writes plain text to "a.csv.gzip", so such a file must show it too."""

    def renamed(file: File) -> File:
        name = usual_name(file.name)
        is_compressed = file.read(0, 8).startswith(MAGIC[compression_of(name)])
        return replace(file, name=name) if is_compressed else file

    unusual = [file for file in files if file.name.lower().endswith(tuple(_USUAL)) and wanted(file.name)]
    found = dict(zip(unusual, concurrently(renamed, unusual), strict=True))
    return [found.get(file, file) for file in files] if found else list(files)


def fitting(folder: str, files: list[File], suffixes: tuple[str, ...]) -> list[File]:
    """The files of a folder that a parser is to read: those with its suffixes, or if there are none, all with data."""
    telling = _telling(suffixes)
    if not suffixes or all(file.name.endswith(telling) for file in files):
        return files
    data = _without_side_files(files, suffixes)
    fits = [file for file in data if has_suffix(file.name, suffixes)]
    if len(fits) == len(data):
        return data or files
    of_its_kinds = set().union(*(kind for kind in _KINDS if not kind.isdisjoint(suffixes)))
    foreign = tuple(set().union(*_KINDS) - of_its_kinds)
    others = [file for file in data if not has_suffix(file.name, suffixes + foreign)]
    if fits and others:
        endings = sorted({_ending(file.name) for file in fits})
        globs = [f"{folder.rstrip('/')}/**/*{ending}" for ending in endings]
        raise DataError(
            f"{folder} holds {listed(endings)} files, and {len(others):,} with another suffix that may be data too: "
            f"{listed(sorted(file.path for file in others), 3)}. To leave those out, pass {listed(globs)}. "
            f"To read them too, name the parser and pass a list of globs, one for each suffix."
        )
    if fits or others:  # a named parser takes unknown suffixes if none is its own
        return fits or others
    return [file for file in files if has_suffix(file.name, suffixes)] or data  # what looked like side files is all


def matched_data(files: list[File], suffixes: tuple[str, ...]) -> list[File]:
    """A wildcard's files, whatever their suffix. Side files are left out where others have the parser's."""
    data = _without_side_files(files, suffixes)
    if len(data) < len(files) and _reads_text(data, suffixes):  # to which a script or a page is data too
        data = [file for file in files if not _CHECKSUM_OR_INDEX.search(file.name.lower())]
    has_fitting = len(data) < len(files) and any(has_suffix(file.name, suffixes) for file in data)
    return data if has_fitting else files


def has_suffix(name: str, suffixes: tuple[str, ...]) -> bool:
    """With or without compression, in any spelling."""
    return name.lower().endswith(suffixes) or plain_name(usual_name(name)).endswith(suffixes)


def _without_side_files(files: list[File], suffixes: tuple[str, ...]) -> list[File]:
    """Less docs, scripts, checksums, indexes and descriptions, unless the parser is one for such files."""
    telling = _telling(suffixes)
    names = [file.name.lower() for file in files if not has_suffix(file.name, telling)]
    side = set(filter(_SIDE_FILE.search, names))
    prose = set(filter(_PROSE.search, names))
    scripts = list(filter(_SCRIPT.search, names))
    if not _reads_text(_without(files, side | prose), suffixes):
        side.update(prose, scripts)
    elif len(scripts) <= _FEW_SCRIPTS:
        side.update(scripts)
    json_names = {name for name in names if has_suffix(name, (".json",))} - side
    if all(map(_DESCRIPTION.fullmatch, json_names)):
        side |= json_names
    return _without(files, side)


def _without(files: list[File], names: set[str]) -> list[File]:
    return [file for file in files if file.name.lower() not in names] if names else files


def _reads_text(data: Sequence[File], suffixes: tuple[str, ...]) -> bool:
    """Whether the parser is that of text, by its name or by the suffix of the files that are surely `data`."""
    return suffixes == _TEXT or (".txt" in suffixes and any(has_suffix(file.name, _TEXT) for file in data))


def _telling(suffixes: tuple[str, ...]) -> tuple[str, ...]:
    """The suffixes that mark a file as data, whatever the rest of its name."""
    return tuple(suffix for suffix in suffixes if suffix not in (".txt", ".json"))


def _ending(name: str) -> str:
    """The suffix as it is spelt, with that of the compression."""
    stem, suffix = os.path.splitext(name)
    if compression_of(usual_name(name)):
        return os.path.splitext(stem)[1] + suffix
    return suffix
