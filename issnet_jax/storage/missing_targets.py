"""absent.json: the requested targets that were not found, each with a hint on obtaining it."""

from pathlib import Path
from typing import TypedDict

from issnet_jax.base.files import remove_path
from issnet_jax.storage.migrations import MISSING_TARGETS_FORMAT
from issnet_jax.storage.records import read_record, write_record
from issnet_jax.storage.workdir import MISSING_TARGETS_FILE


class _MissingTargetsRecord(TypedDict):
    absent: dict[str, str]


def read_missing_targets(workdir: Path) -> dict[str, str]:
    """Returns the hint for each missing target that `workdir` records, by target name."""
    record = read_record(
        workdir / MISSING_TARGETS_FILE,
        MISSING_TARGETS_FORMAT,
        _MissingTargetsRecord,
        "It is safe to delete.",
    )
    return record.get("absent", {})


def record_missing_targets(
    workdir: Path, missing_targets: dict[str, str], evaluated_targets: set[str]
) -> None:
    """Adds `missing_targets`, hints by name, to `workdir`, and removes `evaluated_targets`."""
    hints = read_missing_targets(workdir) | missing_targets
    if remaining := {name: hint for name, hint in hints.items() if name not in evaluated_targets}:
        write_record(workdir / MISSING_TARGETS_FILE, MISSING_TARGETS_FORMAT, {"absent": remaining})
    else:
        remove_path(workdir / MISSING_TARGETS_FILE)
