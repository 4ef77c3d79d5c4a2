"""JSON records that carry a format version, and are validated against a schema when read."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pydantic

from issnet_jax.base.errors import CorruptFileError
from issnet_jax.base.files import read_json, write_json
from issnet_jax.storage.migrations import Format, Record

_get_adapter = functools.cache(pydantic.TypeAdapter)


def write_record(path: Path, record_format: Format, record: Mapping[str, Any]) -> None:
    """Writes `record` to `path` atomically, with the current version of `record_format`."""
    write_json(path, record_format.add_version(record))


def read_record(path: Path, record_format: Format, schema: Any = Any, hint: str = "") -> Record:
    """Returns the record in `path` in the current version; empty if there is no such file.

    Args:
        path: A JSON file.
        record_format: Its format.
        schema: The type that the record must have, such as a `TypedDict`.
        hint: Tells the user how to recover from a corrupt file.
    """
    if not path.exists():
        return {}
    with append_recovery_hint(hint):
        record = record_format.upgrade_record(read_json(path), path)
        validate_schema(record, schema, path)
    return record_format.fill_missing(record)


def find_schema_violation(value: Any, schema: Any) -> str | None:
    """Returns a clause that names the first field of `value` that violates the type `schema`.

    It returns None if there is none. Keys that a `TypedDict` does not declare are allowed.
    """
    try:
        _get_adapter(schema).validate_python(value, strict=True)
    except pydantic.ValidationError as error:
        violation = error.errors()[0]
        parts = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in violation["loc"])
        field = "".join(parts).removeprefix(".") or "the top level"
        if violation["type"] == "missing":
            return f"{field} is missing"
        return f"{field} has the invalid value {violation['input']!r:.40}"
    return None


def validate_schema(value: Any, schema: Any, path: Path) -> None:
    """Raises a `CorruptFileError` if `value`, read from `path`, violates the type `schema`."""
    if violation := find_schema_violation(value, schema):
        raise CorruptFileError(f"{path} is corrupt: {violation}.")


@contextlib.contextmanager
def append_recovery_hint(hint: str) -> Iterator[None]:
    """Appends `hint` to the message of a `CorruptFileError` that the block raises."""
    try:
        yield
    except CorruptFileError as error:
        raise CorruptFileError(f"{error} {hint}".rstrip()) from error
