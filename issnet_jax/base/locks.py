"""File locks that end with their process, on file systems that may not support them."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator
from pathlib import Path

_UNSUPPORTED_ERRNOS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextlib.contextmanager
def lock_file(path: Path, on_contention: Callable[[], None] = lambda: None) -> Iterator[bool]:
    """Holds an exclusive flock on `path`, which is created if needed and never deleted.

    Args:
        path: The lock file. Its directory must exist.
        on_contention: Called before waiting for another process or thread. It may raise instead.

    Yields:
        False if the file system has no locks, as on some clusters. The block then runs unlocked.
    """
    from filelock import lock_descriptor  # slow to import, and `--help` imports this module

    # `filelock.FileLock` needs write access to another user's file, and where flock is missing it
    # falls back to a marker file that outlives a killed process. NFS locks need write access.
    with path.open("r" if path.exists() and not os.access(path, os.W_OK) else "a") as file:
        is_locked = True
        try:
            if not lock_descriptor(file.fileno(), blocking=False):
                on_contention()
                lock_descriptor(file.fileno())
        except OSError as error:
            if error.errno not in _UNSUPPORTED_ERRNOS:
                raise
            is_locked = False
        yield is_locked


def raise_contention_error() -> None:
    """Raises BlockingIOError. As the `on_contention` of `lock_file`, it prevents waiting."""
    raise BlockingIOError(errno.EWOULDBLOCK, "in use by another process")
