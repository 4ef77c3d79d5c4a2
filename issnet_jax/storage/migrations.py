"""The version of each stored format, and the rules for reading files of earlier releases.

A new optional key needs no new version: give its value in the format's `fill_missing`. Any other
change appends a function to the format's `upgrades`, which raises its version by one.
"""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from issnet_jax.base.errors import CorruptFileError, UserError
from issnet_jax.data.images.legacy_decoder import LEGACY_DECODER_VERSION

type Record = dict[str, Any]

VERSION_KEY = "format_version"
# Followed by an extension's name, in a fingerprint.
IMPORTS_PREFIX = "the imports of "
_UNRECORDED_PRECISION = "float32"
# A fingerprint that lacks a config field had its default, except for the fields listed here.
# Changing the default of a fingerprinted field therefore adds its previous default.
_UNRECORDED_FIELDS = {
    "precision": _UNRECORDED_PRECISION,
    "finetune.query_concentration": 0.0,  # for reports, which read fingerprints without a config
}
# The teacher fields of `small`: the value in workdirs without a residual teacher, and the current.
_SMALL_TEACHER_VALUES = {
    "teacher.residual": (False, True),
    "teacher.min_contrast": (0.0, 0.6),
    "teacher.steps": (800, 300),
    "teacher.style_weight": (250.0, 200.0),
}


@dataclasses.dataclass(frozen=True)
class Format:
    """One kind of stored record.

    Attributes:
        upgrades: Item i converts a record of version i + 1 to version i + 2.
        fill_missing: Adds the optional keys that a valid record of the current version lacks.
    """

    upgrades: tuple[Callable[[Record], Record], ...] = ()
    fill_missing: Callable[[Record], Record] = dict

    @property
    def version(self) -> int:
        """The version that this release writes."""
        return len(self.upgrades) + 1

    def add_version(self, record: Mapping[str, Any]) -> Record:
        """Returns `record` with the current version as its first key."""
        return {VERSION_KEY: self.version, **record}

    def validate_version(self, record: Any, path: Path) -> None:
        """Raises a `UserError` unless this release reads `record`, which was read from `path`."""
        version = record.get(VERSION_KEY) if isinstance(record, dict) else None
        if type(version) is not int or version < 1:
            raise CorruptFileError(
                f"{path} has no format version, so it is corrupt or issnet did not write it."
            )
        if version > self.version:
            raise UserError(
                f"{path} has format version {version}, and this issnet reads up to "
                f"{self.version}. Upgrade issnet."
            )

    def upgrade_record(self, record: Any, path: Path) -> Record:
        """Returns `record`, which was read from `path`, in the current version."""
        self.validate_version(record, path)
        for upgrade in self.upgrades[record[VERSION_KEY] - 1 :]:
            record = upgrade(record)
        return record | {VERSION_KEY: self.version}


def _fill_result(record: Record) -> Record:
    return record | {"precision": record.get("precision", _UNRECORDED_PRECISION)}


def _fill_scores(record: Record) -> Record:
    return {"guesses": {}} | record


def _fill_classifier(record: Record) -> Record:
    settings = record.get("settings", {})
    options = {}
    if record["method"] == "best":
        options = {"views": settings.get("views", 0)}
    elif record["method"] == "finetune":
        protocol = settings.get("protocol", "paper")
        options = {"augment": False, "propagate": False, "protocol": protocol}
    missing = {"settings": {}, "options": options, "decoder_version": LEGACY_DECODER_VERSION}
    filled: Record = missing | record
    if filled["method"] == "best":
        filled["options"] = {"descriptor": "zooms"} | filled["options"]
    return filled


CHECKPOINT_FORMAT = Format()
CLASSIFIER_FORMAT = Format(fill_missing=_fill_classifier)
CONFIG_FORMAT = Format()
EPISODE_FORMAT = Format()
EPISODE_KEYS_FORMAT = Format()
MISSING_TARGETS_FORMAT = Format()
RESULT_FORMAT = Format(fill_missing=_fill_result)
SCORES_FORMAT = Format(fill_missing=_fill_scores)
SORTED_COPIES_FORMAT = Format()
STAGE_FORMAT = Format()
VERSIONS_FORMAT = Format()


def fill_fingerprint(recorded: Mapping[str, Any], field_defaults: Mapping[str, Any]) -> Record:
    """Returns the fingerprint `recorded`, with the config fields that were added after it.

    `field_defaults` holds the default of each config field, by its dotted name.
    """
    return {**field_defaults, **_UNRECORDED_FIELDS, **recorded}


def select_earlier_teacher_fields(
    recorded: Mapping[str, Any], requested: Mapping[str, Any]
) -> Record:
    """Returns the values with which a teacher of `small`'s earlier settings must continue.

    They are the entries of its fingerprint `recorded` for which `requested`, the config's teacher
    fields, has `small`'s current value. The result is empty for any other teacher.
    """
    fields = {
        name: earlier
        for name, (earlier, current) in _SMALL_TEACHER_VALUES.items()
        if (recorded.get(name), requested[name]) == (earlier, current)
    }
    return fields if "teacher.residual" in fields else {}


def select_adopted_entries(fingerprint: Mapping[str, Any]) -> Record:
    """Returns the entries of `fingerprint` that a stored fingerprint adopts if it lacks them."""
    return {key: value for key, value in fingerprint.items() if key.startswith(IMPORTS_PREFIX)}


def get_score_identity(model: Mapping[str, Any]) -> Record:
    """Returns the fields of `model` that name its score files, which omit a float32 precision."""
    return {k: v for k, v in model.items() if (k, v) != ("precision", _UNRECORDED_PRECISION)}
