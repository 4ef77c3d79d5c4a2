"""The layout of checkpoint directories, and the paths that name one. It does not import Orbax."""

import os
import re
from pathlib import Path

from issnet_jax.base.buckets import fetch_local_copy, is_url
from issnet_jax.base.errors import UserError
from issnet_jax.storage.workdir import STAGE_FILE, has_stage_record

CHECKPOINTS_DIRECTORY = "checkpoints"  # in a training stage's directory, with one child per step
CHECKSUMS_FILE = "checksums.json"
METADATA_FILE = "_CHECKPOINT_METADATA"

_STEP_PATTERNS = (CHECKSUMS_FILE, METADATA_FILE, "commit_success.txt", "variables/*", "opt_state/*")
_STAGE_PATTERNS = (STAGE_FILE, f"{CHECKPOINTS_DIRECTORY}/*")
_URL_IN_STAGE = re.compile(
    rf"(?P<stage>gs://.+/(?:student|teacher))/(?P<name>{CHECKPOINTS_DIRECTORY}(?:/\d+)?)/*"
)


def list_checkpoints(directory: Path) -> list[Path]:
    """Returns the children of `directory` that are named by a step, newest first."""
    paths = [path for path in directory.glob("*") if path.name.isdecimal()]
    return sorted(paths, key=lambda path: -int(path.name))


def fetch_with_checkpoints(location: str | Path, patterns: tuple[str, ...]) -> Path:
    """Returns the local path of `location`, which is a path or a URL.

    For a URL, the copy has the files that match `patterns`, and any checkpoints that it names. A
    URL within a stage's checkpoints is copied with the stage record and the other steps.
    """
    if is_url(location) and (match := _URL_IN_STAGE.fullmatch(str(location))):
        return fetch_local_copy(match["stage"], only=_STAGE_PATTERNS) / match["name"]
    in_steps = [f"[0-9]*/{pattern}" for pattern in _STEP_PATTERNS]
    return fetch_local_copy(location, (*patterns, *_STAGE_PATTERNS, *_STEP_PATTERNS, *in_steps))


def is_checkpoint_path(path: Path) -> bool:
    """Returns whether `path` names a stage's directory, a directory of steps, or one step.

    A step that does not exist counts if its parent is a directory of steps.
    """
    if path.is_file() or has_stage_record(path):  # a workdir can have any name
        return False
    return (
        _is_checkpoint(path)
        or _is_steps_directory(path)
        or _is_steps_directory(path / CHECKPOINTS_DIRECTORY)
        or (path.name.isdecimal() and _is_steps_directory(path.parent))
    )


def select_checkpoints(path: Path, description: str) -> list[Path]:
    """Returns the checkpoints that `path` names, newest first.

    Args:
        path: A path for which `is_checkpoint_path` is true.
        description: Names `path` in error messages.

    Raises:
        UserError: There is no such checkpoint.
    """
    if _is_checkpoint(path):
        return [path]
    if paths := _list_saved_steps(path / CHECKPOINTS_DIRECTORY) or _list_saved_steps(path):
        return paths
    if path.name.isdecimal() and (siblings := _list_saved_steps(path.parent)):
        steps = ", ".join(sibling.name for sibling in reversed(siblings))
        raise UserError(
            f"{description}: there is no checkpoint of step {path.name}. Training keeps only the "
            f"newest checkpoints; the available steps are {steps}."
        )
    raise UserError(f"{description}: no checkpoint has been saved there.")


def find_stage_file(checkpoint_path: Path) -> Path | None:
    """Returns the record of the stage that contains `checkpoint_path`, or None for a copy."""
    # A symbolic link may lead into a stage's directory, or out of it.
    for path in (Path(os.path.abspath(checkpoint_path)), checkpoint_path.resolve()):
        stage_file = path.parent.parent / STAGE_FILE
        if path.parent.name == CHECKPOINTS_DIRECTORY and stage_file.exists():
            return stage_file
    return None


def _is_checkpoint(path: Path) -> bool:
    return (path / METADATA_FILE).exists() or (path / CHECKSUMS_FILE).exists()


def _list_saved_steps(directory: Path) -> list[Path]:
    return list(filter(_is_checkpoint, list_checkpoints(directory)))


def _is_steps_directory(path: Path) -> bool:
    is_in_stage = path.name == CHECKPOINTS_DIRECTORY and (path.parent / STAGE_FILE).exists()
    return is_in_stage or bool(_list_saved_steps(path))
