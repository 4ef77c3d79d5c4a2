"""Local copies of workdirs and models on Google Cloud Storage.

Other modules then see ordinary files, which they can memory-map, lock and rename.
"""

import contextlib
import fnmatch
import functools
import itertools
import os
import posixpath
import re
from pathlib import Path

from issnet_jax.base import gcs
from issnet_jax.base.errors import UserError
from issnet_jax.base.files import create_cache_directory, get_cache_directory, validate_free_space
from issnet_jax.base.gcs import ObjectInfo
from issnet_jax.base.hashing import compute_digest
from issnet_jax.base.locks import lock_file, raise_contention_error
from issnet_jax.base.parallel import map_parallel
from issnet_jax.base.progress import Progress

BUCKETS_DIRECTORY = "buckets"  # in the cache. It has a subdirectory per URL and purpose
DOWNLOAD_LOCK = ".copying"  # next to a copy
# In `BUCKETS_DIRECTORY`. `issnet cache --prune` holds the former, and tests the latter.
PRUNE_LOCK, USAGE_LOCK_PREFIX = ".pruning", ".in-use-"

_usage_locks = contextlib.ExitStack()  # held until the process exits


def is_url(location: object) -> bool:
    """Returns whether `location` is a gs:// URL."""
    return isinstance(location, str) and location.startswith(gcs.SCHEME)


def fetch_local_copy(location: str | Path, only: tuple[str, ...] = ("*",)) -> Path:
    """Returns `location` if it is a local path, and for a URL an up-to-date copy for reading.

    Files are downloaded if they match a shell pattern in `only`. Raises a UserError if there
    is no object at the URL.
    """
    if not is_url(location):
        return Path(location).expanduser()
    mirror = Mirror(str(location), "read")
    with lock_file(mirror.directory.parent / DOWNLOAD_LOCK):  # a host may run several processes
        if not mirror.pull(only):
            raise UserError(
                f"There is nothing at {location}: the bucket has no such object or prefix."
            )
    return mirror.directory


def is_local_copy(path: Path) -> bool:
    """Returns whether `fetch_local_copy` made `path`."""
    return path.parent.parent == _get_root()


class Mirror:
    """The file or directory at `url`, and its copy under $ISSNET_CACHE, one per `purpose`."""

    def __init__(self, url: str, purpose: str) -> None:
        self._url, self._root = url, gcs.parse_url(url)
        self.directory = self._get_copy_path(purpose)
        create_cache_directory(self.directory.parent)
        _acquire_usage_lock(_get_root())

    def pull(self, only: tuple[str, ...] = ("*",), deferred: str = "") -> bool:
        """Synchronizes the copy with the bucket, for files that match a shell pattern in `only`.

        Files that match the shell pattern `deferred` are not downloaded, and so are either current
        or missing. Returns whether the bucket has any object at the URL.
        """
        is_requested = re.compile("|".join(map(fnmatch.translate, only))).match
        objects = {name: info for name, info in gcs.list_objects(self._root).items() if info}
        requested = {name: info for name, info in objects.items() if not name or is_requested(name)}
        for path in sorted(self.directory.rglob("*"), reverse=True):
            name = path.relative_to(self.directory).as_posix()
            if is_requested(name) and name not in requested:
                with contextlib.suppress(OSError):  # a directory that is not empty
                    path.rmdir() if path.is_dir() else path.unlink()
        stale_names = [name for name, info in requested.items() if not self._reuse_file(name, info)]
        stale_names = [
            name for name in stale_names if not (name and fnmatch.fnmatchcase(name, deferred))
        ]
        byte_count = sum(requested[name].size for name in stale_names)
        validate_free_space(
            self.directory.parent, byte_count, f"The copy of {self._url} ($ISSNET_CACHE)"
        )

        def download_file(name: str) -> None:
            path = self.directory / name
            gcs.download_object(self._get_key(path), path, requested[name].size)
            _mark_current(path, requested[name])

        with Progress(f"copying {self._url}", len(stale_names), "file", brief=True) as progress:
            for _ in map_parallel(download_file, stale_names, gcs.TRANSFER_THREADS):
                progress.advance()
        return bool(objects)

    def push(self, path: Path) -> None:
        """Uploads the file or directory `path`, which is in the copy."""

        def upload_file(file: Path) -> None:
            gcs.upload_object(file, self._get_key(file))

        files = [file for file in (path, *path.rglob("*")) if file.is_file()]
        if not files:
            return
        list(map_parallel(upload_file, files, gcs.TRANSFER_THREADS))
        uploaded = {
            path / name: info for name, info in gcs.list_by_prefix(self._get_key(path)).items()
        }
        for file in files:
            if info := uploaded.get(file):
                _mark_current(file, info)

    def delete(self, path: Path) -> None:
        """Deletes the bucket's objects for the file or directory `path`, which is in the copy."""
        listing = gcs.list_by_prefix(self._get_key(path))
        keys = [self._get_key(path / name) for name, info in listing.items() if info]
        list(map_parallel(gcs.delete_object, keys, gcs.TRANSFER_THREADS))

    def _get_copy_path(self, purpose: str) -> Path:
        directory = _get_root() / compute_digest(self._root, purpose)
        return directory / posixpath.basename(self._root)

    def _get_key(self, path: Path) -> str:
        return posixpath.join(self._root, *path.relative_to(self.directory).parts)

    def _reuse_file(self, name: str, info: ObjectInfo) -> bool:
        """Returns whether the file `name` now equals its object `info`, without a download.

        A file that this host uploaded is linked, so that D_al is on its disk only once.
        """
        path, uploaded_path = self.directory / name, self._get_copy_path("write") / name
        if _is_current(path, info):
            return True
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # not overwritten, since another process may have it mapped
        if _is_current(uploaded_path, info):
            with contextlib.suppress(OSError):  # a file system without hard links
                path.hardlink_to(uploaded_path)
        return path.exists()


def _get_root() -> Path:
    return get_cache_directory().absolute() / BUCKETS_DIRECTORY


@functools.cache
def _acquire_usage_lock(root: Path) -> None:
    """Protects the copies under `root` from pruning until this process exits.

    A run opens the files of a copy long after it has released the download lock. Each process
    takes the first free lock file, since filelock has no shared flock.
    """
    with contextlib.suppress(PermissionError), lock_file(root / PRUNE_LOCK):
        for index in itertools.count():
            with contextlib.suppress(BlockingIOError):
                path = root / f"{USAGE_LOCK_PREFIX}{index}"
                _usage_locks.enter_context(lock_file(path, raise_contention_error))
                return


def _is_current(path: Path, info: ObjectInfo) -> bool:
    return path.is_file() and (path.stat().st_size, path.stat().st_mtime_ns) == info


def _mark_current(path: Path, info: ObjectInfo) -> None:
    os.utime(path, ns=(info.mtime_ns, info.mtime_ns))
