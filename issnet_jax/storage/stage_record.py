"""stage.json: the fingerprint that a stage was started with, and whether it is finished."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from issnet_jax.base.errors import UserError
from issnet_jax.base.files import remove_path
from issnet_jax.runtime import distributed
from issnet_jax.storage.migrations import STAGE_FORMAT, fill_fingerprint, select_adopted_entries
from issnet_jax.storage.records import (
    append_recovery_hint,
    read_record,
    validate_schema,
    write_record,
)
from issnet_jax.storage.workdir import RESULT_FILES, STAGE_FILE, has_stage_record, list_stages_from

log = logging.getLogger(__name__)

# A stage's config fields, data and inputs, under the names that users know them by.
Fingerprint = Mapping[str, Any]
INIT_WEIGHTS_KEY = "the weights of student.init"

# The entries that are read as values. The others are only compared.
_FingerprintSchema = TypedDict(
    "_FingerprintSchema",
    {
        "seed": int,
        "precision": Literal["float32", "bfloat16"],
        "data.image_size": int,
        "teacher.steps": int,
        "student.epochs": float,
    },
    total=False,
)
_TeacherInputs = TypedDict("_TeacherInputs", {"seed": int, "data.image_size": int})


class _StageSchema(TypedDict):
    done: bool
    fingerprint: _FingerprintSchema
    outcome: NotRequired[dict[str, Any]]


class _TeacherRecord(TypedDict):
    fingerprint: _TeacherInputs


def describe_difference(field: str, value: object, recorded_value: object) -> str:
    """Returns a clause that says that `field` is `value`, and was recorded as `recorded_value`."""
    current, recorded = (json.dumps(x).removesuffix(".0") for x in (value, recorded_value))
    return f"{field} is {current}, but the stage was started with {recorded}"


@dataclasses.dataclass(frozen=True)
class StageRecord:
    """Reads and writes the record of one stage. Only the primary process accesses the file.

    Attributes:
        workdir: The run's directory.
        name: The name of the stage, and of its subdirectory.
        length_field: A field of the fingerprint that may increase, since nothing else depends on
            it.
        field_defaults: The values of the config fields that a fingerprint of an earlier release
            lacks.
    """

    workdir: Path
    name: str
    length_field: str = ""
    field_defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def directory(self) -> Path:
        """The stage's subdirectory of the workdir."""
        return self.workdir / self.name

    @property
    def _path(self) -> Path:
        return self.directory / STAGE_FILE

    @property
    def _recovery_hint(self) -> str:
        discarded = ", ".join(list_stages_from(self.name))
        return (
            f"Restore it, or run in {self.workdir} with --restart={self.name}, which discards "
            f"{discarded}."
        )

    @distributed.run_on_primary
    def _read_record(self) -> dict[str, Any]:
        record = read_record(self._path, STAGE_FORMAT, _StageSchema, self._recovery_hint)
        if record and self.name == "teacher":
            self._validate_record(record, _TeacherRecord)
        return record

    def _validate_record(self, record: dict[str, Any], schema: Any) -> None:
        with append_recovery_hint(self._recovery_hint):
            validate_schema(record, schema, self._path)

    @property
    def is_finished(self) -> bool:
        """Whether `finish` has been called since the stage last began."""
        return self._read_record().get("done", False)

    @property
    def fingerprint(self) -> Fingerprint:
        """The recorded fingerprint; empty if the stage has not begun."""
        recorded = self._read_record().get("fingerprint", {})
        return recorded and fill_fingerprint(recorded, self.field_defaults)

    @property
    def outcome(self) -> dict[str, Any]:
        """The arguments of `finish`. Raises a `UserError` if the stage is unfinished."""
        if not self.is_finished:
            raise UserError(f"{self.workdir} holds no finished {self.name}.")
        return self._read_record().get("outcome", {})

    def read_outcome(self, schema: Any) -> dict[str, Any]:
        """Returns `outcome`, checked against the `TypedDict` `schema`."""
        self._validate_record(outcome := self.outcome, schema)
        return outcome

    def create_corruption_error(self, reason: str) -> UserError:
        """Returns the error for a record that is corrupt for `reason`, with a recovery hint."""
        return UserError(f"{self._path} is corrupt: {reason}. {self._recovery_hint}")

    def get_exceeded_length(self, fingerprint: Fingerprint) -> float:
        """Returns the recorded value of `length_field` if `fingerprint` exceeds it, or else 0."""
        recorded_length = self.fingerprint.get(self.length_field, 0)
        return recorded_length if recorded_length < fingerprint.get(self.length_field, 0) else 0

    def list_differences(self, fingerprint: Fingerprint) -> dict[str, str]:
        """Returns a description of each entry of `fingerprint` that conflicts with the record."""
        recorded, requested = self.fingerprint, json.loads(json.dumps(fingerprint))
        if self.get_exceeded_length(fingerprint):
            del requested[self.length_field]
        recorded = recorded and {**select_adopted_entries(requested), **recorded}
        return {
            key: describe_difference(key, value, recorded.get(key))
            for key, value in requested.items()
            if recorded and recorded.get(key) != value
        }

    def validate_fingerprint(self, fingerprint: Fingerprint) -> None:
        """Raises a `UserError` if `fingerprint` conflicts with the recorded one."""
        if differences := self.list_differences(fingerprint):
            raise self.create_mismatch_error("; ".join(differences.values()))

    def is_up_to_date(self, fingerprint: Fingerprint) -> bool:
        """Returns whether the stage is finished for `fingerprint`. A conflict is a `UserError`."""
        self.validate_fingerprint(fingerprint)
        return self.is_finished and not self.get_exceeded_length(fingerprint)

    def create_mismatch_error(self, reason: str) -> UserError:
        """Returns the error for a config that conflicts with the record for `reason`."""
        return UserError(
            f"Config mismatch in {self.directory}: {reason}. Use another --workdir, or pass "
            f"--restart={self.name}, which discards {', '.join(list_stages_from(self.name))}."
        )

    def begin(self, fingerprint: Fingerprint, *, force: bool = False) -> bool:
        """Records the stage as started with `fingerprint`, and returns whether it must run.

        With `force`, a finished stage is reopened, to extend or repair its output.
        """
        distributed.validate_consistent(fingerprint)
        return self._write_start(fingerprint, force)

    @distributed.run_on_primary
    def _write_start(self, fingerprint: Fingerprint, force: bool) -> bool:
        self.validate_fingerprint(fingerprint)
        if recorded_length := self.get_exceeded_length(fingerprint):
            requested_length = fingerprint[self.length_field]
            log.info(
                f"{self.name}: {self.length_field} grows from {recorded_length:.15g} "
                f"to {requested_length:.15g}."
            )
        elif self.is_finished and not force:
            if (entries := select_adopted_entries(fingerprint)).keys() - self.fingerprint.keys():
                record = self._read_record()
                write_record(
                    self._path,
                    STAGE_FORMAT,
                    record | {"fingerprint": record["fingerprint"] | entries},
                )
            log.info(f"{self.name}: already done, in {self.directory}")
            return False
        self.validate_directory()
        write_record(self._path, STAGE_FORMAT, {"done": False, "fingerprint": fingerprint})
        return True

    @distributed.run_on_primary
    def validate_directory(self) -> None:
        """Raises a UserError for files that predate the stage, which a restart would delete."""
        if not self._path.exists() and (
            self.directory.is_file() or any(self.directory.glob("[!.]*"))
        ):
            raise UserError(
                f"{self.directory} holds files of another program. Use another --workdir."
            )

    @distributed.run_on_primary
    def finish(self, **outcome: Any) -> None:
        """Records the stage as finished, with the JSON values `outcome`."""
        write_record(
            self._path, STAGE_FORMAT, {**self._read_record(), "done": True, "outcome": outcome}
        )

    @distributed.run_on_primary
    def discard(self) -> None:
        """Deletes the stage's files.

        The record is deleted last, so that an interruption leaves only an unfinished stage.
        """
        if self._path.exists():
            with contextlib.suppress(UserError, OSError):  # a corrupt record or a full disk
                write_record(self._path, STAGE_FORMAT, {**self._read_record(), "done": False})
        if self.name == "finetune" and has_stage_record(self.workdir):
            for name in RESULT_FILES:
                remove_path(self.workdir / name)
        if not self._path.exists():
            return
        for path in [*(set(self.directory.iterdir()) - {self._path}), self.directory]:
            remove_path(path)
