"""Measures and prunes the contents of $ISSNET_CACHE, without importing JAX.

The directory may also hold the user's files, so only paths with issnet's names and layout count.
Symbolic links are never followed. Lock files and their directories are never deleted: a process
that waits for a deleted lock file would acquire it while another holds its replacement.
"""

import contextlib
import functools
import os
import re
import shutil
import sqlite3
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from issnet_jax.base.buckets import BUCKETS_DIRECTORY, DOWNLOAD_LOCK, PRUNE_LOCK, USAGE_LOCK_PREFIX
from issnet_jax.base.errors import get_first_line
from issnet_jax.base.files import TEMPORARY_PREFIX, get_cache_directory
from issnet_jax.base.locks import lock_file, raise_contention_error
from issnet_jax.data.cache_entries import (
    ENTRY_LOCK,
    IMAGES_DIRECTORY,
    EntryDescription,
    read_entry_description,
)
from issnet_jax.data.images.decoding import DECODER_VERSION
from issnet_jax.data.placeholders import PLACEHOLDERS_DIRECTORY, PLACEHOLDERS_LOCK, restore_urls
from issnet_jax.data.sources.tfds import LABELS_DIRECTORY

_MAX_UNUSED_DAYS = 30  # for features and programs, whose names do not tell if they are obsolete
_MAX_PARTIAL_FILE_DAYS = 1  # where no lock tells if the writer is still running
_SECONDS_PER_DAY = 86_400
_BLOCK_BYTES = 512  # the unit of st_blocks

_DIGEST = "[0-9a-f]{16}"
_PARTIAL = f"{re.escape(TEMPORARY_PREFIX)}[0-9a-f]{{8}}-{_DIGEST}"
# The names that feature_cache.py, process_settings.py, JAX and workdir_lock.py write.
_FEATURES_DIRECTORY, _PROGRAMS_DIRECTORY = "embeddings", r"compiled-\d+"
_PROGRAM_FILE, _PROGRAMS_LOCK = r".+-[0-9a-f]{64}-(cache|atime)", ".lockfile"
_WORKDIR_LOCK = ".lock"


class CacheUsage(NamedTuple):
    """The disk space of one item in the cache."""

    category: str
    name: str  # empty if the category has only one item
    byte_count: int


class PruneResult(NamedTuple):
    """The space that pruning freed, and the items that it skipped, each with its reason."""

    freed: list[CacheUsage]
    skipped: list[tuple[CacheUsage, str]]


class _Item(NamedTuple):
    category: str
    name: str
    paths: list[Path]
    prune: Callable[[], None] = lambda: None  # raises OSError or sqlite3.Error to skip the item


def measure_cache() -> list[CacheUsage]:
    """Returns the items in the cache, or an empty list if it is missing. It writes nothing."""
    return _measure_items(_list_items())


def prune_cache() -> PruneResult:
    """Deletes what no run can use, and what is unused and can be rebuilt. It never waits for a run.

    That is:
    - decoded images whose dataset is missing, or that an earlier release or decoder wrote;
    - a model's features, if none of their images exists or they are unused for 30 days;
    - compiled programs that are unused for 30 days;
    - copies of bucket files, except the source of decoded images, unless a run is using a bucket;
    - partial files of killed runs.

    Bucket listings are kept, since decoded images are valid only with their original listing.
    """
    items, result = _list_items(), PruneResult([], [])
    usages = _measure_items(items)
    for item, usage in zip(items, usages, strict=True):
        try:
            item.prune()
        except (OSError, sqlite3.Error) as error:
            result.skipped.append(
                (usage, getattr(error, "strerror", None) or get_first_line(error))
            )
    for usage, remaining in zip(usages, _measure_items(items), strict=True):
        if (freed_bytes := usage.byte_count - remaining.byte_count) > 0:
            result.freed.append(usage._replace(byte_count=freed_bytes))
    return result


def _measure_items(items: list[_Item]) -> list[CacheUsage]:
    counted_inodes: set[tuple[int, int]] = set()
    return [
        CacheUsage(item.category, item.name, _measure_paths(item.paths, counted_inodes))
        for item in items
    ]


def _list_items() -> list[_Item]:
    """Returns the items that have files, by category."""
    root = get_cache_directory().resolve()  # only the cache itself may be a symbolic link
    descriptions = {}
    for directory in _list_children(root / IMAGES_DIRECTORY, _DIGEST):
        if _is_regular_file(directory / ENTRY_LOCK):
            with contextlib.suppress(OSError):  # another user's entry, or one being replaced
                descriptions[directory] = _read_description(directory)
    origins = [Path(entry.origin) for entry in descriptions.values() if entry and _is_usable(entry)]
    items = [
        *sorted(
            (_build_images_item(*pair) for pair in descriptions.items()), key=lambda item: item.name
        ),
        *map(_build_features_item, _list_files(root / _FEATURES_DIRECTORY, rf"{_DIGEST}\.sqlite")),
        *map(_build_programs_item, _list_children(root, _PROGRAMS_DIRECTORY)),
        *_list_bucket_copies(root / BUCKETS_DIRECTORY, origins),
        *_list_listings(root),
    ]
    return [item for item in items if item.paths]


def _build_images_item(directory: Path, description: EntryDescription | None) -> _Item:
    name = "unknown dataset"
    if description:
        dataset, origin, image_size, _ = description
        name = f"{dataset}, {image_size} px ({restore_urls(origin)})"
    entry_pattern, partial_pattern = rf"{_DIGEST}\.(pixels|npz)", rf"{_PARTIAL}\.npz"

    def list_garbage() -> list[Path]:
        current = _read_description(directory)
        is_usable = current is not None and _is_usable(current)
        entry_files = [] if is_usable else _list_files(directory, entry_pattern)
        return [*entry_files, *_list_files(directory, partial_pattern)]

    def prune_images() -> None:
        # A run that has the pixels memory-mapped keeps reading them after they are unlinked.
        _delete_under_lock(directory / ENTRY_LOCK, list_garbage)

    paths = _list_files(directory, f"{entry_pattern}|{partial_pattern}")
    return _Item("decoded images", name, paths, prune_images)


def _read_description(directory: Path) -> EntryDescription | None:
    index_paths = _list_files(directory, rf"{_DIGEST}\.npz")
    return read_entry_description(index_paths[0]) if index_paths else None


def _is_usable(description: EntryDescription) -> bool:
    return description.decoder_version >= DECODER_VERSION and not _is_missing(description.origin)


def _build_features_item(path: Path) -> _Item:
    def prune_features() -> None:
        status = path.stat()  # before the query below updates the access time
        is_unused = _is_older(max(status.st_atime, status.st_mtime), _MAX_UNUSED_DAYS)
        connection = sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout=0, uri=True)
        with contextlib.closing(connection):
            rows = connection.execute("SELECT path FROM images").fetchall()
            if is_unused or (rows and all(_is_missing(image_path) for (image_path,) in rows)):
                # A `FeatureCache` that has it open creates a new database on its next write.
                connection.execute("BEGIN EXCLUSIVE")
                path.unlink()

    return _Item("features", f"model {path.stem}", [path], prune_features)


def _build_programs_item(directory: Path) -> _Item:
    def list_garbage() -> list[Path]:
        # JAX rewrites the -atime file of a program on each use.
        paths = _list_files(directory, _PROGRAM_FILE)
        used_keys = {
            path.name.rpartition("-")[0]
            for path in paths
            if not _is_older(path.lstat().st_mtime, _MAX_UNUSED_DAYS)
        }
        return [path for path in paths if path.name.rpartition("-")[0] not in used_keys]

    def prune_programs() -> None:
        _delete_under_lock(directory / _PROGRAMS_LOCK, list_garbage)

    return _Item("compiled programs", "", _list_files(directory, _PROGRAM_FILE), prune_programs)


def _list_bucket_copies(root: Path, origins: list[Path]) -> Iterator[_Item]:
    """Yields the copies under `root`. Those that contain one of `origins` are not pruned."""
    for directory in _list_children(root, _DIGEST):
        lock_paths = _list_files(
            directory, "|".join(map(re.escape, (DOWNLOAD_LOCK, _WORKDIR_LOCK)))
        )
        paths = [path for path in _list_children(directory, ".+") if path not in lock_paths]
        if not lock_paths or len(paths) != 1 or paths[0].is_symlink():
            continue  # not the layout that `Mirror` writes
        item = _Item("bucket copies", paths[0].name, paths)
        if not any(origin.is_relative_to(directory) for origin in origins):
            item = item._replace(prune=functools.partial(_delete_copy, paths[0], lock_paths))
        yield item


def _delete_copy(path: Path, lock_paths: list[Path]) -> None:
    root = path.parent.parent
    with contextlib.ExitStack() as stack:
        stack.enter_context(_lock_without_waiting(root / PRUNE_LOCK))  # blocks new processes
        for lock_path in (*_list_files(root, rf"{re.escape(USAGE_LOCK_PREFIX)}\d+"), *lock_paths):
            stack.enter_context(_lock_without_waiting(lock_path))
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _list_listings(root: Path) -> Iterator[_Item]:
    placeholders, labels = root / PLACEHOLDERS_DIRECTORY, root / LABELS_DIRECTORY
    if _list_files(placeholders, re.escape(PLACEHOLDERS_LOCK)):
        yield _Item("listings", "bucket datasets", [placeholders])
    partial_files = _list_files(labels, rf"{_PARTIAL}\.json")

    def prune_labels() -> None:
        for path in partial_files:
            if _is_older(path.lstat().st_mtime, _MAX_PARTIAL_FILE_DAYS):
                path.unlink()

    paths = [*_list_files(labels, rf"{_DIGEST}\.json"), *partial_files]
    yield _Item("listings", "TFDS labels", paths, prune_labels)


def _delete_under_lock(lock_path: Path, list_garbage: Callable[[], list[Path]]) -> None:
    """Deletes the files that `list_garbage` returns while `lock_path` is held."""
    if list_garbage():  # otherwise there is no reason to take the lock
        with _lock_without_waiting(lock_path):
            for path in list_garbage():
                path.unlink()


@contextlib.contextmanager
def _lock_without_waiting(path: Path) -> Iterator[None]:
    """Holds the lock on `path`, or raises an OSError if another process may be using it."""
    if path.is_symlink():
        raise OSError(f"{path.name} is a symbolic link")
    with lock_file(path, raise_contention_error) as is_locked:
        if not is_locked:
            raise OSError("the file system has no locks")
        yield


def _list_children(directory: Path, pattern: str) -> list[Path]:
    """Returns the paths in `directory` whose names match the regex `pattern`.

    There are none if `directory` is missing, unreadable or a symbolic link.
    """
    with contextlib.suppress(OSError):
        if not directory.is_symlink():
            return sorted(path for path in directory.iterdir() if re.fullmatch(pattern, path.name))
    return []


def _list_files(directory: Path, pattern: str) -> list[Path]:
    return list(filter(_is_regular_file, _list_children(directory, pattern)))


def _is_regular_file(path: Path) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)


def _is_missing(path: str | bytes) -> bool:
    """Returns whether `path` certainly does not exist, as opposed to being inaccessible."""
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _is_older(timestamp: float, days: float) -> bool:
    return time.time() - timestamp > days * _SECONDS_PER_DAY


def _measure_paths(paths: Iterable[Path], counted_inodes: set[tuple[int, int]]) -> int:
    """Returns the allocated bytes at and under `paths`, so without the holes of sparse files.

    It skips `counted_inodes` and adds to them, so that hard links count once.
    """
    byte_count = 0
    for path in paths:
        with contextlib.suppress(OSError):  # deleted meanwhile, or unreadable
            status = path.lstat()
            if (inode := (status.st_dev, status.st_ino)) not in counted_inodes:
                counted_inodes.add(inode)
                byte_count += status.st_blocks * _BLOCK_BYTES
            if stat.S_ISDIR(status.st_mode):
                byte_count += _measure_paths(path.iterdir(), counted_inodes)
    return byte_count
