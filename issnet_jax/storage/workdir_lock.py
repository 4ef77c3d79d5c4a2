"""Acquires a workdir for one run: locks it, mirrors its bucket and removes temporary files."""

import contextlib
import logging
import uuid
from collections.abc import Iterator
from pathlib import Path

from issnet_jax.base.buckets import Mirror, is_url
from issnet_jax.base.errors import UserError
from issnet_jax.base.files import TEMPORARY_PREFIX, remove_path, replicate_writes
from issnet_jax.base.locks import lock_file
from issnet_jax.runtime import distributed
from issnet_jax.storage.ownership import validate_workdir_ownership
from issnet_jax.storage.workdir import STAGES

log = logging.getLogger(__name__)


@contextlib.contextmanager
def lock_workdir(location: str | Path) -> Iterator[Path]:
    """Yields the locked local directory: `location`, or a mirror of it if it is a URL.

    The primary process's writes to a mirror are uploaded immediately, and so in the same order.

    Raises:
        UserError: Another run holds the lock, a user's file would be overwritten, or the processes
            do not share the directory.
    """
    purpose = "write" if distributed.is_primary() else "read"
    mirror = Mirror(str(location), purpose) if is_url(location) else None
    workdir = mirror.directory if mirror else Path(location)

    @distributed.run_on_primary
    def acquire_workdir() -> None:
        if not mirror:  # before the lock file is created
            validate_workdir_ownership(workdir)
        stack.enter_context(_hold_lock(workdir, location))
        if mirror:
            log.info(f"Working in {workdir}, and writing through to {location}.")
            mirror.pull(deferred="stylized/*.npy")  # D_al is fetched by the stage that reads it
            validate_workdir_ownership(workdir)
            stack.enter_context(replicate_writes(mirror))
        _remove_temporary_files(workdir)

    with contextlib.ExitStack() as stack:
        acquire_workdir()
        if mirror:
            workdir.mkdir(exist_ok=True)
        elif distributed.get_process_count() > 1:
            _validate_shared_directory(workdir)
        yield workdir


@contextlib.contextmanager
def _hold_lock(workdir: Path, location: str | Path) -> Iterator[None]:
    """Excludes other runs from `workdir`. The lock is released if this process exits."""

    def refuse_second_run() -> None:
        raise UserError(f"Another run is using {location}.") from None

    workdir.mkdir(parents=True, exist_ok=True)
    directory = (
        workdir.parent if is_url(location) else workdir
    )  # a pull would delete it in the copy
    with lock_file(directory / ".lock", refuse_second_run) as is_locked:
        if not is_locked:
            log.warning(f"{workdir} cannot be locked. Start no other run in it.")
        yield


def _remove_temporary_files(workdir: Path) -> None:
    """Removes the temporary files that a killed run left in `workdir`."""
    for name in STAGES:
        for path in list((workdir / name).rglob(f"{TEMPORARY_PREFIX}*")):
            remove_path(path)
    for suffix in (".json", "-drawn", *(f"-{name}" for name in STAGES)):
        for path in workdir.glob(f"{TEMPORARY_PREFIX}*{suffix}"):
            remove_path(path)


def _validate_shared_directory(workdir: Path) -> None:
    """Raises a `UserError` unless all processes share `workdir`, from which they read D_al."""
    probe_path = workdir / distributed.all_gather(f"{TEMPORARY_PREFIX}{uuid.uuid4().hex}.json")[0]
    distributed.run_on_primary(probe_path.touch)()
    is_visible = distributed.all_gather(probe_path.exists())
    distributed.run_on_primary(probe_path.unlink)()
    if not all(is_visible):
        raise UserError(
            f"Process {is_visible.index(False)} does not see the same {workdir} as process 0. "
            "Set --workdir to a directory that all hosts share, or to gs://BUCKET/DIRECTORY."
        )
