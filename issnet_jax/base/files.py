"""Atomic file operations, their replication to a bucket, and the cache directory."""

import contextlib
import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from issnet_jax.base.errors import CorruptFileError, UserError

TEMPORARY_PREFIX = ".partial-"  # of a path that is being written or deleted


class Replica(Protocol):
    """A second storage location for the files under `directory`."""

    directory: Path

    def push(self, path: Path) -> None:
        """Copies the file or directory `path` to the replica."""

    def delete(self, path: Path) -> None:
        """Deletes the file or directory `path` from the replica."""


_replicas: list[Replica] = []


def get_cache_directory() -> Path:
    """Returns $ISSNET_CACHE, by default ~/.cache/issnet, without creating it."""
    return Path(os.environ.get("ISSNET_CACHE") or "~/.cache/issnet").expanduser()


def create_cache_directory(directory: Path) -> Path:
    """Returns `directory`, under `get_cache_directory()`, once it exists and is writable."""
    if not is_writable_directory(directory):
        raise UserError(
            f"Cannot write to the cache {directory}. Set ISSNET_CACHE to a writable directory."
        )
    return directory


def is_writable_directory(directory: Path) -> bool:
    """Creates `directory` if possible, and returns whether files can be created in it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno not in (errno.EROFS, errno.EACCES, errno.EPERM):
            raise
    return os.access(directory, os.W_OK | os.X_OK)


@contextlib.contextmanager
def replicate_writes(replica: Replica) -> Iterator[None]:
    """Applies `write_atomically`, `publish_path` and `remove_path` to `replica` in the block."""
    _replicas.append(replica)
    try:
        yield
    finally:
        _replicas.remove(replica)


def publish_path(path: Path) -> None:
    """Copies the file or directory `path` to its replicas, as `write_atomically` does."""
    for replica in _replicas:
        if path.is_relative_to(replica.directory):
            replica.push(path)


def remove_path(path: Path) -> None:
    """Deletes the file or directory `path`, if it exists, locally and from its replicas."""
    for replica in _replicas:
        if path.is_relative_to(replica.directory):
            replica.delete(path)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path.rename(_generate_temporary_path(path)))  # a kill leaves all or nothing
    else:
        path.unlink(missing_ok=True)


def _generate_temporary_path(path: Path) -> Path:
    return path.with_name(
        f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:8]}-{path.name.removeprefix(TEMPORARY_PREFIX)}"
    )


@contextlib.contextmanager
def create_sibling_directory(path: Path) -> Iterator[Path]:
    """Yields a new temporary directory next to `path`, and deletes it after the block."""
    temporary_path = _generate_temporary_path(path)
    temporary_path.mkdir(parents=True)
    try:
        yield temporary_path
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` if the block raises no exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = _generate_temporary_path(path)
    try:
        yield temporary_path
        with temporary_path.open("rb") as file:  # or a power loss could leave `path` empty
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        if error.filename not in (None, str(temporary_path)):
            raise
        raise OSError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        temporary_path.unlink(missing_ok=True)
    publish_path(path)


def write_json(path: Path, value: Any) -> None:
    """Writes `value` to `path` atomically. A list has one item per line, to stay compact."""
    if isinstance(value, list):
        text = "[\n" + ",\n".join(json.dumps(item) for item in value) + "\n]"
    else:
        text = json.dumps(value, indent=1)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text + "\n")


def read_json(path: Path) -> Any:
    """Returns the JSON value in `path`.

    Raises a CorruptFileError if the file is malformed, and a UserError if it cannot be read.
    """
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path} as JSON: {error}") from error
    except (ValueError, RecursionError) as error:
        raise CorruptFileError(f"Cannot read {path} as JSON: {error}.") from error


def validate_free_space(directory: Path, byte_count: int, description: str) -> None:
    """Creates `directory`, and raises a UserError unless it has `byte_count` bytes free.

    `description` names what needs the space, as the subject of the error message.
    """
    directory.mkdir(parents=True, exist_ok=True)
    free_bytes = shutil.disk_usage(directory).free
    if byte_count > free_bytes:
        unit_bytes, unit_name = (1e9, "GB") if byte_count >= 1e8 else (1e6, "MB")
        required, available = (
            f"{count / unit_bytes:.1f} {unit_name}" for count in (byte_count, free_bytes)
        )
        raise UserError(f"{description} needs {required}, and {directory} has {available} free.")
