"""Copies images into class directories. A rerun replaces only unmodified copies."""

import contextlib
import logging
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from issnet_jax.base.errors import UserError
from issnet_jax.base.files import validate_free_space
from issnet_jax.base.progress import Progress
from issnet_jax.classification.predictions import Prediction
from issnet_jax.data.datasets import read_file_signature
from issnet_jax.data.sources.directories import list_directory
from issnet_jax.storage.migrations import SORTED_COPIES_FORMAT
from issnet_jax.storage.records import read_record, write_record

log = logging.getLogger(__name__)

_MANIFEST_FILE = ".issnet-sorted.json"
_MTIME_TOLERANCE_SECONDS = 2  # the timestamp resolution of FAT


class _Manifest(TypedDict):
    originals: dict[str, str]  # absolute paths, by the relative path of each copy
    deleted: NotRequired[list[str]]  # originals whose copies the user has deleted
    complete: NotRequired[bool]  # false while copies are being removed or written


def _read_manifest(directory: Path) -> dict[str, Any]:
    return read_record(
        directory / _MANIFEST_FILE,
        SORTED_COPIES_FORMAT,
        _Manifest,
        "Name another directory for --sort-into.",
    )


def list_managed_copies(directory: Path) -> list[Path]:
    """Returns the paths of all files in `directory`, which can be deleted without losing data.

    Raises:
        UserError: A file is not an unmodified copy that `write_sorted_copies` made.
    """
    if not directory.exists():
        return []
    originals = _read_manifest(directory).get("originals", {})
    listing = list_directory(directory)
    files = [file for file in (*listing.images, *listing.others) if not file.endswith("/")]
    for file in files:
        if file not in originals or not _is_unmodified_copy(
            directory / file, Path(originals[file])
        ):
            raise UserError(
                f"--sort-into: {directory / file} was added, moved or changed manually, or its "
                "original was, so the directory is left unchanged. Name another directory."
            )
    return [directory / file for file in files]


def _is_unmodified_copy(copy: Path, original: Path) -> bool:
    size, mtime_ns, _ = read_file_signature(str(copy))
    original_size, original_mtime_ns, _ = read_file_signature(str(original))
    has_same_mtime = abs(mtime_ns - original_mtime_ns) <= _MTIME_TOLERANCE_SECONDS * 10**9
    return (
        size == original_size
        and has_same_mtime
        and original.exists()
        and not copy.samefile(original)
    )


def write_sorted_copies(directory: Path, predictions: Sequence[Prediction]) -> None:
    """Copies the images of `predictions` into one subdirectory of `directory` per label.

    It replaces the previous copies, and omits images whose copies the user has deleted.
    """
    copies, manifest = list_managed_copies(directory), _read_manifest(directory)
    deleted = _find_deleted_originals(directory, manifest, copies)
    originals = {
        name: path for name, path in _assign_copy_paths(predictions).items() if path not in deleted
    }
    if omitted_count := len(predictions) - len(originals):
        log.info(
            f"--sort-into: omitting {omitted_count:,} of {len(predictions):,} images, whose copies "
            f"were deleted from {directory}. Delete that directory to copy all again."
        )

    def write_manifest(originals: dict[str, str], *, complete: bool) -> None:
        record = {"originals": originals, "deleted": sorted(deleted), "complete": complete}
        write_record(directory / _MANIFEST_FILE, SORTED_COPIES_FORMAT, record)

    write_manifest(manifest.get("originals", {}), complete=False)
    for copy in copies:
        copy.unlink()
        with contextlib.suppress(OSError):
            copy.parent.rmdir()
    validate_free_space(
        directory, sum(read_file_signature(path)[0] for path in originals.values()), "--sort-into"
    )
    write_manifest(originals, complete=False)
    with Progress("copying", len(originals), "image", brief=True) as progress:
        for copy_path, original in originals.items():
            (directory / copy_path).parent.mkdir(exist_ok=True)
            # The temporary file is hidden, so that a partial copy is not mistaken for an edit.
            Path(shutil.copy2(original, directory / ".partial")).replace(directory / copy_path)
            progress.advance()
    write_manifest(originals, complete=True)


def _find_deleted_originals(
    directory: Path, manifest: dict[str, Any], copies: Sequence[Path]
) -> set[str]:
    """Returns the originals whose copies the user has deleted, since any earlier run."""
    originals, deleted = manifest.get("originals", {}), set(manifest.get("deleted", ()))
    if not manifest.get("complete", True):  # the missing copies are due to an interrupted run
        return deleted
    if originals and not copies:  # emptying the directory resets it
        return set()
    existing_copies = set(copies)
    return deleted | {
        path for name, path in originals.items() if directory / name not in existing_copies
    }


def _assign_copy_paths(predictions: Sequence[Prediction]) -> dict[str, str]:
    """Returns each original's path by its copy's relative path. Equal names are numbered."""
    originals: dict[str, str] = {}
    name_counts: dict[str, int] = {}  # case-folded, since some file systems ignore case
    for prediction in predictions:
        stem, suffix = os.path.splitext(os.path.basename(prediction.image.name))
        copy_path = base_path = f"{_escape_directory_name(prediction.label)}/{stem}{suffix}"
        while copy_path.casefold() in name_counts:
            name_counts[base_path.casefold()] += 1
            number = name_counts[base_path.casefold()]
            copy_path = f"{base_path.removesuffix(suffix)} ({number}){suffix}"
        name_counts[copy_path.casefold()] = 1
        originals[copy_path] = os.path.abspath(prediction.image.name)
    return originals


def _escape_directory_name(label: str) -> str:
    """Escapes `label`, which may hold any character, to the name of one non-hidden directory."""
    return re.sub(r"^\.|[/\\\x00-\x1f]", lambda match: f"%{ord(match[0]):02X}", label)
