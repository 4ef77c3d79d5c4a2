"""Distinguishes a workdir's own files from a user's files of the same names, by their content."""

import re
from pathlib import Path
from typing import Any

from issnet_jax.base.errors import CorruptFileError, UserError
from issnet_jax.base.files import read_json
from issnet_jax.storage.workdir import (
    CONFIG_FILE,
    EPISODES_FILE,
    LOG_FILE,
    MISSING_TARGETS_FILE,
    RESULTS_FILE,
    STAGE_FILE,
    STAGES,
    VERSIONS_FILE,
    has_stage_record,
)

# Every release writes these keys: in the top-level object, or in each item of a list.
_IDENTIFYING_KEYS = {
    CONFIG_FILE: {"format_version", "stages", "finetune"},
    VERSIONS_FILE: {"format_version", "issnet_jax"},
    RESULTS_FILE: {"format_version"},
    EPISODES_FILE: {"format_version"},
    MISSING_TARGETS_FILE: {"format_version"},
}
_LOG_TIMESTAMP = re.compile(rb"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ")


def validate_workdir_ownership(workdir: Path) -> None:
    """Raises a `UserError` if a run in `workdir` would overwrite or delete a user's file."""
    if workdir.exists() and not workdir.is_dir():
        raise UserError(f"Invalid --workdir: {workdir} is not a directory.")
    has_run = has_stage_record(workdir)
    foreign_files = [
        name
        for name, keys in _IDENTIFYING_KEYS.items()
        if _is_foreign_json(workdir / name, keys, may_be_corrupt=has_run)
    ]
    if not has_run and _is_foreign_log(workdir / LOG_FILE):
        foreign_files.append(LOG_FILE)
    if foreign_files:
        raise UserError(
            f"A run in {workdir} would overwrite files that issnet did not write: "
            f"{', '.join(foreign_files)}. Move them, or use another --workdir."
        )
    for name in STAGES:
        path = workdir / name / STAGE_FILE
        # One key suffices, so that --restart can discard a record that has lost the others.
        if all(_is_foreign_json(path, {key}, True) for key in ("format_version", "fingerprint")):
            raise UserError(f"issnet did not write {path}. Move it, or use another --workdir.")


def _is_foreign_json(path: Path, identifying_keys: set[str], may_be_corrupt: bool) -> bool:
    """With `may_be_corrupt`, a file that is not valid JSON counts as issnet's own."""
    if not path.is_file():
        return path.exists()
    try:
        content = read_json(path)
    except CorruptFileError:
        return not may_be_corrupt and path.stat().st_size > 0
    records: list[Any] = content if isinstance(content, list) else [content]
    is_own = any(isinstance(r, dict) and identifying_keys <= r.keys() for r in records)
    return bool(content) and not is_own


def _is_foreign_log(path: Path) -> bool:
    if not path.is_file():
        return path.exists()
    with path.open("rb") as file:
        prefix = file.read(32)
    return bool(prefix) and not _LOG_TIMESTAMP.match(prefix)
