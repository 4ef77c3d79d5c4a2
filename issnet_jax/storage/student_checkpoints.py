"""Loads a student's checkpoint by its path, whether or not its stage is finished."""

import logging
from pathlib import Path
from typing import TypedDict

from pydantic import PositiveInt

from issnet_jax.base.errors import UserError
from issnet_jax.models.layers import Variables
from issnet_jax.runtime import distributed
from issnet_jax.storage.checkpoint_paths import find_stage_file, select_checkpoints
from issnet_jax.storage.migrations import STAGE_FORMAT
from issnet_jax.storage.records import read_record

log = logging.getLogger(__name__)

_ImageSizes = TypedDict(
    "_ImageSizes", {"data.image_size": PositiveInt, "data.stored_size": PositiveInt}
)


class _StudentRecord(TypedDict):
    fingerprint: _ImageSizes


@distributed.run_on_primary
def load_student_checkpoint(path: Path, description: str) -> tuple[Variables, list[int] | None]:
    """Returns a student's variables, and the image size and stored size that it was trained at.

    The sizes are None for a checkpoint that was copied out of its stage. The primary process
    selects the step, so that all processes agree on it while a training run is saving.

    Args:
        path: A stage's directory or a directory of steps, for the newest valid step; or one step.
        description: Names `path` in error messages.

    Raises:
        UserError: The checkpoint is missing, corrupt, or not a student's.
    """
    checkpoint_path, variables = _load_newest_valid(select_checkpoints(path, description))
    if "backbone" not in variables["params"]:
        raise UserError(
            f"{description}: this is a teacher's checkpoint, which has no backbone. Use a "
            "student's, in WORKDIR/student."
        )
    if not (stage_file := find_stage_file(checkpoint_path)):
        return variables, None
    hint = "Restore it, or copy the checkpoint to another directory and set the image size."
    fingerprint = read_record(stage_file, STAGE_FORMAT, _StudentRecord, hint)["fingerprint"]
    return variables, [fingerprint["data.image_size"], fingerprint["data.stored_size"]]


def _load_newest_valid(paths: list[Path]) -> tuple[Path, Variables]:
    """Returns the first of `paths` that is not corrupt. An upload may still be in progress."""
    # Orbax is slow to import.
    from issnet_jax.storage.checkpoints import CorruptCheckpointError, load_variables

    for path in paths[:-1]:
        try:
            return path, load_variables(path)
        except CorruptCheckpointError as error:
            log.warning(f"{error} Falling back to the previous checkpoint.")
    return paths[-1], load_variables(paths[-1])
