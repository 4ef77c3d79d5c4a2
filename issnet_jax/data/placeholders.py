"""Datasets in a bucket, as a local tree of empty files with the objects' names and times.

The code that finds datasets and their classes then works on ordinary paths, and only the images
that a run decodes are downloaded, into memory. Each function here accepts a local path too.
"""

import os
import posixpath
import shutil
from pathlib import Path

from issnet_jax.base import gcs
from issnet_jax.base.buckets import fetch_local_copy, is_url
from issnet_jax.base.files import create_cache_directory, get_cache_directory
from issnet_jax.base.locks import lock_file

PLACEHOLDERS_DIRECTORY = "placeholders"  # in the cache
PLACEHOLDERS_LOCK = ".lock"


def _get_root() -> Path:
    return get_cache_directory().absolute() / PLACEHOLDERS_DIRECTORY


def resolve_path(location: str | Path) -> Path:
    """Returns the placeholder path of `location` if it is a URL, and else the local path."""
    if is_url(location):
        return _get_root() / gcs.parse_url(str(location))
    return Path(location).expanduser()


def find_key(path: str | Path) -> str | None:
    """Returns the BUCKET/NAME that `path` is a placeholder for, or None if it is local."""
    text, prefix = os.fspath(path), f"{_get_root()}/"
    if not text.startswith(prefix):
        return None
    return gcs.parse_url(gcs.SCHEME + posixpath.normpath(text.removeprefix(prefix)))


def restore_urls(text: object) -> str:
    """Returns `text` as a string, with each placeholder path in it as its URL."""
    return str(text).replace(f"{_get_root()}/", gcs.SCHEME)


def fetch_content(path: Path) -> Path:
    """Returns a local path with the content of the file or directory `path`."""
    return fetch_local_copy(gcs.SCHEME + key) if (key := find_key(path)) else path


def refresh_listing(path: Path, *, recursive: bool = False) -> Path:
    """Synchronizes `path` and its children with the bucket, and returns `path`.

    With `recursive`, that applies to all its descendants.
    """
    if key := find_key(path):
        listing = gcs.list_objects(key, recursive=recursive)
        with lock_file(create_cache_directory(_get_root()) / PLACEHOLDERS_LOCK):
            _write_placeholders(_get_root() / key, listing, recursive)
    return path


def _write_placeholders(path: Path, listing: gcs.ObjectListing, recursive: bool) -> None:
    directories = {name for name, info in listing.items() if not info}
    for name in listing:
        while name and (name := posixpath.dirname(name)) not in directories:
            directories.add(name)
    # A bucket can have both the object NAME and objects under NAME/.
    files = {name: info for name, info in listing.items() if info and name not in directories}
    _remove_stale(path, "", directories, files, recursive)
    for directory in [path.parent, *(path / name for name in directories)] if listing else ():
        directory.mkdir(parents=True, exist_ok=True)
    for name, info in files.items():
        file = f"{path}/{name}".removesuffix("/")
        # An untouched placeholder keeps its ctime, on which the image cache depends.
        if not os.path.exists(file) or os.stat(file).st_mtime_ns != info.mtime_ns:
            Path(file).touch()
            os.utime(file, ns=(info.mtime_ns, info.mtime_ns))


def _remove_stale(
    path: Path, name: str, directories: set[str], files: dict[str, gcs.ObjectInfo], recursive: bool
) -> None:
    """Removes what is at `path`, whose relative name is `name`, and no longer in the bucket."""
    if not path.is_dir():
        if name not in files:
            path.unlink(missing_ok=True)
    elif name not in directories:
        shutil.rmtree(path)
    elif recursive or not name:
        for entry in list(os.scandir(path)):
            child = posixpath.join(name, entry.name)
            if child not in files or entry.is_dir():
                _remove_stale(Path(entry.path), child, directories, files, recursive)
