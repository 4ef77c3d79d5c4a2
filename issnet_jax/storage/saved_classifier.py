"""A saved classifier: one safetensors file with its backbone, its arrays and a JSON record."""

import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
import safetensors.numpy
from flax import traverse_util

from issnet_jax.base.errors import CorruptFileError, UserError
from issnet_jax.base.files import write_atomically
from issnet_jax.models.backbone import Backbone, restore_backbone
from issnet_jax.storage.migrations import CLASSIFIER_FORMAT, VERSION_KEY
from issnet_jax.storage.records import append_recovery_hint, validate_schema

CLASSIFIER_FILE = "classifier.safetensors"
_METADATA_KEY = "issnet"
_CHECKSUM_KEY = "crc32"
_MAX_HEADER_BYTES = 100_000_000  # the limit of safetensors


class SavedClassifier(NamedTuple):
    """The content of a classifier file: its `backbone`, nested `arrays` and JSON `record`."""

    backbone: Backbone
    arrays: dict[str, Any]
    record: dict[str, Any]


class _UnverifiedParameters(TypedDict):
    model: str
    method: str
    image_size: int | None
    transductive: Any
    folds: Any
    seed: Any
    cache: Any


class _UnverifiedRecord(TypedDict):
    """The record of a file that was written before checksums."""

    parameters: _UnverifiedParameters
    method: str
    settings: NotRequired[dict[str, Any]]
    classes: list[Any]
    intensity_range: list[float] | None
    scale: float
    ordinary_distance: float
    cross_validation: dict[str, Any] | None


def _get_file_path(path: Path) -> Path:
    return path if path.name == CLASSIFIER_FILE else path / CLASSIFIER_FILE


def is_saved_classifier(path: Path) -> bool:
    """Returns whether `path` is a classifier file, or a directory that contains one."""
    return _get_file_path(path).is_file()


def has_issnet_header(directory: Path) -> bool:
    """Returns whether issnet wrote the classifier file in `directory`, corrupt arrays or not."""
    if not is_saved_classifier(directory):
        return False
    with _get_file_path(directory).open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        header = file.read(header_size) if header_size <= _MAX_HEADER_BYTES else b""
    return f'"__metadata__":{{"{_METADATA_KEY}":'.encode() in header


def validate_save_target(directory: Path) -> None:
    """Raises a UserError if saving into `directory` would replace a file of another program."""
    path = _get_file_path(directory)
    is_empty_file = path.is_file() and path.stat().st_size == 0
    if path.exists() and not is_empty_file and not has_issnet_header(path):
        raise UserError(
            f"Cannot save the classifier: issnet did not write {path}, or its header is corrupt. "
            "Move it, or name another directory."
        )


def write_classifier(directory: Path, saved: SavedClassifier) -> None:
    """Writes `saved` to the classifier file in `directory`, atomically and with a checksum."""
    validate_save_target(directory)
    arrays = traverse_util.flatten_dict(
        {**saved.arrays, "backbone": saved.backbone.variables}, sep="/"
    )
    record = {
        VERSION_KEY: CLASSIFIER_FORMAT.version,
        "backbone": saved.backbone.describe(),
        **saved.record,
    }
    # safetensors writes an array's buffer without regard to its strides.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    record[_CHECKSUM_KEY] = _compute_checksum(json.loads(json.dumps(record)), arrays)
    with write_atomically(_get_file_path(directory)) as temporary_path:
        temporary_path.write_bytes(
            safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(record)})
        )


def read_classifier(directory: Path) -> SavedClassifier:
    """Returns the classifier in `directory`, which may also be the file's own path.

    Raises:
        UserError: The file is unreadable, corrupt, or of a later format version.
    """
    path = _get_file_path(directory)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            record = json.loads((file.metadata() or {}).get(_METADATA_KEY, "null"))
            flat_arrays = {name: file.get_tensor(name) for name in list(file.keys())}
    except (OSError, ValueError, TypeError, safetensors.SafetensorError) as error:
        raise UserError(f"Cannot read the saved classifier {path}: {error}") from error
    CLASSIFIER_FORMAT.validate_version(record, path)
    with append_recovery_hint("Restore it, or fit and save the classifier again."):
        if _CHECKSUM_KEY not in record:
            return _restore_unverified(record, flat_arrays, path)
        if record.pop(_CHECKSUM_KEY) != _compute_checksum(record, flat_arrays):
            raise CorruptFileError(f"{path} is corrupt: checksum mismatch.")
    record = CLASSIFIER_FORMAT.fill_missing(CLASSIFIER_FORMAT.upgrade_record(record, path))
    arrays = traverse_util.unflatten_dict(flat_arrays, sep="/")
    backbone = Backbone.from_description(record["backbone"], arrays.pop("backbone"))
    return SavedClassifier(backbone, arrays, record)


def _compute_checksum(record: dict[str, Any], arrays: dict[str, np.ndarray]) -> int:
    """Returns the CRC-32 of `record` and of each array's name, type, shape and bytes."""
    checksum = zlib.crc32(json.dumps(record, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(json.dumps([name, array.dtype.name, array.shape]).encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return checksum


def _restore_unverified(
    record: dict[str, Any], flat_arrays: dict[str, np.ndarray], path: Path
) -> SavedClassifier:
    """Restores a file without a checksum, after checking its structure and for zeroed weights."""
    validate_schema(record, _UnverifiedRecord, path)
    record = CLASSIFIER_FORMAT.fill_missing(CLASSIFIER_FORMAT.upgrade_record(record, path))
    try:
        arrays = traverse_util.unflatten_dict(flat_arrays, sep="/")
        for name in ("backbone", "state", "examples"):
            if name not in arrays:
                raise ValueError(f"the array {name} is missing")
        for name, array in flat_arrays.items():
            if name.startswith("backbone/") and name.endswith("/kernel") and not array.any():
                raise ValueError(f"{name} is all zeros")
        backbone = restore_backbone(record.get("backbone"), arrays.pop("backbone"))
    except (ValueError, TypeError) as error:
        raise CorruptFileError(f"{path} is corrupt: {error}.") from error
    return SavedClassifier(backbone, arrays, record)
