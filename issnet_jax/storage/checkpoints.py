"""Checkpoints. The only importer of Orbax.

A step's directory has two items, `variables` and `opt_state`, so that weights load separately.
Every process holds the whole state, so only the primary process writes and reads it, as NumPy
arrays: a checkpoint is independent of the device topology.
"""

import json
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import v1

from issnet_jax.base.errors import CorruptFileError, UserError, get_first_line
from issnet_jax.base.files import (
    create_sibling_directory,
    publish_path,
    remove_path,
    validate_free_space,
)
from issnet_jax.base.hashing import compute_file_digest
from issnet_jax.models.layers import Variables
from issnet_jax.steps.state import TrainState
from issnet_jax.storage.checkpoint_paths import CHECKSUMS_FILE, METADATA_FILE, list_checkpoints
from issnet_jax.storage.migrations import CHECKPOINT_FORMAT

log = logging.getLogger(__name__)

_MAX_CHECKPOINTS = 2
_MAX_INDEX_BYTES_PER_ARRAY = 4096
_CORRUPTION_ERRORS = (CorruptFileError, FileNotFoundError, json.JSONDecodeError, UnicodeError)
_TENSORSTORE_CORRUPTION_CODES = ("NOT_FOUND", "DATA_LOSS", "OUT_OF_RANGE")


class CorruptCheckpointError(CorruptFileError):
    """The checkpoint in `path` has a missing or modified file, which `reason` describes."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"The checkpoint {path} is missing or corrupt: {reason}.")


class Checkpoints:
    """Saves and restores the newest states of one training run, in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory.absolute()  # Orbax rejects a relative path
        self._corrupt_paths: list[Path] = []

    def restore(self, template: TrainState) -> TrainState | None:
        """Returns the newest valid state, in the structure of `template`; None if there is none."""
        for path in list_checkpoints(self._directory):
            try:
                items = _load_items(path, _get_items(template))
                return template.replace(step=np.int32(path.name), **items)
            except CorruptCheckpointError as error:
                self._corrupt_paths.append(path)
                # An interrupted save corrupts only one.
                if len(self._corrupt_paths) >= _MAX_CHECKPOINTS:
                    raise UserError(
                        f"{error} The newer checkpoint is also corrupt. Pass --restart to train "
                        "from the start."
                    ) from error
                log.warning(f"{error} Falling back to the previous checkpoint.")
        return None

    def save(self, state: TrainState) -> None:
        """Writes `state`, and deletes older checkpoints only after the write is complete."""
        path, items = self._directory / str(state.step), _get_items(state)
        while self._corrupt_paths:
            remove_path(self._corrupt_paths.pop())
        # On a full disk, Orbax would log many tracebacks.
        byte_count = sum(
            leaf.nbytes + _MAX_INDEX_BYTES_PER_ARRAY for leaf in jax.tree.leaves(items)
        )
        validate_free_space(
            self._directory, byte_count, f"Earlier checkpoints are kept, but step {path.name}"
        )
        with create_sibling_directory(path) as temporary_path:
            try:
                _write_items(temporary_path / path.name, items)
            except Exception as error:  # TensorStore has no specific exception types
                raise UserError(
                    f"Cannot save {path}: {get_first_line(error)}. Earlier checkpoints are kept."
                ) from error
            (temporary_path / path.name).rename(path)
        # The checksums are uploaded first, so that an interrupted upload fails verification.
        for child in sorted(path.iterdir(), key=lambda child: child.name != CHECKSUMS_FILE):
            publish_path(child)
        for older_path in list_checkpoints(self._directory)[_MAX_CHECKPOINTS:]:
            remove_path(older_path)


def load_variables(path: Path) -> Variables:
    """Returns the variables of the checkpoint in `path`, as NumPy arrays."""
    return _load_items(path.absolute())["variables"]


def _get_items(state: TrainState) -> dict[str, Any]:
    return {"variables": state.variables, "opt_state": state.opt_state}


def _write_items(path: Path, items: dict[str, Any]) -> None:
    """Writes `items` and their checksums. It avoids `v1`, whose save needs every process."""
    index = jax.process_index()
    single_process = ocp.options.MultiprocessingOptions(
        primary_host=index, active_processes={index}
    )
    registry = ocp.handlers.DefaultCheckpointHandlerRegistry()
    for name in items:
        item_handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=single_process)
        registry.add(name, ocp.args.PyTreeSave, item_handler)
    options = ocp.CompositeOptions(multiprocessing_options=single_process)
    handler = ocp.CompositeCheckpointHandler(handler_registry=registry, composite_options=options)
    arguments = ocp.args.Composite(**{n: ocp.args.PyTreeSave(item) for n, item in items.items()})
    with ocp.Checkpointer(handler, multiprocessing_options=single_process) as checkpointer:
        checkpointer.save(path, args=arguments, custom_metadata=CHECKPOINT_FORMAT.add_version({}))
    files = [file for file in path.rglob("*") if file.is_file()]
    checksums = {file.relative_to(path).as_posix(): compute_file_digest(file) for file in files}
    (path / CHECKSUMS_FILE).write_text(json.dumps(checksums, indent=1))


def _verify_checksums(path: Path) -> bool:
    """Raises `CorruptCheckpointError` if a file in `path` is missing or modified.

    Returns False if there are no checksums. It runs before Orbax, which logs many warnings for a
    corrupt file.
    """
    try:
        checksums = dict(json.loads((path / CHECKSUMS_FILE).read_bytes()))
    except FileNotFoundError:
        return False
    except (ValueError, TypeError) as error:
        raise CorruptCheckpointError(path, f"{CHECKSUMS_FILE} is corrupt") from error
    for name, expected in checksums.items():
        _validate_exists(path, name)
        if compute_file_digest(path / name) != expected:
            raise CorruptCheckpointError(path, f"{name} has a checksum mismatch")
    return True


def _validate_exists(path: Path, name: str) -> None:
    try:
        (path / name).stat()  # `exists` would also be False on a permission error
    except FileNotFoundError as error:
        raise CorruptCheckpointError(path, f"{name} is missing") from error


def _is_corrupt_file_error(error: BaseException | None) -> bool:
    """Returns whether `error`, or one that led to it, reports a missing or unparsable file."""
    return error is not None and (
        isinstance(error, _CORRUPTION_ERRORS)
        or str(error).startswith(_TENSORSTORE_CORRUPTION_CODES)
        or _is_corrupt_file_error(error.__cause__ or error.__context__)
    )


def _read_items(path: Path, template: dict[str, Any] | None) -> dict[str, Any]:
    context = v1.Context()
    # Unlike the API that saves, v1 uses the distributed process id.
    context.multiprocessing.primary_host = v1.multihost.process_index()
    context.multiprocessing.active_processes = {v1.multihost.process_index()}
    with context:
        stored = v1.checkpointables_metadata(path)
        record: Any = stored.custom_metadata
        CHECKPOINT_FORMAT.validate_version(record, path)
        template = template or {"variables": stored.metadata["variables"]}
        template = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), template)
        return v1.load_checkpointables(path, template)


def _load_items(path: Path, template: dict[str, Any] | None = None) -> dict[str, Any]:
    """Returns the items of `template`, or else the variables in their stored shapes.

    Only corrupt files raise `CorruptCheckpointError`, since the caller then discards `path`.
    """
    is_verified = _verify_checksums(path)
    if not is_verified:  # Orbax would misidentify the checkpoint's layout
        _validate_exists(path, METADATA_FILE)
        for item_name in template or ["variables"]:
            _validate_exists(path, f"{item_name}/_METADATA")
    try:
        return _read_items(path, template)
    except Exception as error:  # Orbax raises a bare Exception for an array that it cannot read
        if not is_verified and _is_corrupt_file_error(error):
            raise CorruptCheckpointError(path, get_first_line(error)) from error
        if isinstance(error, UserError):
            raise
        raise UserError(
            f"Cannot load the checkpoint {path}: {get_first_line(error)}. No corrupt file was "
            "found, so it is kept."
        ) from error
