"""results.json: one record for each model, target, method, its settings, way and shot."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from issnet_jax.base.errors import CorruptFileError
from issnet_jax.base.files import read_json, write_json
from issnet_jax.storage.migrations import RESULT_FORMAT
from issnet_jax.storage.records import append_recovery_hint, validate_schema

ResultRecord = dict[str, Any]
_IDENTITY_KEYS = (
    "model",
    "image_size",
    "stored_size",
    "precision",
    "target",
    "method",
    "settings",
    "n_way",
    "n_shot",
)
_RECOVERY_HINT = "Delete it: a run then rebuilds its own results from the stored scores."


class _ResultSchema(TypedDict):
    model: str
    weights: str
    image_size: int
    stored_size: int
    precision: NotRequired[Literal["float32", "bfloat16"]]
    target: str
    n_way: int
    n_shot: int
    method: str
    settings: dict[str, Any]
    transductive: bool
    accuracy: float
    episodes: list[float]
    confusion: NotRequired[dict[str, dict[str, int]]]
    published: NotRequired[str]


def format_method_label(record: ResultRecord) -> str:
    """Returns the method of `record` with a suffix for DA and LP, such as finetune+DA+LP."""
    flag_suffixes = {"augment": "+DA", "propagate": "+LP"}
    suffix = "".join(text for key, text in flag_suffixes.items() if record["settings"].get(key))
    return record["method"] + suffix


def read_results(path: Path) -> list[ResultRecord]:
    """Returns the records in `path`; empty if there is no such file.

    Raises:
        CorruptFileError: A record violates the schema, or is inconsistent.
    """
    with append_recovery_hint(_RECOVERY_HINT):
        stored = read_json(path) if path.exists() else []
        stored = stored if isinstance(stored, list) else [None]
        stored = [RESULT_FORMAT.upgrade_record(record, path) for record in stored]
        validate_schema(stored, list[_ResultSchema], path)
        for index, record in enumerate(stored):
            if not _has_consistent_accuracy(record):
                raise CorruptFileError(
                    f"{path} is corrupt: [{index}].accuracy is not the mean of its episodes."
                )
    return list(map(RESULT_FORMAT.fill_missing, stored))


def _has_consistent_accuracy(record: ResultRecord) -> bool:
    accuracies = record["episodes"]
    return bool(accuracies) and math.isclose(
        record["accuracy"], sum(accuracies) / len(accuracies), abs_tol=1e-5
    )


def record_result(path: Path, record: ResultRecord) -> None:
    """Adds `record` to the file `path`, replacing any record of the same evaluation."""
    records = read_results(path)
    indices = [
        i for i, old in enumerate(records) if all(old[k] == record[k] for k in _IDENTITY_KEYS)
    ]
    if indices:
        records[indices[0]] = record
    else:
        records.append(record)
    write_json(path, records)


def is_superseded(old: ResultRecord, new: ResultRecord) -> bool:
    """Returns whether `old` is the same evaluation as `new`, by another extension version."""
    is_same_evaluation = all(old[key] == new[key] for key in _IDENTITY_KEYS if key != "settings")
    return is_same_evaluation and old["settings"].get("version") != new["settings"].get("version")


def archive_results(
    path: Path, is_outdated: Callable[[ResultRecord], bool], archive_path: Path
) -> int:
    """Moves records from `path` to `archive_path` if `is_outdated`, and returns their count."""
    records = read_results(path)
    outdated = [record for record in records if is_outdated(record)]
    for record in outdated:
        record_result(archive_path, record)
    if outdated:
        write_json(path, [record for record in records if not is_outdated(record)])
    return len(outdated)
