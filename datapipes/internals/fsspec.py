"""The private and undocumented names of fsspec and s3fs."""

from __future__ import annotations

import tarfile
import zipfile
from typing import Any

from fsspec.caching import ReadAheadCache


def cached_filesystems(kind: Any) -> list[Any]:
    """The instances that fsspec keeps of a file system's class."""
    return list(kind._cache.values())


async def s3_object(filesystem: Any, **request: Any) -> Any:
    """S3's whole answer to GetObject. s3fs's own reads pass on only the bytes."""
    return await filesystem._call_s3("get_object", **request)


def stop_reading_ahead(stream: Any) -> None:
    """Not every file system passes on the `cache_type` that would do this."""
    if isinstance(cache := getattr(stream, "cache", None), ReadAheadCache):
        cache.blocksize = 0


def use_tar(filesystem: Any, tar: tarfile.TarFile) -> list[dict[str, Any]]:
    """Make a TarFileSystem serve this archive, and return its entries. Its constructor takes no options for tarfile."""
    filesystem.tar = tar
    filesystem._index()
    filesystem._get_dirs()
    return list(filesystem.dir_cache.values())


def zip_of(filesystem: Any) -> zipfile.ZipFile:
    return filesystem.zip
